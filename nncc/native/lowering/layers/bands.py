"""Runs a pointwise convolution and the depthwise one after it band by band, with what lies between in cache."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from nncc.execution.table import FRAME_BYTES
from nncc.ir.layouts import channels_last
from nncc.ir.padding import Window
from nncc.native.lowering.expression import Expression
from nncc.native.lowering.layers import convolutions, windows
from nncc.native.lowering.schedule import Schedule, even_blocks
from nncc.native.numbers import Flag, Number, Variable, least, less, most, product
from nncc.native.plan import Run
from nncc.native.target import MULTIPLY_ADDS_A_CYCLE
from nncc.native.tracing.primitives import Slide
from nncc.native.views import FLOAT_BYTES, Cells, View

_SAVED_CYCLES = 5
"""For each vector that is neither written to the last-level cache nor read back from it."""
_BAND_CACHE_SHARE = 5 / 8
"""Measured. The rest of the cache is left to the weights, and to the rows that the band reads and writes."""
_LEAST_CACHE_MULTIPLE = 2
"""Measured: what lies between the layers must be this many times the cache before bands are faster."""

_POINT = Window((1, 1))


class Layer(NamedTuple):
    weights: View
    result: Expression


def band_rows(schedule: Schedule, between: Sequence[Number], depth: int, window: Window) -> Number:
    """Rows of the result in one band, or 0 if bands do not pay: neighbouring ones both compute the rows they share."""
    _, channels, height, width = between
    cache = schedule.target.cache_bytes
    span = window.spans[0]
    stride = window.strides[0]
    row_bytes = FLOAT_BYTES * channels * width
    rows = (int(cache * _BAND_CACHE_SHARE) // most(row_bytes, 1) - span) // stride + 1
    is_large = less(_LEAST_CACHE_MULTIPLE * cache - 1, row_bytes * height)
    # With wider pads, a band could have no row of input at all.
    pads = map(schedule.variables.number, (window.pads or ())[0])
    has_input = product(less(pad, span) for pad in pads)
    repeated_cycles = max(span - stride, 0) * depth // MULTIPLY_ADDS_A_CYCLE
    return rows * is_large * has_input * less(repeated_cycles, _SAVED_CYCLES * stride * rows)


def pays(rows: Number) -> Flag:
    return less(0, rows)


def lower(
    schedule: Schedule, x: View, first: Layer, second: Layer, window: Window, pads: Sequence[Number], rows: Number
) -> None:
    """Each band of each sample is a work item."""
    samples, channels, inputs, width = first.result.shape
    height = second.result.shape[2]
    span = window.spans[0]
    stride = window.strides[0]
    rows, count = even_blocks(height, least(rows, height // schedule.threads))
    most_needed = (rows - 1) * stride + span
    _, buffer = schedule.scratch(FRAME_BYTES // FLOAT_BYTES, most_needed * channels * width)

    item = Variable("item", 0, len(schedule.steps))
    sample = item.number // count
    start = (item.number - sample * count) * rows
    results = Cells(start, least(rows, height - start))
    top = start * stride - pads[0]
    bottom = top + (results.number - 1) * stride + span
    needed = Cells(most(top, 0), least(bottom, inputs) - most(top, 0))

    def band(view: View, cells: Cells) -> View:
        return view.sliced(0, Cells(sample, 1)).sliced(2, cells)

    own = replace(schedule, threads=1, steps=[], scopes=[], is_enabled=1)
    between = View.dense(buffer, (1, channels, needed.number, width), channels_last(4))
    first_part = first.result.mapped(lambda view: band(view, needed))
    first_part.views[0] = between
    matrix = first.weights.divided(0, 1)
    convolutions.direct(own, band(x, needed), matrix, _POINT, first_part, all_rows=samples * inputs * width)
    second_part = second.result.mapped(lambda view: band(view, results))
    windows.slide(own, Slide("weigh", window), between, [needed.start - top, pads[1]], second_part, second.weights)

    calls = [step.calls[0]._replace(length=step.items, stride=0) for step in own.steps if isinstance(step, Run)]
    depth = window.taps * second.weights.shape[1]
    products = first.result.destination.size * x.shape[1] + second.result.destination.size * depth
    cycles = products // schedule.target.lanes
    schedule.add_calls("conv and depthwise in bands", samples * count, calls, cycles, 2 * products, item)
