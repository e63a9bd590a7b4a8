"""Quantised operators: exact int32 products, rescaled in floats and rounded to even."""

import numpy as np

from nncc.errors import ShapeError
from nncc.frontends.onnx.operators.registry import imports
from nncc.frontends.onnx.operators.windowed import ConvAttributes, conv
from nncc.frontends.onnx.tensors import dtype_of
from nncc.frontends.shapes import indices_of, lined_up
from nncc.ir import compose, ops
from nncc.ir.builder import Builder
from nncc.ir.graph import Value
from nncc.ir.ops import Binary, Compare, Reduction, Unary
from nncc.ir.types import FLOAT32, FLOAT64, INT32, DType, kind_of

UINT8 = np.dtype(np.uint8)
_UINT8_STEPS = 255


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
    reals = b.cast(x, real)
    scale = _lined_up(b, scale, x, axis, block_size)
    steps = b.div(reals, b.cast(scale, real))
    if zero:
        return _rounded(b, steps, _lined_up(b, zero, x, axis, block_size), zero.dtype)
    return _rounded(b, steps, None, dtype_of(output_dtype) if output_dtype else UINT8)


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
    steps = b.cast(x, FLOAT32)
    if zero:
        zero = _lined_up(b, zero, x, axis, block_size)
        steps = b.sub(steps, b.cast(zero, FLOAT32))
    scale = _lined_up(b, scale, x, axis, block_size)
    y = b.mul(steps, b.cast(scale, FLOAT32))
    return b.cast(y, dtype_of(output_dtype) if output_dtype else scale.dtype)


@imports("DynamicQuantizeLinear", since=11)
def dynamic_quantize_linear(b: Builder, x: Value) -> list[Value]:
    # The range always includes 0, so that 0 has an integer of its own.
    low = b.apply(ops.Reduce(Reduction.MIN), x)
    low = b.apply(Binary.MIN, low, 0)
    high = b.apply(ops.Reduce(Reduction.MAX), x)
    high = b.apply(Binary.MAX, high, 0)
    span = b.sub(high, low)
    is_empty = b.apply(Compare.EQUAL, span, 0)
    scale = compose.where(b, is_empty, 1, b.div(span, _UINT8_STEPS))
    steps_below_zero = b.div(b.apply(Unary.NEG, low), scale)
    zero = _rounded(b, steps_below_zero, None, UINT8)
    y = _rounded(b, b.div(x, scale), zero, UINT8)
    return [y, scale, zero]


@imports("MatMulInteger", since=10)
def matmul_integer(b: Builder, x: Value, y: Value, x_zero: Value | None = None, y_zero: Value | None = None) -> Value:
    if x_zero:
        x_zero = _per_row(b, x_zero)
    x = _centred(b, x, x_zero)
    y = _centred(b, y, y_zero)
    return b.apply(ops.MatMul(), x, y)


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
    sums = matmul_integer(b, x, y, x_zero, y_zero)
    return _rescaled(b, sums, _per_row(b, x_scale), y_scale, scale, zero)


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
    if w_zero:
        w_zero = _lined_up(b, w_zero, weights, 0)
    weights = _centred(b, weights, w_zero)
    return conv(b, _centred(b, x, x_zero), weights, attributes=attributes)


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
    sums = conv_integer(b, x, weights, x_zero, w_zero, attributes=attributes)
    if bias:
        sums = b.add(sums, _lined_up(b, bias, sums, 1))
    w_scale = _lined_up(b, w_scale, sums, 1)
    return _rescaled(b, sums, x_scale, w_scale, scale, zero)


def _lined_up(b: Builder, parameter: Value, x: Value, axis: int, block_size: int = 0) -> Value:
    """A scale or zero point, for the whole tensor, for each index of an axis, or for each block along it."""
    if block_size:
        blocks = b.div(indices_of(b, x, axis), block_size)
        return b.apply(ops.Gather(axis), parameter, blocks)
    if parameter.shape in ((), (1,)):
        return compose.scalar(b, parameter)
    return lined_up(b, parameter, axis, b.rank(x))


def _per_row(b: Builder, parameter: Value) -> Value:
    is_list = parameter.tensor.rank == 1 and parameter.shape != (1,)
    return compose.unsqueeze(b, parameter, 1) if is_list else parameter


def _centred(b: Builder, x: Value, zero: Value | None) -> Value:
    x.tensor.require("i")
    x = b.cast(x, INT32)
    return b.sub(x, b.cast(zero, INT32)) if zero else x


def _rescaled(b: Builder, sums: Value, x_scale: Value, y_scale: Value, scale: Value, zero: Value) -> Value:
    x_scale, y_scale, scale = (b.cast(value, FLOAT32) for value in (x_scale, y_scale, scale))
    sums = b.cast(sums, FLOAT32)
    factor = b.div(b.mul(x_scale, y_scale), scale)
    return _rounded(b, b.mul(sums, factor), zero, zero.dtype)


def _rounded(b: Builder, steps: Value, zero: Value | None, dtype: DType) -> Value:
    if kind_of(dtype) != "i":
        raise ShapeError(f"quantised values must be integers, not {dtype}")
    # Not every 32-bit integer is a float32.
    real = FLOAT32 if dtype.itemsize < 4 else FLOAT64
    whole = b.apply(Unary.ROUND, b.cast(steps, real))
    return compose.quantize(b, whole, b.cast(zero, real) if zero else 0, dtype)
