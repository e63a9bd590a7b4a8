"""The codes and records of the format, which the exporter shares. Every field is a little-endian int32 or float32."""

import enum
from dataclasses import dataclass, field

from nncc.ir.ops import Binary, PadMode, Unary
from nncc.ir.types import Array

MAGIC = b"FFMPEGDNNNATIVE"
FLOAT32_CODE = 1
LEAKY_SLOPE = 0.2


class Kind(enum.IntEnum):
    CONV = 1
    DEPTH_TO_SPACE = 2
    MIRROR_PAD = 3
    MAXIMUM = 4
    BINARY = 5
    UNARY = 6
    AVERAGE_POOL = 7
    DENSE = 8


class Activation(enum.IntEnum):
    RELU = 0
    TANH = 1
    SIGMOID = 2
    NONE = 3
    LEAKY_RELU = 4


class Border(enum.IntEnum):
    VALID = 0
    SAME = 1
    CLAMP = 2


class Role(enum.IntEnum):
    INPUT = 1
    OUTPUT = 2
    INTERMEDIATE = 3


PAD_MODES = (PadMode.CONSTANT, PadMode.REFLECT, PadMode.SYMMETRIC)
BINARY = (Binary.SUB, Binary.ADD, Binary.MUL, Binary.DIV, Binary.MIN, Binary.REM)
"""The last truncates both sides to whole numbers first."""
UNARY = (
    Unary.ABS,
    Unary.SIN,
    Unary.COS,
    Unary.TAN,
    Unary.ASIN,
    Unary.ACOS,
    Unary.ATAN,
    Unary.SINH,
    Unary.COSH,
    Unary.TANH,
    Unary.ASINH,
    Unary.ACOSH,
    Unary.ATANH,
    Unary.CEIL,
    Unary.FLOOR,
    Unary.ROUND,
    Unary.EXP,
)
"""Here, round takes halves away from zero."""
ACTIVATIONS = {Activation.RELU: Unary.RELU, Activation.TANH: Unary.TANH, Activation.SIGMOID: Unary.SIGMOID}

FIELDS = {
    Kind.CONV: ("dilation", "border", "activation", "inputs", "outputs", "kernel", "has_bias"),
    Kind.DEPTH_TO_SPACE: ("block",),
    Kind.MIRROR_PAD: (
        "mode",
        "n_before",
        "n_after",
        "h_before",
        "h_after",
        "w_before",
        "w_after",
        "c_before",
        "c_after",
    ),
    Kind.MAXIMUM: (),
    Kind.BINARY: ("op",),
    Kind.UNARY: ("op",),
    Kind.AVERAGE_POOL: ("stride", "border", "kernel"),
    Kind.DENSE: ("activation", "inputs", "outputs", "has_bias"),
}


@dataclass
class Layer:
    kind: Kind
    fields: dict[str, int]
    sources: list[int | float] = field(default_factory=list)
    """Operand indices, or the float that a binary layer has on one side."""
    output: int = 0
    arrays: list[Array] = field(default_factory=list)
    """The weights and the bias, or a maximum's bound."""


@dataclass(frozen=True)
class Operand:
    name: str
    role: int
    dims: tuple[int, ...]
    type_code: int = FLOAT32_CODE


def conv_pads(border: int, kernel: int, dilation: int) -> tuple[int, int]:
    """An even kernel has its extra cell first, and keeps it even when the border is VALID."""
    before = kernel // 2 * dilation
    after = (kernel - 1) // 2 * dilation
    return (before - after, 0) if border == Border.VALID else (before, after)
