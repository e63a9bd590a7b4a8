"""When Winograd's algorithm pays, and with which schemes."""

import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from nncc.ir.ops import Conv
from nncc.ir.padding import Window
from nncc.ir.types import Array
from nncc.native.kernels.schemes import POINTS, Scheme, Schemes, in_two_axes, tile_counts
from nncc.native.numbers import ceil_div, product, typical
from nncc.native.target import MULTIPLY_ADDS_A_CYCLE, Target
from nncc.native.views import FLOAT_BYTES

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


def choose_schemes(target: Target, op: Conv, weights: Array, shape: Sequence[int]) -> Schemes | None:
    """The cheapest schemes for an output of this shape, if any beat the direct convolution."""
    window = op.window
    if op.groups > 1 or window.rank > 2 or max(window.strides) > 1 or window.taps == 1:
        return None
    # The transforms work on whole vectors of channels.
    if min(weights.shape[:2]) < target.lanes:
        return None

    def cycles(schemes: Schemes | None) -> float:
        return _cycles(target, schemes, window, weights, shape)

    best = min([None, *_candidates(window)], key=cycles)
    # A transform would turn one infinite weight into NaN everywhere.
    with np.errstate(all="ignore"):
        return best if best and np.isfinite(weights.sum()) else None


def _candidates(window: Window) -> Iterable[Schemes]:
    height, width = in_two_axes(window.kernel, 1)
    most_cells = _MOST_CELLS_ALONG_ONE_AXIS if 1 in (height, width) else _MOST_CELLS_ALONG_TWO_AXES
    return itertools.product(_along_axis(height, most_cells), _along_axis(width, most_cells))


def _along_axis(taps: int, most_cells: int) -> list[Scheme]:
    if taps == 1:
        return [Scheme(1, 1)]
    return [Scheme(cells - taps + 1, taps) for cells in POINTS if taps < cells <= most_cells]


def _cycles(target: Target, schemes: Schemes | None, window: Window, weights: Array, shape: Sequence[int]) -> float:
    """Without schemes, those of the direct convolution."""
    outputs, inputs = map(int, weights.shape[:2])
    output_vectors = ceil_div(outputs, target.lanes)
    input_vectors = ceil_div(inputs, target.lanes)
    if schemes is None:
        positions = window.taps
        rows = shape[0] * math.prod(shape[2:])
        row_cycles = inputs * output_vectors / MULTIPLY_ADDS_A_CYCLE
    else:
        positions = math.prod(scheme.cells for scheme in schemes)
        rows = shape[0] * typical(product(tile_counts(schemes, window.dilations, shape[2:])))
        products = (inputs + _FINISH_DEPTH) * output_vectors / MULTIPLY_ADDS_A_CYCLE
        row_cycles = products + _TRANSFORM_CYCLES * (input_vectors + output_vectors)
    arithmetic = positions * rows * row_cycles
    traffic = FLOAT_BYTES * positions * inputs * outputs / _BYTES_A_CYCLE
    return max(arithmetic, traffic) + _UNHIDDEN_SHARE * min(arithmetic, traffic)
