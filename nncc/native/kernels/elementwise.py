"""A formula over strided operands: activations, copies, fills, gathers and resizing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple

from nncc.native.codegen.function import Function
from nncc.native.codegen.kernel import Addresses, Kernel, Places, Word, Words, read_arguments
from nncc.native.codegen.lanes import Lanes, interleaved, vector_start
from nncc.native.codegen.values import CodeValue, Pointer
from nncc.native.kernels.formula import Formula
from nncc.native.kernels.operands import Operands, Row
from nncc.native.kernels.space import Space, advanced


class ElementwiseArguments(NamedTuple, Generic[Word, Words, Places]):
    addresses: Places
    details: Words
    planes: Words
    rows: Word
    row_strides: Words
    block_rows: Word
    row_blocks: Word
    columns: Word
    block_columns: Word
    column_blocks: Word


@dataclass(frozen=True)
class Elementwise(Kernel):
    """An item is a block of rows and columns in one plane."""

    formula: Formula
    interleaved: int = 0
    """The number of rows, if they are a few channels that the destination has side by side."""

    def emit(self, f: Function, item: CodeValue) -> None:
        a = read_arguments(f, ElementwiseArguments[CodeValue, Pointer, Addresses])
        operands = Operands(f, self.formula, a.addresses, a.details)
        rest, column_block = divmod(item, a.column_blocks)
        plane, row_block = divmod(rest, a.row_blocks)
        offsets = Space(f, a.planes, len(operands)).offsets(plane)
        strides = a.row_strides.read(len(operands))
        first_row = row_block * a.block_rows
        first_column = column_block * a.block_columns
        for lanes in Lanes.cases(f, a.columns):
            end_column = (first_column + a.block_columns).at_most(a.columns)
            if self.interleaved and isinstance(lanes.count, int):
                rows = [operands.row(advanced(offsets, f.word(index), strides)) for index in range(self.interleaved)]
                for column in f.range(first_column, end_column, f.lanes):
                    _store_interleaved(rows, vector_start(column, a.columns), lanes)
                continue
            end_row = (first_row + a.block_rows).at_most(a.rows)
            for index in f.range(first_row, end_row):
                row = operands.row(advanced(offsets, index, strides))
                for column in f.range(first_column, end_column, f.lanes):
                    row.finish(vector_start(column, a.columns), lanes)


def _store_interleaved(rows: Sequence[Row], column: CodeValue, lanes: Lanes) -> None:
    vectors = [row.evaluate(column, lanes) for row in rows]
    (rows[0].start(0) + column * len(rows)).store(interleaved(vectors, len(rows)))
