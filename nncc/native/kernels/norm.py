"""Layer norms: each row is read three times, while it lies in the first-level cache."""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, NamedTuple

from nncc.native.codegen.across import folded
from nncc.native.codegen.function import Function, Variable
from nncc.native.codegen.kernel import Addresses, Kernel, Places, Word, Words, read_arguments
from nncc.native.codegen.lanes import Lanes, vector_start
from nncc.native.codegen.values import CodeValue, Index, Pointer
from nncc.native.kernels.formula import Formula
from nncc.native.kernels.operands import Operands
from nncc.native.kernels.reduction import CHAINS
from nncc.native.kernels.space import Space

Load = Callable[[Index, Lanes], CodeValue]


class NormArguments(NamedTuple, Generic[Word, Words, Places]):
    addresses: Places
    details: Words
    sources: Places
    space: Words
    """Of the rows. The sources come after the formula's operands."""
    rows: Word
    block_rows: Word


@dataclass(frozen=True)
class Norm(Kernel):
    """`out = formula(the sum of the sources, normalised)`. An item is a block of rows."""

    formula: Formula
    columns: int
    sources: int
    epsilon: float
    rms: bool

    def emit(self, f: Function, item: CodeValue) -> None:
        a = read_arguments(f, NormArguments[CodeValue, Pointer, Addresses])
        operands = Operands(f, self.formula, a.addresses, a.details)
        sources = [a.sources[number] for number in range(self.sources)]
        space = Space(f, a.space, len(operands) + self.sources)
        for index in f.block_range(item, a.block_rows, a.rows):
            offsets = space.offsets(index)
            starts = list(map(operator.add, sources, offsets[len(operands) :]))
            self._row(f, starts, operands.row(offsets[: len(operands)]).finish)

    def _row(self, f: Function, starts: list[Pointer], finish: Callable[[CodeValue, Lanes, CodeValue], None]) -> None:
        def summed(column: Index, lanes: Lanes) -> CodeValue:
            return functools.reduce(operator.add, (lanes.load(start + column) for start in starts))

        mean = None if self.rms else self._mean(f, summed)

        def centred(column: Index, lanes: Lanes) -> CodeValue:
            return summed(column, lanes) if mean is None else summed(column, lanes) - mean

        def squared(column: Index, lanes: Lanes) -> CodeValue:
            x = centred(column, lanes)
            return x * x

        factor = 1.0 / (self._mean(f, squared) + self.epsilon).intrinsic("sqrt")
        lanes = Lanes(f, min(self.columns, f.lanes))
        for column in f.range(0, self.columns, f.lanes):
            start = vector_start(column, f.word(self.columns))
            finish(start, lanes, centred(start, lanes) * factor)

    def _mean(self, f: Function, load: Load) -> CodeValue:
        """In every lane."""
        totals = [Variable(f.floats(0)) for _ in range(CHAINS)]
        whole = self.columns - self.columns % (CHAINS * f.lanes)
        for column in f.range(0, whole, CHAINS * f.lanes):
            for number, total in enumerate(totals):
                total.value += load(column + number * f.lanes, Lanes.full(f))
        for start, total in zip(range(whole, self.columns, f.lanes), totals, strict=False):
            lanes = Lanes(f, min(self.columns - start, f.lanes))
            total.value += lanes.mask().select(load(start, lanes), 0.0)
        vector = functools.reduce(operator.add, (total.value for total in totals))
        return folded(vector, operator.add) / float(self.columns)
