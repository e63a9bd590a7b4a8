"""The size of an axis: a number, an expression in one named input size, or unknown.

All three support `+`, `-`, `*` and `//`, so a shape rule is written once, as if for numbers.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TypeAlias, TypeGuard, overload

from nncc.ir.spelling import spelt_word


class Unknown(enum.Enum):
    UNKNOWN = "?"

    def _absorb(self, other: Dim) -> Dim:
        return self

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __floordiv__ = __rfloordiv__ = _absorb

    def __repr__(self) -> str:
        return "?"

    __str__ = __repr__


UNKNOWN = Unknown.UNKNOWN


@dataclass(frozen=True)
class Symbol:
    """`scale * ((name + shift) // divisor) + offset`: a form that strides and pads, however many, do not leave."""

    name: str
    scale: int = 1
    shift: int = 0
    divisor: int = 1
    offset: int = 0

    def at(self, size: int) -> int:
        """The value when the named size is `size`."""
        return self.scale * ((size + self.shift) // self.divisor) + self.offset

    def __add__(self, other: Dim) -> Dim:
        if isinstance(other, int):
            return replace(self, offset=self.offset + other)
        if isinstance(other, Symbol) and replace(other, scale=self.scale, offset=self.offset) == self:
            return self._rescaled(self.scale + other.scale, self.offset + other.offset)
        return UNKNOWN

    def __sub__(self, other: Dim) -> Dim:
        return self + other * -1

    def __rsub__(self, other: int) -> Dim:
        return self * -1 + other

    def __mul__(self, other: Dim) -> Dim:
        return self._rescaled(self.scale * other, self.offset * other) if isinstance(other, int) else UNKNOWN

    __radd__ = __add__
    __rmul__ = __mul__

    def __floordiv__(self, other: Dim) -> Dim:
        if not isinstance(other, int) or other <= 0:
            return UNKNOWN
        common = math.gcd(self.scale, other)
        scale, offset, rest = self.scale // common, self.offset // common, other // common
        if rest == 1:
            return self._rescaled(scale, offset)
        if scale != 1:
            return UNKNOWN
        whole, shift = divmod(self.shift + offset * self.divisor, self.divisor * rest)
        return Symbol(self.name, 1, shift, self.divisor * rest, whole)

    def __rfloordiv__(self, other: int) -> Dim:
        return UNKNOWN

    def _rescaled(self, scale: int, offset: int) -> Dim:
        return replace(self, scale=scale, offset=offset) if scale else offset

    def spelt(self, name: str) -> str:
        text = f"({name}{self.shift:+})" if self.shift else name
        if self.divisor != 1:
            text = f"{text}//{self.divisor}" if self.scale == 1 else f"({text}//{self.divisor})"
        if self.scale != 1:
            text = f"{self.scale}*{text}"
        return f"{text}{self.offset:+}" if self.offset else text

    def __repr__(self) -> str:
        return self.spelt(self.name)


Dim: TypeAlias = int | Symbol | Unknown
Shape: TypeAlias = tuple[Dim, ...]
_ONLY_INT = frozenset([int])


@overload
def ceil_div(size: int, divisor: int) -> int: ...
@overload
def ceil_div(size: Dim, divisor: int) -> Dim: ...
def ceil_div(size: Dim, divisor: int) -> Dim:
    return (size + divisor - 1) // divisor


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def is_static(shape: Shape | None) -> TypeGuard[tuple[int, ...]]:
    return shape is not None and _ONLY_INT.issuperset(map(type, shape))


def differ(a: Dim, b: Dim) -> bool:
    """Whether two sizes provably differ."""
    return isinstance(a, int) and isinstance(b, int) and a != b


def sharper(a: Dim, b: Dim) -> Dim:
    """The more informative of two descriptions of one size."""
    return b if isinstance(b, int) or a is UNKNOWN else a


def shapes_differ(a: Shape | None, b: Shape | None) -> bool:
    return a is not None and b is not None and (len(a) != len(b) or any(map(differ, a, b)))


def spelt(size: Dim) -> str:
    """A size as the IR's text has it."""
    return size.spelt(spelt_word(size.name)) if isinstance(size, Symbol) else str(size)


def describe(shape: Iterable[Dim] | None) -> str:
    """A shape as messages spell it: 1x3x224x224."""
    return "any shape" if shape is None else "x".join(map(str, shape)) or "()"
