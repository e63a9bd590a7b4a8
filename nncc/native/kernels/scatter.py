"""Writes where tables of indices say. Two may name one cell, so the order is fixed, and there is only one item."""

from dataclasses import dataclass
from typing import Generic, NamedTuple

from nncc.native.codegen.function import Function
from nncc.native.codegen.kernel import Addresses, Kernel, Places, Word, Words, read_arguments
from nncc.native.codegen.lanes import Lanes
from nncc.native.codegen.values import CodeValue, Pointer
from nncc.native.kernels.formula import Formula
from nncc.native.kernels.operands import Operands
from nncc.native.kernels.space import Space


class ScatterArguments(NamedTuple, Generic[Word, Words, Places]):
    addresses: Places
    details: Words
    space: Words
    rows: Word
    columns: Word


@dataclass(frozen=True)
class Scatter(Kernel):
    """The formula looks its own destination up, and is stored there."""

    formula: Formula
    has_vectors: bool
    """Only if a row's cells differ."""

    def emit(self, f: Function, item: CodeValue) -> None:
        a = read_arguments(f, ScatterArguments[CodeValue, Pointer, Addresses])
        operands = Operands(f, self.formula, a.addresses, a.details)
        for number in f.range(a.rows):
            row = operands.row(Space(f, a.space, len(operands)).offsets(number))
            whole = f.word(0)
            if self.has_vectors:
                whole = a.columns // f.lanes * f.lanes
                for column in f.range(0, whole, f.lanes):
                    row.finish(column, Lanes.full(f))
            for column in f.range(whole, a.columns):
                row.finish(column, Lanes(f, 1))
