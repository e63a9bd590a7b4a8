"""Convolutions without padding as matrix products, and transposed ones as one convolution for each phase."""

import itertools
import operator
from collections.abc import Sequence

from nncc.ir.padding import Window
from nncc.ir.types import FLOAT32
from nncc.native.lowering.expression import Expression
from nncc.native.lowering.layers import maps, windows
from nncc.native.lowering.layers.products import Left, multiply, prepare_right
from nncc.native.lowering.schedule import Schedule
from nncc.native.numbers import Number, ceil_div, product, typical
from nncc.native.phases import phases
from nncc.native.tracing.primitives import Slide
from nncc.native.views import Axis, Cells, View, merged_axes

_LEAST_DEPTH_BYTES = 64
"""Measured: with fewer input channels, a tap alone is too short an inner loop."""


def direct(
    schedule: Schedule, x: View, weights: View, window: Window, result: Expression, all_rows: Number | None = None
) -> None:
    """`x` is channels-last and padded. The weights are (groups, outputs, inputs, kernel...).

    If the result is only a part of the layer's, `all_rows` has the pixels of the whole, which decide the packing.
    """
    groups, _, depth = weights.shape[:3]
    assert isinstance(groups, int)
    samples, _, *sizes = result.shape
    sample_stride, channel_stride, *cell_strides = x.strides
    spatial = range(3, window.rank + 3)

    # The left matrix has a row for each output pixel, which starts at the first cell of its window.
    pixel_strides = map(operator.mul, cell_strides, window.strides)
    strides = depth * channel_stride, sample_stride, *pixel_strides
    left = Left(x.laid_out((groups, samples, *sizes), strides), *_taps(window, cell_strides, depth, x.dtype.itemsize))
    rows = samples * product(sizes) if all_rows is None else all_rows
    right = prepare_right(schedule, left, weights.transposed((0, *spatial, 2, 1)), batch_rank=1, rows=rows)
    matrices = result.mapped(lambda view: view.divided(1, groups).transposed((1, 0, *spatial, 2)))
    multiply(schedule, "conv", left, right, matrices, may_be_flat=typical(rows) == 1)


def _taps(window: Window, cell_strides: Sequence[Number], depth: Number, itemsize: int) -> tuple[list[Number], Number]:
    """The offset of each run of neighbouring elements in a window, and the length of a run."""
    tap_strides = list(map(operator.mul, cell_strides, window.dilations))
    # Taps whose cells follow each other in memory, as in a row of a first layer's window, are one longer run.
    axes = merged_axes((*window.kernel, depth), [(*tap_strides, 1)])
    if axes:
        run, strides = axes.pop()
        if strides == (1,) and (run == depth or typical(depth) * itemsize < _LEAST_DEPTH_BYTES):
            return _offsets(axes), run
    return _offsets(merged_axes(window.kernel, [tap_strides])), depth


def _offsets(axes: Sequence[Axis]) -> list[Number]:
    offsets: list[Number] = [0]
    for size, (stride,) in axes:
        assert isinstance(size, int)
        offsets = [offset + index * stride for offset in offsets for index in range(size)]
    return offsets


def transposed(schedule: Schedule, x: View, weights: View, window: Window, groups: int, result: Expression) -> None:
    """`x` is channels-last, and has its margins."""
    is_depthwise = groups > 1 and weights.shape[:2] == (groups, 1) and weights.is_constant and x.dtype == FLOAT32
    for own_phases in itertools.product(*(phases(window, axis) for axis in range(window.rank))):
        part = result
        source = x
        taps = weights
        for axis, (phase, stride) in enumerate(zip(own_phases, window.strides, strict=True), 2):
            outputs = ceil_div(result.shape[axis] - phase.first_output, stride)
            part = part.sliced(axis, Cells(phase.first_output, outputs, stride))
            source = source.sliced(axis, Cells(phase.first_input, x.shape[axis] - phase.first_input))
            taps = taps.sliced(axis, Cells(phase.taps.start, len(phase.taps), phase.taps.step))
        kernel = tuple(len(phase.taps) for phase in own_phases)
        if 0 in part.shape:
            continue
        if 0 in kernel:
            maps.compute(schedule, part.with_zero_result("f32" if x.dtype == FLOAT32 else "i32"), "fill")
            continue
        own = Window(kernel, dilations=tuple(phase.dilation for phase in own_phases))
        if is_depthwise:
            windows.slide(schedule, Slide("weigh", own), source, [0] * window.rank, part, taps)
        else:
            outputs_first = 0, 2, 1, *range(3, window.rank + 3)
            direct(schedule, source, taps.divided(0, groups).transposed(outputs_first), own, part)
