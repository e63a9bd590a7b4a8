"""Operators that pick or place elements by index."""

from collections.abc import Callable, Sequence
from functools import partial

from nncc.errors import ModelError
from nncc.frontends.onnx.operators.generators import diagonal_numbers
from nncc.frontends.onnx.operators.registry import choose, imports
from nncc.frontends.shapes import broadcast_like, lined_up
from nncc.ir import compose, ops
from nncc.ir.builder import Builder
from nncc.ir.graph import Value
from nncc.ir.op import Op
from nncc.ir.ops import Binary, Compare, Unary, Update
from nncc.ir.types import FLOAT64, INT64, kind_of

_REDUCTIONS = {
    "none": Update.REPLACE,
    "add": Update.ADD,
    "mul": Update.MUL,
    "max": Update.MAX,
    "min": Update.MIN,
}


@imports("Gather")
def gather(b: Builder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return b.apply(ops.Gather(axis), x, indices)


@imports("GatherElements", since=11)
def gather_elements(b: Builder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return b.apply(ops.GatherElements(axis), x, indices)


@imports("GatherND", since=11)
def gather_nd(b: Builder, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return b.apply(ops.GatherNd(batch_dims), x, indices)


@imports("Scatter", since=9)
@imports("ScatterElements", since=11)
def scatter_elements(
    b: Builder, x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    return _scatter(b, partial(ops.ScatterElements, axis), reduction, x, indices, updates)


@imports("ScatterND", since=11)
def scatter_nd(b: Builder, x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    return _scatter(b, ops.ScatterNd, reduction, x, indices, updates)


def _scatter(b: Builder, op: Callable[[Update], Op], reduction: str, x: Value, indices: Value, updates: Value) -> Value:
    if reduction != "mean":
        update = choose("reduction", reduction, _REDUCTIONS)
        return b.apply(op(update), x, indices, updates)
    old = b.cast(x, FLOAT64)
    new = b.cast(updates, FLOAT64)
    old_ones = _ones_like(b, old)
    new_ones = _ones_like(b, new)
    sums = b.apply(op(Update.ADD), old, indices, new)
    counts = b.apply(op(Update.ADD), old_ones, indices, new_ones)
    means = b.div(sums, counts)
    if kind_of(x.dtype) != "f":
        means = b.apply(Unary.FLOOR, means)
    return b.cast(means, x.dtype)


def _ones_like(b: Builder, x: Value) -> Value:
    return compose.filled(b, x, 1, b.apply(ops.Shape(), x))


@imports("TensorScatter", since=24)
def tensor_scatter(
    b: Builder, cache: Value, update: Value, starts: Value | None = None, *, axis: int = -2, mode: str = "linear"
) -> Value:
    rank = b.rank(cache)
    places = lined_up(b, compose.indices_of(b, update, axis), axis, rank)
    if starts:
        places = b.add(places, compose.along(b, starts, 0, rank))
    if choose("mode", mode, {"linear": False, "circular": True}):
        places = b.apply(Binary.MOD, places, compose.size(b, cache, axis))
    places = broadcast_like(b, places, update)
    return b.apply(ops.ScatterElements(axis), cache, places, update)


@imports("NonZero", since=9)
def non_zero(b: Builder, x: Value) -> Value:
    return b.apply(ops.NonZero(), x)


@imports("Compress", since=9)
def compress(b: Builder, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    places = compose.squeeze(b, b.apply(ops.NonZero(), condition), 0)
    x, axis = _flat_unless_given(b, x, axis)
    return b.apply(ops.Gather(axis), x, places)


@imports("OneHot", since=9)
def one_hot(b: Builder, indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    rank = b.rank(indices) + 1
    depth = compose.scalar(b, b.cast(depth, INT64))
    indices = b.cast(indices, INT64)
    is_from_end = compose.less(b, indices, 0)
    indices = compose.where(b, is_from_end, b.add(indices, depth), indices)
    places = lined_up(b, compose.positions(b, depth), axis, rank)
    off = b.apply(ops.Gather(), values, 0)
    on = b.apply(ops.Gather(), values, 1)
    is_hot = b.apply(Compare.EQUAL, compose.unsqueeze(b, indices, axis), places)
    return compose.where(b, is_hot, on, off)


@imports("Trilu", since=14)
def triangle(b: Builder, x: Value, k: Value | None = None, *, upper: bool = True) -> Value:
    diagonals = diagonal_numbers(b, x)
    edge = compose.scalar(b, k) if k else 0
    sides = (edge, diagonals) if upper else (diagonals, edge)
    kept = b.apply(Compare.LESS_EQUAL, *sides)
    return compose.where(b, kept, x, 0)


@imports("ReverseSequence", since=10)
def reverse_sequence(b: Builder, x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    if {batch_axis, time_axis} != {0, 1}:
        raise ModelError("batch_axis and time_axis must be 0 and 1, in either order")
    return compose.reversed_within(b, x, lengths, time_axis=time_axis, batch_axis=batch_axis)


@imports("TopK", since=10)
def top_k(
    b: Builder, x: Value, k: Value, *, axis: int = -1, largest: bool = True, sorted: bool = True
) -> Sequence[Value]:
    return b.apply_many(ops.TopK(axis, smallest=not largest), x, k)


@imports("TopK")
def top_k_by_attribute(b: Builder, x: Value, *, k: int, axis: int = -1) -> Sequence[Value]:
    return b.apply_many(ops.TopK(axis), x, [k])


@imports("Unique", since=11)
def unique(b: Builder, x: Value, *, axis: int | None = None, sorted: bool = True) -> Sequence[Value]:
    x, axis = _flat_unless_given(b, x, axis)
    return b.apply_many(ops.Unique(axis, sorted), x)


def _flat_unless_given(b: Builder, x: Value, axis: int | None) -> tuple[Value, int]:
    """Without an axis, an operator works on all elements in one list."""
    if axis is None:
        return b.apply(ops.Flatten(), x), 0
    return x, axis
