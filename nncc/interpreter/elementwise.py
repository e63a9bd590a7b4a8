"""Rules for the elementwise ops."""

import math
from collections.abc import Callable

import numpy as np

from nncc.errors import InputError
from nncc.interpreter.rules import computes, quotient, widened
from nncc.ir.ops import Binary, Cast, Compare, Select, Unary
from nncc.ir.types import SUB_BYTES, Array, kind_of


def _sigmoid(x: Array) -> Array:
    small = np.exp(-np.abs(x))  # at most 1, where exp(-x) could overflow
    return np.asarray(np.where(x < 0, small, 1) / (1 + small))


def _erf(x: Array) -> Array:
    results = map(math.erf, x.ravel().tolist())
    return np.fromiter(results, x.dtype, x.size).reshape(x.shape)


def _power(a: Array, b: Array) -> Array:
    if kind_of(a.dtype) == "f":
        # For 0.5 NumPy takes the root, which differs from C's pow at minus infinity and minus 0.
        loses_sign = (b == 0.5) & ((a == -np.inf) | (a == 0))
        return np.asarray(np.where(loses_sign, np.abs(a), a) ** b)
    # Below exponent 0 the true power rounds toward zero, unless the base is 1 or -1.
    is_unit = np.abs(a) == 1
    below_zero = np.where(is_unit, a ** (b % 2), 0)
    return np.where(b < 0, below_zero, a ** np.maximum(b, 0))


_UNARY: dict[Unary, Callable[[Array], Array]] = {
    Unary.ABS: np.abs,
    Unary.NEG: np.negative,
    Unary.SIGN: np.sign,
    Unary.RELU: lambda x: np.maximum(x, 0),
    Unary.FLOOR: np.floor,
    Unary.CEIL: np.ceil,
    Unary.ROUND: np.rint,
    Unary.SQRT: np.sqrt,
    Unary.EXP: np.exp,
    Unary.EXPM1: np.expm1,
    Unary.LOG: np.log,
    Unary.LOG1P: np.log1p,
    Unary.SIGMOID: _sigmoid,
    Unary.ERF: _erf,
    Unary.SIN: np.sin,
    Unary.COS: np.cos,
    Unary.TAN: np.tan,
    Unary.ASIN: np.arcsin,
    Unary.ACOS: np.arccos,
    Unary.ATAN: np.arctan,
    Unary.SINH: np.sinh,
    Unary.COSH: np.cosh,
    Unary.TANH: np.tanh,
    Unary.ASINH: np.arcsinh,
    Unary.ACOSH: np.arccosh,
    Unary.ATANH: np.arctanh,
    Unary.NOT: np.invert,
}

_BINARY: dict[Binary | Compare, Callable[[Array, Array], Array]] = {
    Binary.ADD: np.add,
    Binary.SUB: np.subtract,
    Binary.MUL: np.multiply,
    Binary.DIV: quotient,
    Binary.MOD: np.mod,
    Binary.REM: np.fmod,
    Binary.POW: _power,
    Binary.MAX: np.maximum,
    Binary.MIN: np.minimum,
    Binary.PRELU: lambda a, b: np.where(a < 0, a * b, a),
    Binary.AND: np.bitwise_and,
    Binary.OR: np.bitwise_or,
    Binary.XOR: np.bitwise_xor,
    Binary.SHIFT_LEFT: np.left_shift,
    Binary.SHIFT_RIGHT: np.right_shift,
    Compare.EQUAL: np.equal,
    Compare.LESS: np.less,
    Compare.LESS_EQUAL: np.less_equal,
}

_DIVISIONS = (Binary.DIV, Binary.MOD, Binary.REM)


@computes(Unary)
@widened
def unary(op: Unary, x: Array) -> Array:
    return _UNARY[op](x)


@computes(Binary, Compare)
@widened
def binary(op: Binary | Compare, a: Array, b: Array) -> Array:
    divides_integers = op in _DIVISIONS and kind_of(b.dtype) == "i"
    if divides_integers and a.size and not b.all():
        raise InputError("an integer is divided by zero")
    return _BINARY[op](a, b)


@computes(Select)
def select(op: Select, condition: Array, a: Array, b: Array) -> Array:
    return np.where(condition, a, b)


@computes(Cast)
@widened
def cast(op: Cast, x: Array) -> Array:
    to_narrow_integers = kind_of(op.to) == "i" and op.to.itemsize < 8
    if x.dtype in SUB_BYTES or (kind_of(x.dtype) == "f" and to_narrow_integers):
        x = x.astype(np.int64)  # so that what does not fit wraps around on every processor
    return x.astype(op.to)
