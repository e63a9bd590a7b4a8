"""Layers with 8-bit weights."""

from collections.abc import Sequence
from dataclasses import replace

from nncc.frontends.onnx.operators import recurrent
from nncc.frontends.onnx.operators.microsoft.qlinear import in_layout
from nncc.frontends.onnx.operators.quantized import (
    dynamic_matmul,
    matmul_integer,
    qlinear_conv,
    real_matmul,
    scaled,
    sum_scale,
)
from nncc.frontends.onnx.operators.registry import MICROSOFT, imports
from nncc.frontends.onnx.operators.windowed import ConvAttributes
from nncc.ir import compose, ops, steps
from nncc.ir.builder import Builder
from nncc.ir.expansions.recurrent import as_loops
from nncc.ir.graph import Value
from nncc.ir.types import FLOAT32


@imports("QLinearConv", domain=MICROSOFT)
def conv(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    weights: Value,
    w_scale: Value,
    w_zero: Value,
    scale: Value,
    zero: Value,
    bias: Value | None = None,
    *,
    attributes: ConvAttributes,
    channels_last: bool = False,
) -> Value:
    def layer(x: Value) -> Value:
        return qlinear_conv(b, x, x_scale, x_zero, weights, w_scale, w_zero, scale, zero, bias, attributes=attributes)

    return in_layout(b, x, layer, channels_last=channels_last)


@imports("QGemm", domain=MICROSOFT)
def gemm(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    y: Value,
    y_scale: Value,
    y_zero: Value,
    bias: Value | None = None,
    scale: Value | None = None,
    zero: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: bool = False,
    transB: bool = False,
) -> Value:
    """The bias is in steps of the sums. Without a scale of its own, the result is float."""
    left = scaled(b, compose.transpose(b, x, 1, 0) if transA else x, x_scale, x_zero)
    right = scaled(b, compose.transpose(b, y, 1, 0) if transB else y, y_scale, y_zero)
    target = scale and scaled(b, x, scale, zero)
    columns = right.tensor.tensor.shape_of_rank(2, "the second matrix")[1:]
    if target and alpha == 1 and (bias is None or bias.shape == columns):
        return steps.quantized(b, ops.Quantized(ops.MatMul()), [left, right], target, bias)
    sums = matmul_integer(b, left.tensor, right.tensor, left.zero, right.zero)
    sums = b.cast(b.add(sums, bias) if bias else sums, FLOAT32)
    result = b.mul(sums, compose.affine(b, sum_scale(b, left, right), alpha))
    return b.apply(ops.Quantize(), result, target.scale, target.zero) if target else result


@imports("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_integer_to_float(
    b: Builder,
    x: Value,
    y: Value,
    x_scale: Value,
    y_scale: Value,
    x_zero: Value | None = None,
    y_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    result = b.cast(real_matmul(b, scaled(b, x, x_scale, x_zero), scaled(b, y, y_scale, y_zero)), x_scale.dtype)
    return b.add(result, bias) if bias else result


@imports("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_matmul(
    b: Builder, x: Value, y: Value, y_scale: Value, y_zero: Value | None = None, bias: Value | None = None
) -> Value:
    result = dynamic_matmul(b, x, y, y_scale, y_zero)
    return b.add(result, bias) if bias else result


@imports("DynamicQuantizeLSTM", domain=MICROSOFT)
def dynamic_quantize_lstm(
    b: Builder,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None,
    lengths: Value | None,
    hidden: Value | None,
    memory: Value | None,
    peepholes: Value | None,
    w_scale: Value,
    w_zero: Value,
    r_scale: Value,
    r_zero: Value,
    *,
    attributes: recurrent.RecurrentAttributes,
    input_forget: bool = False,
) -> Sequence[Value]:
    """The input is quantised once for all steps, and the hidden state at each."""
    w, r = (compose.transpose(b, weights, 0, 2, 1) for weights in (w, r))
    scales = (w_scale, w_zero), (r_scale, r_zero)
    op = replace(attributes.op(ops.Cell.LSTM, r), couples_gates=input_forget)
    operands = attributes.operands(b, x, w, r, bias, lengths, [hidden, memory], peepholes)
    return attributes.results(b, as_loops(b, op, operands, scales))
