"""Statements about sizes. One that holds for all sizes, or for none, is a plain bool."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeGuard

from nncc.ir.dims.bounds import bounds, sides
from nncc.ir.dims.formulas import UNKNOWN, Dim, Naming, Sizes, Symbol, Unknown, common_factor, is_exact, spelt, value_at
from nncc.ir.spelling import spelt_word


@dataclass(frozen=True)
class Comparison:
    """`gap == 0`, or else `gap >= 0`."""

    gap: Symbol
    is_equality: bool

    def gaps(self) -> Iterator[Symbol]:
        yield self.gap

    def holds(self, sizes: Sizes) -> Any:
        gap = value_at(self.gap, sizes)
        return gap == 0 if self.is_equality else gap >= 0

    def given(self, shortest: int) -> Condition:
        """What is left of it while no name stands for less than `shortest`."""
        low, high = bounds(self.gap, shortest)
        if high < 0 or (self.is_equality and low > 0):
            return False
        is_proved = low == high == 0 if self.is_equality else low >= 0
        return True if is_proved else self

    def spelt(self, naming: Naming) -> str:
        left, right = sides(self.gap)
        return f"{spelt(left, naming)} {'==' if self.is_equality else '>='} {spelt(right, naming)}"


@dataclass(frozen=True)
class Junction:
    """All of the parts, or else any."""

    parts: tuple[Comparison | Junction, ...]
    needs_all: bool

    def gaps(self) -> Iterator[Symbol]:
        for part in self.parts:
            yield from part.gaps()

    def holds(self, sizes: Sizes) -> Any:
        join = operator.and_ if self.needs_all else operator.or_
        return functools.reduce(join, (part.holds(sizes) for part in self.parts))

    def given(self, shortest: int) -> Condition:
        return _joined([part.given(shortest) for part in self.parts], needs_all=self.needs_all)

    def spelt(self, naming: Naming) -> str:
        texts = []
        for part in self.parts:
            text = part.spelt(naming)
            texts.append(f"({text})" if isinstance(part, Junction) else text)
        return (" and " if self.needs_all else " or ").join(texts)


Open: TypeAlias = Comparison | Junction
"""A condition that holds at some sizes and not at others, as far as can be proved."""

Condition: TypeAlias = bool | Open | Unknown
"""It is unknown if it speaks of a size that is unknown or not exact."""


def is_open(condition: Condition) -> TypeGuard[Open]:
    return isinstance(condition, Comparison | Junction)


def alternatives(condition: Open) -> tuple[Open, ...]:
    """The parts of which any one is enough, if it has such parts."""
    return condition.parts if isinstance(condition, Junction) and not condition.needs_all else ()


def names_in(condition: Open) -> frozenset[str]:
    return frozenset().union(*(gap.names for gap in condition.gaps()))


def equal(a: Dim, b: Dim) -> Condition:
    if isinstance(a, int) and isinstance(b, int):
        return a == b
    return _is_zero(a - b) if is_exact(a, b) else UNKNOWN


def at_least(a: Dim, b: Dim) -> Condition:
    if isinstance(a, int) and isinstance(b, int):
        return a >= b
    return _is_not_negative(a - b) if is_exact(a, b) else UNKNOWN


def at_most(a: Dim, b: Dim) -> Condition:
    return at_least(b, a)


def divides(divisor: Dim, size: Dim) -> Condition:
    """For a positive divisor."""
    return equal(size // divisor * divisor, size)


def all_of(*conditions: Condition) -> Condition:
    return _joined(list(conditions), needs_all=True)


def any_of(*conditions: Condition) -> Condition:
    return _joined(list(conditions), needs_all=False)


def _joined(conditions: list[Condition], *, needs_all: bool) -> Condition:
    deciding = not needs_all
    if deciding in conditions:
        return deciding
    if UNKNOWN in conditions:
        return UNKNOWN
    parts: dict[Open, None] = {}
    for condition in conditions:
        if isinstance(condition, Junction) and condition.needs_all == needs_all:
            parts.update(dict.fromkeys(condition.parts))
        elif is_open(condition):
            parts[condition] = None
    if len(parts) < 2:
        return next(iter(parts), needs_all)
    ordered = sorted(parts, key=lambda part: part.spelt(spelt_word))
    return Junction(tuple(ordered), needs_all)


def _is_zero(gap: Dim) -> Condition:
    if not isinstance(gap, Symbol):
        return UNKNOWN if gap is UNKNOWN else gap == 0
    common = common_factor(gap.terms)
    if gap.terms.get((), 0) % common:
        return False
    is_led_by_minus = next(iter(gap.terms.values())) < 0
    reduced = (-gap if is_led_by_minus else gap) // common
    assert isinstance(reduced, Symbol)
    # A batch size is a factor of every count of elements, but has no part in whether two counts agree.
    factor = _factor_of_each_term(reduced)
    if factor is not None and factor != reduced:
        return any_of(_is_zero(reduced // factor), _is_zero(factor))
    return Comparison(reduced, is_equality=True).given(0)


def _factor_of_each_term(size: Symbol) -> Symbol | None:
    for atom in size.atoms:
        if all(atom in monomial for monomial in size.terms):
            return Symbol({(atom,): 1})
    return None


def _is_not_negative(gap: Dim) -> Condition:
    if not isinstance(gap, Symbol):
        return UNKNOWN if gap is UNKNOWN else gap >= 0
    reduced = gap // common_factor(gap.terms)
    assert isinstance(reduced, Symbol)
    return Comparison(reduced, is_equality=False).given(0)
