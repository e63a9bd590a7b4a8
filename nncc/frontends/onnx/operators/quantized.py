"""ONNX's own quantised operators."""

from collections.abc import Sequence

import ml_dtypes

from nncc.frontends.onnx.operators.registry import declared, imports
from nncc.frontends.onnx.operators.windowed import ConvAttributes
from nncc.frontends.onnx.tensors import dtype_of
from nncc.ir import compose, ops, steps
from nncc.ir.builder import Builder
from nncc.ir.graph import Node, Value
from nncc.ir.ops import Scaled
from nncc.ir.scale_checks import check_scale
from nncc.ir.types import FLOAT32, INT32, SUB_BYTES, UINT8, DType, kind_of


def single(b: Builder, parameter: Value) -> Value:
    """A scale or a zero point of one element as a scalar, whatever its rank."""
    if not parameter.shape or set(parameter.shape) != {1}:
        return parameter
    if parameter.data is not None and parameter.is_constant:
        return b.constant(parameter.data.reshape(()), name=b.fresh_name(parameter.name))
    return compose.scalar(b, parameter)


def as_bytes(b: Builder, x: Value) -> Value:
    """Integers of under 8 bits in the byte type of their sign."""
    if x.dtype not in SUB_BYTES:
        return x
    _, byte = SUB_BYTES[x.dtype]
    match x.producer:
        case Node(op=ops.Cast(), inputs=[Value(producer=Node(op=ops.Unpack(bits, to))) as unpacked]):
            if (bits, to) == SUB_BYTES[x.dtype]:
                return unpacked
    return b.cast(x, byte)


def zero_point(b: Builder, zero: Value | None, dtype: DType) -> Value:
    return single(b, zero) if zero else b.constant(0, dtype)


def scaled(b: Builder, x: Value, scale: Value, zero: Value | None) -> Scaled[Value]:
    return Scaled(x, single(b, b.cast(scale, FLOAT32)), zero_point(b, zero, x.dtype))


@imports("QuantizeLinear", since=10)
def quantize_linear(
    b: Builder,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: bool = True,
) -> Value:
    default = scale.dtype if kind_of(scale.dtype) == "f" else FLOAT32
    real = dtype_of(precision) if precision else default
    scale = single(b, b.cast(scale, real))
    stored = zero.dtype if zero else dtype_of(output_dtype) if output_dtype else UINT8
    zero = as_bytes(b, zero_point(b, zero, stored))
    op = ops.Quantize() if scale.shape == zero.shape == () else ops.Quantize(axis, block_size)
    y = b.apply(op, b.cast(x, real), scale, zero)
    if stored not in SUB_BYTES:
        return y
    bounds = ml_dtypes.iinfo(stored)
    return b.cast(compose.clip(b, y, bounds.min, bounds.max), stored)


@imports("DequantizeLinear", since=10)
def dequantize_linear(
    b: Builder,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    wanted = dtype_of(output_dtype) if output_dtype else scale.dtype
    scale = single(b, scale if scale.dtype == wanted else b.cast(scale, FLOAT32))
    zero = as_bytes(b, zero_point(b, zero, x.dtype))
    return declared(b, steps.dequantized(b, Scaled(as_bytes(b, x), scale, zero, axis, block_size)), wanted)


@imports("DynamicQuantizeLinear", since=11)
def dynamic_quantize_linear(b: Builder, x: Value) -> Sequence[Value]:
    return b.apply_many(ops.DynamicQuantize(), x)


@imports("MatMulInteger", since=10)
def matmul_integer(b: Builder, x: Value, y: Value, x_zero: Value | None = None, y_zero: Value | None = None) -> Value:
    x_zero = zero_point(b, x_zero, x.dtype)
    y_zero = zero_point(b, y_zero, y.dtype)
    if _are_by_column([x_zero], [y_zero]):
        return b.apply(ops.IntegerProduct(ops.MatMul()), x, x_zero, y, y_zero)
    for operand in (x, y):
        operand.tensor.require("i")
    left = steps.centred(b, x, _per_row(b, x_zero), INT32)
    return b.apply(ops.MatMul(), left, steps.centred(b, y, y_zero, INT32))


@imports("QLinearMatMul", since=10)
def qlinear_matmul(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    y: Value,
    y_scale: Value,
    y_zero: Value,
    scale: Value,
    zero: Value,
) -> Value:
    left = scaled(b, x, x_scale, x_zero)
    right = scaled(b, y, y_scale, y_zero)
    target = scaled(b, x, scale, zero)
    if _are_by_column([left.scale, left.zero], [right.scale, right.zero]):
        return steps.quantized(b, ops.Quantized(ops.MatMul()), [left, right], target)
    return b.apply(ops.Quantize(), real_matmul(b, left, right), target.scale, target.zero)


def real_matmul(b: Builder, left: Scaled[Value], right: Scaled[Value]) -> Value:
    """Summed in integers. The left may have a scale for each row, and either may have one for each matrix."""
    sums = matmul_integer(b, left.tensor, right.tensor, left.zero, right.zero)
    return b.mul(b.cast(sums, FLOAT32), sum_scale(b, left, right))


def sum_scale(b: Builder, left: Scaled[Value], right: Scaled[Value]) -> Value:
    for side, axis in ((left, -2), (right, -1)):
        if side.scale.tensor.rank in (0, 1):
            check_scale(side._replace(axis=axis))
    return b.mul(_per_row(b, left.scale), right.scale)


def dynamic_matmul(b: Builder, x: Value, weights: Value, scale: Value, zero: Value | None) -> Value:
    """Floats, quantised by their own range, times 8-bit weights."""
    integers, x_scale, x_zero = b.apply_many(ops.DynamicQuantize(), x)
    return real_matmul(b, Scaled(integers, x_scale, x_zero), scaled(b, weights, scale, zero))


@imports("ConvInteger", since=10)
def conv_integer(
    b: Builder,
    x: Value,
    weights: Value,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    *,
    attributes: ConvAttributes,
) -> Value:
    op = ops.IntegerProduct(ops.Conv(attributes.window(weights), attributes.group))
    return b.apply(op, x, zero_point(b, x_zero, x.dtype), weights, zero_point(b, w_zero, weights.dtype))


@imports("QLinearConv", since=10)
def qlinear_conv(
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
) -> Value:
    sources = [scaled(b, x, x_scale, x_zero), scaled(b, weights, w_scale, w_zero)]
    op = ops.Quantized(ops.Conv(attributes.window(weights), attributes.group))
    return steps.quantized(b, op, sources, scaled(b, x, scale, zero), bias)


def _are_by_column(of_left: Sequence[Value], of_right: Sequence[Value]) -> bool:
    """Whether the left's parameters are scalars, and the right's scalars or lists, as the IR's products want."""
    return all(value.shape == () for value in of_left) and all(value.tensor.rank in (0, 1) for value in of_right)


def _per_row(b: Builder, parameter: Value) -> Value:
    return compose.unsqueeze(b, parameter, 1) if parameter.tensor.rank == 1 else parameter
