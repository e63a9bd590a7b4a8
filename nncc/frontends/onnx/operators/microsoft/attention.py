"""ONNX Runtime's attention layers, as its CPU kernels compute them."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from nncc.errors import ModelError, UnsupportedError
from nncc.frontends.onnx.operators.attention import (
    UNBOUNDED,
    as_bias,
    attend,
    by_sample,
    group_of,
    joined_heads,
    length_of,
    query_places,
    rotated,
    rows_at,
    split_heads,
)
from nncc.frontends.onnx.operators.quantized import real_matmul, scaled
from nncc.frontends.onnx.operators.registry import (
    MICROSOFT,
    Attributes,
    Ints,
    declared,
    imports,
    refuse_inputs,
    require_defaults,
)
from nncc.ir import compose, ops
from nncc.ir.builder import Builder
from nncc.ir.graph import Value
from nncc.ir.ops import Binary, Compare
from nncc.ir.types import INT64

_CACHE_AXIS = 2


@dataclass(frozen=True, kw_only=True)
class HeadAttributes(Attributes):
    num_heads: int
    scale: float = 0.0
    unidirectional: bool = False
    mask_filter_value: float = -10000.0

    def attend(
        self, b: Builder, heads: Sequence[Value], past: Sequence[Value], mask: Value | None, bias: Value | None
    ) -> list[Value]:
        """The result, and the keys and the values with their past."""
        queries, *shared = heads
        first = length_of(b, past[0]) if past else b.constant(0, INT64)
        if past:
            shared = [b.apply(ops.Concat(_CACHE_AXIS), *parts) for parts in zip(past, shared, strict=True)]
        if mask:
            padding = as_bias(b, _is_kept(b, mask, shared[0]), queries.dtype, self.mask_filter_value)
            bias = b.add(padding, bias) if bias else padding
        ends = None
        if self.unidirectional:
            # The last query sees every key, even where there are more keys than queries.
            ends = b.add(query_places(b, queries, first), 1)
            is_last = b.apply(Compare.EQUAL, ends, b.add(first, length_of(b, queries)))
            ends = compose.where(b, is_last, length_of(b, shared[0]), ends)
        y = attend(b, ops.Attention(self.scale or None), [queries, *shared], bias, ends)
        return [joined_heads(b, y), *shared]


def _is_kept(b: Builder, mask: Value, keys: Value) -> Value:
    """A list has each sample's end, and may go on with each one's start. Other masks have 0 for padding."""
    rank = b.rank(mask)
    if rank in (2, 3):
        return compose.unsqueeze(b, compose.less(b, 0, mask), *range(1, 5 - rank))
    if rank != 1:
        raise UnsupportedError(f"a mask of {rank} axes is not supported; give it as attention_bias")
    places = compose.indices_of(b, keys, _CACHE_AXIS)
    batch = compose.size(b, keys, 0)
    lists = b.apply(Binary.MIN, b.div(compose.size(b, mask, 0), b.apply(Binary.MAX, batch, 1)), 2)
    bounds = b.apply(ops.Pad(ops.PadMode.CONSTANT), compose.reshape(b, mask, lists, batch), [0], [0], [1])
    ends, starts = (by_sample(b, b.apply(ops.Gather(), bounds, row)) for row in range(2))
    return b.apply(Binary.AND, compose.less(b, places, ends), b.apply(Compare.LESS_EQUAL, starts, places))


def _parts(b: Builder, packed: Value, sizes: Sequence[int]) -> list[Value]:
    """Of the last axis: the three with these sizes, or else equal ones."""
    if not sizes:
        return compose.split_evenly(b, packed, -1, 3)
    if len(sizes) != 3:
        raise ModelError(f"qkv_hidden_sizes must have 3 entries, not {len(sizes)}")
    bounds = 0, sizes[0], sizes[0] + sizes[1], ops.END
    return [compose.take(b, packed, -1, start, end) for start, end in itertools.pairwise(bounds)]


def _self_attention(
    b: Builder,
    attributes: HeadAttributes,
    parts: Sequence[Value],
    past: Value | None,
    mask: Value | None,
    bias: Value | None = None,
    *,
    outputs: int,
) -> list[Value]:
    """Its past and its present have the keys and the values along their first axis."""
    heads = [split_heads(b, part, attributes.num_heads) for part in parts]
    pasts = [b.apply(ops.Gather(), past, index) for index in range(2)] if past else []
    y, *present = attributes.attend(b, heads, pasts, mask, bias)
    if outputs < 2:
        return [y]
    return [y, b.apply(ops.Concat(0), *(compose.unsqueeze(b, part, 0) for part in present))]


@imports("Attention", domain=MICROSOFT)
def attention(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    past_sequence_length: Value | None = None,
    *,
    attributes: HeadAttributes,
    qkv_hidden_sizes: Ints = (),
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
    outputs: int,
) -> Sequence[Value]:
    refuse_inputs(past_sequence_length=past_sequence_length)
    require_defaults(do_rotary=(do_rotary, 0), past_present_share_buffer=(past_present_share_buffer, 0))
    packed = b.apply(ops.MatMul(), x, weights)
    parts = _parts(b, b.add(packed, bias) if bias else packed, qkv_hidden_sizes)
    return _self_attention(b, attributes, parts, past, mask, attention_bias, outputs=outputs)


@imports("QAttention", domain=MICROSOFT)
def quantized_attention(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    w_scale: Value,
    mask: Value | None = None,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    past: Value | None = None,
    *,
    attributes: HeadAttributes,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
    outputs: int,
) -> Sequence[Value]:
    require_defaults(do_rotary=(do_rotary, 0), past_present_share_buffer=(past_present_share_buffer, 0))
    packed = real_matmul(b, scaled(b, x, x_scale, x_zero), scaled(b, weights, w_scale, w_zero))
    parts = _parts(b, b.add(declared(b, packed, bias.dtype), bias), ())
    return _self_attention(b, attributes, parts, past, mask, outputs=outputs)


@imports("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(
    b: Builder,
    queries: Value,
    keys: Value | None = None,
    values: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    attention_bias: Value | None = None,
    past_keys: Value | None = None,
    past_values: Value | None = None,
    past_sequence_length: Value | None = None,
    cache_indirection: Value | None = None,
    *,
    attributes: HeadAttributes,
) -> Sequence[Value]:
    refuse_inputs(past_sequence_length=past_sequence_length, cache_indirection=cache_indirection)
    if keys is None:
        parts = _unstacked(b, queries, 3)
    else:
        parts = [queries, keys, values] if values else [queries, *_unstacked(b, keys, 2)]
    hidden = compose.size(b, parts[0], 2)
    starts = [b.mul(hidden, index) for index in range(3)]
    ends: list[Value | int] = [*starts[1:], ops.END]

    def heads_of(part: Value, start: Value, end: Value | int) -> Value:
        """Keys and values that have their heads apart come from a cache, and have their bias already."""
        if b.rank(part) == 4:
            return part
        return split_heads(b, b.add(part, compose.take(b, bias, 0, start, end)) if bias else part, attributes.num_heads)

    heads = list(map(heads_of, parts, starts, ends))
    return attributes.attend(b, heads, _both(past_keys, past_values), mask, attention_bias)


def _unstacked(b: Builder, packed: Value, count: int) -> list[Value]:
    """From (batch, positions, heads, count, width)."""
    packed.tensor.shape_of_rank(5, "a packed input")
    parts = compose.split_evenly(b, packed, 3, count)
    return [b.apply(ops.Flatten(2), part) for part in parts]


def _both(past_keys: Value | None, past_values: Value | None) -> list[Value]:
    if bool(past_keys) != bool(past_values):
        raise ModelError("past_key and past_value must be given together")
    return list(filter(None, [past_keys, past_values]))


@imports("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(
    b: Builder,
    queries: Value,
    keys: Value | None,
    values: Value | None,
    past_keys: Value | None,
    past_values: Value | None,
    lasts: Value,
    total: Value,
    cosines: Value | None = None,
    sines: Value | None = None,
    positions: Value | None = None,
    attention_bias: Value | None = None,
    head_sink: Value | None = None,
    k_scale: Value | None = None,
    v_scale: Value | None = None,
    q_norm_weight: Value | None = None,
    k_norm_weight: Value | None = None,
    query_seqlens: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    local_window_size: int = UNBOUNDED,
    do_rotary: bool = False,
    rotary_interleaved: bool = False,
    causal: bool = True,
    smooth_softmax: int = 0,
    qk_output: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
) -> Sequence[Value]:
    """`lasts` has each sample's last position, after this call. A shorter sample is padded at its end."""
    refuse_inputs(head_sink=head_sink, k_scale=k_scale, v_scale=v_scale, query_seqlens=query_seqlens)
    refuse_inputs(q_norm_weight=q_norm_weight, k_norm_weight=k_norm_weight)
    require_defaults(smooth_softmax=(max(smooth_softmax, 0), 0), qk_output=(qk_output, 0))
    require_defaults(k_quant_type=(k_quant_type, "NONE"), v_quant_type=(v_quant_type, "NONE"))
    op = ops.Attention(scale or None, softcap, group_of(num_heads, kv_num_heads), zeros_if_blind=True)
    queries, keys, values = _grouped_heads(b, queries, keys, values, num_heads, kv_num_heads)

    count = length_of(b, queries)
    total = compose.scalar(b, b.cast(total, INT64))
    lengths = b.add(b.apply(ops.Flatten(), b.cast(lasts, INT64)), 1)
    is_prompt = b.apply(Compare.EQUAL, total, count)
    firsts = compose.where(b, is_prompt, 0, b.sub(lengths, count))
    places = query_places(b, queries, firsts)
    if do_rotary:
        if not (cosines and sines):
            raise ModelError("do_rotary needs the inputs cos_cache and sin_cache")
        turns = b.apply(ops.Flatten(1), places)
        rows = rows_at(b, [cosines, sines], positions or turns)
        queries, keys = (rotated(b, heads, rows, interleaved=rotary_interleaved) for heads in (queries, keys))

    pasts = _both(past_keys, past_values) or [compose.take(b, new, _CACHE_AXIS, 0, 0) for new in (keys, values)]
    capacity = b.apply(Binary.MAX, total, length_of(b, pasts[0]))
    append = ops.Append(_CACHE_AXIS)
    caches = [b.apply(append, past, new, firsts, capacity) for past, new in zip(pasts, (keys, values), strict=True)]
    ends = by_sample(b, lengths)
    ends = b.apply(Binary.MIN, b.add(places, 1), ends) if causal else ends
    starts = b.sub(places, local_window_size - 1) if local_window_size > 0 else None
    seen = caches
    if attention_bias:
        seen = [compose.take(b, cache, _CACHE_AXIS, 0, compose.size(b, attention_bias, 3)) for cache in caches]
    return joined_heads(b, attend(b, op, [queries, *seen], attention_bias, ends, starts)), *caches


def _grouped_heads(
    b: Builder, queries: Value, keys: Value | None, values: Value | None, heads: int, shared_heads: int
) -> list[Value]:
    if keys and values:
        return [split_heads(b, queries, heads), *(split_heads(b, shared, shared_heads) for shared in (keys, values))]
    if keys or values:
        raise ModelError("key and value must be given together, or both be packed into query")
    packed = split_heads(b, queries, heads + 2 * shared_heads)
    bounds = 0, heads, heads + shared_heads, ops.END
    return [compose.take(b, packed, 1, start, end) for start, end in itertools.pairwise(bounds)]


@imports("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding(
    b: Builder,
    x: Value,
    positions: Value,
    cosines: Value,
    sines: Value,
    *,
    interleaved: bool = False,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1.0,
) -> Value:
    """A list of positions has only the first."""
    require_defaults(is_packed_batching=(is_packed_batching, 0), scale=(scale, 1.0))
    if rotary_embedding_dim:
        cosines, sines = (compose.take(b, table, -1, 0, rotary_embedding_dim // 2) for table in (cosines, sines))
    is_joined = b.rank(x) == 3
    if is_joined and not num_heads:
        (hidden,), (pairs,) = (b.sizes(operand, slice(-1, None)) for operand in (x, cosines))
        num_heads = hidden // max(2 * pairs, 1)
    heads = split_heads(b, x, num_heads) if is_joined else x
    if b.rank(positions) < 2:
        first = b.cast(compose.scalar(b, positions), INT64)
        positions = compose.unsqueeze(b, b.add(compose.indices_of(b, heads, 2), first), 0)
    y = rotated(b, heads, rows_at(b, [cosines, sines], positions), interleaved=interleaved)
    return joined_heads(b, y) if is_joined else y
