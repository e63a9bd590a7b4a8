"""Sums, products, maxima and minima of a formula's values."""

import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, NamedTuple

from nncc.native.codegen.across import folded
from nncc.native.codegen.function import Function, Variable
from nncc.native.codegen.kernel import Addresses, Kernel, Places, Word, Words, read_arguments
from nncc.native.codegen.lanes import Lanes, vector_start
from nncc.native.codegen.values import CodeValue, Element, Pointer
from nncc.native.kernels.formula import ELEMENTS, OPERATIONS, Formula
from nncc.native.kernels.operands import Operands
from nncc.native.kernels.space import Space, advanced

CHAINS = 4
"""Vectors that are combined side by side, so that none waits for the one before."""
_CHUNK = 64
"""Long sums are sums of partial sums of this many terms, which keeps their rounding error small."""


class ReductionArguments(NamedTuple, Generic[Word, Words, Places]):
    addresses: Places
    details: Words
    kept: Words
    """The space of the results, without the columns."""
    results: Word
    block_results: Word
    reduced: Words
    """The space of one result's terms, without the columns."""
    runs: Word
    """How many times the innermost of the reduced axes is walked."""
    columns: Word
    column_blocks: Word
    divisor: Word


_Arguments = ReductionArguments[CodeValue, Pointer, Addresses]


@dataclass(frozen=True)
class ReductionKernel(Kernel):
    """Vectors lie along the columns. Those are either reduced too, or each column is a result of its own."""

    formula: Formula
    operation: str
    reduces_columns: bool

    def emit(self, f: Function, item: CodeValue) -> None:
        a: _Arguments = read_arguments(f, _Arguments)
        operands = Operands(f, self.formula, a.addresses, a.details)
        block, column_block = divmod(item, a.column_blocks)
        for result in f.block_range(block, a.block_results, a.results):
            offsets = Space(f, a.kept, len(operands)).offsets(result)
            if self.reduces_columns:
                total = self._along_columns(a, operands, offsets)
                operands.row(offsets).store_one(self._divided(f, total, a.divisor).lane(0))
                continue
            for lanes in Lanes.cases(f, a.columns):
                starts = [(column_block * CHAINS + chain) * f.lanes for chain in range(CHAINS)]
                columns = [vector_start(start, a.columns) for start in starts]
                totals = self._down_rows(a, operands, offsets, columns, lanes)
                for column, total in zip(columns, totals, strict=True):
                    operands.row(offsets).store(column, lanes, self._divided(f, total, a.divisor))

    def _down_rows(
        self, a: _Arguments, operands: Operands, offsets: list[CodeValue], columns: list[CodeValue], lanes: Lanes
    ) -> list[CodeValue]:
        """A vector of results for each of the columns."""
        f = operands.f
        space = Space(f, a.reduced, len(operands))
        totals = self._neutral(f)
        strides = [space.inner_stride(operand) for operand in range(len(operands))]
        for run in f.range(a.runs):
            starts = _added(offsets, space.offsets(run * space.inner_size))
            for index, partial in self._chunked(f, space.inner_size, 1, totals):
                row = operands.row(advanced(starts, index, strides))
                for chain, column in zip(partial, columns, strict=True):
                    chain.value = self._combine(chain.value, row.evaluate(column, lanes))
        return [total.value for total in totals]

    def _along_columns(self, a: _Arguments, operands: Operands, offsets: list[CodeValue]) -> CodeValue:
        """One result, in every lane."""
        f = operands.f
        space = Space(f, a.reduced, len(operands))
        totals = self._neutral(f)
        full = Lanes.full(f)
        width = CHAINS * f.lanes
        whole = a.columns // width * width
        for run in f.range(a.runs):
            row = operands.row(_added(offsets, space.offsets(run)))
            for column, partial in self._chunked(f, whole, width, totals):
                for number, chain in enumerate(partial):
                    chain.value = self._combine(chain.value, row.evaluate(column + number * f.lanes, full))
            # A last vector that moved back would count some terms twice, so here it is masked.
            for column in f.range(whole, a.columns, f.lanes):
                lanes = Lanes(f, (a.columns - column).at_most(f.lanes))
                live = lanes.mask().select(row.evaluate(column, lanes), neutral(self.operation, self._element))
                totals[0].value = self._combine(totals[0].value, live)
        return self._all_lanes(totals)

    def _all_lanes(self, totals: list[Variable]) -> CodeValue:
        """Combines the chains, and then the lanes, pair by pair."""
        first, second, third, fourth = (total.value for total in totals)
        return folded(self._combine(self._combine(first, second), self._combine(third, fourth)), self._combine)

    def _chunked(
        self, f: Function, stop: CodeValue, step: int, totals: list[Variable]
    ) -> Iterator[tuple[CodeValue, list[Variable]]]:
        """A loop whose body adds to partial totals, which join `totals` after each chunk."""
        for start in f.range(0, stop, _CHUNK * step):
            partial = self._neutral(f)
            end = (start + _CHUNK * step).at_most(stop)
            for index in f.range(start, end, step):
                yield index, partial
            for total, part in zip(totals, partial, strict=True):
                total.value = self._combine(total.value, part.value)

    def _neutral(self, f: Function) -> list[Variable]:
        start = f.filled(self._element, neutral(self.operation, self._element))
        return [Variable(start) for _ in range(CHAINS)]

    @property
    def _element(self) -> Element:
        return ELEMENTS[self.formula.accesses[0].dtype]

    def _divided(self, f: Function, totals: CodeValue, divisor: CodeValue) -> CodeValue:
        """Only floats have a mean here."""
        return totals / f.splat(divisor.cast(self._element)) if totals.is_float else totals

    def _combine(self, first: CodeValue, second: CodeValue) -> CodeValue:
        return OPERATIONS[self.operation](first, second)


def neutral(operation: str, element: Element) -> float:
    if operation in ("add", "mul"):
        return int(operation == "mul")
    if element.is_float:
        return -math.inf if operation == "max" else math.inf
    lowest = 0 if element.is_unsigned else -(1 << element.bits - 1)
    return lowest if operation == "max" else lowest + (1 << element.bits) - 1


def _added(first: list[CodeValue], second: list[CodeValue]) -> list[CodeValue]:
    return list(map(operator.add, first, second))
