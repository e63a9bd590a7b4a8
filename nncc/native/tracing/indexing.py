"""Ops that read, write or make indices."""

from typing import TypeAlias

from nncc.ir import compose, ops
from nncc.ir.dims import LONGEST_AXIS, UNKNOWN, Dim, all_of, any_of, at_least, at_most, equal, is_exact, is_positive
from nncc.ir.graph import Node, Value
from nncc.ir.guards import require
from nncc.ir.ops import Binary, Compare, Reduction, Unary
from nncc.ir.types import DTYPES, FLOAT64, INT32, INT64, TensorType, kind_of, replace_axis
from nncc.native.tracing.draft import Draft, NoKernelError, insist, shape_of
from nncc.native.tracing.primitives import Counting

Indexing: TypeAlias = ops.Gather | ops.GatherElements | ops.GatherNd | ops.ScatterElements | ops.ScatterNd


def indexed(b: Draft, op: Indexing, node: Node) -> Value | None:
    x, indices, *updates = node.inputs
    if isinstance(op, ops.Gather) and (part := _one_slice(b, op.axis, node)):
        return part
    # A bad index is reported, but first replaced by 0, so that cell must exist.
    is_idle = any_of(*(equal(size, 0) for size in shape_of(indices)))
    for size in _indexed_sizes(op, x, indices):
        has_cell = any_of(at_least(size, 1), is_idle)
        insist(has_cell is not UNKNOWN and has_cell is not False)
        require(has_cell, lambda: "an empty axis is indexed")
    if indices.dtype in (INT32, INT64):
        return None
    insist(indices.dtype != DTYPES["u64"])
    return b.emit(op, [x, b.cast(indices, INT64), *updates], node.output.tensor)


def _indexed_sizes(op: Indexing, x: Value, indices: Value) -> tuple[Dim, ...]:
    if not isinstance(op, ops.GatherNd | ops.ScatterNd):
        return (shape_of(x)[op.axis],)
    first = op.batch_axes if isinstance(op, ops.GatherNd) else 0
    depth = shape_of(indices)[-1]
    if not isinstance(depth, int):
        raise NoKernelError
    return shape_of(x)[first : first + depth]


def _one_slice(b: Draft, axis: int, node: Node) -> Value | None:
    """A single index that is a formula, such as a loop's trip, needs no copy."""
    x, indices = node.inputs
    contents = indices.tensor.contents or ()
    if len(contents) != 1 or not is_exact(*contents):
        return None
    (index,) = contents
    shape = shape_of(x)
    fits = all_of(at_least(index, -shape[axis]), at_most(index, shape[axis] - 1))
    starts: list[Dim] = [0] * len(shape)
    starts[axis] = index + is_positive(-index) * shape[axis]
    if fits is False or fits is UNKNOWN or not is_exact(*starts):
        return None
    require(fits, lambda: "the index is out of range")
    return b.reshaped(b.part(x, starts, replace_axis(shape, axis, 1)), shape_of(node.output))


def positions(b: Draft, count: Dim) -> Value:
    if isinstance(count, int):
        return b.apply(ops.Range(), 0, count, 1)
    return b.emit(Counting(), [], TensorType(INT64, (count,)))


def counted(b: Draft, node: Node) -> Value:
    """Floats are worked out in float64, as by the interpreter."""
    start, _, step = (b.reshaped(value, ()) for value in node.inputs)
    numbers = b.emit(Counting(), [], TensorType(INT64, node.output.shape))
    wide = FLOAT64 if kind_of(start.dtype) == "f" else INT64
    numbers = b.cast(numbers, wide)
    if step.number != 1:
        numbers = b.mul(numbers, b.cast(step, wide))
    if start.number != 0:
        numbers = b.add(numbers, b.cast(start, wide))
    return b.cast(numbers, start.dtype)


def best_index(b: Draft, op: ops.ArgMax, x: Value) -> Value:
    """The first or the last position of the best element. A NaN is better than any number."""
    shape = shape_of(x)
    axis = op.axis % len(shape)
    best = compose.reduce(b, Reduction.MIN if op.smallest else Reduction.MAX, x, [axis])
    is_best = b.apply(Compare.EQUAL, x, best)
    if kind_of(x.dtype) == "f":
        is_best = b.apply(Binary.OR, is_best, b.apply(Unary.NOT, b.apply(Compare.EQUAL, x, x)))
    insist(at_most(shape[axis], LONGEST_AXIS))
    numbers = b.cast(positions(b, shape[axis]), INT32)
    numbers = b.reshaped(numbers, (shape[axis],) + (1,) * (len(shape) - axis - 1))
    kind, never = (Reduction.MAX, -1) if op.last_of_equals else (Reduction.MIN, LONGEST_AXIS)
    candidates = compose.where(b, is_best, numbers, never)
    return b.cast(compose.reduce(b, kind, candidates, [axis]), INT64)
