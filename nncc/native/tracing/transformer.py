"""A transformer's layers that have kernels of their own. The others are left to their expansions."""

import math
from collections.abc import Sequence
from dataclasses import replace

from nncc.ir import ops
from nncc.ir.dims import LONGEST_AXIS, Dim, all_of, equal
from nncc.ir.graph import Node, Value
from nncc.ir.guards import assume
from nncc.ir.ops.transformer import HEADS_AXIS
from nncc.ir.types import FLOAT32, INT64, replace_axis
from nncc.native.tracing.draft import Draft, shape_of
from nncc.native.tracing.movement import with_plain_ones
from nncc.native.tracing.primitives import Appended, Attended, Halves, Normalized, Reshaped, Stretched

_WIDEST_HEAD = 512
"""A row's kernel is written out for the whole width."""


def layer_norm(b: Draft, op: ops.LayerNorm, node: Node) -> Value | None:
    x, *parameters = node.inputs
    shape = shape_of(x)
    if x.dtype != FLOAT32 or op.axis % len(shape) != len(shape) - 1 or not isinstance(shape[-1], int):
        return None
    y = b.emit(Normalized(op.epsilon, op.rms), [x], x.tensor)
    for combine, parameter in zip((b.mul, b.add), parameters, strict=False):
        y = combine(y, parameter)
    return y


def appended(b: Draft, op: ops.Append, node: Node) -> Value:
    return b.emit(Appended(op.axis % len(shape_of(node.output))), node.inputs[:3], node.output.tensor)


def attention(b: Draft, op: ops.Attention, node: Node) -> Value | None:
    queries, keys, values, *masks = node.inputs
    *heads, rows, width = shape_of(node.output)
    *_, own_rows, depth = shape_of(queries)
    count = shape_of(keys)[-2]
    are_plain = all_of(equal(own_rows, rows), equal(shape_of(values)[-2], count))
    if queries.dtype != FLOAT32 or not (_is_a_width(depth) and _is_a_width(width) and assume(are_plain)):
        return None
    assert isinstance(depth, int)
    group = op.group
    (once_keys, repeats), (once_values, value_repeats) = (_unrepeated(b, shared) for shared in (keys, values))
    if repeats == value_repeats:
        keys, values, group = once_keys, once_values, group * repeats
    shared_heads = (*heads[:-1], *(size // group for size in heads[-1:]))
    shared = [with_plain_ones(b, operand, shared_heads, own_axes=2) for operand in _as_stored([keys, values])]
    defaults = b.constant(0, FLOAT32), b.constant(LONGEST_AXIS, INT64), b.constant(0, INT64)
    masks = [with_plain_ones(b, mask, (*heads, rows, count)) for mask in (*masks, *defaults[len(masks) :])]
    scale = 1 / math.sqrt(depth) if op.scale is None else op.scale
    operands = [with_plain_ones(b, queries, tuple(heads), own_axes=2), *shared, *masks]
    return b.emit(Attended(replace(op, scale=scale, group=group)), operands, node.output.tensor)


def _is_a_width(size: Dim) -> bool:
    return isinstance(size, int) and 0 < size <= _WIDEST_HEAD


def _unrepeated(b: Draft, shared: Value) -> tuple[Value, int]:
    """Keys or values before an exporter's copy for each head of the queries, and the number of copies."""
    match shared.producer:
        case Node(op=Reshaped(), inputs=[Value(producer=Node(op=Stretched(), inputs=[once])) as copies]):
            shape, own = shape_of(copies), shape_of(once)
            if len(shape) == len(own) > -HEADS_AXIS and own == replace_axis(shape, HEADS_AXIS, 1):
                *leading, heads, repeats, count, width = shape
                if isinstance(repeats, int) and shared.shape == (*leading, heads * repeats, count, width):
                    return _reshaped_source(b, once, (*leading, heads, count, width)), repeats
    return shared, 1


def _reshaped_source(b: Draft, x: Value, shape: Sequence[Dim]) -> Value:
    """As `reshaped`, but a widening stays last."""
    match x.producer:
        case Node(op=Halves() as op, inputs=[stored]):
            return b.emit(op, [b.reshaped(stored, shape)], x.tensor.with_shape(shape))
    return b.reshaped(x, shape)


def _as_stored(shared: list[Value]) -> list[Value]:
    """A cache of 16-bit floats is read as it is."""
    widenings = [value.producer for value in shared if value.producer and isinstance(value.producer.op, Halves)]
    stored = [widening.inputs[0] for widening in widenings]
    return stored if len(stored) == len(shared) and len({value.dtype for value in stored}) == 1 else shared
