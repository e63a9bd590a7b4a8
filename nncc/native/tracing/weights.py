"""Weights that are stored in fewer bits than float32. A matrix product reads them so, and others get them widened."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nncc.interpreter.stored import computed, is_stored, packed_bits
from nncc.ir import ops
from nncc.ir.dims import is_static, product
from nncc.ir.graph import Node, Value
from nncc.ir.types import DTYPE_NAMES, FLOAT32, INT8, TensorType, is_byte, is_half
from nncc.native.kernels.dots import block_dot
from nncc.native.kernels.narrow import BLOCK_TRAILER, Coding
from nncc.native.tracing.draft import Draft, shape_of
from nncc.native.tracing.movement import with_borders
from nncc.native.tracing.primitives import NarrowMatMul, NarrowMatrix, RoundedToBytes

_BLOCKS_OF_BYTES = range(16, 513, 16)
"""Whole vectors of any width, and few enough to be written out."""

_LEAST_HALVED = 1 << 16
_MOST_HALVED_ROWS = 32
"""With more, arithmetic is the limit, and widening would add to it."""
_FIRST_LOOK = 64
_LEAST_KEPT_NARROW = 1024


def narrow_product(b: Draft, node: Node, traced: Callable[[Value], Value]) -> Value | None:
    """For a MatMul of the graph. `traced` gives what has become of its values."""
    left, weights = node.inputs
    is_matrix = is_static(weights.shape) and len(weights.shape) == 2 and all(weights.shape)
    if not (is_matrix and weights.dtype == FLOAT32 and is_stored(weights) and (x := traced(left)).shape):
        return None
    matrix = _narrow(weights) or _halved(x, weights)
    if matrix is None:
        return None
    result = ops.MatMul().infer(x.tensor, weights.tensor)
    coding = matrix.coding
    is_rounded = left.producer and left.producer.op == ops.RoundBlocks(matrix.block) and coding.header_words
    dot = block_dot(b.target, coding.bits) if is_rounded and matrix.block in _BLOCKS_OF_BYTES else None
    if dot and left.producer:
        x = traced(left.producer.inputs[0])
        matrix = replace(matrix, coding=replace(coding, byte_dot=dot))
    x = with_borders(b, x, ops.PadMode.CONSTANT, ((0, -weights.tensor.sizes[0] % matrix.block),))
    if dot:
        *rows, depth = shape_of(x)
        rounded = TensorType(INT8, (*rows, depth // matrix.block * (matrix.block + BLOCK_TRAILER)))
        x = b.emit(RoundedToBytes(matrix.block), [x], rounded)
    return b.emit(NarrowMatMul(matrix), [x], result)


def is_worth_keeping_narrow(weights: Value) -> bool:
    """Depthwise filters are few, and their kernel needs them as constants."""
    sizes = weights.tensor.sizes
    return weights.dtype == FLOAT32 and len(sizes) > 1 and sizes[1] > 1 and math.prod(sizes) >= _LEAST_KEPT_NARROW


def _narrow(weights: Value, depth_axis: int = 0) -> NarrowMatrix | None:
    match weights.producer:
        case Node(op=ops.Transpose((1, 0)), inputs=[before]):
            return _narrow(before, 1 - depth_axis)
        case Node(op=ops.Cast(), inputs=[stored]) if is_half(stored.dtype):
            return _of_halves(stored, DTYPE_NAMES[stored.dtype], depth_axis)
        case Node(op=ops.Dequantize() as op, inputs=[codes, *_]) as node if is_byte(codes.dtype):
            return _of_integers(op, node, depth_axis)
    return None


def _of_halves(stored: Value, dtype: str, depth_axis: int) -> NarrowMatrix:
    depth = stored.tensor.sizes[depth_axis]
    return NarrowMatrix(Coding(dtype), stored, depth_axis, block=depth + -depth % Coding(dtype).word.count)


def _of_integers(op: ops.Dequantize, node: Node, depth_axis: int) -> NarrowMatrix | None:
    codes, scale, zero = node.inputs
    bits = packed_bits(codes)
    middle = 0 if codes.dtype == INT8 else 2 ** (bits - 1)
    coding = Coding(f"u{bits}", has_zeros=bool((computed(zero) != middle).any()))
    depth = codes.tensor.sizes[depth_axis]
    is_along_depth = op.axis is not None and op.axis % 2 == depth_axis
    if is_along_depth != bool(op.block) or op.block % coding.word.count:
        return None
    block = op.block if 0 < op.block < 2 * depth else depth + -depth % coding.word.count
    return NarrowMatrix(coding, codes, depth_axis, block, (scale, zero))


def _halved(x: Value, weights: Value) -> NarrowMatrix | None:
    """Most language models were trained in bfloat16, so half of each float32 is zeros, which need not be read."""
    rows = product(shape_of(x)[:-1])
    if (
        weights.data is None
        or weights.data.size < _LEAST_HALVED
        or (isinstance(rows, int) and rows > _MOST_HALVED_ROWS)
    ):
        return None
    bits = weights.data.view(np.uint32)
    if any(np.bitwise_or.reduce(part, axis=None) & 0xFFFF for part in (bits.flat[:_FIRST_LOOK], bits)):
        return None
    return _of_halves(weights, "bf16", depth_axis=0)
