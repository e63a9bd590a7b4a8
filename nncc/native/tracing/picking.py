"""Ops that pick elements. Where the data decides how many, there is room for all, and a count."""

from nncc.ir import compose, ops
from nncc.ir.dims import Dim, is_exact, least, most, product
from nncc.ir.graph import Node, Value
from nncc.ir.ops import Binary, Compare
from nncc.ir.types import BOOL, DTYPE_NAMES, INT64, TensorType
from nncc.native.kernels.ranking import Best, Suppression, Truths
from nncc.native.tracing.draft import Draft, shape_of
from nncc.native.tracing.primitives import Picked


def top_k(b: Draft, op: ops.TopK, node: Node) -> tuple[Value, Value]:
    x = node.inputs[0]
    rank = len(shape_of(x))
    axis = op.axis % rank
    lines = compose.move_axis(b, x, axis, rank - 1)
    shape = (*shape_of(lines)[:-1], shape_of(node.outputs[0])[axis])
    places = b.emit(Picked(Best(DTYPE_NAMES[x.dtype], op.smallest)), [lines], TensorType(INT64, shape))
    places = compose.move_axis(b, places, rank - 1, axis)
    return b.emit(ops.GatherElements(axis), [x, places], node.outputs[0].tensor), places


def non_zero(b: Draft, x: Value) -> Value:
    flat = _true_places(b, b.cast(x, BOOL))
    rows = []
    for size in reversed(shape_of(x)[1:]):
        divisor = b.size(most(size, 1))
        whole = b.div(flat, divisor)
        rows.append(b.sub(flat, b.mul(whole, divisor)))
        flat = whole
    return b.apply(ops.Concat(0), *(b.reshaped(row, (1, *shape_of(flat))) for row in (flat, *reversed(rows))))


def _true_places(b: Draft, truths: Value) -> Value:
    cells = product(shape_of(truths))
    found = b.emit(Picked(Truths()), [b.reshaped(truths, [cells])], TensorType(INT64, (cells + 1,)))
    return b.part(found, [1], [b.counted(found, cells)])


def distinct_boxes(b: Draft, op: ops.NonMaxSuppression, node: Node) -> Value:
    boxes, scores, limit, overlap, least_score = node.inputs
    one, other = compose.take(b, boxes, 2, 0, 2), compose.take(b, boxes, 2, 2, 4)
    if op.centred:
        half = b.div(other, 2.0)
        one, other = b.sub(one, half), b.add(one, half)
    corners = b.apply(ops.Concat(2), b.apply(Binary.MIN, one, other), b.apply(Binary.MAX, one, other))
    samples, classes, count = shape_of(scores)
    known: tuple[Dim, ...] = limit.tensor.contents or ()
    places = least(count, most(known[0], 0)) if known and is_exact(*known) else count
    operands = [scores, corners, b.cast(limit, INT64), overlap, least_score]
    kept = b.emit(Picked(Suppression()), operands, TensorType(INT64, (samples, classes, places)))
    found = compose.transpose(b, non_zero(b, b.apply(Compare.LESS, b.constant(-1, INT64), kept)), 1, 0)
    rows = shape_of(found)[0]
    chosen = b.emit(ops.GatherNd(), [kept, found], TensorType(INT64, (rows,)))
    return b.apply(ops.Concat(1), b.part(found, [0, 0], [rows, 2]), b.reshaped(chosen, [rows, 1]))
