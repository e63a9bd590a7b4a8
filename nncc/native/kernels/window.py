"""Windows that keep the channels apart: depthwise convolutions and pools. Vectors lie along the channels."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from nncc.native.codegen import transcendental
from nncc.native.codegen.function import Function, Variable
from nncc.native.codegen.kernel import Kernel, read_arguments
from nncc.native.codegen.lanes import Lanes, vector_start
from nncc.native.codegen.values import CodeValue, Pointer
from nncc.native.kernels.formula import Formula
from nncc.native.kernels.operands import Operands
from nncc.native.kernels.space import Space
from nncc.native.views import Address

MOST_UNROLLED_TAPS = 7


class OuterAxis(NamedTuple):
    """A spatial axis other than the last, as run-time words."""

    outputs: int
    inputs: int
    input_stride: int
    taps: int
    stride: int
    dilation: int
    pad: int


@dataclass(frozen=True)
class WindowKernel(Kernel):
    """An item is a block of lines along the last spatial axis, each done in tiles of `pixels` outputs.

    Taps that fall outside the input are skipped on the outer axes, and read a vector of padding on the last.
    """

    formula: Formula
    operation: str  # "weigh", "add" or "max"
    outer_axes: int
    taps: int
    stride: int
    dilation: int
    pixels: int
    pixel_stride: int
    output_strides: tuple[int, ...]
    """From pixel to pixel, for the formula's operands."""
    live_lanes: int

    class Arguments(NamedTuple):
        addresses: list[Address]
        details: list[int]
        source: Address
        weights: Address
        """Vector by vector, all the taps of each."""
        padding: Address
        space: list[int]
        """The lines, for the formula's operands."""
        axes: list[int]
        sample_stride: int
        lines: int
        block_lines: int
        outputs: int
        inputs: int
        pad: int
        channels: int
        tap_count: int

    def emit(self, f: Function, item: CodeValue) -> None:
        a, lanes = read_arguments(f, self.Arguments), Lanes(f, self.live_lanes)
        operands = Operands(f, self.formula, a.addresses, a.details)
        reach, margin = (self.pixels - 1) * self.stride + self._span, self._span // 2
        for line in f.range(item * a.block_lines, ((item + 1) * a.block_lines).at_most(a.lines)):
            offsets = Space(a.space, len(operands)).offsets(line)
            source, tap_ranges = self._line(a, line)
            for tile in f.range(0, a.outputs, self.pixels):
                x = tile.at_most((a.outputs - self.pixels).at_least(0))
                left, count = x * self.stride - a.pad, (a.outputs - x).at_most(self.pixels)
                first = operands.row([at + x * step for at, step in zip(offsets, self.output_strides, strict=True)])
                # With ordinary pads, only the cells at a tile's two ends can lie outside.
                is_whole = (left >= -margin) & (left + reach <= a.inputs + margin) & count.equals(self.pixels)
                for is_ordinary in f.cases(is_whole):
                    inside = range(margin, reach - margin) if is_ordinary else range(0)
                    for start in f.range(0, a.channels, f.lanes):
                        channel, weights = vector_start(start, a.channels), a.weights + start * a.tap_count
                        results = self._tile(a, source + channel, weights, tap_ranges, left, lanes, inside)
                        for pixel, result in self._live(f, results, None if is_ordinary else count):
                            first.moved([pixel * step for step in self.output_strides]).finish(channel, lanes, result)

    @property
    def _span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    def _line(self, a: Any, line: CodeValue) -> tuple[Pointer, list[tuple[CodeValue, ...]]]:
        """Where the line's windows start, and for each outer axis the taps that meet the input."""
        source, ranges, tap_stride = a.source, list[tuple[CodeValue, ...]](), line.f.word(self.taps * line.f.lanes)
        for number in reversed(range(self.outer_axes)):
            fields = len(OuterAxis._fields)
            axis: Any = OuterAxis(*(a.axes[number * fields + field] for field in range(fields)))
            line, position = divmod(line, axis.outputs)
            first = position * axis.stride - axis.pad
            low, high = (((edge - first).at_least(0) + axis.dilation - 1) // axis.dilation for edge in (0, axis.inputs))
            source += first * axis.input_stride
            ranges.append((low, high.at_most(axis.taps), axis.dilation * axis.input_stride, tap_stride))
            tap_stride *= axis.taps
        return source + line * a.sample_stride, ranges[::-1]

    def _tile(
        self,
        a: Any,
        source: Pointer,
        weights: Pointer,
        tap_ranges: list[tuple[CodeValue, ...]],
        left: CodeValue,
        lanes: Lanes,
        inside: range,
    ) -> list[CodeValue]:
        f = lanes.f
        results = [Variable(f.floats(-math.inf if self.operation == "max" else 0.0)) for _ in range(self.pixels)]
        unrolled = self.taps if self.taps <= MOST_UNROLLED_TAPS else 1
        for cells, taps_weights in _outer_taps(source + left * self.pixel_stride, weights, tap_ranges):
            for first in [0] if unrolled == self.taps else f.range(self.taps):
                factors = [
                    (taps_weights + (first + tap) * f.lanes).load(f.vector)
                    for tap in range(unrolled * (self.operation == "weigh"))
                ]
                # Each cell is loaded once, for all the windows of the tile that hold it.
                uses = [
                    (pixel * self.stride + tap * self.dilation, pixel, tap)
                    for pixel in range(self.pixels)
                    for tap in range(unrolled)
                ]
                loaded: dict[int, CodeValue] = {}
                for distance, pixel, tap in sorted(uses):
                    if distance not in loaded:
                        is_inside = unrolled == self.taps and distance in inside
                        place = first * self.dilation + distance
                        cell = cells + place * self.pixel_stride
                        loaded[distance] = lanes.load(
                            cell if is_inside else a.padding.unless((left + place).is_index_of(a.inputs), cell)
                        )
                    results[pixel].value = self._combined(
                        results[pixel].value, loaded[distance], factors[tap : tap + 1]
                    )
        return [result.value for result in results]

    def _combined(self, total: CodeValue, cell: CodeValue, factors: list[CodeValue]) -> CodeValue:
        if factors:
            return cell.times_plus(factors[0], total)
        return transcendental.maximum(total, cell) if self.operation == "max" else total + cell

    def _live(
        self, f: Function, results: list[CodeValue], count: CodeValue | None
    ) -> Iterator[tuple[CodeValue | int, CodeValue]]:
        if count is None and not self.formula.is_long:
            yield from enumerate(results)
            return
        spilled = f.stack(f.vector, self.pixels)
        for number, result in enumerate(results):
            spilled[number] = result
        for pixel in f.range(self.pixels if count is None else count):
            yield pixel, spilled[pixel]


def _outer_taps(
    cells: Pointer, weights: Pointer, ranges: list[tuple[CodeValue, ...]]
) -> Iterator[tuple[Pointer, Pointer]]:
    if not ranges:
        yield cells, weights
        return
    (low, high, cell_stride, weight_stride), *inner = ranges
    for tap in cells.f.range(low, high):
        yield from _outer_taps(cells + tap * cell_stride, weights + tap * weight_stride, inner)
