"""Arithmetic, comparisons and casts, with NumPy's broadcasting."""

import enum
from dataclasses import dataclass

from nncc.errors import ShapeError
from nncc.ir.broadcasting import broadcast_shapes
from nncc.ir.op import Op
from nncc.ir.types import BOOL, FLOAT32, DType, TensorType, common_dtype, is_half


class Elementwise(Op, family=True):
    """Each element of the result comes from the operands' elements at its own place."""


class Unary(Elementwise, enum.Enum):
    ABS = "abs"
    NEG = "neg"
    SIGN = "sign"
    RELU = "relu"
    FLOOR = "floor"
    CEIL = "ceil"
    ROUND = "round"  # halves go to the even neighbour
    SQRT = "sqrt"
    EXP = "exp"
    EXPM1 = "expm1"
    LOG = "log"
    LOG1P = "log1p"
    SIGMOID = "sigmoid"
    ERF = "erf"
    SIN = "sin"
    COS = "cos"
    TAN = "tan"
    ASIN = "asin"
    ACOS = "acos"
    ATAN = "atan"
    SINH = "sinh"
    COSH = "cosh"
    TANH = "tanh"
    ASINH = "asinh"
    ACOSH = "acosh"
    ATANH = "atanh"
    NOT = "not"  # bitwise on integers

    def infer(self, x: TensorType) -> TensorType:
        if self is Unary.NOT:
            x.require("bi")
        elif self in (Unary.ABS, Unary.NEG, Unary.SIGN, Unary.RELU):
            x.require("fi")
        else:
            x.require("f")
        return x.with_shape(x.shape)


class Binary(Elementwise, enum.Enum):
    ADD = "add"
    SUB = "sub"
    MUL = "mul"
    DIV = "div"  # integers round toward zero
    MOD = "mod"  # the result has the divisor's sign
    REM = "rem"  # the result has the dividend's sign
    POW = "pow"
    MAX = "max"  # NaN wins, here and in MIN
    MIN = "min"
    PRELU = "prelu"  # a where it is not negative, else a * b
    AND = "and"  # bitwise on integers, as are OR and XOR
    OR = "or"
    XOR = "xor"
    SHIFT_LEFT = "shift_left"
    SHIFT_RIGHT = "shift_right"

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        dtype = common_dtype(a, b)
        shape = broadcast_shapes(a.shape, b.shape)
        if self in (Binary.AND, Binary.OR, Binary.XOR):
            a.require("bi")
        else:
            a.require("i" if self in (Binary.SHIFT_LEFT, Binary.SHIFT_RIGHT) else "fi")
        return TensorType(dtype, shape)


class Compare(Elementwise, enum.Enum):
    EQUAL = "equal"
    LESS = "less"
    LESS_EQUAL = "less_equal"

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        common_dtype(a, b)
        return TensorType(BOOL, broadcast_shapes(a.shape, b.shape))


@dataclass(frozen=True)
class Select(Elementwise):
    """`a` where the condition holds, else `b`."""

    def infer(self, condition: TensorType, a: TensorType, b: TensorType) -> TensorType:
        condition.require("b", "the condition")
        dtype = common_dtype(a, b)
        return TensorType(dtype, broadcast_shapes(condition.shape, a.shape, b.shape))


@dataclass(frozen=True)
class Cast(Elementwise):
    """Floats become integers by rounding toward zero; integers that do not fit wrap around."""

    to: DType

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(self.to, x.shape)


@dataclass(frozen=True)
class Declare(Elementwise):
    """Gives floats the 16-bit type that the source declares for them. Unlike a `Cast`, it need not round."""

    to: DType
    format_version = 2

    def infer(self, x: TensorType) -> TensorType:
        if x.dtype != FLOAT32 or not is_half(self.to):
            raise ShapeError(f"{x.dtype} cannot be declared to be {self.to}")
        return TensorType(self.to, x.shape)
