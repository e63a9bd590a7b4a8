"""The kernels before and after Winograd's matrix products, which transform a picture tile by tile."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple

from nncc.native.codegen.function import Function
from nncc.native.codegen.halves import from_bf16, to_bf16_roughly
from nncc.native.codegen.kernel import Addresses, Kernel, Place, Places, Word, Words, read_arguments
from nncc.native.codegen.lanes import Lanes, vector_start
from nncc.native.codegen.values import CodeValue, Pointer
from nncc.native.kernels.formula import ELEMENTS, Formula
from nncc.native.kernels.operands import Operands
from nncc.native.kernels.schemes import Scheme, Schemes, without_gain


class Tiling(NamedTuple, Generic[Word]):
    """One axis of a picture, as run-time words. The cells of a tile lie `dilation` apart."""

    tiles: Word
    dilation: Word
    pad: Word
    size: Word


class TransformArguments(NamedTuple, Generic[Word, Words, Place, Places]):
    addresses: Places
    details: Words
    strides: Words
    """For each operand: between samples, rows and columns."""
    tilings: Words
    tiles: Word
    block_tiles: Word
    channels: Word
    transformed: Place
    """Position by position, a matrix of tiles by channels."""
    position_stride: Word
    block_stride: Word
    zeros: Place


_Arguments = TransformArguments[CodeValue, Pointer, Pointer, Addresses]


class _Coordinate(NamedTuple):
    """A row's or a column's number, and whether the picture has it."""

    number: CodeValue
    is_inside: CodeValue


class _PictureTile(NamedTuple):
    transformed: Pointer
    """Its channels at the first position."""
    sample: CodeValue
    rows: list[_Coordinate]
    columns: list[_Coordinate]


@dataclass(frozen=True)
class WinogradInput(Kernel):
    """An item is a block of tiles."""

    schemes: Schemes
    dtype: str = "f32"
    vectors: int = 1
    """Bytes become int16, of which a register holds twice as many as it has lanes."""

    def emit(self, f: Function, item: CodeValue) -> None:
        a: _Arguments = read_arguments(f, _Arguments)
        down, across = self.schemes
        element = ELEMENTS[self.dtype]
        written = "float" if element.is_float else "i16"
        a = a._replace(zeros=a.zeros.to(element.name), transformed=a.transformed.to(written))
        source = a.addresses[0].to(element.name)
        strides = a.strides.read(3)
        width = self.vectors * f.lanes
        for tile in _tiles(f, a, item, self.schemes, down.cells, across.cells):
            columns = _cells(tile, source, strides, a.zeros)
            for start in f.range(0, a.channels, width):
                channel = start.at_most(a.channels - width)
                halfway = []
                for column in columns:
                    vectors = [(cell + channel).load(f"<{width} x {element.name}>") for cell in column]
                    halfway.append(down.transform_input(list(map(self._widened, vectors))))
                destination = tile.transformed + channel
                for row in zip(*halfway, strict=True):
                    for result in across.transform_input(row):
                        destination.store(to_bf16_roughly(result) if self.dtype == "bf16" else result)
                        destination += a.position_stride

    def _widened(self, vector: CodeValue) -> CodeValue:
        if self.dtype == "bf16":
            return from_bf16(vector)
        return vector if vector.is_float else vector.cast(ELEMENTS[self.dtype]).cast(ELEMENTS["i16"])


@dataclass(frozen=True)
class WinogradOutput(Kernel):
    """An item is a block of tiles."""

    schemes: Schemes
    formula: Formula

    def emit(self, f: Function, item: CodeValue) -> None:
        a: _Arguments = read_arguments(f, _Arguments)
        down, across = self.schemes
        a = a._replace(transformed=a.transformed.to("i32" if down.is_whole else "float"))
        operands = Operands(f, self.formula, a.addresses, a.details)
        strides = [a.strides.read(3, start=3 * operand) for operand in range(len(operands))]
        for tile in _tiles(f, a, item, self.schemes, down.outputs, across.outputs):
            for start in f.range(0, a.channels, f.lanes):
                channel = vector_start(start, a.channels)
                halfway = self._transformed_rows(f, tile.transformed + channel, a.position_stride)
                operands.hold_fixed([channel], Lanes.full(f))
                for y, x, result in self._outputs(f, tile, halfway):
                    offsets = [_offset(own, tile.sample, y, x) for own in strides]
                    _prefetch(operands, offsets, [channel + across.outputs * own[-1] for own in strides])
                    operands.row(offsets).finish(channel, Lanes.full(f), without_gain(self.schemes, result))

    def _transformed_rows(self, f: Function, source: Pointer, position_stride: CodeValue) -> list[list[CodeValue]]:
        down, across = self.schemes
        rows = []
        for _ in range(down.cells):
            products = []
            for _ in range(across.cells):
                products.append(source.load(f.vector_of(source.element)))
                source += position_stride
            rows.append(across.transform_output(products))
        return rows

    def _outputs(
        self, f: Function, tile: _PictureTile, halfway: list[list[CodeValue]]
    ) -> Iterator[tuple[CodeValue, CodeValue, CodeValue]]:
        """The row, the column and the vector of each output that lies inside the picture."""
        down, _ = self.schemes
        columns = zip(*halfway, strict=True)
        for x, column in zip(tile.columns, columns, strict=True):
            with f.when(x.is_inside):
                for y, result in zip(tile.rows, down.transform_output(column), strict=True):
                    with f.when(y.is_inside):
                        yield y.number, x.number, result


def _tiles(
    f: Function, a: _Arguments, block: CodeValue, schemes: Schemes, height: int, width: int
) -> Iterator[_PictureTile]:
    """A loop over the block's tiles, each with `height` rows and `width` columns."""
    down, across = schemes
    fields = len(Tiling._fields)
    vertical = Tiling(*a.tilings.read(fields))
    horizontal = Tiling(*a.tilings.read(fields, start=fields))
    first = block * a.block_tiles
    for index in f.range((a.tiles - first).at_most(a.block_tiles)):
        rest, tile_column = divmod(first + index, horizontal.tiles)
        columns = _coordinates(horizontal, across, tile_column, width)
        sample, tile_row = divmod(rest, vertical.tiles)
        rows = _coordinates(vertical, down, tile_row, height)
        transformed = a.transformed + (block * a.block_stride + index * a.channels)
        yield _PictureTile(transformed, sample, rows, columns)


def _coordinates(axis: Tiling[CodeValue], scheme: Scheme, tile: CodeValue, count: int) -> list[_Coordinate]:
    # A dilated convolution is `dilation` plain ones, whose tiles are interleaved.
    group, phase = divmod(tile, axis.dilation)
    start = group * axis.dilation * scheme.outputs + phase - axis.pad
    numbers = (start + axis.dilation * cell for cell in range(count))
    return [_Coordinate(number, number.is_index_of(axis.size)) for number in numbers]


def _cells(tile: _PictureTile, source: Pointer, strides: Sequence[CodeValue], zeros: Pointer) -> list[list[Pointer]]:
    """Column by column, where each cell's channels lie. Those of the padding are zeros."""
    sample_stride, row_stride, column_stride = strides
    lines = [source + (tile.sample * sample_stride + y.number * row_stride) for y in tile.rows]

    def cell(x: _Coordinate, y: _Coordinate, line: Pointer) -> Pointer:
        return zeros.unless(y.is_inside & x.is_inside, line + x.number * column_stride)

    rows = list(zip(tile.rows, lines, strict=True))
    return [[cell(x, y, line) for y, line in rows] for x in tile.columns]


def _prefetch(operands: Operands, offsets: Sequence[CodeValue], to_next_tile: Sequence[CodeValue]) -> None:
    """The next tile's destination and residual. A tile has more rows than the processor follows by itself."""
    for operand in operands.formula.streamed:
        (operands.start(operand) + offsets[operand] + to_next_tile[operand]).prefetch(level=2)


def _offset(strides: Sequence[CodeValue], sample: CodeValue, y: CodeValue, x: CodeValue) -> CodeValue:
    sample_stride, row_stride, column_stride = strides
    return sample * sample_stride + y * row_stride + x * column_stride
