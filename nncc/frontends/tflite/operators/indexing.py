"""Operators that pick or place elements by their indices."""

from collections.abc import Sequence

import numpy as np

from nncc.errors import ShapeError
from nncc.frontends.shapes import lined_up
from nncc.frontends.tflite.operators.registry import imports, numbers
from nncc.frontends.tflite.reader import Operator
from nncc.ir import compose, ops
from nncc.ir.builder import Builder
from nncc.ir.graph import Value
from nncc.ir.ops import Binary, Compare, Reduction, Update
from nncc.ir.types import INT64, kind_of, normalize_axis

_SEGMENT_UPDATES = {"SUM": Update.ADD, "PROD": Update.MUL, "MAX": Update.MAX, "MIN": Update.MIN}


@imports("GATHER")
def gather(b: Builder, x: Value, indices: Value, *, axis: int = 0, batch_dims: int = 0) -> Value:
    if not batch_dims:
        return b.apply(ops.Gather(axis), x, indices)
    axis = normalize_axis(axis, b.rank(x))
    shared = batch_dims + b.rank(indices) if batch_dims < 0 else batch_dims
    if not 0 <= shared <= min(axis, b.rank(indices)):
        raise ShapeError(f"batch_dims {batch_dims} must not pass the axis {axis}, or the axes of the indices")
    y = b.apply(ops.GatherNd(shared), compose.move_axis(b, x, axis, shared), compose.unsqueeze(b, indices, -1))
    # The axes between the shared ones and the gathered one go back in front of those of the indices.
    for passed in range(axis - shared):
        y = compose.move_axis(b, y, b.rank(indices) + passed, shared + passed)
    return y


@imports("GATHER_ND")
def gather_nd(b: Builder, x: Value, indices: Value) -> Value:
    return b.apply(ops.GatherNd(), x, indices)


@imports("EMBEDDING_LOOKUP")
def embedding_lookup(b: Builder, indices: Value, table: Value) -> Value:
    return b.apply(ops.Gather(), table, indices)


@imports("SCATTER_ND")
def scatter_nd(b: Builder, indices: Value, updates: Value, shape: Value) -> Value:
    zeros = compose.filled(b, updates, 0, shape)
    return b.apply(ops.ScatterNd(ops.Update.ADD), zeros, indices, updates)


@imports("WHERE")
def where(b: Builder, condition: Value) -> Value:
    return compose.transpose(b, b.apply(ops.NonZero(), condition), 1, 0)


@imports("ONE_HOT")
def one_hot(b: Builder, indices: Value, depth: Value, on: Value, off: Value, *, axis: int = 0) -> Value:
    rank = b.rank(indices) + 1
    places = compose.positions(b, b.cast(depth, INT64))
    places = lined_up(b, places, axis, rank)
    indices = compose.unsqueeze(b, b.cast(indices, INT64), axis)
    is_hot = b.apply(ops.Compare.EQUAL, indices, places)
    return compose.where(b, is_hot, on, off)


@imports("SPARSE_TO_DENSE")
def sparse_to_dense(b: Builder, indices: Value, shape: Value, values: Value, default: Value) -> Value:
    rows = indices if b.rank(indices) == 2 else compose.reshape(b, indices, -1, 1)
    values = b.apply(ops.Broadcast(), values, compose.size(b, rows, 0))
    return b.apply(ops.ScatterNd(), b.apply(ops.Broadcast(), compose.scalar(b, default), shape), rows, values)


@imports("DYNAMIC_UPDATE_SLICE")
def update_slice(b: Builder, x: Value, update: Value, starts: Value) -> Value:
    """A start is moved back until the update fits."""
    rank = b.rank(x)
    extents = b.apply(ops.Shape(), update)
    room = b.sub(b.apply(ops.Shape(), x), extents)
    starts = compose.clip(b, b.cast(compose.reshape(b, starts, rank), INT64), 0, room)
    # Axes that the update fills need no indices, unless they come before one that it does not.
    spare = room.tensor.contents or [None] * rank
    indexed = max((axis + 1 for axis in range(rank) if spare[axis] != 0), default=0)
    if not indexed:
        return update
    grid = compose.joined(b, b.apply(ops.Shape(0, indexed), update), 1)
    places = []
    for axis in range(indexed):
        cells = b.add(compose.indices_of(b, update, axis), compose.take(b, starts, 0, axis, axis + 1))
        places.append(b.apply(ops.Broadcast(), compose.along(b, cells, axis, indexed + 1), grid))
    return b.apply(ops.ScatterNd(), x, b.apply(ops.Concat(-1), *places), update)


@imports("SEGMENT_SUM", *(f"UNSORTED_SEGMENT_{name}" for name in _SEGMENT_UPDATES))
def segments(b: Builder, x: Value, owners: Value, count: Value | None = None, *, operator: Operator) -> Value:
    """A negative owner leaves its row out. Without a count, the last segment is the largest owner's."""
    update = _SEGMENT_UPDATES[operator.kind.rpartition("_")[2]]
    owners = b.cast(owners, INT64)
    if count is None:
        count = b.add(compose.reduce(b, Reduction.MAX, compose.joined(b, owners, -1), [0]), 1)
    count = compose.reshape(b, b.cast(count, INT64), 1)
    bounds = np.finfo(x.dtype) if kind_of(x.dtype) == "f" else np.iinfo(x.dtype)
    neutral = {Update.ADD: 0, Update.MUL: 1, Update.MAX: bounds.min, Update.MIN: bounds.max}[update]
    start = compose.filled(b, x, neutral, b.add(count, 1), b.apply(ops.Shape(b.rank(owners)), x))
    rows = compose.unsqueeze(b, b.apply(Binary.MAX, b.add(owners, 1), 0), -1)
    return compose.take(b, b.apply(ops.ScatterNd(update), start, rows, x), 0, 1)


@imports("UNIQUE")
def unique(b: Builder, x: Value) -> Sequence[Value]:
    values, _, places, _ = b.apply_many(ops.Unique(0, sort=False), x)
    return values, places


@imports("BUCKETIZE")
def bucketize(b: Builder, x: Value, *, boundaries: Sequence[float] | int = 0) -> Value:
    bounds = b.constant(np.array(boundaries or [], np.float64))  # an absent list reads as 0
    reached = b.apply(Compare.LESS_EQUAL, bounds, compose.unsqueeze(b, b.cast(x, bounds.dtype), -1))
    return compose.reduce(b, Reduction.SUM, b.cast(reached, INT64), [-1], keep=False)


@imports("REVERSE_SEQUENCE")
def reverse_sequence(b: Builder, x: Value, lengths: Value, *, seq_dim: int = 0, batch_dim: int = 0) -> Value:
    time_axis, batch_axis = (normalize_axis(axis, b.rank(x)) for axis in (seq_dim, batch_dim))
    return compose.reversed_within(b, x, lengths, time_axis=time_axis, batch_axis=batch_axis)


@imports("MATRIX_DIAG")
def diagonal(b: Builder, x: Value) -> Value:
    cells = compose.indices_of(b, x, -1)
    return compose.where(
        b, b.apply(Compare.EQUAL, compose.unsqueeze(b, cells, 1), cells), compose.unsqueeze(b, x, -1), 0
    )


@imports("MATRIX_SET_DIAG")
def with_diagonal(b: Builder, x: Value, diagonal: Value) -> Value:
    rows = compose.unsqueeze(b, compose.indices_of(b, x, -2), 1)
    missing = b.sub(compose.size(b, x, -2), compose.size(b, diagonal, -1))
    by_row = compose.unsqueeze(b, b.apply(ops.Pad(ops.PadMode.CONSTANT), diagonal, [-1], [0], missing), -1)
    return compose.where(b, b.apply(Compare.EQUAL, rows, compose.indices_of(b, x, -1)), by_row, x)


@imports("DILATE")
def dilate(b: Builder, x: Value, dilations: Value, filler: Value) -> Value:
    for axis, dilation in enumerate(numbers(dilations, "the dilations", b.rank(x))):
        if dilation < 1:
            raise ShapeError(f"a dilation of {dilation} is less than 1")
        if dilation > 1:
            cells = compose.unsqueeze(b, x, axis + 1)
            gaps = [axis + 1], [0], [dilation - 1], compose.scalar(b, filler)
            spread = b.apply(ops.Flatten(axis, axis + 2), b.apply(ops.Pad(ops.PadMode.CONSTANT), cells, *gaps))
            x = compose.take(b, spread, axis, 0, 1 - dilation)
    return x
