"""Nothing but multiply-adds, to measure what the processor can do."""

from dataclasses import dataclass
from typing import NamedTuple

from nncc.native.codegen.function import Function, Variable
from nncc.native.codegen.kernel import Kernel, read_arguments
from nncc.native.codegen.values import CodeValue
from nncc.native.views import Address

CHAINS = 12


@dataclass(frozen=True)
class Peak(Kernel):
    class Arguments(NamedTuple):
        zeros: Address
        rounds: int

    def emit(self, f: Function, item: CodeValue) -> None:
        a = read_arguments(f, self.Arguments)
        factor, *starts = (f.splat(a.zeros[index]) for index in range(CHAINS + 1))
        sums = list(map(Variable, starts))
        for _ in f.range(a.rounds):
            for total in sums:
                total.value = factor.times_plus(factor, total.value)
        for index, total in enumerate(sums):
            a.zeros[index] = total.value.lane(0)
