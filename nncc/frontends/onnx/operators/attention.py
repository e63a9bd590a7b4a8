"""ONNX's Attention and RotaryEmbedding, and the pieces that ONNX Runtime's own forms share with them."""

import math
from collections.abc import Sequence

from onnx import TensorProto

from nncc.errors import ModelError, ShapeError
from nncc.frontends.onnx.operators.registry import imports
from nncc.ir import compose, ops
from nncc.ir.builder import Builder
from nncc.ir.dims import describe
from nncc.ir.graph import Value
from nncc.ir.ops import Binary
from nncc.ir.types import BOOL, FLOAT64, INT64, DType

UNBOUNDED = -1


def split_heads(b: Builder, x: Value, heads: int) -> Value:
    """From (batch, positions, heads * width) to (batch, heads, positions, width)."""
    *_, hidden = x.tensor.shape_of_rank(3)
    if heads < 1 or (isinstance(hidden, int) and hidden % heads):
        raise ShapeError(f"the last axis of {describe(x.shape)} cannot be split into {heads} heads")
    split = compose.reshape(b, x, b.apply(ops.Shape(0, 2), x), heads, b.div(compose.size(b, x, 2), heads))
    return compose.transpose(b, split, 0, 2, 1, 3)


def joined_heads(b: Builder, x: Value) -> Value:
    return b.apply(ops.Flatten(2), compose.transpose(b, x, 0, 2, 1, 3))


def length_of(b: Builder, x: Value, axis: int = 2) -> Value:
    return compose.scalar(b, compose.size(b, x, axis))


def query_places(b: Builder, queries: Value, first: Value) -> Value:
    """Each query's position, as (..., positions, 1). `first` is a scalar, or has an entry for each sample."""
    return b.add(compose.unsqueeze(b, compose.indices_of(b, queries, 2), 1), by_sample(b, first))


def by_sample(b: Builder, numbers: Value) -> Value:
    """As int64 that broadcast against scores."""
    numbers = b.cast(numbers, INT64)
    return numbers if numbers.shape == () else compose.unsqueeze(b, numbers, 1, 2, 3)


def as_bias(b: Builder, mask: Value, dtype: DType, hidden: float = -math.inf) -> Value:
    if mask.dtype != BOOL:
        return b.cast(mask, dtype)
    return compose.where(b, mask, b.constant(0, dtype), hidden)


def attend(
    b: Builder,
    op: ops.Attention,
    heads: Sequence[Value],
    bias: Value | None,
    ends: Value | None = None,
    starts: Value | None = None,
) -> Value:
    """`heads` are the queries, the keys and the values."""
    if starts and not ends:
        ends = length_of(b, heads[1])
    if ends and not bias:
        bias = b.constant(0, heads[0].dtype)
    return b.apply(op, *heads, *filter(None, [bias, ends, starts]))


def group_of(heads: int, shared_heads: int) -> int:
    if shared_heads < 1 or heads < 1 or heads % shared_heads:
        raise ModelError(f"{heads} heads of queries cannot share {shared_heads} of keys and values")
    return heads // shared_heads


@imports("Attention", since=23, most_outputs=3)
def attention(
    b: Builder,
    queries: Value,
    keys: Value,
    values: Value,
    mask: Value | None = None,
    past_keys: Value | None = None,
    past_values: Value | None = None,
    lengths: Value | None = None,
    *,
    is_causal: bool = False,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 0,
    qk_matmul_output_mode: int = 0,
    left_window_size: int = UNBOUNDED,
    right_window_size: int = UNBOUNDED,
) -> Sequence[Value]:
    is_joined = b.rank(queries) == 3
    if is_joined:
        queries = split_heads(b, queries, q_num_heads)
        keys, values = (split_heads(b, shared, kv_num_heads) for shared in (keys, values))
    if bool(past_keys) != bool(past_values):
        raise ModelError("past_key and past_value must be given together")
    first = b.sub(b.cast(lengths, INT64), length_of(b, queries)) if lengths else b.constant(0, INT64)
    if past_keys and past_values:
        first = length_of(b, past_keys)
        keys = b.apply(ops.Concat(2), past_keys, keys)
        values = b.apply(ops.Concat(2), past_values, values)

    places = query_places(b, queries, first)
    ahead = 0 if is_causal else right_window_size
    ends = b.add(places, ahead + 1) if ahead >= 0 else None
    if lengths:
        ends = b.apply(Binary.MIN, ends, by_sample(b, lengths)) if ends else by_sample(b, lengths)
    starts = b.sub(places, left_window_size) if left_window_size >= 0 else None

    dtype = FLOAT64 if softmax_precision == TensorProto.DOUBLE else queries.dtype
    bias = mask and _for_all_keys(b, as_bias(b, mask, dtype), keys)
    op = ops.Attention(scale, softcap, _group(b, queries, keys), zeros_if_blind=True)
    heads = [b.cast(operand, dtype) for operand in (queries, keys, values)]
    y = b.cast(attend(b, op, heads, bias, ends, starts), queries.dtype)
    return joined_heads(b, y) if is_joined else y, keys, values


def _group(b: Builder, queries: Value, keys: Value) -> int:
    heads, shared_heads = (operand.tensor.shape_of_rank(4)[1] for operand in (queries, keys))
    if heads == shared_heads:
        return 1
    return group_of(*b.sizes(queries, slice(1, 2)), *b.sizes(keys, slice(1, 2)))


def _for_all_keys(b: Builder, bias: Value, keys: Value) -> Value:
    """A mask hides the keys beyond its end."""
    if bias.shape == () or (bias.shape and keys.shape and bias.shape[-1] == keys.shape[2] and bias.data is None):
        return bias
    missing = b.apply(Binary.MAX, b.sub(compose.size(b, keys, 2), compose.size(b, bias, -1)), 0)
    return b.apply(ops.Pad(ops.PadMode.CONSTANT), bias, [-1], [0], missing, b.constant(-math.inf, bias.dtype))


@imports("RotaryEmbedding", since=23)
def rotary_embedding(
    b: Builder,
    x: Value,
    cosines: Value,
    sines: Value,
    positions: Value | None = None,
    *,
    interleaved: bool = False,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    is_joined = b.rank(x) == 3
    heads = split_heads(b, x, num_heads) if is_joined else x
    if rotary_embedding_dim:
        cosines, sines = (compose.take(b, table, -1, 0, rotary_embedding_dim // 2) for table in (cosines, sines))
    y = rotated(b, heads, rows_at(b, [cosines, sines], positions), interleaved=interleaved)
    return joined_heads(b, y) if is_joined else y


def rows_at(b: Builder, tables: Sequence[Value], positions: Value | None) -> list[Value]:
    """Each table's rows for (batch, positions), with an axis for the heads."""
    if positions:
        positions = b.cast(positions, INT64)
        # A negative one must not count from the end.
        beyond = b.sub(positions, length_of(b, tables[0], 0))
        positions = compose.where(b, compose.less(b, positions, 0), beyond, positions)
        tables = [b.apply(ops.Gather(), table, positions) for table in tables]
    return [compose.unsqueeze(b, table, 1) for table in tables]


def rotated(b: Builder, heads: Value, rows: Sequence[Value], *, interleaved: bool) -> Value:
    """What lies beyond the width of the tables stays as it is."""
    op = ops.Rotary(interleaved)
    pairs = rows[0].tensor.shape_of_rank(4, "a table's rows")[-1]
    if not isinstance(pairs, int) or heads.tensor.shape_of_rank(4)[-1] == 2 * pairs:
        return b.apply(op, heads, *rows)
    turned = b.apply(op, compose.take(b, heads, -1, 0, 2 * pairs), *rows)
    return b.apply(ops.Concat(-1), turned, compose.take(b, heads, -1, 2 * pairs))
