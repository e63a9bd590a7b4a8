"""The register-tiled matrix product behind convolutions, transposed convolutions, matmuls and Winograd."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from nncc.native.codegen.function import Function, Variable
from nncc.native.codegen.kernel import Kernel, read_arguments
from nncc.native.codegen.lanes import VARIES, Lanes, vector_start
from nncc.native.codegen.values import WORD, CodeValue, Pointer
from nncc.native.kernels.formula import Formula
from nncc.native.kernels.operands import Operands
from nncc.native.kernels.space import Space
from nncc.native.views import Address

MOST_BLOCK_ROWS = 256
CACHE_LINE = 64


@dataclass(frozen=True)
class Product(Kernel):
    """`out[row, column] = formula(sum of left[row][tap + k] * right[tap, k, column])`.

    A row is an output pixel, so tiles run on across the rows of a picture, and a tap is an offset in its window.
    An item is a block of rows by a block of panels of one matrix; a panel is one tile wide. In the space of rows, the
    left and the right matrix come after the formula's operands.
    """

    formula: Formula
    rows: int
    vectors: int
    unroll: int
    live_lanes: int
    """If it is known, the right matrix is packed: panel by panel, in the order of reading."""

    class Arguments(NamedTuple):
        addresses: list[Address]
        details: list[int]
        left: Address
        right: Address
        space: list[int]
        rows: int
        block_rows: int
        row_blocks: int
        columns: int
        block_panels: int
        panel_blocks: int
        taps: list[int]
        tap_count: int
        depth: int
        right_stride: int
        """From one k to the next; if packed, from one panel to the next."""
        prefetch_step: int

    @property
    def is_packed(self) -> bool:
        return self.live_lanes != VARIES

    @staticmethod
    def prefetches(panel_width: int, unroll: int) -> int:
        """In each round of the inner loop. With these, four tiles fetch all of the next panel."""
        return -(-panel_width * unroll // CACHE_LINE)

    def emit(self, f: Function, item: CodeValue) -> None:
        a, width = read_arguments(f, self.Arguments), self.vectors * f.lanes
        operands = Operands(f, self.formula, a.addresses, a.details)
        rest, panel_block = divmod(item, a.panel_blocks)
        matrix, row_block = divmod(rest, a.row_blocks)
        first_row = row_block * a.block_rows
        count = (a.rows - first_row).at_most(a.block_rows)
        tables, right_offset = self._row_offsets(
            f, Space(a.space, len(operands) + 2), matrix * a.rows + first_row, count
        )
        first_panel, panels = panel_block * a.block_panels, (a.columns + (width - 1)) // width
        for lanes in Lanes.cases(f, a.columns, self.live_lanes):
            for panel in f.range(first_panel, (first_panel + a.block_panels).at_most(panels)):
                columns = [vector_start(panel * width + vector * f.lanes, a.columns) for vector in range(self.vectors)]
                right = a.right + right_offset + (panel * a.right_stride if self.is_packed else 0)
                ahead = Variable(a.right_stride * 4)
                for tile in f.range(0, count, self.rows):
                    lefts = [a.left + tables[len(operands)][tile + row] for row in range(self.rows)]
                    self._prefetch_results(operands, [table + tile for table in tables], columns[0])
                    sums = self._sums(f, a, lefts, right, columns, lanes, ahead)
                    self._finish(f, operands, [table + tile for table in tables], sums, columns, lanes)

    def _row_offsets(
        self, f: Function, space: Space, first: CodeValue, count: CodeValue
    ) -> tuple[list[Pointer], CodeValue]:
        """A table for each operand and the left matrix. A short last tile repeats the last row, so it needs no code."""
        tables = [f.stack(WORD, MOST_BLOCK_ROWS + self.rows) for _ in range(len(self.formula.accesses) + 1)]
        moving = [index for index, access in enumerate(self.formula.accesses) if not access.is_fixed] + [
            len(tables) - 1
        ]
        strides = {operand: space.inner_stride(operand) for operand in moving}
        done = Variable(f.word(0))
        for again in f.repeat():
            start = done.value
            offsets = space.offsets(first + start)
            run = (space.inner_size - divmod(first + start, space.inner_size)[1]).at_most(count - start)
            for index in f.range(run):
                for operand in moving:
                    tables[operand][start + index] = offsets[operand] + index * strides[operand]
            done.value = start + run
            again.value = start + run < count
        for index in f.range(count, count + (self.rows - 1)):
            for operand in moving:
                tables[operand][index] = tables[operand][count - 1]
        return tables, offsets[-1]

    def _prefetch_results(self, operands: Operands, tables: list[Pointer], column: CodeValue) -> None:
        """The tile's destination and residual arrive while its sums are made."""
        for operand, access in enumerate(self.formula.accesses):
            for row in range(self.rows if access.step == 1 and not access.is_fixed else 0):
                start = operands.start(operand) + column + tables[operand][row]
                for offset in range(0, self.vectors * column.f.lanes, CACHE_LINE // 4):
                    (start + offset).prefetch(locality=3)

    def _sums(
        self,
        f: Function,
        a: Any,
        lefts: list[Pointer],
        right: Pointer,
        columns: list[CodeValue],
        lanes: Lanes,
        ahead: Variable,
    ) -> list[list[CodeValue]]:
        width = self.vectors * f.lanes
        sums = [[Variable(f.floats(0.0)) for _ in columns] for _ in lefts]
        position = Variable(f.word(0))
        for tap in f.range(a.tap_count):
            start = a.taps[tap]
            for k in f.range(start, start + a.depth, self.unroll):
                weights_at = right + position.value
                for step in range(self.unroll):
                    if self.is_packed:
                        weights = [
                            (weights_at + (step * width + v * f.lanes)).load(f.vector) for v in range(self.vectors)
                        ]
                    else:
                        weights = [lanes.load(weights_at + a.right_stride * step + column) for column in columns]
                    for left, row in zip(lefts, sums, strict=True):
                        factor = f.splat((left + k)[step])
                        for total, weight in zip(row, weights, strict=True):
                            total.value = factor.times_plus(weight, total.value)
                position.value += self.unroll * (width if self.is_packed else a.right_stride)
                for _ in range(self.prefetches(width, self.unroll) * self.is_packed):
                    (right.to("i8") + ahead.value).prefetch()
                    ahead.value += a.prefetch_step
        return [[total.value for total in row] for row in sums]

    def _finish(
        self,
        f: Function,
        operands: Operands,
        tables: list[Pointer],
        sums: list[list[CodeValue]],
        columns: list[CodeValue],
        lanes: Lanes,
    ) -> None:
        def finish_row(index: CodeValue | int, totals: list[CodeValue]) -> None:
            fixed = (access.is_fixed for access in self.formula.accesses)
            row = operands.row(
                [f.word(0) if is_fixed else table[index] for table, is_fixed in zip(tables, fixed, strict=False)]
            )
            for column, total in zip(columns, totals, strict=True):
                row.finish(column, lanes, total)

        if not self.formula.is_long:
            for number, totals in enumerate(sums):
                finish_row(number, totals)
            return
        spilled = f.stack(f.vector, self.rows * self.vectors)
        for number, total in enumerate(total for row in sums for total in row):
            spilled[number] = total
        for index in f.range(self.rows):
            finish_row(index, [spilled[index * self.vectors + vector] for vector in range(self.vectors)])
