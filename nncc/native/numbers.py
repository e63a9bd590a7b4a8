"""The numbers of a plan: plain ones, or polynomials over what only a call reveals.

The IR's formulas are for proofs, and give up when they grow. These never give up: a long one becomes a single factor.
"""

from __future__ import annotations

import itertools
import math
import operator
import weakref
from collections.abc import Callable, Container, Iterable, Mapping, MutableMapping
from typing import Any, NoReturn, TypeAlias, overload

from nncc.execution.table import ALIGNMENT

_MOST_TERMS = 16
"""Enough for the strides of four padded axes, which must stay comparable."""

OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "quotient": lambda a, b: a // max(b, 1),
    "min": min,
    "max": max,
    "less": lambda a, b: int(a < b),
    "equal": lambda a, b: int(a == b),
    "sum": operator.add,
}

_serials = itertools.count()


class Atom:
    """A factor that is not itself a sum or a product. It is younger than all that it is made of."""

    def __init__(self, typical: int, step: int, lowest: float) -> None:
        self.typical = typical
        self.step = step
        self.lowest = lowest
        self.serial = next(_serials)

    @property
    def number(self) -> Varying:
        return Varying({(self,): 1})


class Variable(Atom):
    """A number that the step with the index `step` learns."""

    def __init__(self, name: str, typical: int, step: int, *, is_natural: bool = True) -> None:
        super().__init__(typical, step, 0 if is_natural else -math.inf)
        self.name = name
        self.highest: Number | None = None
        """What it cannot exceed, if that is known."""


class Derived(Atom):
    """One of `OPERATIONS`."""

    def __init__(self, operation: str, a: Number, b: Number, lowest: float) -> None:
        guess = OPERATIONS[operation](typical(a), typical(b))
        super().__init__(guess, max(step_of(a), step_of(b)), lowest)
        self.operation = operation
        self.operands = a, b


Monomial: TypeAlias = tuple[Atom, ...]


class Varying:
    """`==` compares normal forms, so it means equal at every call."""

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        self.terms = terms
        self._hash = hash(frozenset(terms.items()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Varying) and self.terms == other.terms

    def __hash__(self) -> int:
        return self._hash

    def __bool__(self) -> NoReturn:
        raise TypeError("whether a varying number is 0 depends on the call")

    def __add__(self, other: Number) -> Number:
        if other == 0:
            return self
        terms = dict(self.terms)
        for monomial, coefficient in terms_of(other).items():
            terms[monomial] = terms.get(monomial, 0) + coefficient
        total = _polynomial(terms)
        return total if len(terms) <= _MOST_TERMS else _as_factor(total)

    def __mul__(self, other: Number) -> Number:
        if isinstance(other, int):
            return self if other == 1 else _polynomial({key: own * other for key, own in self.terms.items()})
        if len(self.terms) * len(other.terms) > _MOST_TERMS:
            return _as_factor(self) * _as_factor(other)
        terms: dict[Monomial, int] = {}
        for (first, own), (second, others) in itertools.product(self.terms.items(), other.terms.items()):
            monomial = tuple(sorted(first + second, key=_age))
            terms[monomial] = terms.get(monomial, 0) + own * others
        return _polynomial(terms)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Number:
        return self * -1

    def __sub__(self, other: Number) -> Number:
        return self + -other

    def __rsub__(self, other: int) -> Number:
        return -self + other

    def __floordiv__(self, divisor: Number) -> Number:
        """A divisor below 1 counts as 1."""
        if isinstance(divisor, int):
            divisor = max(divisor, 1)
            if not any(own % divisor for monomial, own in self.terms.items() if monomial):
                return _polynomial({monomial: own // divisor for monomial, own in self.terms.items()})
        return _derived("quotient", self, divisor, min(_lowest(self), 0))

    def __rfloordiv__(self, dividend: int) -> Number:
        return dividend and _derived("quotient", dividend, self, min(dividend, 0))


Number: TypeAlias = int | Varying
Flag: TypeAlias = Number
"""1 or 0. A product of flags says whether all hold."""


def terms_of(number: Number) -> Mapping[Monomial, int]:
    return number.terms if isinstance(number, Varying) else {(): number}


def typical(number: Number) -> int:
    """A guess that comes from the model alone, for what only speed depends on."""
    if isinstance(number, int):
        return number
    return sum(own * math.prod(atom.typical for atom in monomial) for monomial, own in number.terms.items())


def step_of(number: Number) -> int:
    """The index of the step from which on the number is known."""
    if isinstance(number, int):
        return 0
    return max(atom.step for monomial in number.terms for atom in monomial)


def product(numbers: Iterable[Number]) -> Number:
    factors: Any = numbers
    result: Number = math.prod(factors)
    return result


@overload
def ceil_div(number: int, divisor: int) -> int: ...
@overload
def ceil_div(number: Number, divisor: Number) -> Number: ...
def ceil_div(number: Number, divisor: Number) -> Number:
    return (number + (divisor - 1)) // divisor


def aligned(nbytes: Number) -> Number:
    return ceil_div(nbytes, ALIGNMENT) * ALIGNMENT


def least(a: Number, b: Number) -> Number:
    if _lowest(b - a) >= 0:
        return a
    return b if _lowest(a - b) >= 0 else _derived("min", a, b, min(_lowest(a), _lowest(b)))


def most(a: Number, b: Number) -> Number:
    if _lowest(a - b) >= 0:
        return a
    return b if _lowest(b - a) >= 0 else _derived("max", a, b, max(_lowest(a), _lowest(b)))


def less(a: Number, b: Number) -> Flag:
    if _lowest(a - b) >= 0:
        return 0
    return 1 if _lowest(b - a) >= 1 else _derived("less", a, b, 0)


def equal(a: Number, b: Number) -> Flag:
    gap = a - b
    if isinstance(gap, int):
        return int(gap == 0)
    return 0 if max(_lowest(gap), _lowest(-gap)) >= 1 else _derived("equal", a, b, 0)


def either(*flags: Flag) -> Flag:
    return less(0, sum(flags))


def where(flag: Flag, chosen: Number, otherwise: Number) -> Number:
    if isinstance(flag, int):
        return chosen if flag else otherwise
    return _as_factor(otherwise + flag * (chosen - otherwise))


def atoms_in(numbers: Iterable[Number], known: Container[Any]) -> list[Atom]:
    """Those that the numbers are made of and that are not yet `known`, each after its own operands."""
    found: set[Atom] = set()
    pending = list(numbers)
    while pending:
        for atom in itertools.chain.from_iterable(terms_of(pending.pop())):
            if atom not in found and atom not in known:
                found.add(atom)
                pending += atom.operands if isinstance(atom, Derived) else ()
    return sorted(found, key=_age)


def value_of(number: Number, values: MutableMapping[Atom, int]) -> int:
    """`values` has those of the variables, and takes those of the other atoms."""

    def total(number: Number) -> int:
        return sum(own * math.prod(values[atom] for atom in monomial) for monomial, own in terms_of(number).items())

    for atom in atoms_in([number], values):
        assert isinstance(atom, Derived)
        values[atom] = OPERATIONS[atom.operation](*map(total, atom.operands))
    return total(number)


_age = operator.attrgetter("serial")
_interned = weakref.WeakValueDictionary[tuple[str, Number, Number], Derived]()


def _derived(operation: str, a: Number, b: Number, lowest: float) -> Varying:
    atom = _interned.get((operation, a, b))
    if atom is None:
        atom = _interned[operation, a, b] = Derived(operation, a, b, lowest)
    return atom.number


def _as_factor(number: Number) -> Number:
    if len(terms_of(number)) == 1:
        return number
    return _derived("sum", number, 0, _lowest(number))


def _polynomial(terms: Mapping[Monomial, int]) -> Number:
    kept = {monomial: coefficient for monomial, coefficient in terms.items() if coefficient}
    return Varying(kept) if any(kept) else kept.get((), 0)


def _lowest(number: Number) -> float:
    """As far as its form shows."""
    if isinstance(number, int):
        return number
    total: float = 0
    for monomial, coefficient in number.terms.items():
        bounds = [atom.lowest for atom in monomial]
        if bounds and (coefficient < 0 or min(bounds) < 0):
            return -math.inf
        total += coefficient * math.prod(bounds)
    return total
