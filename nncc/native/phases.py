"""A transposed convolution as one plain convolution for each remainder of an output's place by the stride."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from nncc.ir.dims import ceil_div
from nncc.ir.padding import Pads, Window


class Phase(NamedTuple):
    """Of one axis."""

    first_output: int
    taps: range
    first_input: int
    dilation: int


def phases(window: Window, axis: int) -> Iterator[Phase]:
    stride = window.strides[axis]
    dilation = window.dilations[axis]
    before, _ = window.filled_pads[axis]
    common = math.gcd(stride, dilation)
    for phase in range(stride):
        uncropped = phase + before
        # Later taps read earlier inputs, so they come first.
        backwards = reversed(range(window.kernel[axis]))
        hitting = (tap for tap in backwards if (uncropped - tap * dilation) % stride == 0)
        last = next(hitting, -1)
        yield Phase(
            first_output=phase,
            taps=range(last, -1, -stride // common),
            first_input=(uncropped - last * dilation) // stride,
            dilation=dilation // common,
        )


def transposed_margins(window: Window, extra: Sequence[int]) -> tuple[Pads, Window]:
    """The zeros around the input that let every phase read whole windows, and the window that then crops as before."""
    margins = []
    pads = []
    for axis, (before, after) in enumerate(window.filled_pads):
        stride = window.strides[axis]
        # Whatever its size, the output is this much longer than `stride` times the input.
        surplus = window.spans[axis] + extra[axis] - stride - before - after
        low = high = 0
        for phase in phases(window, axis):
            if phase.taps:
                more_outputs = ceil_div(surplus - phase.first_output, stride)
                low = max(low, -phase.first_input)
                high = max(high, phase.first_input + more_outputs + (len(phase.taps) - 1) * phase.dilation)
        margins.append((low, high))
        pads.append((before + low * stride, after + high * stride))
    return tuple(margins), replace(window, pads=tuple(pads))
