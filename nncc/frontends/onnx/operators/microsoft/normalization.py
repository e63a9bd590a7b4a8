"""Layer norms with what comes before them."""

import functools
from collections.abc import Sequence

from nncc.errors import ModelError
from nncc.frontends.onnx.operators.normalization import normalized, statistics
from nncc.frontends.onnx.operators.quantized import scaled
from nncc.frontends.onnx.operators.registry import MICROSOFT, imports
from nncc.ir import compose, ops, steps
from nncc.ir.builder import Builder
from nncc.ir.graph import Value
from nncc.ir.ops import Compare, Reduction
from nncc.ir.types import INT32

_EPSILON = 1e-12
_STORED = 5


@imports("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_normalization(
    b: Builder,
    x: Value,
    skip: Value,
    gain: Value,
    shift: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = _EPSILON,
    outputs: int,
) -> Sequence[Value]:
    return _after_a_skip(b, ops.LayerNorm(epsilon), [x, bias, skip], gain, shift, outputs)


@imports("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_rms_normalization(
    b: Builder,
    x: Value,
    skip: Value,
    gain: Value,
    bias: Value | None = None,
    *,
    epsilon: float = _EPSILON,
    outputs: int,
) -> Sequence[Value]:
    return _after_a_skip(b, ops.LayerNorm(epsilon, rms=True), [x, bias, skip], gain, None, outputs)


def _after_a_skip(
    b: Builder, op: ops.LayerNorm, terms: Sequence[Value | None], gain: Value, shift: Value | None, outputs: int
) -> list[Value]:
    total = functools.reduce(b.add, filter(None, terms))
    y = normalized(b, op, total, gain, shift)
    return [y, *statistics(b, op, total), total] if outputs > 1 else [y]


@imports("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_normalization(
    b: Builder,
    words: Value,
    segments: Value | None,
    word_table: Value,
    position_table: Value,
    segment_table: Value | None,
    gain: Value,
    shift: Value,
    mask: Value | None = None,
    positions: Value | None = None,
    *,
    epsilon: float = _EPSILON,
    mask_index_type: int = 1,
) -> Sequence[Value]:
    """Also gives how many ones each sample's mask has, and the sum of the embeddings."""
    words.tensor.shape_of_rank(2, "input_ids")
    if bool(segments) != bool(segment_table):
        raise ModelError("segment_ids and segment_embedding must be given together")
    lookups = [(word_table, words), (position_table, positions or compose.indices_of(b, words, 1))]
    if segments and segment_table:
        lookups.append((segment_table, segments))
    total = functools.reduce(b.add, (b.apply(ops.Gather(), *lookup) for lookup in lookups))
    ones = b.cast(b.apply(Compare.EQUAL, mask, 1), INT32) if mask else b.cast(b.mul(words, 0), INT32)
    counts = compose.reduce(b, Reduction.SUM, ones, [1], keep=False)
    return normalized(b, ops.LayerNorm(epsilon), total, gain, shift), counts, total


@imports("QEmbedLayerNormalization", domain=MICROSOFT)
def quantized_embed_layer_normalization(
    b: Builder, words: Value, segments: Value | None = None, *others: Value | None, epsilon: float = _EPSILON
) -> Sequence[Value]:
    """The three tables, the gain and the shift, then the mask, then the scales and the zero points of those five."""
    if len(others) != 3 * _STORED + 1:
        raise ModelError(f"it needs {3 * _STORED + 3} inputs, but has {len(others) + 2}")
    mask = others[_STORED]
    triples = zip(others[:_STORED], others[_STORED + 1 : -_STORED], others[-_STORED:], strict=True)
    reals = [x and scale and steps.dequantized(b, scaled(b, x, scale, zero)) for x, scale, zero in triples]
    word_table, position_table, segment_table, gain, shift = reals
    if not (word_table and position_table and gain and shift):
        raise ModelError("a table, the gain, the shift or one of their scales is missing")
    tables = word_table, position_table, segment_table
    return embed_layer_normalization(b, words, segments, *tables, gain, shift, mask, epsilon=epsilon)[:2]
