"""Convolutions without padding as matrix products, and transposed ones as one convolution for each phase."""

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from nncc.ir.padding import Pads, Window
from nncc.native.lowering import maps, windows
from nncc.native.lowering.expression import Expression
from nncc.native.lowering.products import prepare_right, product_call
from nncc.native.lowering.schedule import Schedule
from nncc.native.views import Axis, View, merged_axes

_LEAST_DEPTH = 16
"""Measured: with fewer input channels, a tap alone is too short an inner loop."""


def is_depthwise(weights: View, groups: int) -> bool:
    return groups > 1 and weights.shape[:2] == (groups, 1) and weights.is_constant


def by_group(weights: View, groups: int) -> View:
    """The weights with their first axis split into the groups, and the channels of each."""
    channels, *rest = weights.shape
    return weights.split((groups, channels // groups, *rest))


def direct(schedule: Schedule, x: View, weights: View, window: Window, result: Expression) -> None:
    """`x` is channels-last and padded. The weights are (groups, outputs, inputs, kernel...)."""
    groups, outputs, depth = weights.shape[:3]
    samples, _, *sizes = result.shape
    sample_stride, channel_stride, *cell_strides = x.strides
    spatial = range(3, window.rank + 3)

    # The left matrix has a row for each output pixel, which starts at the first cell of its window.
    pixel_strides = map(operator.mul, cell_strides, window.strides)
    strides = depth * channel_stride, sample_stride, *pixel_strides
    left = x.laid_out((groups, samples, *sizes), strides)
    taps, run = _taps(window, cell_strides, depth)
    matrices = weights.transposed((0, *spatial, 2, 1))
    right = prepare_right(schedule, matrices, batch_rank=1, rows=samples * math.prod(sizes))

    def as_matrices(view: View) -> View:
        grouped = view.split((samples, groups, outputs, *sizes))
        return grouped.transposed((1, 0, *spatial, 2))

    call, items = product_call(schedule, left, taps, run, right, result.mapped(as_matrices))
    flops = 2 * result.destination.size * depth * window.taps
    schedule.add("conv {}x{}".format(*right.tile), items, [call], flops)


def _taps(window: Window, cell_strides: Sequence[int], depth: int) -> tuple[list[int], int]:
    """The offset of each run of neighbouring elements in a window, and the length of a run."""
    tap_strides = list(map(operator.mul, cell_strides, window.dilations))
    # Taps whose cells follow each other in memory, as in a row of a first layer's window, are one longer run.
    axes = merged_axes((*window.kernel, depth), [(*tap_strides, 1)])
    if axes:
        run, strides = axes.pop()
        if strides == (1,) and (run == depth or depth < _LEAST_DEPTH):
            return _offsets(axes), run
    return _offsets(merged_axes(window.kernel, [tap_strides])), depth


def _offsets(axes: Sequence[Axis]) -> list[int]:
    offsets = [0]
    for size, (stride,) in axes:
        offsets = [offset + index * stride for offset in offsets for index in range(size)]
    return offsets


class _Phase(NamedTuple):
    """The outputs of one axis that have one remainder by the stride. They are a convolution with some of the taps."""

    outputs: range
    taps: range
    first_input: int
    dilation: int

    @property
    def end_input(self) -> int:
        overhang = (len(self.taps) - 1) * self.dilation
        return self.first_input + len(self.outputs) + overhang


def _phases(window: Window, axis: int, size: int) -> Iterator[_Phase]:
    stride = window.strides[axis]
    dilation = window.dilations[axis]
    before, _ = window.filled_pads[axis]
    common = math.gcd(stride, dilation)
    for phase in range(min(stride, size)):
        uncropped = phase + before
        # Later taps read earlier inputs, so they come first.
        backwards = reversed(range(window.kernel[axis]))
        hitting = (tap for tap in backwards if (uncropped - tap * dilation) % stride == 0)
        last = next(hitting, -1)
        yield _Phase(
            outputs=range(phase, size, stride),
            taps=range(last, -1, -stride // common),
            first_input=(uncropped - last * dilation) // stride,
            dilation=dilation // common,
        )


def transposed_margins(window: Window, inputs: Sequence[int], outputs: Sequence[int]) -> tuple[Pads, Window]:
    """The zeros around the input that let every phase read whole windows, and the window that then crops as before."""
    margins = []
    pads = []
    for axis, (before, after) in enumerate(window.filled_pads):
        low = high = 0
        for phase in _phases(window, axis, outputs[axis]):
            if phase.taps:
                low = max(low, -phase.first_input)
                high = max(high, phase.end_input - inputs[axis])
        stride = window.strides[axis]
        margins.append((low, high))
        pads.append((before + low * stride, after + high * stride))
    return tuple(margins), replace(window, pads=tuple(pads))


def transposed(schedule: Schedule, x: View, weights: View, window: Window, groups: int, result: Expression) -> None:
    """`x` is channels-last, and has its margins."""
    per_axis = [_phases(window, axis, size) for axis, size in enumerate(result.shape[2:])]
    for phases in itertools.product(*per_axis):
        part = result
        source = x
        taps = weights
        for axis, phase in enumerate(phases, 2):
            part = part.sliced(axis, phase.outputs)
            source = source.sliced(axis, range(phase.first_input, x.shape[axis]))
            taps = taps.sliced(axis, phase.taps)
        if not taps.size:
            maps.compute(schedule, part.with_zero_result(), "fill")
            continue
        dilations = tuple(phase.dilation for phase in phases)
        own = Window(taps.shape[2:], dilations=dilations, pads=((0, 0),) * window.rank)
        if is_depthwise(weights, groups):
            windows.slide(schedule, "weigh", source, own, part, taps)
        else:
            outputs_first = 0, 2, 1, *range(3, window.rank + 3)
            grouped = by_group(taps, groups).transposed(outputs_first)
            direct(schedule, source, grouped, own, part)
