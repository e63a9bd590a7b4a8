"""Running sums and products. Each term waits for the one before, so this kernel has no vectors."""

from dataclasses import dataclass
from typing import NamedTuple

from nncc.native.codegen.function import Function, Variable
from nncc.native.codegen.kernel import Kernel, read_arguments
from nncc.native.codegen.values import CodeValue
from nncc.native.kernels.space import Space
from nncc.native.views import Address


@dataclass(frozen=True)
class RunningTotal(Kernel):
    """An item is one line. The space's innermost axis is the one that is walked."""

    product: bool
    exclusive: bool

    class Arguments(NamedTuple):
        destination: Address
        source: Address
        space: list[int]

    def emit(self, f: Function, item: CodeValue) -> None:
        a = read_arguments(f, self.Arguments)
        space, total = Space(a.space, 2), Variable(f.floats(float(self.product)).lane(0))
        written, read = space.offsets(item * space.inner_size)
        for index in f.range(space.inner_size):
            before, term = total.value, a.source[read + index * space.inner_stride(1)]
            total.value = before * term if self.product else before + term
            a.destination[written + index * space.inner_stride(0)] = before if self.exclusive else total.value
