"""Rewrites that more than one exporter needs, for ops that its format lacks."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from nncc.errors import UnsupportedError, quoted
from nncc.ir import compose, ops
from nncc.ir.dims import describe, is_static
from nncc.ir.graph import Graph, Node, Value
from nncc.ir.ops import Binary, PadMode, Pooling
from nncc.ir.padding import Padding, Rounding, Window
from nncc.ir.types import INT64, Array, lowest_finite
from nncc.passes.constants import fold_constants
from nncc.passes.driver import Rewrite, Rewriter, apply_rewrites, rewrite


def prepared(graph: Graph, rewrites: Sequence[Rewrite]) -> Graph:
    graph.require_weights()
    return fold_constants(apply_rewrites(fold_constants(graph), rewrites))


def require_fixed_sizes(graph: Graph, format: str) -> None:
    for value in graph.inputs:
        if not is_static(value.shape):
            raise UnsupportedError(
                f"{format} needs fixed sizes, but input {quoted(value.name)} has shape {describe(value.shape)};"
                " give them with --input-shape"
            )


def numbers(value: Value) -> list[int]:
    assert value.data is not None
    return list(map(int, value.data.flat))


def has_constant_settings(node: Node) -> bool:
    return all(value.data is not None for value in node.inputs[1:])


def pad_by_gathering(b: Rewriter, node: Node) -> Value | None:
    """A mirrored, repeated or wrapped border as one Gather for each axis."""
    assert isinstance(node.op, ops.Pad)
    x, axes, befores, afters = node.inputs[:4]
    for index, axis in enumerate(numbers(axes) if axes.data is not None else ()):
        before, after = (
            b.apply(ops.Gather(), b.cast(compose.reshape(b, v, -1), INT64), index) for v in (befores, afters)
        )
        if before.tensor.contents == after.tensor.contents == (0,):
            continue
        crop, whole = b.sub(0, b.apply(Binary.MIN, before, 0)), compose.scalar(b, compose.size(b, x, axis))
        size = b.add(b.sub(whole, crop), b.apply(Binary.MIN, after, 0))
        cells = b.sub(compose.positions(b, b.add(b.add(whole, before), after)), b.apply(Binary.MAX, before, 0))
        if node.op.mode is PadMode.EDGE:
            cells = compose.clip(b, cells, 0, b.sub(size, 1))
        elif node.op.mode is PadMode.WRAP:
            cells = b.apply(Binary.MOD, cells, size)
        else:
            repeats_edge = int(node.op.mode is PadMode.SYMMETRIC)
            cells = b.apply(Binary.MAX, cells, b.sub(-repeats_edge, cells))
            cells = b.apply(Binary.MIN, cells, b.sub(compose.affine(b, size, 2, repeats_edge - 2), cells))
        x = b.apply(ops.Gather(axis), x, b.add(cells, crop))
    return None if axes.data is None else x


@rewrite
def round_pool_down(b: Rewriter, op: ops.Pool, node: Node) -> Value | None:
    """Formats disagree on rounding up and on empty windows. With known sizes, plain pads say the same to all."""
    (x,), kind, window = node.inputs, op.kind, op.window
    sizes, counts = x.tensor.shape_of_rank(window.rank + 2)[2:], node.output.tensor.shape_of_rank(window.rank + 2)[2:]
    if not is_static(sizes) or not is_static(counts) or 0 in counts:
        return None
    stated, reaches = window.filled_pads, window.reach(counts)
    ends = [max(reach - size - before, 0) for reach, size, (before, _) in zip(reaches, sizes, stated, strict=True)]
    overhangs = [max(end - after, 0) for end, (_, after) in zip(ends, stated, strict=True)]
    is_wide = any(max(before, end) >= k for (before, _), end, k in zip(stated, ends, window.kernel, strict=True))
    if not is_wide and not any(overhangs):
        is_plain = window.rounding is Rounding.FLOOR and all(
            max(p) < k for p, k in zip(stated, window.kernel, strict=True)
        )
        return (
            None if is_plain else _pool(b, kind, window, x, [(p[0], end) for p, end in zip(stated, ends, strict=True)])
        )
    pads = [(before, end) for (before, _), end in zip(stated, ends, strict=True)]
    if kind is Pooling.MAX:
        if is_wide:
            x, pads = (
                compose.pad(b, x, pads, PadMode.CONSTANT, b.constant(lowest_finite(x.dtype))),
                [(0, 0)] * window.rank,
            )
        return _pool(b, kind, window, x, pads)
    if kind is Pooling.AVERAGE_PADDED and any(map(any, stated)):
        x, pads = compose.pad(b, x, stated, PadMode.CONSTANT), [(0, overhang) for overhang in overhangs]
    if all(max(pair) < k for pair, k in zip(pads, window.kernel, strict=True)):
        return _pool(b, Pooling.AVERAGE, window, x, pads)
    ones = compose.filled(b, x, 1, 1, 1, b.apply(ops.Shape(2), x))
    sums, share = (
        _pool(b, Pooling.AVERAGE, window, compose.pad(b, v, pads, PadMode.CONSTANT), [(0, 0)] * window.rank)
        for v in (x, ones)
    )
    return b.div(sums, b.apply(Binary.MAX, share, 0.5 / window.taps))


def _pool(b: Rewriter, kind: Pooling, window: Window, x: Value, pads: Sequence[tuple[int, int]]) -> Value:
    return b.apply(
        ops.Pool(kind, replace(window, rounding=Rounding.FLOOR, padding=Padding.CUSTOM, pads=tuple(pads))), x
    )


@rewrite
def softmax_over_one_axis(b: Rewriter, op: ops.Softmax, node: Node) -> Value | None:
    return None if len(op.axes) == 1 else spelt_out_softmax(b, op, node.inputs[0])


def spelt_out_softmax(b: Rewriter, op: ops.Softmax, x: Value) -> Value:
    shifted = b.sub(x, compose.reduce(b, ops.Reduction.MAX, x, op.axes))
    powers = b.apply(ops.Unary.EXP, shifted)
    total = compose.reduce(b, ops.Reduction.SUM, powers, op.axes)
    return b.sub(shifted, b.apply(ops.Unary.LOG, total)) if op.log else b.div(powers, total)


@rewrite
def spell_out_near_zero_forms(b: Rewriter, op: ops.Unary, node: Node) -> Value | None:
    """expm1 and log1p, in forms that keep their precision near 0."""
    (x,) = node.inputs
    if op is ops.Unary.EXPM1:
        return b.mul(b.apply(ops.Unary.TANH, b.mul(x, 0.5)), b.add(b.apply(ops.Unary.EXP, x), 1))
    if op is not ops.Unary.LOG1P:
        return None
    near = compose.clip(b, x, -0.5, 0.5)
    lost = b.div(b.sub(near, b.sub(b.add(near, 1), 1)), b.add(near, 1))
    return b.add(b.apply(ops.Unary.LOG, b.add(x, 1)), lost)


@rewrite
def crop_by_slicing(b: Rewriter, op: ops.Pad, node: Node) -> Value | None:
    axes, befores, afters = map(numbers, node.inputs[1:4]) if has_constant_settings(node) else ([], [], [])
    if min(befores + afters, default=0) >= 0:
        return None
    starts, ends = [max(-n, 0) for n in befores], [n if n < 0 else ops.END for n in afters]
    amounts = ([max(n, 0) for n in side] for side in (befores, afters))
    return b.apply(op, b.apply(ops.Slice(), node.inputs[0], axes, starts, ends), axes, *amounts, *node.inputs[4:])


def without_dilation(op: ops.ConvTranspose, weights: Array) -> tuple[Array, Window]:
    """For formats whose transposed convolution has neither dilation nor output padding: both become zero taps."""
    window, extras = op.window, op.output_padding or (0,) * op.window.rank
    ends = [after - extra for (_, after), extra in zip(window.filled_pads, extras, strict=True)]
    kernel = tuple(span + max(-end, 0) for span, end in zip(window.spans, ends, strict=True))
    spread = np.zeros((*weights.shape[:2], *kernel), weights.dtype)
    taps = tuple(slice(0, span, step) for span, step in zip(window.spans, window.dilations, strict=True))
    spread[(slice(None), slice(None), *taps)] = weights
    pads = tuple((before, max(end, 0)) for (before, _), end in zip(window.filled_pads, ends, strict=True))
    return spread, Window(kernel, window.strides, padding=Padding.CUSTOM, pads=pads)


def transposition_steps(shape: Sequence[int], perm: Sequence[int]) -> Iterator[list[int]]:
    """For formats with few axes: shapes of four axes, in each of which the middle two are to be swapped."""
    order = list(range(len(perm)))
    for place, axis in enumerate(perm):
        if (found := order.index(axis)) != place:
            parts = order[:place], order[place:found], [axis], order[found + 1 :]
            yield [math.prod(shape[member] for member in part) for part in parts]
            order.insert(place, order.pop(found))
