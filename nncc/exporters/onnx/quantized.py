"""Quantised ops in the QDQ form, by which other engines choose their integer kernels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nncc.exporters.onnx.operators import exports
from nncc.exporters.onnx.windows import is_safe_for_auto_pad, window_attributes
from nncc.exporters.onnx.writer import Operand, Writer
from nncc.interpreter.stored import computed, is_stored, packed_bits
from nncc.ir import compose, ops, steps
from nncc.ir.expansions import expansion
from nncc.ir.graph import Node, Value
from nncc.ir.ops import Scaled
from nncc.ir.types import DTYPES, FLOAT32, INT32, SUB_BYTES, TensorType
from nncc.passes.driver import Rewriter, rewrite
from nncc.passes.quantized.spelt_out import raise_integer_product

_BLOCKS_AND_16_BITS = 21
"""The opset that has them."""
_REALS = (FLOAT32, DTYPES["f16"])


@rewrite
def between_quantizers(b: Rewriter, op: ops.Quantized, node: Node) -> Value | None:
    if node.output.dtype.itemsize > 2:
        return expansion(b, op, node.inputs)[0]
    return steps.through_reals(b, op, node.inputs)


@rewrite
def fit_quantizer(b: Rewriter, op: ops.Quantize | ops.Dequantize, node: Node) -> Value | None:
    """ONNX has few types for them, and wants a zero point for each scale."""
    x, scale, zero = node.inputs
    is_bias = isinstance(op, ops.Dequantize) and x.dtype == INT32 and steps.is_zero(zero)
    if scale.dtype not in _REALS or (zero.dtype.itemsize > 2 and not is_bias):
        return expansion(b, op, node.inputs)[0]
    if (scale.shape == ()) == (zero.shape == ()):
        return None
    shape = b.apply(ops.Shape(), zero if scale.shape == () else scale)
    return b.apply(op, x, *(b.apply(ops.Broadcast(), parameter, shape) for parameter in (scale, zero)))


@rewrite
def fit_integer_product(b: Rewriter, op: ops.IntegerProduct, node: Node) -> Value | None:
    """ONNX's take no bias, and none is transposed."""
    product = op.op
    has_odd_pads = isinstance(product, ops.Conv) and not is_safe_for_auto_pad(product.window)
    if has_odd_pads or isinstance(product, ops.ConvTranspose):
        return expansion(b, op, node.inputs)[0]
    for bias in node.inputs[4:]:
        sums = b.apply(op, *node.inputs[:4])
        return b.add(sums, compose.along(b, bias, 1, b.rank(sums)) if isinstance(product, ops.Conv) else bias)
    return None


@rewrite
def find_integer_product(b: Rewriter, op: ops.Conv, node: Node) -> Value | None:
    """A Conv of floats would round large sums."""
    return raise_integer_product.rule(b, op, node) if is_safe_for_auto_pad(op.window) else None


class _DequantizeSubBytes(ops.Dequantize, family=True):
    """The IR's own takes no integers of under 8 bits."""

    def infer(self, x: TensorType, scale: TensorType, zero: TensorType) -> TensorType:
        return TensorType(scale.dtype, x.shape)

    def sources(self, operands: Sequence[Any]) -> list[Scaled[Any]]:
        return []


@rewrite
def keep_sub_bytes(b: Rewriter, op: ops.Dequantize, node: Node) -> Value | None:
    codes, scale, zero = node.inputs
    bits = packed_bits(codes)
    if bits == 8 or scale.dtype not in _REALS or not all(map(is_stored, node.inputs)):
        return None
    dtype = next(dtype for dtype, form in SUB_BYTES.items() if form == (bits, codes.dtype))
    zeros = np.broadcast_to(computed(zero), scale.tensor.sizes or zero.tensor.sizes)
    if zeros.shape != scale.shape or (zeros.astype(dtype).astype(zeros.dtype) != zeros).any():
        return None
    narrow = [b.constant(array.astype(dtype)) for array in (computed(codes), zeros)]
    return b.apply(_DequantizeSubBytes(op.axis, op.block), narrow[0], scale, narrow[1])


@rewrite
def unpack_by_shifting(b: Rewriter, op: ops.Unpack, node: Node) -> Value | None:
    return expansion(b, op, node.inputs)[0]


REWRITES = (unpack_by_shifting, between_quantizers, fit_quantizer, fit_integer_product, find_integer_product)


@exports
def quantizer(w: Writer, op: ops.Quantize | ops.Dequantize, node: Node) -> None:
    x, scale, zero = node.inputs
    if op.block or zero.dtype.itemsize == 2:
        w.require_opset(_BLOCKS_AND_16_BITS)
    axis = None if scale.shape == () else op.axis
    if axis is not None and x.shape:
        axis %= len(x.shape)
    kind = "QuantizeLinear" if isinstance(op, ops.Quantize) else "DequantizeLinear"
    w.write(kind, *node.inputs, axis=axis, block_size=op.block or None)


@exports
def dynamic_quantize(w: Writer, op: ops.DynamicQuantize, node: Node) -> None:
    w.write("DynamicQuantizeLinear", *node.inputs)


@exports
def integer_product(w: Writer, op: ops.IntegerProduct, node: Node) -> None:
    x, x_zero, weights, w_zero = node.inputs
    operands: list[Operand] = [x, weights, x_zero, None if steps.is_zero(w_zero) else w_zero]
    if isinstance(op.op, ops.Conv):
        w.write("ConvInteger", *operands, group=op.op.groups, **window_attributes(w, op.op.window))
    else:
        w.write("MatMulInteger", *operands)
