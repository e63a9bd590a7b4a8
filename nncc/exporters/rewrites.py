"""Rewrites that more than one exporter needs, for ops that its format lacks."""

import functools
from collections.abc import Iterable
from dataclasses import replace

from nncc.exporters.geometry import exact_pads, is_padded
from nncc.exporters.preparation import has_constant_settings
from nncc.ir import compose, ops
from nncc.ir.dims import is_static
from nncc.ir.graph import Node, Value
from nncc.ir.ops import Binary, PadMode, Pooling, Unary
from nncc.ir.padding import Padding, Pads, Rounding, Window
from nncc.ir.picking import PAD_FILL
from nncc.ir.resampling import AxisTaps
from nncc.ir.types import FLOAT32, INT64, lowest_finite
from nncc.passes.driver import Rewriter, rewrite


@rewrite
def crop_by_slicing(b: Rewriter, op: ops.Pad, node: Node) -> Value | None:
    if not has_constant_settings(node):
        return None
    x = node.inputs[0]
    axes, befores, afters = (value.integers for value in node.inputs[1:4])
    if min(befores + afters, default=0) >= 0:
        return None
    starts = [max(-before, 0) for before in befores]
    ends = [after if after < 0 else ops.END for after in afters]
    cropped = b.apply(ops.Slice(), x, axes, starts, ends)
    befores = [max(before, 0) for before in befores]
    afters = [max(after, 0) for after in afters]
    return b.apply(op, cropped, axes, befores, afters, *node.inputs[PAD_FILL:])


def can_be_gathered(op: ops.Resize, x: Value) -> bool:
    return x.dtype == FLOAT32 or op.interpolation is ops.Interpolation.NEAREST


def gathered(b: Rewriter, op: ops.Resize, x: Value, all_taps: Iterable[AxisTaps]) -> Value:
    """A Resize as a weighted sum of Gathers for each axis."""
    for taps in all_taps:
        terms = [b.apply(ops.Gather(taps.axis), x, cells) for cells in taps.cells.T]
        if op.interpolation is not ops.Interpolation.NEAREST:
            shares = (compose.along(b, b.constant(column, FLOAT32), taps.axis, b.rank(x)) for column in taps.weights.T)
            terms = list(map(b.mul, terms, shares))
        x = functools.reduce(b.add, terms)
    return x


def pad_by_gathering(b: Rewriter, op: ops.Pad, node: Node) -> Value | None:
    """A mirrored, repeated or wrapped border as one Gather for each axis. Only the axes need to be known."""
    x, axes, befores, afters = node.inputs[:4]
    if axes.data is None:
        return None
    for index, axis in enumerate(axes.integers):
        before = _entry(b, befores, index)
        after = _entry(b, afters, index)
        if before.tensor.contents == after.tensor.contents == (0,):
            continue
        cells = _padded_cells(b, op.mode, x, axis, before, after)
        x = b.apply(ops.Gather(axis), x, cells)
    return x


def _entry(b: Rewriter, amounts: Value, index: int) -> Value:
    listed = b.cast(compose.reshape(b, amounts, -1), INT64)
    return b.apply(ops.Gather(), listed, index)


def _padded_cells(b: Rewriter, mode: PadMode, x: Value, axis: int, before: Value, after: Value) -> Value:
    """For each cell of the padded axis, the cell of `x` that it holds. Crops come first."""
    first_kept = b.sub(0, b.apply(Binary.MIN, before, 0))
    size = compose.scalar(b, compose.size(b, x, axis))
    kept = b.sub(size, first_kept)
    kept = b.add(kept, b.apply(Binary.MIN, after, 0))
    padded_size = b.add(b.add(size, before), after)
    cells = compose.positions(b, padded_size)
    cells = b.sub(cells, b.apply(Binary.MAX, before, 0))
    return b.add(_brought_inside(b, mode, cells, kept), first_kept)


def _brought_inside(b: Rewriter, mode: PadMode, cells: Value, size: Value) -> Value:
    if mode is PadMode.EDGE:
        return compose.clip(b, cells, 0, b.sub(size, 1))
    if mode is PadMode.WRAP:
        return b.apply(Binary.MOD, cells, size)
    # A mirrored border is never wider than the axis, so one reflection at each end is enough.
    repeats_edge = int(mode is PadMode.SYMMETRIC)
    cells = b.apply(Binary.MAX, cells, b.sub(-repeats_edge, cells))
    twice_the_end = compose.affine(b, size, 2, repeats_edge - 2)
    return b.apply(Binary.MIN, cells, b.sub(twice_the_end, cells))


@rewrite
def round_pool_down(b: Rewriter, op: ops.Pool, node: Node) -> Value | None:
    """Formats disagree on rounding up and on empty windows. With known sizes, plain pads say the same to all."""
    (x,) = node.inputs
    window = op.window
    sizes = x.tensor.shape_of_rank(window.rank + 2)[2:]
    counts = node.output.tensor.shape_of_rank(window.rank + 2)[2:]
    if not is_static(sizes) or not is_static(counts) or 0 in counts:
        return None
    stated = window.filled_pads
    pads = exact_pads(window, sizes, counts)
    overhangs = _overhangs(pads, stated)
    if _are_narrow(pads, window) and not is_padded(overhangs):
        is_plain = window.rounding is Rounding.FLOOR and _are_narrow(stated, window)
        return None if is_plain else _pool(b, op.kind, window, x, pads)
    if op.kind is Pooling.MAX:
        return _max_pool(b, window, x, pads)
    if op.kind is Pooling.AVERAGE_PADDED and is_padded(stated):
        # The stated pads count in the divisor and the overhang does not, so only the former become real cells.
        padded = compose.pad(b, x, stated, PadMode.CONSTANT)
        return _average_pool(b, window, padded, overhangs)
    return _average_pool(b, window, x, pads)


def _overhangs(pads: Pads, stated: Pads) -> Pads:
    """How far the last window reaches beyond the stated pads, as pads."""
    overhangs = []
    for (_, needed), (_, given) in zip(pads, stated, strict=True):
        overhangs.append((0, max(needed - given, 0)))
    return tuple(overhangs)


def _are_narrow(pads: Pads, window: Window) -> bool:
    """ONNX Runtime refuses a pool with a pad as wide as its kernel."""
    return all(max(pair) < window.kernel[axis] for axis, pair in enumerate(pads))


def _max_pool(b: Rewriter, window: Window, x: Value, pads: Pads) -> Value:
    if _are_narrow(pads, window):
        return _pool(b, Pooling.MAX, window, x, pads)
    lowest = b.constant(lowest_finite(x.dtype))
    return _pool_after_pad(b, Pooling.MAX, window, x, pads, lowest)


def _average_pool(b: Rewriter, window: Window, x: Value, pads: Pads) -> Value:
    """The average of the cells of `x` alone."""
    if _are_narrow(pads, window):
        return _pool(b, Pooling.AVERAGE, window, x, pads)
    sizes = b.apply(ops.Shape(2), x)
    ones = compose.filled(b, x, 1, 1, 1, sizes)
    diluted = _pool_after_pad(b, Pooling.AVERAGE, window, x, pads)
    share = _pool_after_pad(b, Pooling.AVERAGE, window, ones, pads)
    # Less than the share of one real cell, so it only keeps an empty window from giving 0 / 0.
    least_share = 0.5 / window.taps
    return b.div(diluted, b.apply(Binary.MAX, share, least_share))


def _pool_after_pad(b: Rewriter, kind: Pooling, window: Window, x: Value, pads: Pads, *fill: Value) -> Value:
    padded = compose.pad(b, x, pads, PadMode.CONSTANT, *fill)
    return _pool(b, kind, window, padded, ((0, 0),) * window.rank)


def _pool(b: Rewriter, kind: Pooling, window: Window, x: Value, pads: Pads) -> Value:
    plain = replace(window, rounding=Rounding.FLOOR, padding=Padding.CUSTOM, pads=pads)
    return b.apply(ops.Pool(kind, plain), x)


@rewrite
def two_spatial_axes(b: Rewriter, op: ops.Conv | ops.ConvTranspose | ops.Pool, node: Node) -> Value | None:
    """A window along one axis becomes one of height 1."""
    if op.window.rank != 1:
        return None
    if isinstance(op, ops.ConvTranspose) and (op.output_padding or op.output_shape):
        return None
    window = replace(
        op.window,
        kernel=(1, *op.window.kernel),
        strides=(1, *op.window.strides),
        dilations=(1, *op.window.dilations),
        pads=((0, 0), *op.window.filled_pads),
    )
    lifted = [compose.unsqueeze(b, value, 2) for value in node.inputs[:2]]
    bias = node.inputs[2:]
    y = b.apply(replace(op, window=window), *lifted, *bias)
    return compose.squeeze(b, y, 2)


def in_one_group(b: Rewriter, op: ops.Conv | ops.ConvTranspose, node: Node) -> Value:
    """A convolution for each group."""
    x, weights, *bias = node.inputs
    parts = [compose.split_evenly(b, x, 1, op.groups)]
    for parameter in (weights, *bias):
        parts.append(compose.split_evenly(b, parameter, 0, op.groups))
    ungrouped = replace(op, groups=1)
    groups = zip(*parts, strict=True)
    results = [b.apply(ungrouped, *operands) for operands in groups]
    return b.apply(ops.Concat(1), *results)


@rewrite
def lrn_by_pooling(b: Rewriter, op: ops.Lrn, node: Node) -> Value | None:
    """Runtimes take only pictures, an odd size and positive numbers."""
    (x,) = node.inputs
    if x.tensor.rank == 4 and op.size % 2 and min(op.alpha, op.beta) > 0:
        return None
    squares = compose.reshape(b, b.mul(x, x), compose.size(b, x, 0), 1, compose.size(b, x, 1), -1)
    padded = compose.pad(b, squares, [((op.size - 1) // 2, op.size // 2), (0, 0)], PadMode.CONSTANT)
    means = b.apply(ops.Pool(Pooling.AVERAGE, Window((op.size, 1))), padded)
    base = compose.affine(b, compose.reshape(b, means, b.apply(ops.Shape(), x)), op.alpha, op.bias)
    return b.mul(x, b.apply(Binary.POW, base, -op.beta))


@rewrite
def softmax_over_one_axis(b: Rewriter, op: ops.Softmax, node: Node) -> Value | None:
    if len(op.axes) == 1:
        return None
    return compose.softmax(b, op, node.inputs[0])


@rewrite
def spell_out_near_zero_forms(b: Rewriter, op: Unary, node: Node) -> Value | None:
    """expm1 and log1p, in forms that keep their precision near 0."""
    if op is Unary.EXPM1:
        return _expm1(b, node.inputs[0])
    if op is Unary.LOG1P:
        return _log1p(b, node.inputs[0])
    return None


def _expm1(b: Rewriter, x: Value) -> Value:
    """tanh(x / 2) * (exp(x) + 1), in which nothing cancels."""
    ratio = b.apply(Unary.TANH, b.mul(x, 0.5))
    power = b.apply(Unary.EXP, x)
    return b.mul(ratio, b.add(power, 1))


def _log1p(b: Rewriter, x: Value) -> Value:
    """log(1 + x), and what rounding took from that sum, times the logarithm's slope."""
    # Further out the correction does not matter, and at -1 or infinity it would be NaN.
    near = compose.clip(b, x, -0.5, 0.5)
    rounded = b.sub(b.add(near, 1), 1)
    lost = b.sub(near, rounded)
    correction = b.div(lost, b.add(near, 1))
    logarithm = b.apply(Unary.LOG, b.add(x, 1))
    return b.add(logarithm, correction)
