"""Operators that read shapes, or rearrange, cut and pad tensors."""

import itertools
from collections.abc import Sequence

from nncc.errors import ModelError, ShapeError
from nncc.frontends.onnx.operators.registry import Ints, choose, imports, unless_empty
from nncc.ir import compose, ops
from nncc.ir.builder import Builder
from nncc.ir.dims import UNKNOWN, Dim, describe, differ, is_static
from nncc.ir.graph import Value
from nncc.ir.ops import PadMode, Reduction
from nncc.ir.types import INT64, normalize_axis

_BLOCK_ORDERS = {"DCR": True, "CRD": False}


@imports("Identity")
def identity(b: Builder, x: Value) -> Value:
    return x


@imports("Shape")
def shape(b: Builder, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return b.apply(ops.Shape(start, end), x)


@imports("Size")
def size(b: Builder, x: Value) -> Value:
    sizes = b.apply(ops.Shape(), x)
    return b.apply(ops.Reduce(Reduction.PRODUCT), sizes)


@imports("Reshape", since=5)
def reshape(b: Builder, x: Value, shape: Value, *, allowzero: bool = False) -> Value:
    return b.apply(ops.Reshape(copy_zeros=not allowzero), x, shape)


@imports("Reshape")
def reshape_by_attribute(b: Builder, x: Value, *, shape: Ints) -> Value:
    return b.apply(ops.Reshape(copy_zeros=True), x, shape)


@imports("Flatten")
def flatten(b: Builder, x: Value, *, axis: int = 1) -> Value:
    if axis != 1:
        x = b.apply(ops.Flatten(0, axis), x)
    return b.apply(ops.Flatten(1), x)


@imports("Squeeze", since=13)
def squeeze(b: Builder, x: Value, axes: Value | None = None) -> Value:
    if axes := unless_empty(axes):
        return b.apply(ops.Squeeze(), x, axes)
    return b.apply(ops.Squeeze(), x)


@imports("Squeeze")
def squeeze_by_attribute(b: Builder, x: Value, *, axes: Ints = ()) -> Value:
    return compose.squeeze(b, x, *axes) if axes else b.apply(ops.Squeeze(), x)


@imports("Unsqueeze", since=13)
def unsqueeze(b: Builder, x: Value, axes: Value) -> Value:
    return b.apply(ops.Unsqueeze(), x, axes)


@imports("Unsqueeze")
def unsqueeze_by_attribute(b: Builder, x: Value, *, axes: Ints) -> Value:
    return compose.unsqueeze(b, x, *axes)


@imports("Transpose")
def transpose(b: Builder, x: Value, *, perm: Ints = ()) -> Value:
    order = perm or reversed(range(b.rank(x)))
    return compose.transpose(b, x, *order)


@imports("Concat", since=4)
def concat(b: Builder, first: Value, *others: Value, axis: int) -> Value:
    return b.apply(ops.Concat(axis), first, *others)


@imports("Concat")
def concat_with_default_axis(b: Builder, first: Value, *others: Value, axis: int = 1) -> Value:
    return concat(b, first, *others, axis=axis)


@imports("Split")
def split(
    b: Builder,
    x: Value,
    lengths: Value | None = None,
    *,
    axis: int = 0,
    split: Ints = (),
    num_outputs: int | None = None,
    outputs: int,
) -> Sequence[Value]:
    if num_outputs not in (None, outputs) or not outputs:
        raise ModelError(f"num_outputs is {num_outputs}, but it names {outputs} outputs")
    if lengths or split:
        return _split_at_lengths(b, x, axis, lengths or b.constant(split, INT64), outputs)
    if num_outputs is None:
        return compose.split_evenly(b, x, axis, outputs)
    # With num_outputs the length is rounded up, and the last part is what is left.
    whole = compose.size(b, x, axis)
    length = b.div(b.add(whole, outputs - 1), outputs)
    parts = []
    for index in range(outputs):
        start = b.mul(length, index)
        end = b.mul(length, index + 1)
        parts.append(compose.take(b, x, axis, start, end))
    return parts


def _split_at_lengths(b: Builder, x: Value, axis: int, lengths: Value, count: int) -> list[Value]:
    known = lengths.tensor.entries("the lengths")
    whole = UNKNOWN if x.shape is None else x.shape[normalize_axis(axis, len(x.shape))]
    if is_static(known) and not _are_parts_of(known, count, whole):
        shape = describe(x.shape)
        raise ShapeError(f"cannot split axis {axis} of {shape} into {count} parts of lengths {list(known)}")
    bounds: list[Value | int]
    if lengths.is_constant and is_static(known):
        bounds = [0, *itertools.accumulate(known)]
    else:
        each = (compose.take(b, lengths, 0, index, index + 1) for index in range(count))
        bounds = [0, *itertools.accumulate(each, b.add)]
    return [compose.take(b, x, axis, start, end) for start, end in itertools.pairwise(bounds)]


def _are_parts_of(lengths: Ints, count: int, whole: Dim) -> bool:
    """Whether these can be the lengths of `count` parts that make up the whole."""
    return len(lengths) == count and min(lengths) >= 0 and not differ(sum(lengths), whole)


@imports("Slice", since=10)
def strided_slice(
    b: Builder, x: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None
) -> Value:
    axes = axes or _leading_axes(b, starts)
    return b.apply(ops.Slice(), x, axes, starts, ends, *filter(None, [steps]))


@imports("Slice")
def slice_by_attributes(b: Builder, x: Value, *, starts: Ints, ends: Ints, axes: Ints = ()) -> Value:
    sliced = axes or range(len(starts))
    return b.apply(ops.Slice(), x, sliced, starts, ends)


@imports("Pad", since=11)
def pad(
    b: Builder,
    x: Value,
    pads: Value,
    value: Value | None = None,
    axes: Value | None = None,
    *,
    mode: PadMode = PadMode.CONSTANT,
) -> Value:
    (count,) = pads.tensor.shape_of_rank(1, "the pads")
    rank = x.tensor.rank
    if axes is None and rank is not None and differ(count, 2 * rank):
        raise ShapeError(f"an input of shape {describe(x.shape)} needs {2 * rank} pads, but it has {count}")
    before, after = compose.split_evenly(b, pads, 0, 2)
    value = unless_empty(value)
    fill = [compose.scalar(b, value)] if value and mode is PadMode.CONSTANT else []
    axes = axes or _leading_axes(b, before)
    return b.apply(ops.Pad(mode), x, axes, before, after, *fill)


@imports("Pad", since=2)
def pad_by_attributes(
    b: Builder, x: Value, *, pads: Ints, mode: PadMode = PadMode.CONSTANT, value: float = 0.0
) -> Value:
    amounts = b.constant(pads, INT64)
    fill = b.cast(b.constant(value), x.dtype)
    return pad(b, x, amounts, fill, mode=mode)


@imports("Pad")
def pad_by_paddings(
    b: Builder, x: Value, *, paddings: Ints, mode: PadMode = PadMode.CONSTANT, value: float = 0.0
) -> Value:
    return pad_by_attributes(b, x, pads=paddings, mode=mode, value=value)


def _leading_axes(b: Builder, one_per_axis: Value) -> Value:
    entries = one_per_axis.tensor.entries("the list")
    if entries is None:
        return compose.indices_of(b, one_per_axis, 0)
    return b.constant(range(len(entries)), INT64)


@imports("Expand", since=8)
def expand(b: Builder, x: Value, shape: Value) -> Value:
    return b.apply(ops.Broadcast(), x, shape)


@imports("Tile", since=6)
def tile(b: Builder, x: Value, repeats: Value) -> Value:
    return b.apply(ops.Tile(), x, repeats)


@imports("Tile")
def tile_one_axis(b: Builder, x: Value, count: Value, axis: Value) -> Value:
    axis = compose.reshape(b, b.cast(axis, INT64), 1)
    count = compose.reshape(b, b.cast(count, INT64), 1)
    once = [1] * b.rank(x)
    return tile(b, x, b.apply(ops.ScatterElements(), once, axis, count))


@imports("DepthToSpace")
def depth_to_space(b: Builder, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    return compose.depth_to_space(b, x, blocksize, blocks_first=choose("mode", mode, _BLOCK_ORDERS))


@imports("SpaceToDepth")
def space_to_depth(b: Builder, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    return compose.space_to_depth(b, x, blocksize, blocks_first=choose("mode", mode, _BLOCK_ORDERS))
