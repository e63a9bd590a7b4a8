"""The integer arithmetic of TFLite's reference kernels, which floats miss by a step now and then."""

import functools
from collections.abc import Sequence

import numpy as np

from nncc.ir import compose, ops, steps
from nncc.ir.builder import Builder
from nncc.ir.graph import Value
from nncc.ir.ops import Binary, Scaled, Unary
from nncc.ir.types import FLOAT32, FLOAT64, INT32, Array

_FRACTION_BITS = 31
_SPARE_BITS = 20
"""How far both sides of a sum are shifted before they are brought to one scale."""


def in_fixed_point(b: Builder, op: ops.Quantized, operands: Sequence[Value]) -> Value | None:
    """Declines scales that are unknown, a result's scale of 0, and a bias that int32 sums cannot take."""
    sources = op.sources(operands)
    target = op.target(operands)
    bias = op.bias(operands)
    if any(part.scale.data is None for part in sources) or not target.scale.number:
        return None
    if bias and (bias.dtype != INT32 or steps.may_wrap(op.op, sources[1], bias)):
        return None
    *scales, unit = (_known(part.scale) for part in (*sources, target))
    if isinstance(op.op, ops.Pool):
        return _stored(b, _rounded_mean(b, op.op, sources[0].tensor), target.zero)
    if op.op in (Binary.ADD, Binary.SUB):
        sums, scale = _sum(b, op.op, sources)
    elif op.is_product:
        sums = steps.integer_product(b, op.op, sources, bias)
        scale = _known(steps.per_column(b, op.op, b.constant(scales[0] * scales[1])))
    else:
        terms = [b.cast(steps.centred(b, source.tensor, source.zero), INT32) for source in sources]
        sums, scale = functools.reduce(b.mul, terms), np.asarray(np.prod(scales))
    # After a Relu no integer stands for less than 0. Sums without a sign are cheaper to round.
    is_unsigned = target.zero.number == np.iinfo(target.zero.dtype).min
    whole = _rescaled(b, b.apply(Binary.MAX, sums, 0) if is_unsigned else sums, scale / unit)
    moved = whole if steps.is_zero(target.zero) else b.add(whole, b.cast(target.zero, INT32))
    return _stored(b, moved, target.zero)


def _known(scale: Value) -> Array:
    return np.asarray(scale.data, FLOAT64)


def _sum(b: Builder, op: ops.Binary, sources: Sequence[Scaled[Value]]) -> tuple[Value, Array]:
    """With its scale."""
    common = 2 * max(float(_known(source.scale)) for source in sources) or 1
    terms = []
    for source in sources:
        shifted = b.mul(steps.centred(b, source.tensor, source.zero), 2**_SPARE_BITS)
        terms.append(_rescaled(b, shifted, _known(source.scale) / common))
    return b.apply(op, *terms), np.asarray(common / 2**_SPARE_BITS)


def _rounded_mean(b: Builder, op: ops.Pool, x: Value) -> Value:
    """The stored integers are averaged, whatever their scale, and halves go away from zero."""
    mean = b.apply(op, b.cast(x, FLOAT32))
    # No mean lies this near to a half without being one, and the float division cannot miss it by as much.
    half = 0.5 + 0.25 / op.window.taps
    nudge = b.mul(b.apply(Unary.SIGN, mean), half)
    return b.cast(b.add(mean, nudge), INT32)


def _rescaled(b: Builder, x: Value, factors: Array) -> Value:
    """Times real factors, each a 31-bit fraction and a power of two."""
    if (factors == 1).all():
        return x
    one = 2**_FRACTION_BITS
    fractions, exponents = np.frexp(factors)
    multipliers = np.floor(fractions * one + 0.5)
    # A fraction that rounds up to 1 does not fit, so it becomes a half of the next power of two.
    overflows = multipliers == one
    multipliers = np.where(overflows, one // 2, multipliers)
    multipliers = np.where(exponents < -_FRACTION_BITS, 0, multipliers)
    operands = [b.constant(numbers, INT32) for numbers in (multipliers, exponents + overflows)]
    return b.apply(ops.Requantize(), x, *operands)


def _stored(b: Builder, whole: Value, zero: Value) -> Value:
    if zero.dtype.itemsize < INT32.itemsize:
        bounds = np.iinfo(zero.dtype)
        whole = compose.clip(b, whole, bounds.min, bounds.max)
    return b.cast(whole, zero.dtype)
