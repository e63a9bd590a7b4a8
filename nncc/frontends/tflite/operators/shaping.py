"""Operators that read shapes, or rearrange elements."""

import itertools
from collections.abc import Sequence

from nncc.errors import ModelError, ShapeError
from nncc.frontends.shapes import ranked_shape
from nncc.frontends.tflite.operators.registry import imports, numbers
from nncc.frontends.tflite.reader import Operator
from nncc.ir import compose, ops
from nncc.ir.builder import Builder
from nncc.ir.dims import Dim, describe, differ
from nncc.ir.graph import Value
from nncc.ir.types import INT64, kind_of, normalize_axis

_MASK_BITS = 31


@imports("SHAPE")
def shape(b: Builder, x: Value) -> Value:
    return b.apply(ops.Shape(), x)


@imports("RANK")
def rank(b: Builder, x: Value) -> Value:
    return b.constant(b.rank(x))


@imports("RESHAPE")
def reshape(b: Builder, x: Value, shape: Value | None = None, *, new_shape: Sequence[int] | int = 0) -> Value:
    if shape and shape.tensor.rank == 1 and kind_of(shape.dtype) == "i":
        return b.apply(ops.Reshape(), x, shape)
    # An absent list reads as 0, and old files write a scalar's shape as [0].
    if isinstance(new_shape, int) or new_shape == [0]:
        new_shape = []
    return b.apply(ops.Reshape(), x, new_shape)


@imports("SQUEEZE")
def squeeze(b: Builder, x: Value, *, squeeze_dims: Sequence[int] | int = 0) -> Value:
    if not squeeze_dims:  # an absent list reads as 0
        return b.apply(ops.Squeeze(), x)
    return b.apply(ops.Squeeze(), x, squeeze_dims)


@imports("EXPAND_DIMS")
def expand_dims(b: Builder, x: Value, axis: Value) -> Value:
    return compose.unsqueeze(b, x, *numbers(axis, "the axis", 1))


@imports("TRANSPOSE")
def transpose(b: Builder, x: Value, perm: Value) -> Value:
    axes = numbers(perm, "the permutation")
    axes = [normalize_axis(axis, b.rank(x)) for axis in axes]
    return compose.transpose(b, x, *axes)


@imports("CONCATENATION")
def concatenation(b: Builder, first: Value, *others: Value, axis: int = 0) -> Value:
    return b.apply(ops.Concat(axis), first, *others)


@imports("PACK")
def pack(b: Builder, first: Value, *others: Value, axis: int = 0) -> Value:
    parts = [compose.unsqueeze(b, x, axis) for x in (first, *others)]
    return b.apply(ops.Concat(axis), *parts)


@imports("UNPACK")
def unpack(b: Builder, x: Value, *, operator: Operator, axis: int = 0) -> list[Value]:
    parts = compose.split_evenly(b, x, axis, len(operator.outputs))
    return [compose.squeeze(b, part, axis) for part in parts]


@imports("SPLIT")
def split(b: Builder, axis: Value, x: Value, *, operator: Operator) -> list[Value]:
    (along,) = numbers(axis, "the axis", 1)
    return compose.split_evenly(b, x, along, len(operator.outputs))


@imports("SPLIT_V")
def split_unevenly(b: Builder, x: Value, lengths: Value, axis: Value) -> list[Value]:
    (along,) = numbers(axis, "the axis", 1)
    along = normalize_axis(along, b.rank(x))
    sizes = numbers(lengths, "the lengths")
    if not _are_parts_of(sizes, ranked_shape(b, x)[along]):
        raise ShapeError(f"cannot split axis {along} of {describe(x.shape)} into {sizes}")
    # Adding 1 takes the -1 out of the sum.
    rest = b.sub(compose.size(b, x, along), sum(sizes) + 1)
    bounds = [b.constant([0])]
    for size in sizes:
        bounds.append(b.add(bounds[-1], rest if size == -1 else [size]))
    return [compose.take(b, x, along, start, end) for start, end in itertools.pairwise(bounds)]


def _are_parts_of(sizes: list[int], whole: Dim) -> bool:
    """One size may be -1, for whatever is left."""
    if not sizes or min(sizes) < -1:
        return False
    if -1 in sizes:
        return sizes.count(-1) == 1
    return not differ(sum(sizes), whole)


@imports("SLICE")
def slice_(b: Builder, x: Value, begin: Value, size: Value) -> Value:
    begin = b.cast(begin, INT64)
    size = b.cast(size, INT64)
    takes_all = compose.less(b, size, 0)
    ends = compose.where(b, takes_all, ops.END, b.add(begin, size))
    return b.apply(ops.Slice(), x, range(b.rank(x)), begin, ends)


@imports("STRIDED_SLICE")
def strided_slice(
    b: Builder,
    x: Value,
    begin: Value,
    end: Value,
    strides: Value,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    offset: bool = False,
) -> Value:
    """Each bit of a mask is about one entry of the three lists."""
    steps = numbers(strides, "the strides")
    begin = b.cast(begin, INT64)
    end = b.cast(end, INT64)
    if offset:
        end = b.add(begin, end)
    axes = _axes_of_entries(len(steps), ellipsis_mask)
    new_axes = [axis for entry, axis in axes.items() if _is_set(new_axis_mask, entry)]
    x = compose.unsqueeze(b, x, *new_axes)
    shrunk = []
    for entry, axis in axes.items():
        if _is_set(new_axis_mask, entry):
            continue
        step = steps[entry]
        first = compose.take(b, begin, 0, entry, entry + 1)
        last = compose.take(b, end, 0, entry, entry + 1)
        if _is_set(begin_mask, entry):
            first = b.constant([0 if step > 0 else -1])
        if _is_set(shrink_axis_mask, entry):
            shrunk.append(axis)
            step = 1
            last = _index_after(b, first)
        elif _is_set(end_mask, entry):
            last = b.constant([ops.END if step > 0 else -ops.END])
        if not _takes_all(first, last, step):
            x = b.apply(ops.Slice(), x, [axis], first, last, [step])
    return compose.squeeze(b, x, *shrunk)


def _is_set(mask: int, entry: int) -> bool:
    return bool(mask >> entry & 1)


def _axes_of_entries(count: int, ellipsis_mask: int) -> dict[int, int]:
    """The axis of each entry but the ellipsis. Entries behind that count from the last axis."""
    if ellipsis_mask.bit_count() > 1 or count > _MASK_BITS:
        raise ModelError(f"it has more than one ellipsis, or more than {_MASK_BITS} entries")
    axes = {}
    for entry in range(count):
        if not _is_set(ellipsis_mask, entry):
            is_behind = 0 < ellipsis_mask < 1 << entry
            axes[entry] = entry - count if is_behind else entry
    return axes


def _index_after(b: Builder, index: Value) -> Value:
    """After -1 comes the end, not 0."""
    is_last = b.apply(ops.Compare.EQUAL, index, -1)
    return compose.where(b, is_last, ops.END, b.add(index, 1))


def _takes_all(first: Value, last: Value, step: int) -> bool:
    return step == 1 and first.tensor.contents == (0,) and last.tensor.contents == (ops.END,)


@imports("REVERSE_V2")
def reverse(b: Builder, x: Value, axes: Value) -> Value:
    return compose.flip(b, x, *numbers(axes, "the axes"))


@imports("TILE")
def tile(b: Builder, x: Value, repeats: Value) -> Value:
    return b.apply(ops.Tile(), x, repeats)


@imports("BROADCAST_TO")
def broadcast_to(b: Builder, x: Value, shape: Value) -> Value:
    return b.apply(ops.Broadcast(), x, shape)


@imports("BROADCAST_ARGS")
def broadcast_shapes(b: Builder, first: Value, second: Value) -> Value:
    length = b.apply(ops.Binary.MAX, compose.size(b, first, 0), compose.size(b, second, 0))
    one = b.constant(1, first.dtype)
    first, second = (
        b.apply(ops.Pad(ops.PadMode.CONSTANT), shape, [0], b.sub(length, compose.size(b, shape, 0)), [0], one)
        for shape in (first, second)
    )
    return compose.where(b, b.apply(ops.Compare.EQUAL, first, 1), second, first)


@imports("FILL")
def fill(b: Builder, shape: Value, value: Value) -> Value:
    return b.apply(ops.Broadcast(), compose.scalar(b, value), shape)


@imports("RANGE")
def arange(b: Builder, start: Value, end: Value, step: Value) -> Value:
    return b.apply(ops.Range(), start, end, step)
