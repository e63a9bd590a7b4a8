"""A formula over strided operands: activations, copies, fills, gathers and resizing."""

from dataclasses import dataclass
from typing import NamedTuple

from nncc.native.codegen.function import Function
from nncc.native.codegen.kernel import Kernel, read_arguments
from nncc.native.codegen.lanes import Lanes, vector_start
from nncc.native.codegen.values import CodeValue
from nncc.native.kernels.formula import Formula
from nncc.native.kernels.operands import Operands
from nncc.native.kernels.space import Space
from nncc.native.views import Address


@dataclass(frozen=True)
class Elementwise(Kernel):
    """An item is a block of rows and columns in one plane."""

    formula: Formula

    class Arguments(NamedTuple):
        addresses: list[Address]
        details: list[int]
        planes: list[int]
        rows: int
        row_strides: list[int]
        block_rows: int
        row_blocks: int
        columns: int
        block_columns: int
        column_blocks: int

    def emit(self, f: Function, item: CodeValue) -> None:
        a = read_arguments(f, self.Arguments)
        operands = Operands(f, self.formula, a.addresses, a.details)
        rest, column_block = divmod(item, a.column_blocks)
        plane, row_block = divmod(rest, a.row_blocks)
        offsets = Space(a.planes, len(operands)).offsets(plane)
        strides = [a.row_strides[operand] for operand in range(len(operands))]
        first_row, first_column = row_block * a.block_rows, column_block * a.block_columns
        for lanes in Lanes.cases(f, a.columns):
            for index in f.range(first_row, (first_row + a.block_rows).at_most(a.rows)):
                row = operands.row([offset + index * stride for offset, stride in zip(offsets, strides, strict=True)])
                for column in f.range(first_column, (first_column + a.block_columns).at_most(a.columns), f.lanes):
                    row.finish(vector_start(column, a.columns), lanes)
