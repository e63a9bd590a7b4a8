"""Pools, and convolutions that are depthwise or have narrow groups. Vectors lie along the channels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, Literal, NamedTuple

from nncc.native.codegen import transcendental
from nncc.native.codegen.function import Function, Variable
from nncc.native.codegen.kernel import Addresses, Kernel, Place, Places, Word, Words, read_arguments
from nncc.native.codegen.lanes import Lanes, interleaved, vector_start
from nncc.native.codegen.values import CodeValue, Index, Pointer
from nncc.native.kernels.dots import FLOATS, Dot
from nncc.native.kernels.formula import ELEMENTS, Formula
from nncc.native.kernels.operands import Operands, Row
from nncc.native.kernels.reduction import neutral
from nncc.native.kernels.space import Space, advanced

WindowOperation = Literal["weigh", "add", "max"]

MOST_UNROLLED_TAPS = 7
"""Each unrolled tap holds its weights in a register, and seven leave room for a tile among 16."""


class OuterAxis(NamedTuple, Generic[Word]):
    """A spatial axis other than the last, as run-time words."""

    outputs: Word
    inputs: Word
    input_stride: Word
    taps: Word
    stride: Word
    dilation: Word
    pad: Word


class WindowArguments(NamedTuple, Generic[Word, Words, Place, Places]):
    addresses: Places
    details: Words
    source: Place
    weights: Place
    """Vector by vector, all the taps of each."""
    padding: Place
    space: Words
    """The lines, for the formula's operands."""
    axes: Words
    sample_stride: Word
    pixel_strides: Words
    """For the formula's operands, and then for the source."""
    lines: Word
    block_lines: Word
    outputs: Word
    inputs: Word
    pad: Word
    channels: Word
    block_channels: Word
    tap_count: Word
    stack_stride: Word


_Arguments = WindowArguments[CodeValue, Pointer, Pointer, Addresses]


class _OuterTaps(NamedTuple):
    """The taps of an outer axis that meet the input."""

    first: CodeValue
    end: CodeValue
    cell_stride: CodeValue
    weight_stride: CodeValue


class _Line(NamedTuple):
    """The part of the input that one line of outputs reads, for one block of channels."""

    source: Pointer
    outer_taps: list[_OuterTaps]
    first_channel: CodeValue
    end_channel: CodeValue


class _Stretch(NamedTuple):
    """The cells along the last axis that one tile reads."""

    left: CodeValue
    """The first, which is negative in the padding."""
    inside: range
    """Those that are known not to be padding, counted from the first."""


@dataclass(frozen=True)
class WindowKernel(Kernel):
    """An item is a block of lines along the last spatial axis, each done in tiles of `pixels` outputs.

    Taps that fall outside the input are skipped on the outer axes, and read a vector of padding on the last.
    """

    formula: Formula
    operation: WindowOperation
    outer_axes: int
    taps: int
    stride: int
    dilation: int
    pixels: int
    pixel_strides: tuple[int | None, ...]
    """Those of the arguments that are the same at every call."""
    live_lanes: int
    margin: int
    """With ordinary pads, only so many cells at each end of a tile can lie outside."""
    dtype: str = "f32"
    dot: Dot = FLOATS
    stack: int = 1
    """A tap of integer weights is a word, for so many cells that lie a `stack_stride` apart."""
    group: int = 1
    """So many neighbouring channels are mixed. A vector holds whole groups, and a tap has weights for each member."""

    def emit(self, f: Function, item: CodeValue) -> None:
        a: _Arguments = read_arguments(f, _Arguments)
        cell, word = ELEMENTS[self.dtype].name, ELEMENTS[self.dot.word].name
        a = a._replace(source=a.source.to(cell), padding=a.padding.to(cell), weights=a.weights.to(word))
        operands = Operands(f, self.formula, a.addresses, a.details)
        for lanes, first_channel, number in self._lines(f, a, item):
            offsets = Space(f, a.space, len(operands)).offsets(number)
            line = self._line(f, a, number, first_channel)
            for tile in f.range(0, a.outputs, self.pixels):
                # Like a last vector, a last tile moves back.
                x = tile.at_most((a.outputs - self.pixels).at_least(0))
                left = x * self.stride - a.pad
                count = (a.outputs - x).at_most(self.pixels)
                first = operands.row(advanced(offsets, x, self._strides(a)[:-1]))
                self._tile(lanes, a, line, left, count, first)

    def _lines(self, f: Function, a: _Arguments, item: CodeValue) -> Iterator[tuple[Lanes, CodeValue, CodeValue]]:
        for lanes in Lanes.cases(f, a.channels, self.live_lanes):
            for first_channel in f.range(0, a.channels, a.block_channels):
                for number in f.block_range(item, a.block_lines, a.lines):
                    yield lanes, first_channel, number

    def _strides(self, a: _Arguments) -> list[Index]:
        known = enumerate(self.pixel_strides)
        return [a.pixel_strides[number] if stride is None else stride for number, stride in known]

    def _line(self, f: Function, a: _Arguments, number: CodeValue, first_channel: CodeValue) -> _Line:
        source = a.source
        outer_taps: list[_OuterTaps] = []
        weight_stride = f.word(self.taps * self.group * f.lanes)
        fields = len(OuterAxis._fields)
        for index in reversed(range(self.outer_axes)):
            axis = OuterAxis(*a.axes.read(fields, start=index * fields))
            number, position = divmod(number, axis.outputs)
            origin = position * axis.stride - axis.pad
            first = _taps_before(0, origin, axis.dilation)
            end = _taps_before(axis.inputs, origin, axis.dilation)
            source += origin * axis.input_stride
            end = end.at_most(axis.taps)
            cell_stride = axis.dilation * axis.input_stride
            outer_taps.insert(0, _OuterTaps(first, end, cell_stride, weight_stride))
            weight_stride *= axis.taps
        end_channel = (first_channel + a.block_channels).at_most(a.channels)
        return _Line(source + number * a.sample_stride, outer_taps, first_channel, end_channel)

    def _tile(self, lanes: Lanes, a: _Arguments, line: _Line, left: CodeValue, count: CodeValue, first: Row) -> None:
        """All the channels of `count` outputs, whose windows start at the cell `left`."""
        f = lanes.f
        *output_strides, pixel_stride = self._strides(a)
        span = (self.taps - 1) * self.dilation + 1
        reach = (self.pixels - 1) * self.stride + span
        margin = self.margin
        is_near = (left >= -margin) & (left + reach <= a.inputs + margin)
        for is_ordinary in f.cases(is_near & count.equals(self.pixels)):
            stretch = _Stretch(left, inside=range(margin, reach - margin) if is_ordinary else range(0))
            for start in f.range(line.first_channel, line.end_channel, f.lanes):
                channel = vector_start(start, a.channels)
                weights = a.weights + start * a.tap_count
                source = line.source + channel
                totals = [Variable(self._neutral(f)) for _ in range(self.pixels)]
                cells = source + left * pixel_stride
                for row_cells, row_weights in _window_rows(f, cells, weights, line.outer_taps):
                    self._add_row(a, lanes, totals, row_cells, row_weights, stretch)
                results = [total.value for total in totals]
                first.operands.hold_fixed([channel], lanes)
                for pixel, result in self._live(f, results, None if is_ordinary else count):
                    row = first.moved([pixel * step for step in output_strides])
                    row.finish(channel, lanes, result)

    def _add_row(
        self, a: _Arguments, lanes: Lanes, totals: list[Variable], cells: Pointer, weights: Pointer, stretch: _Stretch
    ) -> None:
        """Adds the taps along the last axis to each pixel's total."""
        f = lanes.f
        pixel_stride = self._strides(a)[-1]
        is_unrolled = self.taps <= MOST_UNROLLED_TAPS
        taps = range(self.taps if is_unrolled else 1)
        first_taps = [0] if is_unrolled else f.range(self.taps)
        for first_tap, member in ((tap, member) for tap in first_taps for member in range(self.group)):
            factors = []
            if self.operation == "weigh":
                starts = [weights + ((first_tap + tap) * self.group + member) * f.lanes for tap in taps]
                factors = [start.load(f.vector_of(weights.element)) for start in starts]
            # Each cell is loaded once, for all the windows of the tile that hold it.
            for distance, uses in self._uses(taps):
                place = first_tap * self.dilation + distance
                addresses = [cells + place * pixel_stride]
                addresses += [addresses[0] + a.stack_stride * above for above in range(1, self.stack)]
                if not is_unrolled or distance not in stretch.inside:
                    is_inside = (stretch.left + place).is_index_of(a.inputs)
                    addresses = [a.padding.unless(is_inside, address) for address in addresses]
                cell = self._cell([lanes.load(address) for address in addresses])
                if self.group > 1:
                    cell = f.shuffle(cell, [lane - lane % self.group + member for lane in range(f.lanes)])
                for pixel, tap in uses:
                    factor = factors[tap] if factors else None
                    totals[pixel].value = self._combined(totals[pixel].value, cell, factor)

    def _uses(self, taps: range) -> list[tuple[int, list[tuple[int, int]]]]:
        """From left to right, each cell's distance from the tile's first, and the (pixel, tap) pairs that read it."""
        uses: dict[int, list[tuple[int, int]]] = {}
        for pixel in range(self.pixels):
            for tap in taps:
                distance = pixel * self.stride + tap * self.dilation
                uses.setdefault(distance, []).append((pixel, tap))
        return sorted(uses.items())

    def _neutral(self, f: Function) -> CodeValue:
        if self.operation == "weigh":
            return f.filled(ELEMENTS[self.dot.total], 0)
        element = ELEMENTS[self.dtype]
        return f.filled(element, neutral(self.operation, element))

    def _cell(self, stacked: list[CodeValue]) -> CodeValue:
        if self.dot.count > 1:
            return interleaved(stacked, self.dot.count).seen_as("i32")
        cell = stacked[0].cast(ELEMENTS[self.dtype])
        return cell.cast(ELEMENTS[self.dot.total]) if self.operation == "weigh" else cell

    def _combined(self, total: CodeValue, cell: CodeValue, factor: CodeValue | None) -> CodeValue:
        if factor is not None:
            return self.dot.add(total, cell, factor)
        return transcendental.maximum(total, cell) if self.operation == "max" else total + cell

    def _live(
        self, f: Function, results: list[CodeValue], count: CodeValue | None
    ) -> Iterator[tuple[Index, CodeValue]]:
        """The first `count` pixels with their results, or all. A loop can only index them in memory."""
        if count is None and not self.formula.is_long:
            yield from enumerate(results)
            return
        spilled = f.spill(results)
        for pixel in f.range(self.pixels if count is None else count):
            yield pixel, spilled[pixel].with_sign(is_unsigned=results[0].is_unsigned)


def _taps_before(edge: Index, origin: CodeValue, dilation: CodeValue) -> CodeValue:
    """How many taps of a window that starts at the cell `origin` lie before the cell `edge`."""
    distance = (edge - origin).at_least(0)
    return (distance + dilation - 1) // dilation


def _window_rows(
    f: Function, cells: Pointer, weights: Pointer, outer_taps: Sequence[_OuterTaps]
) -> Iterator[tuple[Pointer, Pointer]]:
    """A loop for each outer axis, which gives the cells and the weights of each row of a window."""
    if not outer_taps:
        yield cells, weights
        return
    taps, *inner = outer_taps
    for tap in f.range(taps.first, taps.end):
        yield from _window_rows(f, cells + tap * taps.cell_stride, weights + tap * taps.weight_stride, inner)
