"""When Winograd's algorithm pays, and with which schemes."""

import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from nncc.ir.ops import Conv
from nncc.ir.padding import Window
from nncc.ir.steps import WIDEST_STEP
from nncc.ir.types import INT16, Array
from nncc.native.kernels.dots import FLOATS, Dot, bf16_dot, wide_dot
from nncc.native.kernels.schemes import POINTS, WHOLE_POINTS, Scheme, Schemes, exact_bits, in_two_axes, tile_counts
from nncc.native.numbers import ceil_div, product, typical
from nncc.native.target import MULTIPLY_ADDS_A_CYCLE, Target
from nncc.native.tracing.exact_zeros import has_one_sign

_MOST_TILE_OUTPUTS = 25
"""The error grows with them. F(6,3) along both axes would have seven times that of F(4,3)."""
_MOST_CELLS_IN_BF16 = 4
"""Transformed numbers are rounded to 8 bits, which larger schemes would magnify."""
_WHOLE_TAPS = 3
"""With more, transformed weights outgrow int16."""

# The costs are measured.
_BYTES_A_CYCLE = 5
"""How fast weights arrive from memory."""
_TRANSFORM_CYCLES = 3.0
"""For each vector that a transform writes or reads."""
_FINISH_DEPTH = 6
"""Starting and storing a tile of the products takes as long as this many more input channels."""
_WHOLE_HANDICAP = 1.2
"""Transformed bytes are up to eight times as large, and push other layers' weights out of the last cache."""
_UNHIDDEN_SHARE = 1 / 4
"""Arithmetic and the arrival of weights overlap, but for this much of the shorter."""


def choose_for_floats(
    target: Target, op: Conv, weights: Array, shape: Sequence[int], *, is_delicate: bool
) -> tuple[Schemes | None, Dot]:
    """The cheapest way to an output of this shape. Without schemes, it is the direct convolution."""
    halves = bf16_dot(target)
    ways: list[tuple[Schemes | None, Dot]] = [(None, halves or FLOATS)]
    if _applies(target, op, weights.shape) and target.precision != "strict" and not is_delicate and not target.is_thumb:
        candidates = list(_candidates(target, op.window))
        ways += [(schemes, FLOATS) for schemes in candidates]
        short = [schemes for schemes in candidates if max(scheme.cells for scheme in schemes) <= _MOST_CELLS_IN_BF16]
        ways += [(schemes, halves) for schemes in short if halves]
    best = min(ways, key=lambda way: _cycles(target, way[1], way[0], op, weights.shape, shape))
    return best if best[0] and may_transform(weights) else ways[0]


def may_transform(weights: Array) -> bool:
    """A transform would turn one infinite weight into NaN everywhere, and blur the zeros of a count."""
    with np.errstate(all="ignore"):
        return bool(np.isfinite(weights.sum())) and not has_one_sign(weights)


def direct_cycles(target: Target, weights: Sequence[int], shape: Sequence[int]) -> float:
    """Of a float32 convolution, given the shapes of its weights and its output."""
    return _cycles(target, FLOATS, None, Conv(Window(tuple(weights[2:]))), weights, shape)


def least_cycles(target: Target, weights: Sequence[int], shape: Sequence[int]) -> float:
    """Likewise, but at stride 1, where Winograd may serve."""
    op = Conv(Window(tuple(weights[2:])))
    ways = [None, *(_candidates(target, op.window) if _applies(target, op, weights) else ())]
    return min(_cycles(target, FLOATS, schemes, op, weights, shape) for schemes in ways)


def choose_for_integers(target: Target, op: Conv, weights: Array, shape: Sequence[int], dot: Dot) -> Schemes | None:
    """The cheapest exact schemes, if any beat the direct convolution, which would use `dot`."""

    def cycles(schemes: Schemes | None) -> float:
        if schemes:
            return _WHOLE_HANDICAP * _cycles(target, wide_dot(target), schemes, op, weights.shape, shape)
        return _cycles(target, dot, schemes, op, weights.shape, shape)

    candidates = (
        _whole_candidates(target, op.window) if _applies(target, op, weights.shape) and not target.keeps_narrow else []
    )
    ranked = sorted([None, *candidates], key=cycles)
    return next(schemes for schemes in ranked if schemes is None or _is_exact(schemes, weights))


def _applies(target: Target, op: Conv, weights: Sequence[int]) -> bool:
    """The transforms work on whole vectors of channels."""
    window = op.window
    is_plain = window.rank <= 2 and max(window.strides) == 1 and window.taps > 1
    return is_plain and min(weights[0] // op.groups, weights[1]) >= target.lanes


def _whole_candidates(target: Target, window: Window) -> Iterable[Schemes]:
    kernel = in_two_axes(window.kernel, 1)
    if wide_dot(target).count == 1 or not set(kernel) <= {1, _WHOLE_TAPS}:
        return []
    down, across = ([1] if taps == 1 else WHOLE_POINTS for taps in kernel)
    return [
        (
            Scheme(rows - kernel[0] + 1, kernel[0], is_whole=True),
            Scheme(columns - kernel[1] + 1, kernel[1], is_whole=True),
        )
        for rows, columns in itertools.product(down, across)
    ]


def _is_exact(schemes: Schemes, weights: Array) -> bool:
    """Whether the transformed weights fit in int16, and the sums of any bytes in the bits that the gain leaves."""
    sizes = np.abs(weights, dtype=INT16)
    growth = math.prod(np.abs(scheme.filter_matrix()).sum(1).max() for scheme in schemes)
    largest_sum = WIDEST_STEP * int(sizes.reshape(len(sizes), -1).sum(1, np.int64).max())
    return bool(growth * sizes.max() <= np.iinfo(INT16).max) and largest_sum < 2 ** (exact_bits(schemes) - 1)


def _candidates(target: Target, window: Window) -> Iterable[Schemes]:
    kernel = in_two_axes(window.kernel, 1)
    # Measured: with 16 lanes, small windows save too little by eight cells to pay for the larger weights.
    most_cells = 6 if target.lanes >= 16 and set(kernel) <= {2, 3} else max(POINTS)
    pairs = itertools.product(*(_along_axis(taps, most_cells) for taps in kernel))
    return [(down, across) for down, across in pairs if down.outputs * across.outputs <= _MOST_TILE_OUTPUTS]


def _along_axis(taps: int, most_cells: int) -> list[Scheme]:
    if taps == 1:
        return [Scheme(1, 1)]
    return [Scheme(cells - taps + 1, taps) for cells in POINTS if taps < cells <= most_cells]


def _cycles(
    target: Target, dot: Dot, schemes: Schemes | None, op: Conv, weights: Sequence[int], shape: Sequence[int]
) -> float:
    """Without schemes, those of the direct convolution."""
    outputs, inputs = weights[:2]
    window = op.window
    output_vectors = op.groups * ceil_div(outputs // op.groups, target.lanes)
    words = ceil_div(inputs, dot.count)
    input_vectors = ceil_div(op.groups * words, target.lanes)
    if schemes is None:
        positions = window.taps
        rows = shape[0] * math.prod(shape[2:])
        row_cycles = words * dot.instructions * output_vectors / MULTIPLY_ADDS_A_CYCLE
    else:
        positions = math.prod(scheme.cells for scheme in schemes)
        rows = shape[0] * typical(product(tile_counts(schemes, window.dilations, shape[2:])))
        products = (words * dot.instructions + _FINISH_DEPTH) * output_vectors / MULTIPLY_ADDS_A_CYCLE
        row_cycles = products + _TRANSFORM_CYCLES * (input_vectors + output_vectors)
    arithmetic = positions * rows * row_cycles
    traffic = dot.word_bytes * positions * words * outputs / _BYTES_A_CYCLE
    return max(arithmetic, traffic) + _UNHIDDEN_SHARE * min(arithmetic, traffic)
