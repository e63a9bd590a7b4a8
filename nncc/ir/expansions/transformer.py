"""A transformer's layers, spelt out."""

import math

import numpy as np

from nncc.ir import compose, ops
from nncc.ir.builder import Builder
from nncc.ir.expansions.registry import expands
from nncc.ir.graph import Value
from nncc.ir.ops import Compare, Reduction, Unary
from nncc.ir.ops.transformer import HEADS_AXIS

GELU_CUBIC = 0.044715
"""The weight of x³ in the tanh form."""


@expands(ops.Attention)
def attention(
    b: Builder,
    op: ops.Attention,
    queries: Value,
    keys: Value,
    values: Value,
    bias: Value | None = None,
    ends: Value | None = None,
    starts: Value | None = None,
) -> Value:
    keys, values = (_for_each_head(b, shared, op.group) for shared in (keys, values))
    scores = b.apply(ops.MatMul(), queries, compose.move_axis(b, keys, -1, -2))
    if op.scale is None:
        width = b.cast(compose.scalar(b, compose.size(b, queries, -1)), scores.dtype)
        scores = b.div(scores, b.apply(Unary.SQRT, width))
    else:
        scores = compose.affine(b, scores, op.scale)
    if op.softcap:
        scores = b.mul(b.apply(Unary.TANH, b.div(scores, op.softcap)), op.softcap)
    if bias and (bias.shape != () or bias.number != 0):
        scores = b.add(scores, bias)
    if ends:
        scores = compose.where(b, is_seen(b, keys, ends, starts), scores, -math.inf)
    shares = b.apply(ops.Softmax((-1,)), scores)
    if op.zeros_if_blind:
        is_blind = b.apply(Compare.EQUAL, compose.reduce(b, Reduction.MAX, scores, [-1]), -math.inf)
        shares = compose.where(b, is_blind, 0, shares)
    return b.apply(ops.MatMul(), shares, values)


def is_seen(b: Builder, keys: Value, ends: Value, starts: Value | None) -> Value:
    """An Attention's bounds, as a mask."""
    places = compose.indices_of(b, keys, -2)
    is_early = compose.less(b, places, ends)
    return b.apply(ops.Binary.AND, is_early, b.apply(Compare.LESS_EQUAL, starts, places)) if starts else is_early


def _for_each_head(b: Builder, shared: Value, group: int) -> Value:
    if group == 1:
        return shared
    repeated = b.apply(ops.Broadcast(), compose.unsqueeze(b, shared, HEADS_AXIS), [group, 1, 1])
    return b.apply(ops.Flatten(HEADS_AXIS - 1, HEADS_AXIS + 1), repeated)


@expands(ops.LayerNorm)
def layer_norm(b: Builder, op: ops.LayerNorm, x: Value, gain: Value | None = None, shift: Value | None = None) -> Value:
    y = compose.standardize(b, x, compose.trailing_axes(b, x, op.axis), op.epsilon, rms=op.rms)
    y = b.mul(y, gain) if gain else y
    return b.add(y, shift) if shift else y


@expands(ops.Rotary)
def rotary(b: Builder, op: ops.Rotary, x: Value, cosines: Value, sines: Value) -> Value:
    """With the two elements of a pair along an axis of their own, the partners are a view, and the rest one formula."""
    axis = -1 if op.interleaved else -2

    def paired(tensor: Value) -> Value:
        pairs = b.div(compose.size(b, tensor, -1), 2)
        sizes = (pairs, 2) if op.interleaved else (2, pairs)
        return compose.reshape(b, tensor, b.apply(ops.Shape(0, -1), tensor), *sizes)

    cosines, sines = (
        paired(table) if op.by_element else compose.unsqueeze(b, table, axis) for table in (cosines, sines)
    )
    signs = b.constant(np.reshape([-1, 1], (2,) if op.interleaved else (2, 1)), x.dtype)
    pairs = paired(x)
    partners = b.mul(compose.flip(b, pairs, axis), signs)
    return b.apply(ops.Flatten(-2), b.add(b.mul(pairs, cosines), b.mul(partners, sines)))


@expands(ops.Gelu)
def gelu(b: Builder, op: ops.Gelu, x: Value) -> Value:
    if op.tanh:
        correction = compose.affine(b, b.mul(x, x), GELU_CUBIC, 1)
        curve = b.apply(Unary.TANH, b.mul(b.mul(x, math.sqrt(2 / math.pi)), correction))
    else:
        curve = b.apply(Unary.ERF, b.mul(x, math.sqrt(0.5)))
    return b.mul(b.mul(x, 0.5), b.add(curve, 1))
