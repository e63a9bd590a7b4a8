"""Running sums and products. Each term waits for the one before, so this kernel has no vectors."""

from dataclasses import dataclass
from typing import Generic, NamedTuple

from nncc.native.codegen.function import Function, Variable
from nncc.native.codegen.kernel import Kernel, Place, Words, read_arguments
from nncc.native.codegen.values import CodeValue, Pointer
from nncc.native.kernels.formula import ELEMENTS
from nncc.native.kernels.space import Space


class RunningTotalArguments(NamedTuple, Generic[Words, Place]):
    destination: Place
    source: Place
    space: Words


@dataclass(frozen=True)
class RunningTotal(Kernel):
    """An item is one line. The space's innermost axis is the one that is walked."""

    product: bool
    exclusive: bool
    dtype: str

    def emit(self, f: Function, item: CodeValue) -> None:
        a = read_arguments(f, RunningTotalArguments[Pointer, Pointer])
        space = Space(f, a.space, operands=2)
        element = ELEMENTS[self.dtype]
        total = Variable(f.filled(element, int(self.product)).lane(0))
        written, read = space.offsets(item * space.inner_size)
        for index in f.range(space.inner_size):
            before = total.value
            term = a.source.to(element.name)[read + index * space.inner_stride(1)]
            total.value = before * term if self.product else before + term
            result = before if self.exclusive else total.value
            a.destination.to(element.name)[written + index * space.inner_stride(0)] = result
