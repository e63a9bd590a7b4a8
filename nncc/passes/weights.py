"""Rewrites that fold a per-channel scale and shift, such as BatchNorm and Caffe's Scale, into the layer before."""

from collections.abc import Sequence

import numpy as np

from nncc.ir.graph import Node, Value
from nncc.ir.ops import BatchNorm, Binary, Conv, ConvTranspose
from nncc.ir.types import FLOAT32, FLOAT64, Array
from nncc.passes.driver import Rewriter, rewrite


@rewrite
def fold_batch_norm(b: Rewriter, op: BatchNorm, node: Node) -> Value | None:
    x, *parameters = node.inputs
    arrays = _constant_arrays(parameters)
    return None if arrays is None else _fold_into_producer(b, x, *op.as_affine(*arrays))


@rewrite
def fold_scale_or_shift(b: Rewriter, op: Binary, node: Node) -> Value | None:
    x, constant = node.inputs
    if x.is_constant and op in (Binary.ADD, Binary.MUL):
        x, constant = constant, x
    amounts = per_channel(constant, x)
    if amounts is None:
        return None
    one, zero = np.ones_like(amounts), np.zeros_like(amounts)
    match op:
        case Binary.ADD:
            return _fold_into_producer(b, x, one, amounts)
        case Binary.SUB:
            return _fold_into_producer(b, x, one, -amounts)
        case Binary.MUL:
            return _fold_into_producer(b, x, amounts, zero)
        case Binary.DIV if amounts.all():
            return _fold_into_producer(b, x, 1 / amounts, zero)
    return None


def _constant_arrays(values: Sequence[Value]) -> list[Array] | None:
    arrays = [value.data for value in values if value.data is not None]
    return arrays if all(value.is_constant for value in values) else None


def per_channel(constant: Value, x: Value) -> Array | None:
    """The constant as one number per channel of `x`, if it varies along no other axis."""
    arrays = _constant_arrays([constant])
    if arrays is None or x.shape is None:
        return None
    (array,) = arrays
    if len(x.shape) < max(array.ndim, 2):
        return None
    channels = x.shape[1]
    aligned = (1,) * (len(x.shape) - array.ndim) + array.shape
    count = aligned[1]
    if not isinstance(channels, int) or count != array.size or count not in (1, channels):
        return None
    return np.broadcast_to(array.astype(FLOAT64).ravel(), channels)


def _fold_into_producer(b: Rewriter, x: Value, scale: Array, shift: Array) -> Value | None:
    layer = b.only_use(x)
    if layer is None or not isinstance(layer.op, Conv | ConvTranspose | BatchNorm):
        return None
    # Narrow floats would lose too much, and an infinite scale would turn the padding's zeros into NaN.
    if x.dtype not in (FLOAT32, FLOAT64) or not (np.abs([scale, shift]) <= np.finfo(x.dtype).max).all():
        return None
    source, weights, *others = layer.inputs
    arrays = _constant_arrays([weights, *others])
    if arrays is None:
        return None
    old_weights, *old_biases = arrays
    if (scale != 1).any():
        if old_weights.size > b.largest_rewritten:
            return None
        scaled = _scaled(layer.op, old_weights, scale.astype(x.dtype))
        weights = b.constant(scaled, name=b.fresh_name(weights.name))
    bias = old_biases[0] * scale + shift if others else shift
    bias_name = b.fresh_name(others[0].name if others else f"{layer.place.name}.b")
    b.origin = layer.origin
    new_bias = b.constant(bias, x.dtype, bias_name)
    return b.apply(layer.op, source, weights, new_bias, *others[1:])


def _scaled(op: Conv | ConvTranspose | BatchNorm, weights: Array, scale: Array) -> Array:
    if isinstance(op, ConvTranspose):
        # Its weights list each group's outputs on axis 1, once for every input of that group.
        group_inputs = len(weights) // op.groups
        scale = np.repeat(scale.reshape(op.groups, -1), group_inputs, 0)
    trailing = (1,) * (weights.ndim - scale.ndim)
    return np.asarray(weights * scale.reshape(scale.shape + trailing))


REWRITES = (fold_batch_norm, fold_scale_or_shift)
