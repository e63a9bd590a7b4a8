"""Runs a pointwise convolution and the depthwise one after it band by band, with what lies between in cache."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from nncc.ir.layouts import channels_last
from nncc.ir.padding import Padding, Window
from nncc.native.lowering.schedule import MULTIPLY_ADDS_A_CYCLE, Schedule, even_blocks
from nncc.native.plan import Call, Step, holds_addresses
from nncc.native.views import FLOAT_BYTES, Address, View

_SAVED_CYCLES = 5
"""For each vector that is neither written to the last-level cache nor read back from it."""
_BAND_CACHE_SHARE = 5 / 8
"""Measured. The rest of the cache is left to the weights, and to the rows that the band reads and writes."""
_LEAST_CACHE_MULTIPLE = 2
"""Measured: what lies between the layers must be this many times the cache before bands are faster."""

LowerBand = Callable[[Schedule, View, range, range, Window], None]
"""Lowers both layers, given the scratch between them, its rows, the rows of the result, and the second's window."""


def band_height(schedule: Schedule, between: Sequence[int], depth: int, window: Window) -> int:
    """Rows of the result in one band, or 0 if bands do not pay: neighbouring ones both compute the rows they share."""
    _, channels, height, width = between
    cache = schedule.target.cache_bytes
    span = window.spans[0]
    stride = window.strides[0]
    row_bytes = FLOAT_BYTES * channels * width
    rows = (int(cache * _BAND_CACHE_SHARE) // row_bytes - span) // stride + 1
    if rows < 1 or row_bytes * height < _LEAST_CACHE_MULTIPLE * cache:
        return 0
    if max(window.filled_pads[0]) >= span:  # a band could then have no row of input at all
        return 0
    repeated_share = max(span - stride, 0) / (rows * stride)
    return rows if repeated_share * depth / MULTIPLY_ADDS_A_CYCLE < _SAVED_CYCLES else 0


def lower_in_bands(
    schedule: Schedule, between: Sequence[int], height: int, rows: int, window: Window, lower: LowerBand
) -> None:
    """For one sample. Each band is a work item, with calls of its own."""
    _, channels, inputs, width = between
    span = window.spans[0]
    stride = window.strides[0]
    top, _ = window.filled_pads[0]
    for_threads = max(height // schedule.threads, 1)
    rows, count = even_blocks(height, min(rows, for_threads))
    most_needed = (rows - 1) * stride + span
    (buffer,) = schedule.scratch(most_needed * channels * width)
    bands: list[list[Call]] = []
    shapes = []
    flops = 0
    for start in range(0, height, rows):
        results = range(start, min(start + rows, height))
        first = start * stride - top
        end = first + (len(results) - 1) * stride + span
        needed = range(max(first, 0), min(end, inputs))
        shape = len(results), len(needed), needed.start - first
        shapes.append(shape)
        if shapes[-3:] == [shape] * 3:
            bands.append(list(_moved_on(*bands[-2:])))
            continue
        own = replace(schedule, threads=1, steps=[])
        pads = (needed.start - first, 0), window.filled_pads[1]
        own_window = replace(window, padding=Padding.CUSTOM, pads=pads)
        scratch = View.dense(buffer, (1, channels, len(needed), width), channels_last(4))
        lower(own, scratch, needed, results, own_window)
        bands.append([step.calls[0]._replace(count=step.items, stride=0) for step in own.steps])
        if not flops:
            pointwise, depthwise = own.steps[:2]
            flops = pointwise.flops * inputs // len(needed) + depthwise.flops * height // len(results)
    calls = [call for band in bands for call in band]
    step = Step(schedule.layer, "conv and depthwise in bands", count, calls, flops, len(bands[0]))
    schedule.steps.append(step)


def _moved_on(earlier: Sequence[Call], later: Sequence[Call]) -> Iterator[Call]:
    """The calls of a third band like these two, which differ only in their addresses."""

    def moved(a: Any, b: Any) -> Any:
        if isinstance(b, Address):
            return Address(b.buffer, 2 * b.offset - a.offset)
        if isinstance(b, list) and holds_addresses(b):
            return list(map(moved, a, b))
        return b

    for a, b in zip(earlier, later, strict=True):
        yield b._replace(arguments=b.arguments._make(map(moved, a.arguments, b.arguments)))
