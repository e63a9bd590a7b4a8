"""Constants as the source stores them, so that narrow ones stay narrow."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nncc.exporters.tflite.tables import SIGN_OFFSET, Scaling
from nncc.interpreter import evaluate
from nncc.interpreter.stored import computed, is_stored
from nncc.ir import ops
from nncc.ir.graph import Value
from nncc.ir.types import FLOAT16, FLOAT32, INT8, UINT8, Array, normalize_axis

_FOUR_BITS = range(-8, 8)
_BLOCKS = (256, 128, 64, 32, 16)


class Weights(NamedTuple):
    """`(codes - zeros) * scales`, all of one shape. Without scales, the codes are the numbers themselves."""

    codes: Array
    scales: Array | None = None
    zeros: Array | None = None

    def moved(self, move: Callable[[Array], Array]) -> Weights:
        return Weights(move(self.codes), *(None if part is None else move(part) for part in self[1:]))

    def transposed(self, *perm: int) -> Weights:
        return self.moved(lambda part: part.transpose(perm))

    def real(self) -> Array:
        if self.scales is None or self.zeros is None:
            return self.codes.astype(FLOAT32) if self.codes.dtype == FLOAT16 else self.codes
        return np.asarray((self.codes.astype(np.int64) - self.zeros).astype(FLOAT32) * self.scales)

    def along(self, axis: int) -> Scaling | None:
        """Its scales, if it has bytes whose scales vary along that axis at most."""
        if self.scales is None or self.zeros is None or self.codes.dtype != INT8:
            return None
        rows = [np.moveaxis(np.atleast_1d(part), axis, 0) for part in (self.scales, self.zeros)]
        scales, zeros = (part[(slice(None), *[slice(1)] * (part.ndim - 1))] for part in rows)
        if not ((rows[0] == scales).all() and (rows[1] == zeros).all() and (scales > 0).all()):
            return None
        count = None if np.ptp(scales) or np.ptp(zeros.astype(int)) else 1
        return Scaling(scales.ravel()[:count], zeros.ravel()[:count].astype(np.int64), axis)

    def four_bit_blocks(self) -> Array | None:
        """The scales of blocks along the last axis, if it has symmetric 4-bit codes and float16 holds those."""
        if self.scales is None or self.zeros is None or self.codes.dtype != INT8 or not self.codes.ndim:
            return None
        centred = self.codes.astype(np.int16) - self.zeros
        if centred.min() < _FOUR_BITS.start or centred.max() >= _FOUR_BITS.stop:
            return None
        for block in (block for block in _BLOCKS if self.codes.shape[-1] % block == 0):
            by_block = self.scales.reshape(*self.codes.shape[:-1], -1, block)
            with np.errstate(over="ignore"):
                scales = by_block[..., :1].astype(FLOAT16)
            if (by_block == scales).all():
                return np.asarray(scales[..., 0])
        return None


def weights_of(value: Value) -> Weights | None:
    """None unless it is a constant."""
    if value.data is not None or not is_stored(value):
        return None if value.data is None else Weights(value.data)
    node = value.producer
    assert node is not None
    source, *settings = node.inputs
    if isinstance(node.op, ops.Dequantize) and value.dtype == FLOAT32:
        return _scaled(node.op, *map(computed, node.inputs))
    if isinstance(node.op, ops.Cast) and source.dtype == FLOAT16 and value.dtype == FLOAT32:
        return Weights(computed(source))
    if isinstance(node.op, ops.Reshaping | ops.Slice | ops.Transpose) and (before := weights_of(source)):
        return before.moved(lambda part: evaluate(node.op, [part, *map(computed, settings)])[0])
    return Weights(computed(value))


def _scaled(op: ops.Dequantize, codes: Array, scale: Array, zero: Array) -> Weights:
    def spread(parameter: Array) -> Array:
        if parameter.ndim and op.axis is not None:
            axis = normalize_axis(op.axis, codes.ndim)
            if op.block:
                parameter = parameter.take(np.arange(codes.shape[axis]) // op.block, axis)
            else:
                parameter = parameter.reshape(-1, *[1] * (codes.ndim - axis - 1))
        return np.broadcast_to(parameter, codes.shape)

    if codes.dtype == UINT8:
        codes, zero = ((part.astype(np.int16) - SIGN_OFFSET).astype(INT8) for part in (codes, zero))
    return Weights(codes, spread(scale), spread(zero))
