"""Layers that several formats have, composed from the IR's ops. None of them needs fixed sizes."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from nncc.errors import ShapeError
from nncc.ir import ops
from nncc.ir.builder import Builder, Operand
from nncc.ir.dims import describe
from nncc.ir.graph import Value
from nncc.ir.layouts import channels_first, channels_last
from nncc.ir.ops import Binary, Compare, Reduce, Reduction, Unary
from nncc.ir.padding import Window
from nncc.ir.types import INT64, normalize_axis

ShapePart: TypeAlias = Value | int | Sequence[int]

LARGEST_BLOCK = 2**24
"""Keeps the square of a block's size well within int64."""


def size(b: Builder, x: Value, axis: int) -> Value:
    """One size, as a list of one number."""
    return b.apply(ops.Shape(axis, axis + 1 or None), x)


def joined(b: Builder, *parts: ShapePart) -> Value:
    """A list of sizes, from numbers and other such lists."""
    lists = [part if isinstance(part, Value) else b.constant(np.ravel(part), INT64) for part in parts]
    return b.apply(ops.Concat(0), *lists)


def reshape(b: Builder, x: Value, *parts: ShapePart) -> Value:
    return b.apply(ops.Reshape(), x, joined(b, *parts))


def scalar(b: Builder, x: Value) -> Value:
    return x if x.shape == () else b.apply(ops.Reshape(), x, [])


def unsqueeze(b: Builder, x: Value, *axes: int) -> Value:
    return b.apply(ops.Unsqueeze(), x, axes) if axes else x


def squeeze(b: Builder, x: Value, *axes: int) -> Value:
    return b.apply(ops.Squeeze(), x, axes) if axes else x


def transpose(b: Builder, x: Value, *perm: int) -> Value:
    return b.apply(ops.Transpose(perm), x)


def move_axis(b: Builder, x: Value, source: int, target: int) -> Value:
    rank = b.rank(x)
    perm = list(range(rank))
    perm.insert(normalize_axis(target, rank), perm.pop(normalize_axis(source, rank)))
    return x if perm == sorted(perm) else transpose(b, x, *perm)


def in_channels_first(b: Builder, x: Value, layer: Callable[[Value], Value], rank: int = 4) -> Value:
    """Applies a channels-first layer to a channels-last tensor."""
    moved = transpose(b, x, *channels_first(rank))
    return transpose(b, layer(moved), *channels_last(rank))


def along(b: Builder, vector: Value, axis: int, rank: int) -> Value:
    """Shapes a tensor so that its axes broadcast from `axis` on."""
    return unsqueeze(b, vector, *range(axis + b.rank(vector) - rank, 0))


def take(b: Builder, x: Value, axis: int, start: Value | int, end: Value | int = ops.END) -> Value:
    bounds = (bound if isinstance(bound, Value) else [bound] for bound in (start, end))
    return b.apply(ops.Slice(), x, [axis], *bounds)


def flip(b: Builder, x: Value, *axes: int) -> Value:
    starts = steps = [-1] * len(axes)
    ends = [-ops.END] * len(axes)
    return b.apply(ops.Slice(), x, axes, starts, ends, steps)


def split_evenly(b: Builder, x: Value, axis: int, count: int) -> list[Value]:
    shape = x.shape
    length = None if shape is None else shape[normalize_axis(axis, len(shape))]
    if count < 1 or (isinstance(length, int) and length % count):
        raise ShapeError(f"axis {axis} of {describe(x.shape)} cannot be split into {count} equal parts")
    part = b.div(size(b, x, axis), count)
    pieces = []
    for index in range(count):
        start, end = b.mul(part, index), b.mul(part, index + 1)
        pieces.append(take(b, x, axis, start, end))
    return pieces


def pad(b: Builder, x: Value, pads: Sequence[Sequence[int]], mode: ops.PadMode, *value: Value) -> Value:
    """`pads` has a (before, after) pair for each of the last axes."""
    axes = range(b.rank(x) - len(pads), b.rank(x))
    before = [pair[0] for pair in pads]
    after = [pair[1] for pair in pads]
    return b.apply(ops.Pad(mode), x, axes, before, after, *value)


def positions(b: Builder, count: Value) -> Value:
    return b.apply(ops.Range(), 0, scalar(b, count), 1)


def indices_of(b: Builder, x: Value, axis: int) -> Value:
    """0, 1, 2 and so on, for the length of one axis."""
    return positions(b, size(b, x, axis))


def trailing_axes(b: Builder, x: Value, axis: int) -> tuple[int, ...]:
    if axis < 0:  # the rank need not be known
        return tuple(range(axis, 0))
    rank = b.rank(x)
    return tuple(range(normalize_axis(axis, rank), rank))


def reversed_within(b: Builder, x: Value, lengths: Value, *, time_axis: int, batch_axis: int) -> Value:
    """Each sample's first steps in reverse, as many as its length says."""
    rank = b.rank(x)
    times = along(b, indices_of(b, x, time_axis), time_axis, rank)
    lengths = along(b, b.cast(lengths, INT64), batch_axis, rank)
    is_inside = less(b, times, lengths)
    mirrored = b.sub(b.sub(lengths, 1), times)
    sources = b.apply(ops.Broadcast(), where(b, is_inside, mirrored, times), b.apply(ops.Shape(), x))
    return b.apply(ops.GatherElements(time_axis), x, sources)


def filled(b: Builder, like: Value, number: float, *shape: ShapePart) -> Value:
    element = b.constant(number, like.dtype)
    return b.apply(ops.Broadcast(), element, joined(b, *shape))


def reduce(b: Builder, kind: Reduction, x: Value, axes: Sequence[int], *, keep: bool = True) -> Value:
    return b.apply(Reduce(kind, keep), x, list(axes))


def where(b: Builder, condition: Value, chosen: Operand, otherwise: Operand) -> Value:
    return b.apply(ops.Select(), condition, chosen, otherwise)


def less(b: Builder, x: Operand, y: Operand) -> Value:
    return b.apply(Compare.LESS, x, y)


def clip(b: Builder, x: Value, low: Operand | None, high: Operand | None) -> Value:
    x = x if low is None else b.apply(Binary.MAX, x, low)
    return x if high is None else b.apply(Binary.MIN, x, high)


def affine(b: Builder, x: Value, scale: float, shift: float = 0) -> Value:
    x = x if scale == 1 else b.mul(x, scale)
    return x if shift == 0 else b.add(x, shift)


def leaky_relu(b: Builder, x: Value, slope: float) -> Value:
    return b.apply(Binary.PRELU, x, slope) if slope else b.apply(Unary.RELU, x)


def elu(b: Builder, x: Value, alpha: float) -> Value:
    is_negative = less(b, x, 0)
    tail = affine(b, b.apply(Unary.EXPM1, x), alpha)
    return where(b, is_negative, tail, x)


def softplus(b: Builder, x: Value) -> Value:
    """log(1 + exp(x)), in a form that cannot overflow."""
    magnitude = b.apply(Unary.ABS, x)
    tail = b.apply(Unary.EXP, b.apply(Unary.NEG, magnitude))
    ramp = b.apply(Unary.RELU, x)
    return b.add(ramp, b.apply(Unary.LOG1P, tail))


def hard_sigmoid(b: Builder, x: Value, alpha: float = 1 / 6, beta: float = 0.5) -> Value:
    return clip(b, affine(b, x, alpha, beta), 0, 1)


def softsign(b: Builder, x: Value) -> Value:
    magnitude = b.apply(Unary.ABS, x)
    return b.div(x, b.add(magnitude, 1))


def thresholded_relu(b: Builder, x: Value, threshold: float) -> Value:
    return where(b, less(b, threshold, x), x, 0)


def round_half_away(b: Builder, x: Value) -> Value:
    magnitude = b.apply(Unary.ABS, x)
    whole = b.apply(Unary.FLOOR, magnitude)
    sign = b.apply(Unary.SIGN, x)
    rounds_down = less(b, b.sub(magnitude, whole), 0.5)
    rounded = where(b, rounds_down, whole, b.add(whole, 1))
    return b.mul(sign, rounded)


def softmax(b: Builder, op: ops.Softmax, x: Value) -> Value:
    """In plain ops. With `log`, it is less exact than the expansion."""
    shifted = b.sub(x, reduce(b, Reduction.MAX, x, op.axes))
    powers = b.apply(Unary.EXP, shifted)
    total = reduce(b, Reduction.SUM, powers, op.axes)
    if op.log:
        return b.sub(shifted, b.apply(Unary.LOG, total))
    return b.div(powers, total)


def moments(b: Builder, x: Value, axes: Sequence[int]) -> tuple[Value, Value, Value]:
    """The mean, `x` less the mean, and the biased variance."""
    mean = reduce(b, Reduction.MEAN, x, axes)
    centred = b.sub(x, mean)
    return mean, centred, reduce(b, Reduction.MEAN, b.mul(centred, centred), axes)


def standardize(b: Builder, x: Value, axes: Sequence[int], epsilon: float, *, rms: bool = False) -> Value:
    centred = x if rms else b.sub(x, reduce(b, Reduction.MEAN, x, axes))
    variance = reduce(b, Reduction.MEAN, b.mul(centred, centred), axes)
    return b.div(centred, b.apply(Unary.SQRT, b.add(variance, epsilon)))


def same_total(b: Builder, sizes: Value, strides: Operand, spans: Operand) -> Value:
    """How many cells Same padding adds to axes of computed sizes."""
    last_start = b.mul(b.div(b.sub(sizes, 1), strides), strides)
    return b.apply(Binary.MAX, b.sub(b.add(last_start, spans), sizes), 0)


def l2_pool(b: Builder, x: Value, kind: ops.Pooling, window: Window) -> Value:
    """The root of the mean square."""
    mean_square = b.apply(ops.Pool(kind, window), b.mul(x, x))
    return b.apply(Unary.SQRT, mean_square)


def depth_to_space(b: Builder, x: Value, block: int, *, blocks_first: bool = True) -> Value:
    """Channels-first. With `blocks_first`, the position in the block is the slower part of a channel's index."""
    _check_block(x, block, [1], block * block)
    n, c, h, w = (size(b, x, axis) for axis in range(4))
    depth = b.div(c, block * block)
    if blocks_first:
        blocks = reshape(b, x, n, block, block, depth, h, w)
        moved = transpose(b, blocks, 0, 3, 4, 1, 5, 2)
    else:
        blocks = reshape(b, x, n, depth, block, block, h, w)
        moved = transpose(b, blocks, 0, 1, 4, 2, 5, 3)
    return reshape(b, moved, n, depth, b.mul(h, block), b.mul(w, block))


def space_to_depth(b: Builder, x: Value, block: int, *, blocks_first: bool = True) -> Value:
    _check_block(x, block, [2, 3], block)
    n, c, h, w = (size(b, x, axis) for axis in range(4))
    h, w = b.div(h, block), b.div(w, block)
    perm = (0, 3, 5, 1, 2, 4) if blocks_first else (0, 1, 3, 5, 2, 4)
    blocks = reshape(b, x, n, c, h, block, w, block)
    moved = transpose(b, blocks, *perm)
    depth = b.mul(c, block * block)
    return reshape(b, moved, n, depth, h, w)


def _check_block(x: Value, block: int, axes: Sequence[int], divisor: int) -> None:
    shape = x.tensor.shape_of_rank(4)
    lengths = [shape[axis] for axis in axes]
    is_uneven = any(length % divisor for length in lengths if isinstance(length, int))
    if not 0 < block < LARGEST_BLOCK or is_uneven:
        raise ShapeError(f"the block size {block} does not divide the shape {describe(shape)}")
