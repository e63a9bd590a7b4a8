"""Values in generated code. Python's operators on them append instructions."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from nncc.native.codegen.emitter import Emitter

WORD = "i64"
_FLOAT_BITS = {"half": 16, "bfloat": 16, "float": 32, "double": 64}


class Element(NamedTuple):
    """The type of one lane. A truth value is an unsigned integer of one bit."""

    name: str
    """LLVM's, which says nothing of a sign."""
    is_unsigned: bool = False

    @property
    def is_float(self) -> bool:
        return self.name in _FLOAT_BITS

    @property
    def bits(self) -> int:
        return _FLOAT_BITS.get(self.name) or int(self.name[1:])


TRUTH = Element("i1", is_unsigned=True)


class CodeValue:
    """An integer, a float or a truth value, or a vector of them."""

    __slots__ = ("code", "is_unsigned", "name", "type")

    def __init__(self, code: Emitter, type: str, name: str, *, is_unsigned: bool = False) -> None:
        self.code = code
        self.type = type
        self.name = name
        self.is_unsigned = is_unsigned

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a generated value is not known yet; use Function.when")

    @property
    def element(self) -> str:
        return _element_of(self.type)

    @property
    def is_float(self) -> bool:
        return self.element in _FLOAT_BITS

    @property
    def bits(self) -> int:
        return Element(self.element).bits

    @property
    def count(self) -> int:
        """Of a vector's lanes."""
        return int(self.type[1:].partition(" ")[0])

    def with_sign(self, *, is_unsigned: bool) -> CodeValue:
        return CodeValue(self.code, self.type, self.name, is_unsigned=is_unsigned)

    def holding(self, element: str) -> str:
        """The type of this shape with other elements."""
        return self.type.replace(self.element, element)

    def like(self, other: Number) -> CodeValue:
        if isinstance(other, CodeValue):
            return other
        return literal(self.code, self.type, other).with_sign(is_unsigned=self.is_unsigned)

    def operate(self, on_integers: str, on_floats: str, other: Number) -> CodeValue:
        operation = on_floats if self.is_float else on_integers
        return self._derived(self.type, f"{operation} {self}, {self.like(other).name}")

    def compare(self, on_integers: str, on_floats: str, other: Number) -> CodeValue:
        if self.is_unsigned:
            on_integers = on_integers.replace("s", "u")
        operation = f"fcmp {on_floats}" if self.is_float else f"icmp {on_integers}"
        truths = self._derived(self.holding("i1"), f"{operation} {self}, {self.like(other).name}")
        return truths.with_sign(is_unsigned=True)

    def convert(self, operation: str, element: str) -> CodeValue:
        type = self.holding(element)
        return self._derived(type, f"{operation} {self} to {type}").with_sign(is_unsigned=False)

    def cast(self, to: Element) -> CodeValue:
        """Floats become integers by rounding toward zero, and integers that do not fit wrap around."""
        if to.name == self.element:
            result = self
        elif to == TRUTH:
            result = ~self.equals(0)
        elif self.is_float and to.is_float:
            result = self.convert("fpext" if to.bits > self.bits else "fptrunc", to.name)
        elif self.is_float:
            result = self.convert("fptosi", WORD).frozen().cast(to)
        elif to.is_float:
            result = self.convert("uitofp" if self.is_unsigned else "sitofp", to.name)
        else:
            widening = "zext" if self.is_unsigned else "sext"
            result = self.convert(widening if to.bits > self.bits else "trunc", to.name)
        return result.with_sign(is_unsigned=to.is_unsigned)

    def frozen(self) -> CodeValue:
        """What is undefined becomes some number. Otherwise LLVM takes all that follows from it to be undefined too."""
        return self._derived(self.type, f"freeze {self}")

    def seen_as(self, element: str) -> CodeValue:
        """The bits of a vector as other elements, and so perhaps in another number of lanes."""
        type = f"<{self.count * self.bits // Element(element).bits} x {element}>"
        return self._derived(type, f"bitcast {self} to {type}").with_sign(is_unsigned=False)

    def mixed(self, other: CodeValue, lanes: Sequence[int | None]) -> CodeValue:
        """The listed lanes of two vectors, counted on through the second. None is a lane that does not matter."""
        listed = ", ".join("i32 poison" if lane is None else f"i32 {lane}" for lane in lanes)
        instruction = f"shufflevector {self}, {other}, <{len(lanes)} x i32> <{listed}>"
        return self._derived(f"<{len(lanes)} x {self.element}>", instruction)

    def intrinsic(self, name: str, *others: Number) -> CodeValue:
        callee = f"llvm.{name}.{mangled(self.type)}"
        result = self.code.call(self.type, callee, self, *map(self.like, others))
        return CodeValue(self.code, self.type, result)

    def __add__(self, other: Number) -> CodeValue:
        return self if _is(other, 0) else self.operate("add", "fadd", other)

    def __sub__(self, other: Number) -> CodeValue:
        return self if _is(other, 0) else self.operate("sub", "fsub", other)

    def __mul__(self, other: Number) -> CodeValue:
        return self if _is(other, 1) else self.operate("mul", "fmul", other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: float) -> CodeValue:
        return self.like(other) - self

    def __truediv__(self, other: Number) -> CodeValue:
        return self.operate("", "fdiv", other)

    def __rtruediv__(self, other: float) -> CodeValue:
        return self.like(other) / self

    def __floordiv__(self, other: Number) -> CodeValue:
        """Of numbers that are not negative."""
        return self if _is(other, 1) else self.operate("udiv", "", other)

    def __divmod__(self, other: Number) -> tuple[CodeValue, CodeValue]:
        quotient = self // other
        return quotient, self - quotient * other

    def __mod__(self, other: Number) -> CodeValue:
        _, remainder = divmod(self, other)
        return remainder

    def __neg__(self) -> CodeValue:
        return self._derived(self.type, f"fneg {self}") if self.is_float else 0 - self

    def __abs__(self) -> CodeValue:
        return self.intrinsic("fabs") if self.is_float else (self < 0).select(-self, self)

    def __and__(self, other: Number) -> CodeValue:
        return self.operate("and", "", other)

    def __or__(self, other: Number) -> CodeValue:
        return self.operate("or", "", other)

    def __xor__(self, other: Number) -> CodeValue:
        return self.operate("xor", "", other)

    def __invert__(self) -> CodeValue:
        return self ^ -1

    def __lshift__(self, other: Number) -> CodeValue:
        return self if _is(other, 0) else self.operate("shl", "", other)

    def __rshift__(self, other: Number) -> CodeValue:
        return self.operate("lshr" if self.is_unsigned else "ashr", "", other)

    def __lt__(self, other: Number) -> CodeValue:
        return self.compare("slt", "olt", other)

    def __le__(self, other: Number) -> CodeValue:
        return self.compare("sle", "ole", other)

    def __gt__(self, other: Number) -> CodeValue:
        return self.compare("sgt", "ogt", other)

    def __ge__(self, other: Number) -> CodeValue:
        return self.compare("sge", "oge", other)

    def equals(self, other: Number) -> CodeValue:
        return self.compare("eq", "oeq", other)

    def is_index_of(self, size: Number) -> CodeValue:
        """From 0 to below the size: without its sign, a negative number is larger than any."""
        return self.compare("ult", "", size)

    def is_nan(self) -> CodeValue:
        return self.compare("", "uno", self)

    def select(self, chosen: Number, otherwise: Number) -> CodeValue:
        model = chosen if isinstance(chosen, CodeValue) else otherwise
        assert isinstance(model, CodeValue)
        return model._derived(model.type, f"select {self}, {model.like(chosen)}, {model.like(otherwise)}")

    def at_least(self, bound: Number) -> CodeValue:
        """A NaN stays, but a NaN as the bound is ignored."""
        return (self < bound).select(bound, self)

    def at_most(self, bound: Number) -> CodeValue:
        return (self > bound).select(bound, self)

    def times_plus(self, factor: Number, addend: Number) -> CodeValue:
        return self.intrinsic("fmuladd", factor, addend) if self.is_float else self * factor + addend

    def as_pointer(self, element: str) -> Pointer:
        """Of a value whose type is `ptr`."""
        return Pointer(self.code, element, self.name)

    def as_address(self, element: str) -> Pointer:
        """Of a word."""
        return self.convert("inttoptr", "ptr").as_pointer(element)

    def any(self) -> CodeValue:
        """Of a vector of truth values."""
        bits = f"i{self.code.lanes}"
        return ~self._derived(bits, f"bitcast {self} to {bits}").equals(0)

    def lane(self, index: int) -> CodeValue:
        return self._derived(self.element, f"extractelement {self}, i32 {index}")

    def _derived(self, type: str, instruction: str) -> CodeValue:
        return CodeValue(self.code, type, self.code.instruction(instruction), is_unsigned=self.is_unsigned)


Number: TypeAlias = CodeValue | float
Index: TypeAlias = CodeValue | int


class Pointer:
    """Adding to it counts elements."""

    __slots__ = ("code", "element", "name")
    type = "ptr"

    def __init__(self, code: Emitter, element: str, name: str) -> None:
        self.code = code
        self.element = element
        self.name = name

    def __str__(self) -> str:
        return f"ptr {self.name}"

    def __add__(self, offset: Index) -> Pointer:
        if _is(offset, 0):
            return self
        typed = offset if isinstance(offset, CodeValue) else f"{WORD} {offset}"
        return self._derived(f"getelementptr {self.element}, {self}, {typed}")

    def __getitem__(self, offset: Index) -> CodeValue:
        return (self + offset).load(self.element)

    def __setitem__(self, offset: Index, value: CodeValue) -> None:
        (self + offset).store(value)

    @property
    def number(self) -> CodeValue:
        return CodeValue(self.code, WORD, self.code.instruction(f"ptrtoint {self} to {WORD}"))

    def read(self, count: int, start: int = 0) -> list[CodeValue]:
        return [self[offset] for offset in range(start, start + count)]

    def to(self, element: str) -> Pointer:
        return Pointer(self.code, element, self.name)

    def unless(self, condition: CodeValue, other: Pointer) -> Pointer:
        return self._derived(f"select {condition}, {other}, {self}")

    # Weights lie where their file had them, so no alignment is promised.
    def load(self, type: str) -> CodeValue:
        name = self.code.instruction(f"load {type}, {self}, align 1")
        return CodeValue(self.code, type, name)

    def store(self, value: CodeValue) -> None:
        self.code.statement(f"store {value}, {self}, align 1")

    def prefetch(self, *, level: int) -> None:
        """Into the first-level or the second-level cache."""
        flags = {"is_write": 0, "locality": 4 - level, "is_data": 1}
        arguments = (literal(self.code, "i32", flag) for flag in flags.values())
        self.code.call("void", "llvm.prefetch.p0", self, *arguments)

    def _derived(self, instruction: str) -> Pointer:
        return Pointer(self.code, self.element, self.code.instruction(instruction))


def literal(code: Emitter, type: str, number: float) -> CodeValue:
    """A vector has the number in every lane."""
    element = _element_of(type)
    text = _float_text(number, element) if element in _FLOAT_BITS else str(int(number))
    if type != element:
        text = f"splat ({element} {text})"
    return CodeValue(code, type, text)


def call(intrinsic: str, result: str, *operands: CodeValue) -> CodeValue:
    """One of LLVM's, by its whole name."""
    code = operands[0].code
    return CodeValue(code, result, code.call(result, f"llvm.{intrinsic}", *operands))


def mangled(type: str) -> str:
    """A type as the names of intrinsics spell it."""
    return type.replace("<", "v").replace(" x ", "").replace(">", "").replace("float", "f32").replace("double", "f64")


def _element_of(type: str) -> str:
    return type.rstrip(">").rpartition(" ")[2]


def _float_text(number: float, element: str) -> str:
    """LLVM wants the bits of a double that the type holds exactly."""
    if element == "float":
        (number,) = struct.unpack("f", struct.pack("f", number))
    return "0x" + struct.pack(">d", number).hex()


def _is(number: Number, integer: int) -> bool:
    """Only integers count: adding 0.0 would change a negative zero, so it is not left out."""
    return isinstance(number, int) and number == integer
