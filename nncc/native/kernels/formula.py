"""Elementwise arithmetic that is inlined into a kernel. Terms refer to earlier terms and to operands by number."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from nncc.ir.types import DTYPES
from nncc.native.codegen import halves, quantized, transcendental
from nncc.native.codegen.values import TRUTH, CodeValue, Element

ELEMENTS = {
    "bool": TRUTH,
    "f32": Element("float"),
    "f64": Element("double"),
    # These two are only bits, until an operation widens them.
    "f16": Element("i16"),
    "bf16": Element("i16"),
    # And these are only copied.
    **dict.fromkeys(("i2", "i4", "u2", "u4"), Element("i8")),
    **{f"i{bits}": Element(f"i{bits}") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": Element(f"i{bits}", is_unsigned=True) for bits in (8, 16, 32, 64)},
}


@dataclass(frozen=True, slots=True)
class Result:
    """What the kernel computed."""


@dataclass(frozen=True, slots=True)
class Immediate:
    """A number that is built into the code."""

    number: float
    dtype: str = "f32"


@dataclass(frozen=True, slots=True)
class Position:
    """The offset of an operand that has no memory, as an int64."""

    operand: int


@dataclass(frozen=True, slots=True)
class Conversion:
    term: int
    dtype: str


@dataclass(frozen=True, slots=True)
class Load:
    operand: int


@dataclass(frozen=True, slots=True)
class Lookup:
    """The element of an operand that other operands, which are tables of indices, point at."""

    operand: int
    tables: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Entry:
    """Of an operand that is a table of 256 bytes, at the bits of a term."""

    operand: int
    term: int


@dataclass(frozen=True, slots=True)
class Power:
    base: int
    exponent: float


@dataclass(frozen=True, slots=True)
class Operation:
    """One of `OPERATIONS`."""

    name: str
    terms: tuple[int, ...]


Term: TypeAlias = Result | Immediate | Position | Conversion | Load | Lookup | Entry | Power | Operation


def _sign(x: CodeValue) -> CodeValue:
    """Zeros and NaN stay as they are."""
    is_positive = x > 0.0
    return is_positive.select(1.0, (x < 0.0).select(-1.0, x))


def _shifted_left(x: CodeValue, count: CodeValue) -> CodeValue:
    return count.is_index_of(x.bits).select(x << (count & x.bits - 1), 0)


def _shifted_right(x: CodeValue, count: CodeValue) -> CodeValue:
    """A count that is out of range leaves only the sign."""
    sign = (x < 0).select(x.like(-1), 0)
    return count.is_index_of(x.bits).select(x >> (count & x.bits - 1), sign)


def _quotient(a: CodeValue, b: CodeValue) -> CodeValue:
    """Integers round toward zero. The processor would stop at a divisor of 0, and may at one of -1."""
    if a.is_float:
        return a / b
    if a.is_unsigned:
        return a // b.equals(0).select(1, b)
    is_harmless = ~(b.equals(0) | b.equals(-1))
    return is_harmless.select(a.operate("sdiv", "", is_harmless.select(b, 1)), -a)


def _remainder(a: CodeValue, b: CodeValue) -> CodeValue:
    return a - _quotient(a, b) * b


def _modulo(a: CodeValue, b: CodeValue) -> CodeValue:
    rest = _remainder(a, b)
    has_other_sign = ~rest.equals(0) & ((rest ^ b) < 0)
    return has_other_sign.select(rest + b, rest)


OPERATIONS: dict[str, Callable[..., CodeValue]] = {
    "abs": abs,
    "neg": lambda x: -x,
    "sign": _sign,
    "relu": lambda x: x.at_least(0.0),
    "floor": transcendental.floor,
    "ceil": transcendental.ceil,
    "round": transcendental.rint,
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "exp": transcendental.exp,
    "expm1": transcendental.expm1,
    "log": transcendental.log,
    "log1p": transcendental.log1p,
    "sigmoid": transcendental.sigmoid,
    "tanh": transcendental.tanh,
    "erf": transcendental.erf,
    "not": lambda x: ~x,
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": _quotient,
    "rem": _remainder,
    "mod": _modulo,
    "shift_left": _shifted_left,
    "shift_right": _shifted_right,
    "max": transcendental.maximum,
    "min": transcendental.minimum,
    "at_least": CodeValue.at_least,
    "at_most": CodeValue.at_most,
    "times_plus": CodeValue.times_plus,
    "prelu": lambda x, slope: (x < 0.0).select(x * slope, x),
    "and": lambda a, b: a & b,
    "or": lambda a, b: a | b,
    "xor": lambda a, b: a ^ b,
    "equal": CodeValue.equals,
    "less": lambda a, b: a < b,
    "less_equal": lambda a, b: a <= b,
    "select": CodeValue.select,
    "from_f16": halves.from_f16,
    "from_bf16": halves.from_bf16,
    "to_f16": halves.to_f16,
    "to_bf16": halves.to_bf16,
    "to_bf16_roughly": halves.to_bf16_roughly,
    "as_f32": lambda x: x.convert("bitcast", "float"),
    "as_i32": lambda x: x.convert("bitcast", "i32"),
    "exact": lambda x: x.convert("fptosi", "i32"),
    "held": quantized.held,
    "nearest": quantized.nearest,
    "fixed_product": quantized.fixed_product,
    "unsigned_product": quantized.unsigned_product,
}
_BYTE_RANGES = {"u8": (0, 255), "i8": (-128, 127)}
DIVISIONS = {"div", "rem", "mod"}
_LONG_OPERATIONS = {"exp", "expm1", "log", "log1p", "sigmoid", "tanh", "erf", "fixed_product"}
_MOST_SHORT_TERMS = 24
"""So many plain terms are about as much code as one long operation."""


class Access(NamedTuple):
    """How an operand lies along the kernel's vectors."""

    dtype: str
    step: int | None
    """0 or 1, or None for any other step, which is then an argument."""
    is_fixed: bool = False
    """Whether every row of the kernel's work reads the same elements, as of a bias."""

    @property
    def element(self) -> str:
        """LLVM's type for an element in memory."""
        return "i8" if self.dtype == "bool" else ELEMENTS[self.dtype].name


@dataclass(frozen=True)
class Formula:
    """The last term is stored. Operand 0 is the destination."""

    terms: tuple[Term, ...]
    accesses: tuple[Access, ...]

    @property
    def streamed(self) -> list[int]:
        """The operands that are worth prefetching. Bytes are too few to gain by it."""
        moving = [number for number, access in enumerate(self.accesses) if access.step == 1 and not access.is_fixed]
        return [number for number in moving if DTYPES[self.accesses[number].dtype].itemsize > 1]

    @property
    def saturated_term(self) -> int | None:
        """The term of int32 that is stored as bytes side by side, after it is held to their range."""
        destination = self.accesses[0]
        last = self.terms[-1]
        if destination.step != 1 or destination.dtype not in _BYTE_RANGES or not isinstance(last, Conversion):
            return None
        number = last.term
        lowest, highest = _BYTE_RANGES[destination.dtype]
        for clamp, bound in (("at_most", highest), ("at_least", lowest)):
            match self.terms[number]:
                case Operation(name, (inner, limit)) if (name, self.terms[limit]) == (clamp, Immediate(bound, "i32")):
                    number = inner
                case _:
                    return None
        return number

    @property
    def is_long(self) -> bool:
        """Too long to be written out once for each register of a tile."""
        if len(self.terms) > _MOST_SHORT_TERMS or any(map(_is_long, self.terms)):
            return True
        return any(access.step is None for access in self.accesses)


def _is_long(term: Term) -> bool:
    if isinstance(term, Operation):
        return term.name in _LONG_OPERATIONS
    return isinstance(term, Power | Entry)
