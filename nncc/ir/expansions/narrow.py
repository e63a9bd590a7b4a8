"""Numbers of fewer bits than they are computed in."""

import numpy as np

from nncc.ir import compose, ops
from nncc.ir.builder import Builder
from nncc.ir.expansions.registry import expands
from nncc.ir.graph import Value
from nncc.ir.ops import Binary, Reduction, Unary
from nncc.ir.types import INT8, UINT8

LARGEST_STEP = 127


@expands(ops.Declare)
def declare(b: Builder, op: ops.Declare, x: Value) -> Value:
    return b.cast(x, op.to)


@expands(ops.Unpack)
def unpack(b: Builder, op: ops.Unpack, x: Value) -> Value:
    shifted = b.apply(Binary.SHIFT_RIGHT, compose.unsqueeze(b, x, -1), np.arange(0, 8, op.bits, dtype=UINT8))
    fields = b.cast(b.apply(Binary.AND, shifted, 2**op.bits - 1), op.to)
    if op.to == INT8:
        sign = 2 ** (op.bits - 1)
        fields = b.sub(b.apply(Binary.XOR, fields, sign), sign)
    return b.apply(ops.Flatten(-2), fields)


@expands(ops.RoundBlocks)
def round_blocks(b: Builder, op: ops.RoundBlocks, x: Value) -> Value:
    size = compose.size(b, x, -1)
    count = b.div(b.add(size, op.block - 1), op.block)
    whole = b.apply(ops.Pad(ops.PadMode.CONSTANT), x, [-1], [0], b.sub(b.mul(count, op.block), size))
    blocks = b.apply(ops.Flatten(0, -1), compose.reshape(b, whole, b.apply(ops.Shape(0, -1), x), count, op.block))
    steps = b.div(compose.reduce(b, Reduction.MAX, b.apply(Unary.ABS, blocks), [1], keep=False), LARGEST_STEP)
    zero = b.constant(0, INT8)
    rounded = b.apply(ops.Dequantize(axis=0), b.apply(ops.Quantize(axis=0), blocks, steps, zero), steps, zero)
    return compose.take(b, b.apply(ops.Reshape(), rounded, b.apply(ops.Shape(), whole)), -1, 0, size)
