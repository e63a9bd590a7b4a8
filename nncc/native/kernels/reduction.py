"""Sums, products, maxima and minima of a formula's values."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from nncc.native.codegen.function import Function, Variable
from nncc.native.codegen.kernel import Kernel, read_arguments
from nncc.native.codegen.lanes import Lanes, vector_start
from nncc.native.codegen.values import CodeValue
from nncc.native.kernels.formula import OPERATIONS, Formula
from nncc.native.kernels.operands import Operands, Row
from nncc.native.kernels.space import Space
from nncc.native.views import Address

NEUTRAL = {"add": 0.0, "mul": 1.0, "max": -math.inf, "min": math.inf}
CHAINS = 4
"""Vectors that are combined side by side, so that none waits for the one before."""
_CHUNK = 64
"""Long sums are sums of partial sums of this many terms, which keeps their rounding error small."""


@dataclass(frozen=True)
class ReductionKernel(Kernel):
    """Vectors lie along the columns. Those are either reduced too, or each column is a result of its own."""

    formula: Formula
    operation: str
    reduces_columns: bool

    class Arguments(NamedTuple):
        addresses: list[Address]
        details: list[int]
        kept: list[int]
        results: int
        block_results: int
        reduced: list[int]
        runs: int
        columns: int
        column_blocks: int
        divisor: int

    def emit(self, f: Function, item: CodeValue) -> None:
        a = read_arguments(f, self.Arguments)
        operands = Operands(f, self.formula, a.addresses, a.details)
        block, column_block = divmod(item, a.column_blocks)
        divisor = a.divisor.convert("sitofp", "float")
        for result in f.range(block * a.block_results, ((block + 1) * a.block_results).at_most(a.results)):
            offsets = Space(a.kept, len(operands)).offsets(result)
            if self.reduces_columns:
                operands.row(offsets).start(0)[0] = self._along_columns(f, a, operands, offsets) / divisor
                continue
            for lanes in Lanes.cases(f, a.columns):
                starts = [(column_block * CHAINS + chain) * f.lanes for chain in range(CHAINS)]
                columns = [vector_start(start, a.columns) for start in starts]
                for column, total in zip(
                    columns, self._down_rows(f, a, operands, offsets, columns, lanes), strict=True
                ):
                    operands.row(offsets).store(column, lanes, total / f.splat(divisor))

    def _down_rows(
        self, f: Function, a: Any, operands: Operands, offsets: list[CodeValue], columns: list[CodeValue], lanes: Lanes
    ) -> list[CodeValue]:
        space, totals = Space(a.reduced, len(operands)), self._neutral(f)
        strides = [space.inner_stride(operand) for operand in range(len(operands))]
        for run in f.range(a.runs):
            starts = _added(offsets, space.offsets(run * space.inner_size))
            for index, partial in self._chunked(f, space.inner_size, 1, totals):
                row = operands.row([start + index * stride for start, stride in zip(starts, strides, strict=True)])
                for chain, column in zip(partial, columns, strict=True):
                    chain.value = self._combine(chain.value, row.evaluate(column, lanes))
        return [total.value for total in totals]

    def _along_columns(self, f: Function, a: Any, operands: Operands, offsets: list[CodeValue]) -> CodeValue:
        totals, width = self._neutral(f), CHAINS * f.lanes
        whole = a.columns // width * width
        for run in f.range(a.runs):
            row: Row = operands.row(_added(offsets, Space(a.reduced, len(operands)).offsets(run)))
            for column, partial in self._chunked(f, whole, width, totals):
                for number, chain in enumerate(partial):
                    chain.value = self._combine(chain.value, row.evaluate(column + number * f.lanes, Lanes.full(f)))
            for column in f.range(whole, a.columns, f.lanes):
                lanes = Lanes(f, (a.columns - column).at_most(f.lanes))
                live = lanes.mask().select(row.evaluate(column, lanes), NEUTRAL[self.operation])
                totals[0].value = self._combine(totals[0].value, live)
        first, second, third, fourth = (total.value for total in totals)
        vector, width = self._combine(self._combine(first, second), self._combine(third, fourth)), f.lanes
        while width := width // 2:
            vector = self._combine(vector, f.shuffle(vector, [lane ^ width for lane in range(f.lanes)]))
        return vector.lane(0)

    def _chunked(
        self, f: Function, stop: CodeValue, step: int, totals: list[Variable]
    ) -> Iterator[tuple[CodeValue, list[Variable]]]:
        for start in f.range(0, stop, _CHUNK * step):
            partial = self._neutral(f)
            for index in f.range(start, (start + _CHUNK * step).at_most(stop), step):
                yield index, partial
            for total, part in zip(totals, partial, strict=True):
                total.value = self._combine(total.value, part.value)

    def _neutral(self, f: Function) -> list[Variable]:
        return [Variable(f.floats(NEUTRAL[self.operation])) for _ in range(CHAINS)]

    @property
    def _combine(self) -> Callable[..., CodeValue]:
        return OPERATIONS[self.operation]


def _added(first: list[CodeValue], second: list[CodeValue]) -> list[CodeValue]:
    return [a + b for a, b in zip(first, second, strict=True)]
