"""Values in generated code. Python's operators on them append instructions."""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from nncc.native.codegen.function import Function

WORD = "i64"


class CodeValue:
    """An integer, a float or a truth value, or a vector of them."""

    __slots__ = ("f", "name", "type")

    def __init__(self, f: Function, type: str, name: str) -> None:
        self.f, self.type, self.name = f, type, name

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a generated value is not known yet; use Function.when")

    @property
    def element(self) -> str:
        return self.type.rstrip(">").rpartition(" ")[2]

    def holding(self, element: str) -> str:
        """The type of this shape with other elements."""
        return self.type.replace(self.element, element)

    def like(self, other: Number) -> CodeValue:
        if isinstance(other, CodeValue):
            return other
        if self.element == "float":
            rounded = struct.unpack("f", struct.pack("f", other))[0]
            literal = f"0x{struct.pack('>d', rounded).hex()}"
        else:
            literal = str(int(other))
        return CodeValue(self.f, self.type, f"splat ({self.element} {literal})" if self.type[0] == "<" else literal)

    def operate(self, on_integers: str, on_floats: str, other: Number) -> CodeValue:
        operation = on_floats if self.element == "float" else on_integers
        return self.f.instruction(self.type, f"{operation} {self}, {self.like(other).name}")

    def compare(self, on_integers: str, on_floats: str, other: Number) -> CodeValue:
        operation = f"fcmp {on_floats}" if self.element == "float" else f"icmp {on_integers}"
        return self.f.instruction(self.holding("i1"), f"{operation} {self}, {self.like(other).name}")

    def convert(self, operation: str, element: str) -> CodeValue:
        return self.f.instruction(self.holding(element), f"{operation} {self} to {self.holding(element)}")

    def intrinsic(self, name: str, *others: Number) -> CodeValue:
        return self.f.call(self.type, f"llvm.{name}.{mangled(self.type)}", self, *map(self.like, others))

    def __add__(self, other: Number) -> CodeValue:
        return self if _is(other, 0) else self.operate("add", "fadd", other)

    def __sub__(self, other: Number) -> CodeValue:
        return self if _is(other, 0) else self.operate("sub", "fsub", other)

    def __mul__(self, other: Number) -> CodeValue:
        return self if _is(other, 1) else self.operate("mul", "fmul", other)

    __radd__, __rmul__ = __add__, __mul__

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
        return self.f.instruction(self.type, f"fneg {self}") if self.element == "float" else 0 - self

    def __abs__(self) -> CodeValue:
        return self.intrinsic("fabs")

    def __and__(self, other: Number) -> CodeValue:
        return self.operate("and", "", other)

    def __or__(self, other: Number) -> CodeValue:
        return self.operate("or", "", other)

    def __xor__(self, other: Number) -> CodeValue:
        return self.operate("xor", "", other)

    def __invert__(self) -> CodeValue:
        return self ^ -1

    def __lshift__(self, other: Number) -> CodeValue:
        return self.operate("shl", "", other)

    def __rshift__(self, other: Number) -> CodeValue:
        return self.operate("ashr", "", other)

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
        return self.compare("ult", "", size)

    def is_nan(self) -> CodeValue:
        return self.compare("", "uno", self)

    def select(self, chosen: Number, otherwise: Number) -> CodeValue:
        model = chosen if isinstance(chosen, CodeValue) else otherwise
        assert isinstance(model, CodeValue)
        return self.f.instruction(model.type, f"select {self}, {model.like(chosen)}, {model.like(otherwise)}")

    def at_least(self, bound: Number) -> CodeValue:
        """A NaN stays, but a NaN as the bound is ignored."""
        return (self < bound).select(bound, self)

    def at_most(self, bound: Number) -> CodeValue:
        return (self > bound).select(bound, self)

    def times_plus(self, factor: Number, addend: Number) -> CodeValue:
        return self.intrinsic("fmuladd", factor, addend)

    def as_pointer(self, element: str) -> Pointer:
        """Of a value whose type is `ptr`."""
        return Pointer(self.f, element, self.name)

    def lane(self, index: int) -> CodeValue:
        return self.f.instruction(self.element, f"extractelement {self}, i32 {index}")


Number: TypeAlias = CodeValue | float


class Pointer:
    """Adding to it counts elements."""

    __slots__ = ("element", "f", "name")

    def __init__(self, f: Function, element: str, name: str) -> None:
        self.f, self.element, self.name = f, element, name

    def __str__(self) -> str:
        return f"ptr {self.name}"

    def __add__(self, offset: CodeValue | int) -> Pointer:
        if _is(offset, 0):
            return self
        moved = self.f.instruction("ptr", f"getelementptr {self.element}, {self}, {self.f.word(offset)}")
        return Pointer(self.f, self.element, moved.name)

    def __getitem__(self, offset: CodeValue | int) -> CodeValue:
        return (self + offset).load(self.element)

    def __setitem__(self, offset: CodeValue | int, value: CodeValue) -> None:
        (self + offset).store(value)

    def read(self, count: int, start: int = 0) -> list[CodeValue]:
        return [self[offset] for offset in range(start, start + count)]

    def to(self, element: str) -> Pointer:
        return Pointer(self.f, element, self.name)

    def unless(self, condition: CodeValue, other: Pointer) -> Pointer:
        return Pointer(self.f, self.element, self.f.instruction("ptr", f"select {condition}, {other}, {self}").name)

    # Weights lie where their file had them, so no alignment is promised.
    def load(self, type: str) -> CodeValue:
        return self.f.instruction(type, f"load {type}, {self}, align 1")

    def store(self, value: CodeValue) -> None:
        self.f.statement(f"store {value}, {self}, align 1")

    def prefetch(self, *, level: int) -> None:
        """Into the first-level or the second-level cache."""
        for_reading, locality, of_data = 0, 4 - level, 1
        flags = (CodeValue(self.f, "i32", str(flag)) for flag in (for_reading, locality, of_data))
        self.f.call("void", "llvm.prefetch.p0", self, *flags)


def mangled(type: str) -> str:
    """A type as the names of intrinsics spell it."""
    return type.replace("<", "v").replace(" x ", "").replace(">", "").replace("float", "f32")


def _is(number: Number, integer: int) -> bool:
    return isinstance(number, int) and number == integer
