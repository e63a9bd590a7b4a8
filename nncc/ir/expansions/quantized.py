"""Quantised ops as exact int32 sums, rescaled."""

import numpy as np

from nncc.ir import compose, ops, steps
from nncc.ir.builder import Builder
from nncc.ir.expansions.fixed_point import in_fixed_point
from nncc.ir.expansions.registry import expands
from nncc.ir.graph import Value
from nncc.ir.ops import Binary, Compare, Reduction, Scaled, StepRounding, Unary
from nncc.ir.ops.quantized import COLUMN_AXES
from nncc.ir.types import FLOAT32, FLOAT64, UINT8

_UINT8_STEPS = 255


@expands(ops.Quantize)
def quantize(b: Builder, op: ops.Quantize, x: Value, scale: Value, zero: Value) -> Value:
    scale, zero = steps.lined_up(b, op.target([x, scale, zero]))
    real = FLOAT32 if zero.dtype.itemsize < 4 else FLOAT64  # not every 32-bit integer is a float32
    quotient = b.cast(b.div(x, scale), real)
    is_even = op.rounding is StepRounding.EVEN
    whole = b.apply(Unary.ROUND, quotient) if is_even else compose.round_half_away(b, quotient)
    moved = b.add(whole, b.cast(zero, real))
    bounds = np.iinfo(zero.dtype)
    raised = compose.where(b, compose.less(b, bounds.min, moved), moved, bounds.min)
    return b.cast(b.apply(Binary.MIN, raised, bounds.max), zero.dtype)


@expands(ops.Dequantize)
def dequantize(b: Builder, op: ops.Dequantize, *operands: Value) -> Value:
    (source,) = op.sources(operands)
    scale, zero = steps.lined_up(b, source)
    real = np.promote_types(scale.dtype, FLOAT32)
    whole = b.cast(steps.centred(b, source.tensor, zero), real)
    return b.cast(b.mul(whole, b.cast(scale, real)), scale.dtype)


@expands(ops.DynamicQuantize)
def dynamic_quantize(b: Builder, op: ops.DynamicQuantize, x: Value) -> list[Value]:
    low = b.apply(Binary.MIN, b.apply(ops.Reduce(Reduction.MIN), x), 0)
    high = b.apply(Binary.MAX, b.apply(ops.Reduce(Reduction.MAX), x), 0)
    span = b.sub(high, low)
    is_empty = b.apply(Compare.EQUAL, span, 0)
    scale = compose.where(b, is_empty, 1, b.div(span, _UINT8_STEPS))
    zero = b.apply(ops.Quantize(), b.apply(Unary.NEG, low), scale, b.constant(0, UINT8))
    return [b.apply(ops.Quantize(), x, scale, zero), scale, zero]


@expands(ops.IntegerProduct)
def integer_product(
    b: Builder, op: ops.IntegerProduct, x: Value, x_zero: Value, weights: Value, w_zero: Value, *bias: Value
) -> Value:
    w_zero = steps.along(b, w_zero, weights, COLUMN_AXES[type(op.op)])
    return steps.with_bias(b, op.op, [steps.centred(b, x, x_zero), steps.centred(b, weights, w_zero)], *bias)


@expands(ops.Quantized)
def quantized(b: Builder, op: ops.Quantized, *operands: Value) -> Value:
    sources = op.sources(operands)
    target = op.target(operands)
    bias = op.bias(operands)
    if op.is_product and steps.may_wrap(op.op, sources[1], bias=None):
        return steps.through_reals(b, op, operands)
    if op.rounding is StepRounding.FIXED_POINT and (result := in_fixed_point(b, op, operands)):
        return result
    if op.is_product:
        real_steps = steps.real_product(b, op.op, sources, bias, unit=target.scale)
    elif isinstance(op.op, Binary):
        real_steps = _elementwise(b, op.op, sources, target.scale)
    else:
        return steps.through_reals(b, op, operands)
    return b.apply(ops.Quantize(rounding=op.rounding), real_steps, b.constant(1, FLOAT32), target.zero)


def _elementwise(b: Builder, op: Binary, sources: list[Scaled[Value]], unit: Value) -> Value:
    """The result in steps of `unit`."""
    first, second = (steps.centred(b, source.tensor, source.zero) for source in sources)
    first_scale, second_scale = (source.scale for source in sources)
    if op is Binary.MUL:
        factor = b.div(b.mul(first_scale, second_scale), unit)
        return b.mul(b.cast(b.mul(first, second), FLOAT32), factor)
    first = b.mul(b.cast(first, FLOAT32), b.div(first_scale, unit))
    second = b.mul(b.cast(second, FLOAT32), b.div(second_scale, unit))
    return b.apply(op, first, second)
