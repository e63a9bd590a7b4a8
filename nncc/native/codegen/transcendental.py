"""Transcendental functions as vector polynomials, good to a few units in the last place. NaN and infinity survive."""

import math
from collections.abc import Sequence

from nncc.native.codegen.values import CodeValue

# ln 2 in two parts. The first has few enough bits that its products with an exponent are exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH

# Below this, exp is under the smallest normal float, and is taken as 0.
_LEAST_EXPONENT = -86.5

# A weighted least-squares fit of -log(erfc(x)) / x on [0, 4], beyond which erf rounds to 1.
_ERF_EXPONENT = (
    1.12837921,
    0.636616497,
    0.102814395,
    -0.019321636,
    2.05550344e-4,
    1.25190833e-3,
    -3.8107431e-4,
    4.07204893e-5,
)


def maximum(a: CodeValue, b: CodeValue) -> CodeValue:
    return _or_nan(a.at_least(b), b) if a.f.target.is_x86 else a.intrinsic("maximum", b)


def minimum(a: CodeValue, b: CodeValue) -> CodeValue:
    return _or_nan(a.at_most(b), b) if a.f.target.is_x86 else a.intrinsic("minimum", b)


def _or_nan(result: CodeValue, operand: CodeValue) -> CodeValue:
    """All bits set is a NaN, and setting them is cheaper than a blend."""
    return (_bits(result) | operand.is_nan().convert("sext", "i32")).convert("bitcast", "float")


def exp(x: CodeValue) -> CodeValue:
    half_scale, rest = _exponential_parts(_in_range(x), terms=6)
    half = half_scale.times_plus(rest, half_scale)
    return (x < _LEAST_EXPONENT).select(0.0, half + half)


def expm1(x: CodeValue) -> CodeValue:
    half = _half_expm1(_in_range(x))
    return half + half


def _half_expm1(x: CodeValue) -> CodeValue:
    half_scale, rest = _exponential_parts(x, terms=7)
    return half_scale.times_plus(rest, half_scale - 0.5)


def _in_range(x: CodeValue) -> CodeValue:
    return x.at_least(_LEAST_EXPONENT).at_most(89.0)


def _exponential_parts(x: CodeValue, terms: int) -> tuple[CodeValue, CodeValue]:
    """2**(n-1) and exp(r) - 1, for x = n ln 2 + r. Half the scale is still finite where the result only just is."""
    # Adding this rounds to a whole number, and leaves the exponent field of 2**(n-1) in the lowest bits.
    rounder = 1.5 * 2**23 + 126
    shifted = x.times_plus(1 / math.log(2), rounder)
    n = shifted - rounder
    r = n.times_plus(-_LN2_LOW, n.times_plus(-_LN2_HIGH, x))
    series = _polynomial(r, [1 / math.factorial(power) for power in range(2, terms + 1)])
    return (_bits(shifted) << 23).convert("bitcast", "float"), (r * r).times_plus(series, r)


def sigmoid(x: CodeValue) -> CodeValue:
    half_scale, rest = _exponential_parts(_in_range(-x), terms=6)
    half = half_scale.times_plus(rest, half_scale)
    return 1.0 / half.times_plus(2.0, 1.0)


def tanh(x: CodeValue) -> CodeValue:
    # From the positive side, where nothing cancels: GELU needs 1 + tanh(x) to the last bit near -1.
    half = _half_expm1(abs(x + x).at_most(20.0))
    return (half / (half + 1.0)).intrinsic("copysign", x)


def erf(x: CodeValue) -> CodeValue:
    size = abs(x).at_most(4.0)
    half = _half_expm1(size * _polynomial(size, [-term for term in _ERF_EXPONENT]))
    return (half + half).intrinsic("copysign", x)


def log(x: CodeValue) -> CodeValue:
    is_subnormal = x < 2.0**-126
    bits = _bits(is_subnormal.select(x * 2.0**23, x))
    # x = 2**n * m, with m from sqrt(1/2) to sqrt(2), where log(m) = 2 atanh((m - 1) / (m + 1)) converges quickly.
    exponent = (bits - 0x3F3504F3) >> 23
    m = (bits - (exponent << 23)).convert("bitcast", "float")
    n = exponent.convert("sitofp", "float")
    n = is_subnormal.select(n - 23.0, n)
    s = (m - 1.0) / (m + 1.0)
    result = n.times_plus(_LN2_HIGH, n.times_plus(_LN2_LOW, s * _polynomial(s * s, [2 / k for k in (1, 3, 5, 7, 9)])))
    special = x.equals(0.0).select(-math.inf, (x < 0.0).select(math.nan, x))
    return _is_positive_and_finite(x).select(result, special)


def log1p(x: CodeValue) -> CodeValue:
    rounded = x + 1.0
    return log(rounded) + _is_positive_and_finite(rounded).select((x - (rounded - 1.0)) / rounded, 0.0)


def power(x: CodeValue, exponent: float) -> CodeValue:
    """Whole exponents multiply, so that whole numbers stay exact."""
    if exponent < 0:
        return 1.0 / power(x, -exponent)
    if exponent in (0, 1):
        return x if exponent else x.like(1.0)
    if exponent.is_integer():
        half = power(x, exponent // 2)
        return half * half * x if exponent % 2 else half * half
    if exponent in (0.5, 0.75):
        root = x.intrinsic("sqrt")
        return root if exponent == 0.5 else root * root.intrinsic("sqrt")
    return exp(log(x) * exponent)


def _polynomial(x: CodeValue, coefficients: Sequence[float]) -> CodeValue:
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result.times_plus(x, coefficient)
    return result


def _bits(x: CodeValue) -> CodeValue:
    return x.convert("bitcast", "i32")


def _is_positive_and_finite(x: CodeValue) -> CodeValue:
    return (x > 0.0) & (x < math.inf)
