"""Transcendental functions as vector polynomials, good to a few units in the last place. NaN and infinity survive."""

import math
from collections.abc import Sequence

from nncc.native.codegen.values import CodeValue

# ln 2 in two parts. The first has few enough bits that its products with an exponent are exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH

# Below this, half of exp is about to leave the normal floats, and exp is taken as 0.
_LEAST_EXPONENT = -86.5
# At this, exp has just overflowed, so larger arguments need not be told apart.
_GREATEST_EXPONENT = 89.0

# Terms of the series of exp(r) - 1, for r up to ln(2) / 2. Without the 1 the result is smaller, and needs one more.
_EXP_TERMS = 6
_EXPM1_TERMS = 7

# Twice an argument at which tanh has rounded to 1.
_TANH_DOUBLED_LIMIT = 20.0

_MANTISSA_BITS = 23
_DOUBLE_MANTISSA_BITS = 52
_SMALLEST_NORMAL = 2.0**-126
_ROOT_OF_HALF_BITS = 0x3F3504F3

# A weighted least-squares fit of -log(erfc(x)) / x from 0 to this limit, beyond which erf rounds to 1.
_ERF_LIMIT = 4.0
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
    if not a.is_float:
        return a.at_least(b)
    # The instruction of x86 passes on a NaN from only one of its operands.
    if a.code.target.is_x86:
        return _or_nan(a.at_least(b), b)
    return a.intrinsic("maximum", b)


def minimum(a: CodeValue, b: CodeValue) -> CodeValue:
    if not a.is_float:
        return a.at_most(b)
    if a.code.target.is_x86:
        return _or_nan(a.at_most(b), b)
    return a.intrinsic("minimum", b)


def _or_nan(result: CodeValue, operand: CodeValue) -> CodeValue:
    """All bits set is a NaN, and setting them is cheaper than a blend."""
    integers = f"i{result.bits}"
    bits = result.convert("bitcast", integers) | operand.is_nan().convert("sext", integers)
    return bits.convert("bitcast", result.element)


def exp(x: CodeValue) -> CodeValue:
    half = _half_exp(_in_range(x))
    return (x < _LEAST_EXPONENT).select(0.0, half + half)


def expm1(x: CodeValue) -> CodeValue:
    half = _half_expm1(_in_range(x))
    return half + half


def _half_exp(x: CodeValue) -> CodeValue:
    half_scale, rest = _exponential_parts(x, _EXP_TERMS)
    return half_scale.times_plus(rest, half_scale)


def _half_expm1(x: CodeValue) -> CodeValue:
    half_scale, rest = _exponential_parts(x, _EXPM1_TERMS)
    return half_scale.times_plus(rest, half_scale - 0.5)


def _in_range(x: CodeValue) -> CodeValue:
    return x.at_least(_LEAST_EXPONENT).at_most(_GREATEST_EXPONENT)


def _exponential_parts(x: CodeValue, terms: int) -> tuple[CodeValue, CodeValue]:
    """2**(n-1) and exp(r) - 1, for x = n ln 2 + r. Half the scale is still finite where the result only just is."""
    # Adding this rounds to a whole number, and leaves the exponent field of 2**(n-1) in the lowest bits.
    rounder = 1.5 * 2**_MANTISSA_BITS + 126
    shifted = x.times_plus(1 / math.log(2), rounder)
    n = shifted - rounder
    r = n.times_plus(-_LN2_LOW, n.times_plus(-_LN2_HIGH, x))
    coefficients = [1 / math.factorial(power) for power in range(2, terms + 1)]
    series = _polynomial(r, coefficients)
    half_scale = _from_bits(_bits(shifted) << _MANTISSA_BITS)
    return half_scale, (r * r).times_plus(series, r)


def sigmoid(x: CodeValue) -> CodeValue:
    half = _half_exp(_in_range(-x))
    return 1.0 / half.times_plus(2.0, 1.0)


def tanh(x: CodeValue) -> CodeValue:
    # From the positive side, where nothing cancels: GELU needs 1 + tanh(x) to the last bit near -1.
    half = _half_expm1(abs(x + x).at_most(_TANH_DOUBLED_LIMIT))
    return (half / (half + 1.0)).intrinsic("copysign", x)


def erf(x: CodeValue) -> CodeValue:
    size = abs(x).at_most(_ERF_LIMIT)
    half = _half_expm1(size * _polynomial(size, [-term for term in _ERF_EXPONENT]))
    return (half + half).intrinsic("copysign", x)


def log(x: CodeValue) -> CodeValue:
    n, m = _exponent_and_mantissa(x)
    # Near 1, the series of log(m) = 2 atanh((m - 1) / (m + 1)) converges quickly.
    s = (m - 1.0) / (m + 1.0)
    coefficients = [2 / power for power in (1, 3, 5, 7, 9)]
    log_m = s * _polynomial(s * s, coefficients)
    result = n.times_plus(_LN2_HIGH, n.times_plus(_LN2_LOW, log_m))
    is_zero = x.equals(0.0)
    is_negative = x < 0.0
    special = is_zero.select(-math.inf, is_negative.select(math.nan, x))
    return _is_positive_and_finite(x).select(result, special)


def _exponent_and_mantissa(x: CodeValue) -> tuple[CodeValue, CodeValue]:
    """n and m for x = 2**n * m, with m from sqrt(1/2) to sqrt(2)."""
    is_subnormal = x < _SMALLEST_NORMAL
    bits = _bits(is_subnormal.select(x * 2.0**_MANTISSA_BITS, x))
    exponent = (bits - _ROOT_OF_HALF_BITS) >> _MANTISSA_BITS
    m = _from_bits(bits - (exponent << _MANTISSA_BITS))
    n = exponent.convert("sitofp", "float")
    return is_subnormal.select(n - _MANTISSA_BITS, n), m


def log1p(x: CodeValue) -> CodeValue:
    rounded = x + 1.0
    result = log(rounded)
    is_ordinary = _is_positive_and_finite(rounded)
    # What rounding took from x, times the slope of the logarithm.
    correction = (x - (rounded - 1.0)) / rounded
    return result + is_ordinary.select(correction, 0.0)


def power(x: CodeValue, exponent: float) -> CodeValue:
    """Whole exponents multiply, so that whole numbers stay exact."""
    if exponent < 0:
        return 1.0 / power(x, -exponent)
    if exponent == 0:
        return x.like(1.0)
    if exponent == 1:
        return x
    if exponent.is_integer():
        half = power(x, exponent // 2)
        return half * half * x if exponent % 2 else half * half
    x = x.equals(-math.inf).select(math.inf, x.equals(0.0).select(0.0, x))  # as C's pow, and unlike a root
    if exponent == 0.5:
        return x.intrinsic("sqrt")
    if exponent == 0.75:  # the usual one of an LRN
        root = x.intrinsic("sqrt")
        return root * root.intrinsic("sqrt")
    return exp(log(x) * exponent)


def _polynomial(x: CodeValue, coefficients: Sequence[float]) -> CodeValue:
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result.times_plus(x, coefficient)
    return result


def _bits(x: CodeValue) -> CodeValue:
    return x.convert("bitcast", "i32")


def _from_bits(bits: CodeValue) -> CodeValue:
    return bits.convert("bitcast", "float")


def _is_positive_and_finite(x: CodeValue) -> CodeValue:
    return (x > 0.0) & (x < math.inf)


def rint(x: CodeValue) -> CodeValue:
    """Halves go to the even neighbour. Without an instruction for this, LLVM would call the C library."""
    if x.code.target.can_round:
        return x.intrinsic("rint")
    # From here on a float has no fraction, so adding that much rounds one away.
    whole = 2.0 ** (_MANTISSA_BITS if x.bits == 32 else _DOUBLE_MANTISSA_BITS)
    rounded = (abs(x) + whole) - whole
    return (abs(x) < whole).select(rounded.intrinsic("copysign", x), x)


def floor(x: CodeValue) -> CodeValue:
    if x.code.target.can_round:
        return x.intrinsic("floor")
    nearest = rint(x)
    return (nearest > x).select(nearest - 1.0, nearest)


def ceil(x: CodeValue) -> CodeValue:
    return x.intrinsic("ceil") if x.code.target.can_round else -floor(-x)
