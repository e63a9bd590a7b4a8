"""Stores weights in fewer bits."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nncc.ir import compose, ops
from nncc.ir.builder import Builder
from nncc.ir.graph import Node, Value
from nncc.ir.layouts import channels_first, channels_last
from nncc.ir.ops.quantized import COLUMN_AXES
from nncc.ir.types import FLOAT16, FLOAT32, INT8, UINT8, Array

LARGEST_STEP = 127
"""TFLite's kernels want weights from -127 up."""
_BLOCKS = (32, 16)
_LOWEST_NIBBLE, _HIGHEST_NIBBLE = -8, 7
_REACHES = (7, 7.5, 8, 8.5, 9, 10)
"""How many steps from 0 a block's largest weight may lie. Beyond 7, it is clipped so that the others get finer ones."""
_LEAST_HALF = float(np.finfo(FLOAT16).smallest_normal)


class Learned(NamedTuple):
    """A layer's weights."""

    place: int
    data: Array
    axis: int
    """That of the result's channels, or of a table's rows."""


def learned_by(node: Node) -> Learned | None:
    if isinstance(node.op, ops.Gather):
        place, axis = 0, node.op.axis
    elif type(node.op) in COLUMN_AXES:
        place, axis = 1, COLUMN_AXES[type(node.op)]
    else:
        return None
    data = node.inputs[place].data
    if data is None or data.dtype != FLOAT32 or data.ndim < 2 or not data.size or not np.isfinite(data).all():
        return None
    return None if data.ndim > 2 and not isinstance(node.op, ops.Windowed) else Learned(place, data, axis % data.ndim)


def scales_by_channel(weights: Learned) -> Array:
    """A channel of zeros gets the largest, which leaves its bias room."""
    others = tuple(axis for axis in range(weights.data.ndim) if axis != weights.axis)
    scales = np.abs(weights.data).max(others) / np.float32(LARGEST_STEP)
    return np.asarray(np.where(scales > 0, scales, scales.max() or 1), FLOAT32)


def in_bytes(b: Builder, weights: Learned, name: str, scales: Array | None = None) -> Value:
    scales = scales_by_channel(weights) if scales is None else scales
    lined_up = scales.reshape(-1, *[1] * (weights.data.ndim - weights.axis - 1))
    codes = np.clip(np.rint(weights.data / lined_up), -LARGEST_STEP, LARGEST_STEP).astype(INT8)
    stored = b.constant(codes, name=b.fresh_name(name)), b.constant(scales, name=b.fresh_name(f"{name}.scale"))
    return b.apply(ops.Dequantize(weights.axis), *stored, np.zeros((), INT8))


def in_halves(b: Builder, weights: Learned, name: str) -> Value:
    with np.errstate(over="ignore"):
        halves = weights.data.astype(FLOAT16)
    return b.cast(b.constant(halves if np.isfinite(halves).all() else weights.data, name=b.fresh_name(name)), FLOAT32)


def in_nibbles(b: Builder, weights: Learned, name: str) -> Value:
    """With a scale for each block of input channels. Weights that have too few of those get bytes."""
    rank = weights.data.ndim
    rows = np.moveaxis(weights.data, weights.axis, 0).transpose(channels_last(rank))
    block = next((block for block in _BLOCKS if rows.shape[-1] % block == 0), None)
    if block is None or np.abs(rows).max() > np.finfo(FLOAT16).max:
        return in_bytes(b, weights, name)
    blocks = rows.reshape(-1, block)
    scales = _best_scales(blocks)
    nibbles = _nibbles(blocks, scales).astype(INT8).view(UINT8).reshape(len(rows), -1) & 15
    packed = b.constant(nibbles[:, ::2] | nibbles[:, 1::2] << 4, name=b.fresh_name(name))
    stored_scales = b.constant(scales.reshape(len(rows), -1), FLOAT16, b.fresh_name(f"{name}.scale"))
    codes = b.apply(ops.Unpack(4, INT8), packed)
    real = b.apply(ops.Dequantize(1, block), codes, b.cast(stored_scales, FLOAT32), np.zeros((), INT8))
    if rank > 2:
        real = compose.transpose(b, b.apply(ops.Reshape(), real, rows.shape), *channels_first(rank))
    return compose.move_axis(b, real, 0, weights.axis)


def _best_scales(blocks: Array) -> Array:
    largest = np.abs(blocks).max(1, keepdims=True)
    best, least = largest, np.full_like(largest, np.inf)
    for reach in _REACHES:
        scales = np.maximum(largest / np.float32(reach), _LEAST_HALF).astype(FLOAT16).astype(FLOAT32)
        errors = np.square(_nibbles(blocks, scales) * scales - blocks).sum(1, keepdims=True)
        best, least = np.where(errors < least, scales, best), np.minimum(errors, least)
    return np.asarray(best)


def _nibbles(blocks: Array, scales: Array) -> Array:
    return np.asarray(np.clip(np.rint(blocks / scales), _LOWEST_NIBBLE, _HIGHEST_NIBBLE))


NARROWINGS: dict[str, Callable[[Builder, Learned, str], Value]] = {
    "f16-weights": in_halves,
    "int8-weights": in_bytes,
    "int4-weights": in_nibbles,
}
