"""The register-tiled matrix product behind convolutions, transposed convolutions, matmuls and Winograd."""

from dataclasses import dataclass
from typing import Generic, NamedTuple

from nncc.ir.dims import ceil_div
from nncc.ir.types import DTYPES
from nncc.native.codegen.function import Function, Variable
from nncc.native.codegen.kernel import Addresses, Kernel, Place, Places, Word, Words, read_arguments
from nncc.native.codegen.lanes import VARIES, Lanes, vector_start
from nncc.native.codegen.values import WORD, CodeValue, Index, Pointer
from nncc.native.kernels.dots import FLOATS, Dot
from nncc.native.kernels.formula import ELEMENTS, Formula
from nncc.native.kernels.operands import Operands, Row
from nncc.native.kernels.space import Space

MOST_BLOCK_ROWS = 256
"""The tables of a block's rows lie on the stack, so their length is built into the code."""
CACHE_LINE = 64
PREFETCHING_TILES = 4


class ProductArguments(NamedTuple, Generic[Word, Words, Place, Places]):
    addresses: Places
    details: Words
    left: Place
    right: Place
    space: Words
    rows: Word
    block_rows: Word
    row_blocks: Word
    columns: Word
    block_panels: Word
    panel_blocks: Word
    taps: Words
    tap_count: Word
    depth: Word
    right_stride: Word
    """From one k to the next; if packed, from one panel to the next."""
    prefetch_step: Word


Arguments = ProductArguments[CodeValue, Pointer, Pointer, Addresses]


class Panel(NamedTuple):
    """The columns of the right matrix that one tile is wide."""

    starts: list[Pointer]
    """Of each packed panel that the tile spans."""
    columns: list[CodeValue]
    """Where each vector starts."""
    lanes: Lanes
    prefetched: Variable
    """The byte, counted from the first start, up to which the next panel has been fetched."""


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
    panels: int = 1
    """How many packed ones a tile spans. `vectors` counts those of all, and the arguments count whole tiles."""
    dot: Dot = FLOATS
    ragged: int = 0
    """If a run is no whole number of words: the elements in its last, which moves back to end where the run ends."""
    has_whole_panels: bool = False
    """Whether no vector moves back, so that those of a row lie side by side."""
    prefetching_tiles: int = PREFETCHING_TILES
    """So many fetch all of the next panel. Fewer each need more prefetches in the inner loop."""

    @property
    def is_packed(self) -> bool:
        return self.live_lanes != VARIES

    def prefetches(self, panel_width: int) -> int:
        """In each round of the inner loop."""
        bytes_read = self.dot.word_bytes * panel_width * self.unroll
        return ceil_div(bytes_read, self.prefetching_tiles * CACHE_LINE)

    def emit(self, f: Function, item: CodeValue) -> None:
        a: Arguments = read_arguments(f, Arguments)
        a = a._replace(left=a.left.to(ELEMENTS[self.dot.left].name), right=a.right.to(ELEMENTS[self.dot.word].name))
        operands = Operands(f, self.formula, a.addresses, a.details)
        rest, panel_block = divmod(item, a.panel_blocks)
        matrix, row_block = divmod(rest, a.row_blocks)
        first_row = row_block * a.block_rows
        count = (a.rows - first_row).at_most(a.block_rows)
        space = Space(f, a.space, len(operands) + 2)
        tables, right_offset = self._row_offsets(f, space, matrix * a.rows + first_row, count)
        width = self.vectors * f.lanes
        first_panel = panel_block * a.block_panels
        panels = (a.columns + (width - 1)) // width
        for lanes in Lanes.cases(f, a.columns, self.live_lanes):
            end_panel = (first_panel + a.block_panels).at_most(panels)
            for number in f.range(first_panel, end_panel):
                panel = self._panel(a, right_offset, number, lanes)
                for tile in f.range(0, count, self.rows):
                    lefts = [a.left + tables[-1][tile + row] for row in range(self.rows)]
                    self._prefetch_results(operands, _from_row(tables, tile), panel)
                    sums = self._sums(f, a, lefts, panel)
                    self._finish(operands, _from_row(tables, tile), sums, panel)

    def _row_offsets(
        self, f: Function, space: Space, first: CodeValue, count: CodeValue
    ) -> tuple[list[Pointer], CodeValue]:
        """A table of the rows' offsets for each operand and for the left matrix, and the right matrix's one offset."""
        accesses = self.formula.accesses
        left = len(accesses)
        length = MOST_BLOCK_ROWS + self.rows
        moving = [operand for operand, access in enumerate(accesses) if not access.is_fixed]
        moving.append(left)
        tables = [f.stack(WORD, length if operand in moving else 1) for operand in range(left + 1)]
        strides = {operand: space.inner_stride(operand) for operand in moving}
        done = Variable(f.word(0))
        # Finding an offset takes divisions, so it is done once for each run along the innermost axis.
        for again in f.repeat():
            start = done.value
            offsets = space.offsets(first + start)
            to_the_end = space.inner_size - (first + start) % space.inner_size
            run = to_the_end.at_most(count - start)
            for index in f.range(run):
                for operand in moving:
                    tables[operand][start + index] = offsets[operand] + index * strides[operand]
            done.value = start + run
            again.value = start + run < count
        # A short last tile repeats the last row, so it needs no code of its own.
        for index in f.range(count, count + (self.rows - 1)):
            for operand in moving:
                tables[operand][index] = tables[operand][count - 1]
        return tables, offsets[-1]

    def _panel(self, a: Arguments, right_offset: CodeValue, number: CodeValue, lanes: Lanes) -> Panel:
        width = self.vectors * lanes.f.lanes
        within = range(0, width, lanes.f.lanes)
        columns = [vector_start(number * width + column, a.columns) for column in within]
        if self.has_whole_panels:
            columns = [number * width + column for column in within]
        start = a.right + right_offset
        starts = [start]
        if self.is_packed and self.panels == 1:
            starts = [start + number * a.right_stride]
        elif self.is_packed:
            last = (a.columns - 1) // (width // self.panels)
            # Like a vector, a panel that does not exist repeats the last one.
            starts = [start + (number * self.panels + k).at_most(last) * a.right_stride for k in range(self.panels)]
            columns = [column.at_most(self._in_last_panel(a, lanes, last, k)) for k, column in enumerate(columns)]
        return Panel(starts, columns, lanes, prefetched=Variable(a.right_stride * self.dot.word_bytes))

    def _in_last_panel(self, a: Arguments, lanes: Lanes, last: CodeValue, vector: int) -> CodeValue:
        """Where the vector starts that has this one's place in the last panel."""
        per_panel = self.vectors // self.panels
        return vector_start((last * per_panel + vector % per_panel) * lanes.f.lanes, a.columns)

    def _prefetch_results(self, operands: Operands, tables: list[Pointer], panel: Panel) -> None:
        """The tile's destination and residual arrive while its sums are made."""
        width = self.vectors * operands.f.lanes
        for operand in self.formula.streamed:
            per_line = CACHE_LINE // DTYPES[self.formula.accesses[operand].dtype].itemsize
            for row in range(self.rows):
                start = operands.start(operand) + panel.columns[0] + tables[operand][row]
                for offset in range(0, width, per_line):
                    (start + offset).prefetch(level=1)

    def _sums(self, f: Function, a: Arguments, lefts: list[Pointer], panel: Panel) -> list[list[CodeValue]]:
        """The tile: for each row, its vectors."""
        dot = self.dot
        zeros = f.filled(ELEMENTS[dot.total], 0)
        sums = [[Variable(zeros) for _ in panel.columns] for _ in lefts]
        position = Variable(f.word(0))
        for tap in f.range(a.tap_count):
            first = a.taps[tap]
            for k in f.range(first, first + a.depth, self.unroll * dot.count):
                weights_at = [start + position.value for start in panel.starts]
                for step in range(self.unroll):
                    weights = self._weights(a, panel, weights_at, step)
                    place, shift = k, step * dot.count
                    if self.ragged and step == self.unroll - 1:
                        place, shift = (k + shift).at_most(first + a.depth - self.ragged), 0
                    for left, row in zip(lefts, sums, strict=True):
                        factor = dot.repeated(f, left + place + shift, self.ragged or dot.count)
                        for total, weight in zip(row, weights, strict=True):
                            total.value = dot.add(total.value, factor, weight)
                self._advance(a, panel, position)
        return [[total.value for total in row] for row in sums]

    def _weights(self, a: Arguments, panel: Panel, starts: list[Pointer], step: int) -> list[CodeValue]:
        """The row that lies `step` rows after the starts."""
        if not self.is_packed:
            return [panel.lanes.load(starts[0] + a.right_stride * step + column) for column in panel.columns]
        f = panel.lanes.f
        per_panel = self.vectors // self.panels
        vectors = range(step * per_panel, (step + 1) * per_panel)
        return [(start + vector * f.lanes).load(f.vector_of(start.element)) for start in starts for vector in vectors]

    def _advance(self, a: Arguments, panel: Panel, position: Variable) -> None:
        """Ends a round of the inner loop."""
        if not self.is_packed:
            position.value += self.unroll * a.right_stride
            return
        width = self.vectors // self.panels * panel.lanes.f.lanes
        position.value += self.unroll * width
        # Several panels side by side are streams that the processor follows by itself.
        if self.panels > 1:
            return
        for _ in range(self.prefetches(width)):
            (panel.starts[0].to("i8") + panel.prefetched.value).prefetch(level=2)
            panel.prefetched.value += a.prefetch_step

    def _finish(self, operands: Operands, tables: list[Pointer], sums: list[list[CodeValue]], panel: Panel) -> None:
        def finish_row(index: Index, totals: list[CodeValue]) -> None:
            row = self._row(operands, tables, index)
            if self.has_whole_panels:
                row.finish_neighbours(panel.columns, panel.lanes, totals)
                return
            for column, total in zip(panel.columns, totals, strict=True):
                row.finish(column, panel.lanes, total)

        operands.hold_fixed(panel.columns, panel.lanes)
        if not self.formula.is_long:
            for number, totals in enumerate(sums):
                finish_row(number, totals)
            return
        # A long formula is generated for one row, in a loop, which can only index the sums in memory.
        spilled = operands.f.spill([total for row in sums for total in row])
        for index in operands.f.range(self.rows):
            totals = [spilled[index * self.vectors + vector] for vector in range(self.vectors)]
            finish_row(index, totals)

    def _row(self, operands: Operands, tables: list[Pointer], index: Index) -> Row:
        offsets = []
        for table, access in zip(tables, self.formula.accesses, strict=False):
            offsets.append(operands.f.word(0) if access.is_fixed else table[index])
        return operands.row(offsets)


def _from_row(tables: list[Pointer], row: CodeValue) -> list[Pointer]:
    return [table + row for table in tables]
