"""When Winograd's algorithm pays, and with which schemes."""

import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from nncc.ir.dims import ceil_div
from nncc.ir.ops import Conv
from nncc.ir.padding import Window
from nncc.native.kernels.schemes import POINTS, Scheme, Schemes
from nncc.native.lowering.memo import elements
from nncc.native.lowering.schedule import MULTIPLY_ADDS_A_CYCLE, Schedule
from nncc.native.target import Target
from nncc.native.views import FLOAT_BYTES, View

# The errors of two axes multiply, so eight points are accurate enough along one axis only.
_MOST_CELLS_ALONG_ONE_AXIS = 8
_MOST_CELLS_ALONG_TWO_AXES = 6

# The costs are measured.
_BYTES_A_CYCLE = 5
"""How fast weights arrive from memory."""
_TRANSFORM_CYCLES = 3.0
"""For each vector that a transform writes or reads."""
_FINISH_DEPTH = 6
"""Starting and storing a tile of the products takes as long as this many more input channels."""
_UNHIDDEN_SHARE = 1 / 4
"""Arithmetic and the arrival of weights overlap, but for this much of the shorter."""


def choose_schemes(schedule: Schedule, op: Conv, weights: View, shape: Sequence[int]) -> Schemes | None:
    """The cheapest schemes for an output of this shape, if any beat the direct convolution."""
    window = op.window
    if op.groups > 1 or window.rank > 2 or max(window.strides) > 1 or window.taps == 1:
        return None
    # The transforms work on whole vectors of channels.
    if not weights.is_constant or min(weights.shape[:2]) < schedule.target.lanes:
        return None

    def cycles(schemes: Schemes | None) -> float:
        return _cycles(schedule.target, schemes, window, weights, shape)

    def cheapest() -> Schemes | None:
        best = min([None, *_candidates(window)], key=cycles)
        # A transform would turn one infinite weight into NaN everywhere.
        return best if best and np.isfinite(elements(weights).sum()) else None

    return schedule.memo.of_weights(weights, ("schemes", window.dilations), cheapest)


def _candidates(window: Window) -> Iterable[Schemes]:
    height, width = in_two_axes(window.kernel, 1)
    most_cells = _MOST_CELLS_ALONG_ONE_AXIS if 1 in (height, width) else _MOST_CELLS_ALONG_TWO_AXES
    return itertools.product(_along_axis(height, most_cells), _along_axis(width, most_cells))


def _along_axis(taps: int, most_cells: int) -> list[Scheme]:
    if taps == 1:
        return [Scheme(1, 1)]
    return [Scheme(cells - taps + 1, taps) for cells in POINTS if taps < cells <= most_cells]


def _cycles(target: Target, schemes: Schemes | None, window: Window, weights: View, shape: Sequence[int]) -> float:
    """Without schemes, those of the direct convolution."""
    outputs, inputs = weights.shape[:2]
    output_vectors = ceil_div(outputs, target.lanes)
    input_vectors = ceil_div(inputs, target.lanes)
    if schemes is None:
        positions = window.taps
        rows = shape[0] * math.prod(shape[2:])
        row_cycles = inputs * output_vectors / MULTIPLY_ADDS_A_CYCLE
    else:
        positions = math.prod(scheme.cells for scheme in schemes)
        rows = shape[0] * math.prod(tile_counts(schemes, window, shape))
        products = (inputs + _FINISH_DEPTH) * output_vectors / MULTIPLY_ADDS_A_CYCLE
        row_cycles = products + _TRANSFORM_CYCLES * (input_vectors + output_vectors)
    arithmetic = positions * rows * row_cycles
    traffic = FLOAT_BYTES * positions * inputs * outputs / _BYTES_A_CYCLE
    return max(arithmetic, traffic) + _UNHIDDEN_SHARE * min(arithmetic, traffic)


def tile_counts(schemes: Schemes, window: Window, shape: Sequence[int]) -> list[int]:
    """Down and across an output of this shape."""
    dilations = in_two_axes(window.dilations, 1)
    sizes = in_two_axes(shape[2:], 1)
    axes = zip(schemes, dilations, sizes, strict=True)
    return [ceil_div(size, scheme.outputs * dilation) * dilation for scheme, dilation, size in axes]


def in_two_axes(numbers: Sequence[int], missing: int) -> tuple[int, ...]:
    """For the height and the width, of which a 1-D convolution lacks the first."""
    return (missing, *numbers)[-2:]
