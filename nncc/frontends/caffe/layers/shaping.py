"""Layers that rearrange or cut their bottoms."""

import itertools

from nncc.errors import ModelError, ShapeError
from nncc.frontends.caffe.layers.registry import Layer, imports
from nncc.frontends.caffe.message import Message
from nncc.frontends.shapes import ranked_shape
from nncc.ir import compose, ops
from nncc.ir.builder import Builder
from nncc.ir.dims import describe
from nncc.ir.graph import Value
from nncc.ir.types import INT64, normalize_axis


@imports("Split")
def split(b: Builder, layer: Layer, x: Value) -> list[Value]:
    return [x] * len(layer.top)


@imports("Silence")
def silence(b: Builder, layer: Layer, *bottoms: Value) -> list[Value]:
    return []


@imports("Concat")
def concat(b: Builder, layer: Layer, first: Value, *others: Value) -> Value:
    axis = _axis(b, layer.concat_param, "concat_dim", first)
    return b.apply(ops.Concat(axis), first, *others)


@imports("Slice")
def slice_(b: Builder, layer: Layer, x: Value) -> list[Value]:
    axis = _axis(b, layer.slice_param, "slice_dim", x)
    points = layer.slice_param.slice_point
    if not points:
        return compose.split_evenly(b, x, axis, len(layer.top))
    size = ranked_shape(b, x)[axis]
    limit = size if isinstance(size, int) else ops.END
    if any(start >= end for start, end in itertools.pairwise([0, *points, limit])):
        raise ShapeError(f"slice_point {points} must rise, and lie inside the {size} cells of axis {axis}")
    bounds = itertools.pairwise([0, *points, ops.END])
    return [compose.take(b, x, axis, start, end) for start, end in bounds]


def _axis(b: Builder, settings: Message, old_name: str, x: Value) -> int:
    if settings.has(old_name) and settings.has("axis"):
        raise ModelError(f"give axis or {old_name}, not both")
    return normalize_axis(settings.given.get(old_name, settings.axis), b.rank(x))


@imports("Reshape")
def reshape(b: Builder, layer: Layer, x: Value) -> Value:
    settings = layer.reshape_param
    rank = b.rank(x)
    start = normalize_axis(settings.axis, rank + 1)  # here -1 is the place after the last axis
    end = rank if settings.num_axes == -1 else start + settings.num_axes
    if not start <= end <= rank:
        raise ShapeError(f"num_axes {settings.num_axes} from axis {start} does not fit the shape {describe(x.shape)}")
    trailing = [b.apply(ops.Shape(end), x)] if end < rank else []
    shape = compose.joined(b, [0] * start + settings.shape.dim, *trailing)
    return b.apply(ops.Reshape(copy_zeros=True), x, shape)


@imports("Flatten")
def flatten(b: Builder, layer: Layer, x: Value) -> Value:
    settings = layer.flatten_param
    first = normalize_axis(settings.axis, b.rank(x))
    last = normalize_axis(settings.end_axis, b.rank(x))
    return b.apply(ops.Flatten(first, last + 1), x)


@imports("Permute")
def permute(b: Builder, layer: Layer, x: Value) -> Value:
    order = layer.permute_param.order
    rest = [axis for axis in range(b.rank(x)) if axis not in order]
    return compose.transpose(b, x, *order, *rest)


@imports("Tile")
def tile(b: Builder, layer: Layer, x: Value) -> Value:
    settings = layer.tile_param
    axis = normalize_axis(settings.axis, b.rank(x))
    if settings.tiles < 1:
        raise ModelError(f"tiles {settings.tiles} must be at least 1")
    repeats = [1] * b.rank(x)
    repeats[axis] = settings.tiles
    return b.apply(ops.Tile(), x, repeats)


@imports("Crop")
def crop(b: Builder, layer: Layer, x: Value, like: Value) -> Value:
    rank = b.rank(x)
    first = normalize_axis(layer.crop_param.axis, rank)
    axes = range(first, rank)
    offsets = layer.crop_param.offset or [0]
    if len(offsets) == 1:
        offsets = offsets * len(axes)
    if len(offsets) != len(axes):
        raise ModelError(f"offset needs one value, or one for each of {len(axes)} axes, but has {len(offsets)}")
    like.tensor.shape_of_rank(rank, "the second bottom")
    ends = b.add(b.apply(ops.Shape(first), like), offsets)
    y = b.apply(ops.Slice(), x, axes, offsets, ends)
    # A slice is clamped, but Caffe refuses a crop that overhangs. So does this Reshape, at whatever size.
    kept = b.apply(ops.Shape(0, first), x)
    cropped = b.apply(ops.Shape(first), like)
    return compose.reshape(b, y, kept, cropped)


@imports("BatchReindex")
def batch_reindex(b: Builder, layer: Layer, x: Value, order: Value) -> Value:
    return b.apply(ops.Gather(), x, b.cast(order, INT64))


@imports("ShuffleChannel")
def shuffle_channel(b: Builder, layer: Layer, x: Value) -> Value:
    batch = compose.size(b, x, 0)
    spatial_sizes = b.apply(ops.Shape(2), x)
    grouped = compose.reshape(b, x, batch, layer.shuffle_channel_param.group, -1, spatial_sizes)
    shuffled = compose.move_axis(b, grouped, 1, 2)
    return b.apply(ops.Flatten(1, 3), shuffled)


@imports("Transpose")
def transpose(b: Builder, layer: Layer, x: Value) -> Value:
    return compose.transpose(b, x, *layer.transpose_param.dim)


@imports("Reverse")
def reverse(b: Builder, layer: Layer, x: Value) -> Value:
    return compose.flip(b, x, normalize_axis(layer.reverse_param.axis, b.rank(x)))


@imports("Reorg")
def reorg(b: Builder, layer: Layer, x: Value) -> Value:
    """Darknet's. It has the shapes of space-to-depth, but moves the values as if they had the other one of the two."""
    settings = layer.reorg_param
    block = settings.stride
    x.tensor.shape_of_rank(4, "its bottom")
    if not 0 < block < compose.LARGEST_BLOCK:
        raise ModelError(f"stride {block} is out of range")
    n, c, h, w = (compose.size(b, x, axis) for axis in range(4))
    if settings.reverse:
        return compose.depth_to_space(b, x, block)
    wide = compose.reshape(b, x, n, b.div(c, block * block), b.mul(h, block), b.mul(w, block))
    moved = compose.space_to_depth(b, wide, block)
    return compose.reshape(b, moved, n, b.mul(c, block * block), b.div(h, block), b.div(w, block))


@imports("Filter")
def filter_(b: Builder, layer: Layer, first: Value, *others: Value) -> list[Value]:
    """The last bottom has a number for each sample, and those for which it is 0 are left out."""
    *bottoms, selector = first, *others
    chosen = b.apply(ops.NonZero(), compose.reshape(b, selector, compose.size(b, first, 0)))
    return [b.apply(ops.Gather(), x, compose.squeeze(b, chosen, 0)) for x in bottoms]
