"""Nothing but multiply-adds, to measure what the processor can do."""

from dataclasses import dataclass
from typing import Generic, NamedTuple

from nncc.native.codegen.function import Function, Variable
from nncc.native.codegen.kernel import Kernel, Place, Word, read_arguments
from nncc.native.codegen.values import CodeValue, Pointer

CHAINS = 12
"""More sums than two multiply-adds a cycle keep in flight for five cycles, and few enough for 16 registers."""


class PeakArguments(NamedTuple, Generic[Word, Place]):
    zeros: Place
    rounds: Word


@dataclass(frozen=True)
class Peak(Kernel):
    """Its numbers come from memory and go back there, so that LLVM can neither merge the sums nor drop them."""

    def emit(self, f: Function, item: CodeValue) -> None:
        a = read_arguments(f, PeakArguments[CodeValue, Pointer])
        factor, *starts = (f.splat(a.zeros[index]) for index in range(CHAINS + 1))
        sums = list(map(Variable, starts))
        for _ in f.range(a.rounds):
            for total in sums:
                total.value = factor.times_plus(factor, total.value)
        for index, total in enumerate(sums):
            a.zeros[index] = total.value.lane(0)
