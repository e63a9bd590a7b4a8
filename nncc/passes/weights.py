"""Rewrites that fold a per-channel scale and shift, such as BatchNorm and Caffe's Scale, into the layer before."""

import numpy as np

from nncc.ir.graph import Node, Value
from nncc.ir.ops import BatchNorm, Binary, Conv, ConvTranspose
from nncc.ir.types import FLOAT32, FLOAT64, Array
from nncc.passes.driver import Rewriter, rewrite


@rewrite
def fold_batch_norm(b: Rewriter, op: BatchNorm, node: Node) -> Value | None:
    x, *parameters = node.inputs
    arrays = [value.data for value in parameters if value.is_constant and value.data is not None]
    return _fold_into_producer(b, x, *op.as_affine(*arrays)) if len(arrays) == 4 else None


@rewrite
def fold_scale_or_shift(b: Rewriter, op: Binary, node: Node) -> Value | None:
    x, constant = node.inputs
    if x.is_constant and op in (Binary.ADD, Binary.MUL):
        x, constant = constant, x
    amounts = _per_channel(constant, x)
    if amounts is None:
        return None
    one, zero = np.ones_like(amounts), np.zeros_like(amounts)
    match op:
        case Binary.ADD | Binary.SUB:
            return _fold_into_producer(b, x, one, amounts if op is Binary.ADD else -amounts)
        case Binary.MUL:
            return _fold_into_producer(b, x, amounts, zero)
        case Binary.DIV if amounts.all():
            return _fold_into_producer(b, x, 1 / amounts, zero)
    return None


def _per_channel(constant: Value, x: Value) -> Array | None:
    """The constant as one number per channel of `x`, if it varies along no other axis."""
    array, shape = constant.data, x.shape
    if array is None or not constant.is_constant or shape is None or len(shape) < max(array.ndim, 2):
        return None
    aligned, channels = (1,) * (len(shape) - array.ndim) + array.shape, shape[1]
    if not isinstance(channels, int) or array.size != aligned[1] or aligned[1] not in (1, channels):
        return None
    return np.broadcast_to(array.astype(FLOAT64).ravel(), channels)


def _fold_into_producer(b: Rewriter, x: Value, scale: Array, shift: Array) -> Value | None:
    layer = b.only_use(x)
    # Narrow floats would lose too much, and an infinite scale would turn the padding's zeros into NaN.
    if layer is None or x.dtype not in (FLOAT32, FLOAT64) or not np.isfinite([scale, shift]).all():
        return None
    if not isinstance(layer.op, Conv | ConvTranspose | BatchNorm):
        return None
    source, weights, *others = layer.inputs
    if weights.data is None or not all(value.is_constant for value in (weights, *others)):
        return None
    if weights.data.size > b.largest_rewritten and (scale != 1).any():
        return None
    b.origin = layer.origin
    if (scale != 1).any():
        scaled = _scaled(layer.op, weights.data, scale.astype(x.dtype))
        weights = b.constant(scaled, name=b.fresh_name(weights.name))
    bias = others[0].data if others else None
    name = b.fresh_name(others[0].name if others else f"{layer.place.name}.b")
    folded = b.constant(shift if bias is None else bias * scale + shift, x.dtype, name)
    return b.apply(layer.op, source, weights, folded, *others[1:])


def _scaled(op: Conv | ConvTranspose | BatchNorm, weights: Array, scale: Array) -> Array:
    if isinstance(op, ConvTranspose):
        scale = np.repeat(scale.reshape(op.groups, -1), len(weights) // op.groups, 0)
    return np.asarray(weights * scale.reshape(scale.shape + (1,) * (weights.ndim - scale.ndim)))


REWRITES = (fold_batch_norm, fold_scale_or_shift)
