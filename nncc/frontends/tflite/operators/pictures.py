"""Operators on channels-last pictures that have no weights."""

import functools
import math

from nncc.errors import ModelError
from nncc.frontends.tflite import quantization
from nncc.frontends.tflite.operators.registry import imports, numbers
from nncc.frontends.tflite.reader import Operator
from nncc.ir import compose, ops
from nncc.ir.builder import Builder
from nncc.ir.graph import Value
from nncc.ir.ops import Coordinates, Interpolation, Nearest, PadMode, Pooling
from nncc.ir.padding import Padding, Window
from nncc.ir.types import FLOAT32, INT64

_PADDINGS = {0: Padding.SAME, 1: Padding.VALID}
_MIRROR_MODES = {0: PadMode.REFLECT, 1: PadMode.SYMMETRIC}
_EXACT_FACTORS = (1, 2, 4, 8)
"""Enlarging by one of these involves no rounding."""


def padding_of(code: int) -> Padding:
    if code not in _PADDINGS:
        raise ModelError(f"padding {code} is neither SAME nor VALID")
    return _PADDINGS[code]


def _window(operator: Operator) -> Window:
    options = operator.options
    kernel = (options.get("filter_height", 0), options.get("filter_width", 0))
    strides = (options.get("stride_h", 0), options.get("stride_w", 0))
    return Window(kernel, strides, padding=padding_of(options.get("padding", 0)))


def integer_average_pool(b: Builder, x: Value, *, operator: Operator) -> Value:
    """The stored integers are averaged, so the input has the result's scale, whatever the file says."""
    result = operator.outputs[0]
    op = ops.Pool(Pooling.AVERAGE, _window(operator))

    def pooled(x: Value) -> Value:
        return quantization.in_integers(b, op, [quantization.with_one_scale(b, x, result)], result)

    return compose.in_channels_first(b, x, pooled)


@imports("MAX_POOL_2D")
@imports("AVERAGE_POOL_2D", on_integers=integer_average_pool)
def pool(b: Builder, x: Value, *, operator: Operator) -> Value:
    kind = Pooling.MAX if operator.kind == "MAX_POOL_2D" else Pooling.AVERAGE
    op = ops.Pool(kind, _window(operator))
    return compose.in_channels_first(b, x, functools.partial(b.apply, op))


@imports("L2_POOL_2D")
def l2_pool(b: Builder, x: Value, *, operator: Operator) -> Value:
    def pooled(x: Value) -> Value:
        return compose.l2_pool(b, x, Pooling.AVERAGE, _window(operator))

    return compose.in_channels_first(b, x, pooled)


@imports("LOCAL_RESPONSE_NORMALIZATION")
def lrn(b: Builder, x: Value, *, radius: int, bias: float, alpha: float, beta: float) -> Value:
    size = 2 * radius + 1
    # Lrn divides alpha by the size, which TFLite does not.
    op = ops.Lrn(size, alpha * size, beta, bias)
    return compose.in_channels_first(b, x, functools.partial(b.apply, op))


@imports("RESIZE_BILINEAR")
def resize_bilinear(
    b: Builder, x: Value, sizes: Value, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    if align_corners and half_pixel_centers:
        raise ModelError("align_corners and half_pixel_centers exclude each other")
    if align_corners:
        coordinates = Coordinates.ALIGN_CORNERS
    elif half_pixel_centers:
        coordinates = Coordinates.HALF_PIXEL
    else:
        coordinates = Coordinates.ASYMMETRIC
    op = ops.Resize((1, 2), Interpolation.LINEAR, coordinates)
    return b.apply(op, x, b.cast(sizes, INT64))


@imports("RESIZE_NEAREST_NEIGHBOR")
def resize_nearest(
    b: Builder, x: Value, sizes: Value, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    if _is_exact_enlargement(x, sizes) and not align_corners:
        b.pinned = True
        op = ops.Resize((1, 2), Interpolation.NEAREST, Coordinates.ASYMMETRIC, Nearest.FLOOR)
        return b.apply(op, x, b.cast(sizes, INT64))
    # Other ratios can hang on the last bit, so the cells are worked out with TFLite's own float arithmetic.
    for axis in (1, 2):
        old = compose.size(b, x, axis)
        new = compose.take(b, sizes, 0, axis - 1, axis)
        cells = _nearest_cells(b, old, b.cast(new, INT64), align_corners, half_pixel_centers)
        x = b.apply(ops.Gather(axis), x, cells)
    return x


def _is_exact_enlargement(x: Value, sizes: Value) -> bool:
    known = sizes.tensor.numbers("the sizes")
    picture = x.tensor.shape_of_rank(4)[1:3]
    if not known:
        return False
    for new, old in zip(known, picture, strict=False):
        if not isinstance(old, int) or old == 0:
            return False
        if new not in [old * factor for factor in _EXACT_FACTORS]:
            return False
    return True


def _nearest_cells(b: Builder, old: Value, new: Value, align_corners: bool, half_pixel_centers: bool) -> Value:
    """For each of `new` cells on an axis, the index of the one among `old` that it copies."""

    def span(size: Value, least: int) -> Value:
        gaps = b.sub(size, 1 if align_corners else 0)
        return b.cast(b.apply(ops.Binary.MAX, gaps, least), FLOAT32)

    old_span = span(old, least=0)
    new_span = span(new, least=1)
    places = b.cast(compose.positions(b, new), FLOAT32)
    places = b.add(places, 0.5 if half_pixel_centers else 0.0)
    places = b.mul(places, b.div(old_span, new_span))
    if align_corners:
        places = compose.round_half_away(b, places)
    cells = b.cast(places, INT64)
    return b.apply(ops.Binary.MIN, cells, b.sub(old, 1))


@imports("DEPTH_TO_SPACE")
def depth_to_space(b: Builder, x: Value, *, block_size: int) -> Value:
    return compose.in_channels_first(b, x, lambda x: compose.depth_to_space(b, x, block_size))


@imports("SPACE_TO_DEPTH")
def space_to_depth(b: Builder, x: Value, *, block_size: int) -> Value:
    return compose.in_channels_first(b, x, lambda x: compose.space_to_depth(b, x, block_size))


@imports("SPACE_TO_BATCH_ND")
def space_to_batch(b: Builder, x: Value, block: Value, paddings: Value) -> Value:
    blocks = _blocks(b, x, block)
    count = len(blocks)
    x = padded(b, x, paddings, PadMode.CONSTANT, first_axis=1)
    # Each spatial axis becomes two: the block, and the place in it. The places then move in front of the batch.
    split: list[Value | int] = []
    for axis, size in enumerate(blocks, 1):
        split += [b.div(compose.size(b, x, axis), size), size]
    rest = b.apply(ops.Shape(count + 1), x)
    batch = compose.size(b, x, 0)
    x = compose.reshape(b, x, batch, *split, rest)
    end = 2 * count + 1
    block_axes = range(1, end, 2)
    place_axes = range(2, end, 2)
    rest_axes = range(end, b.rank(x))
    x = compose.transpose(b, x, *place_axes, 0, *block_axes, *rest_axes)
    return b.apply(ops.Flatten(0, count + 1), x)


@imports("BATCH_TO_SPACE_ND")
def batch_to_space(b: Builder, x: Value, block: Value, crops: Value) -> Value:
    blocks = _blocks(b, x, block)
    count = len(blocks)
    # The batch gives up an axis for the place in each block, which then moves behind its spatial axis.
    batch = b.div(compose.size(b, x, 0), math.prod(blocks))
    sample = b.apply(ops.Shape(1), x)
    x = compose.reshape(b, x, blocks, batch, sample)
    order = [count]
    for place_axis in range(count):
        order += [count + 1 + place_axis, place_axis]
    order += range(2 * count + 1, b.rank(x))
    x = compose.transpose(b, x, *order)
    for axis in range(1, count + 1):
        x = b.apply(ops.Flatten(axis, axis + 2), x)
    return padded(b, x, b.sub(0, crops), PadMode.CONSTANT, first_axis=1)


def _blocks(b: Builder, x: Value, block: Value) -> list[int]:
    blocks = numbers(block, "the block shape")
    if not 0 < len(blocks) < b.rank(x) or min(blocks) < 1:
        raise ModelError(f"the block shape {blocks} does not fit an input of {b.rank(x)} axes")
    return blocks


def padded(b: Builder, x: Value, paddings: Value, mode: PadMode, *fill: Value, first_axis: int = 0) -> Value:
    """`paddings` has a row (before, after) for each axis."""
    count, _ = paddings.tensor.shape_of_rank(2, "the paddings")
    end = first_axis + count if first_axis and isinstance(count, int) else b.rank(x)
    before = b.apply(ops.Gather(1), paddings, 0)
    after = b.apply(ops.Gather(1), paddings, 1)
    return b.apply(ops.Pad(mode), x, range(first_axis, end), before, after, *fill)


@imports("PAD", "PADV2")
def pad(b: Builder, x: Value, paddings: Value, value: Value | None = None) -> Value:
    fill = [compose.scalar(b, value)] if value else []
    return padded(b, x, paddings, PadMode.CONSTANT, *fill)


@imports("MIRROR_PAD")
def mirror_pad(b: Builder, x: Value, paddings: Value, *, mode: int = 0) -> Value:
    if mode not in _MIRROR_MODES:
        raise ModelError(f"mode {mode} is neither REFLECT nor SYMMETRIC")
    return padded(b, x, paddings, _MIRROR_MODES[mode])
