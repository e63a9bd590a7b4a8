"""Formulas: polynomials over named sizes, quotients, minima and maxima, kept in a normal form."""

from __future__ import annotations

import enum
import functools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NoReturn, TypeAlias, overload

from nncc.errors import printable
from nncc.ir.spelling import spelt_word

HEAVIEST = 120
"""The most parts of a formula. A larger one is unknown, so that no node costs more than a bounded time."""

Kind: TypeAlias = Literal["min", "max"]
Naming: TypeAlias = Callable[[str], str]
Sizes: TypeAlias = Mapping[str, Any]
"""A number for each name, or an array of numbers to work out many cases at once."""


class Unknown(enum.Enum):
    UNKNOWN = "?"

    def _absorb(self, other: Dim = 0) -> Dim:
        return self

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __floordiv__ = __rfloordiv__ = __neg__ = _absorb

    def __repr__(self) -> str:
        return "?"

    __str__ = __repr__


UNKNOWN = Unknown.UNKNOWN


class Atom:
    """A factor that is not itself a sum or a product."""

    @property
    def operands(self) -> tuple[Formula, ...]:
        return ()

    def at(self, sizes: Sizes) -> Any:
        raise NotImplementedError

    def spelt(self, naming: Naming) -> str:
        raise NotImplementedError

    @functools.cached_property
    def weight(self) -> int:
        return 1 + sum(map(_weight, self.operands))

    @functools.cached_property
    def order(self) -> tuple[int, str]:
        return self.weight, self.spelt(spelt_word)


@dataclass(frozen=True)
class Named(Atom):
    """A free size of an input, or a size that only the data reveals. It may be 0."""

    name: str

    def at(self, sizes: Sizes) -> Any:
        return sizes[self.name]

    def spelt(self, naming: Naming) -> str:
        return naming(self.name)


@dataclass(frozen=True)
class Quotient(Atom):
    """Rounded down. Whoever divides by a formula sees to it that the divisor is positive."""

    dividend: Formula
    divisor: Formula

    @property
    def operands(self) -> tuple[Formula, ...]:
        return self.dividend, self.divisor

    def at(self, sizes: Sizes) -> Any:
        divisor = value_at(self.divisor, sizes)
        # Among many cases, one that a guard has ruled out must not stop the others.
        return value_at(self.dividend, sizes) // (divisor + (divisor == 0))

    def spelt(self, naming: Naming) -> str:
        return "//".join(_as_operand(operand, naming) for operand in self.operands)


@dataclass(frozen=True)
class Extreme(Atom):
    kind: Kind
    first: Formula
    second: Formula

    @property
    def operands(self) -> tuple[Formula, ...]:
        return self.first, self.second

    def at(self, sizes: Sizes) -> Any:
        first, second = value_at(self.first, sizes), value_at(self.second, sizes)
        second_wins = second < first if self.kind == "min" else second > first
        return first + (second - first) * second_wins  # the same for numbers and arrays

    def spelt(self, naming: Naming) -> str:
        return f"{self.kind}({spelt(self.first, naming)},{spelt(self.second, naming)})"


Monomial: TypeAlias = tuple[Atom, ...]
Terms: TypeAlias = Mapping[Monomial, int]
"""Each product of atoms with its coefficient. The empty product holds the constant."""


@dataclass(frozen=True, eq=False)
class Symbol:
    """A size that is not a plain number. `==` compares normal forms; to compare sizes, use `conditions`.

    A formula that is not exact only describes the usual case. Arithmetic passes that on, even where all names cancel,
    so that nothing is ever proved, folded or refused because of one.
    """

    terms: Terms
    is_exact: bool = True

    @property
    def name(self) -> str | None:
        """The name, if the formula is nothing else."""
        return self.atom.name if isinstance(self.atom, Named) else None

    @property
    def atom(self) -> Atom | None:
        """The atom, if the formula is nothing else."""
        match list(self.terms.items()):
            case [((atom,), 1)]:
                return atom
        return None

    @property
    def atoms(self) -> list[Atom]:
        return [atom for monomial in self.terms for atom in monomial]

    @functools.cached_property
    def names(self) -> frozenset[str]:
        own = frozenset(atom.name for atom in self.atoms if isinstance(atom, Named))
        inner = (operand for atom in self.atoms for operand in atom.operands)
        return own.union(*(operand.names for operand in inner if isinstance(operand, Symbol)))

    @functools.cached_property
    def _key(self) -> tuple[str, bool]:
        return spelt(self), self.is_exact

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Symbol) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __bool__(self) -> NoReturn:
        raise TypeError(f"whether {self} is 0 depends on the input")

    def __add__(self, other: Dim) -> Dim:
        return UNKNOWN if other is UNKNOWN else _sum(self, other)

    def __mul__(self, other: Dim) -> Dim:
        return UNKNOWN if other is UNKNOWN else _product(self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: int) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return UNKNOWN if other is UNKNOWN else _quotient(self, other)

    def __rfloordiv__(self, other: int) -> Dim:
        return _quotient(other, self)

    def __repr__(self) -> str:
        return spelt(self, printable)


Formula: TypeAlias = int | Symbol
Dim: TypeAlias = int | Symbol | Unknown


def named(name: str) -> Symbol:
    return Symbol({(Named(name),): 1})


def terms_of(size: Formula) -> Terms:
    if isinstance(size, Symbol):
        return size.terms
    return {(): int(size)} if size else {}


def polynomial(terms: Terms, *, is_exact: bool = True) -> Dim:
    """The normal form: no term is 0, the highest comes first, and an exact constant is a plain number."""
    ordered = sorted(terms, key=_monomial_order)
    kept = {monomial: terms[monomial] for monomial in ordered if terms[monomial]}
    if is_exact and not any(kept):
        return kept.get((), 0)
    formula = Symbol(kept, is_exact)
    return formula if _weight(formula) <= HEAVIEST else UNKNOWN


def common_factor(terms: Terms) -> int:
    """What divides the coefficients of all terms but the constant."""
    return math.gcd(*(coefficient for monomial, coefficient in terms.items() if monomial))


def is_exact(*sizes: Dim) -> bool:
    return all(size.is_exact if isinstance(size, Symbol) else size is not UNKNOWN for size in sizes)


def usually(size: Dim) -> Dim:
    """The size as a description of the usual case."""
    return UNKNOWN if size is UNKNOWN else Symbol(terms_of(size), is_exact=False)


def exactly(size: Dim) -> Dim:
    """The size, taken at its word."""
    return polynomial(size.terms) if isinstance(size, Symbol) and not size.is_exact else size


def value_at(size: Formula, sizes: Sizes) -> Any:
    total: Any = 0
    for monomial, coefficient in terms_of(size).items():
        total = total + coefficient * math.prod(atom.at(sizes) for atom in monomial)
    return total


@overload
def ceil_div(size: int, divisor: int) -> int: ...
@overload
def ceil_div(size: Dim, divisor: int) -> Dim: ...
def ceil_div(size: Dim, divisor: int) -> Dim:
    return (size + (divisor - 1)) // divisor


def product(sizes: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for size in sizes:
        result = result * size
    return result


def spelt(size: Dim, naming: Naming = spelt_word) -> str:
    """The size as a Python expression, without blanks."""
    if not isinstance(size, Symbol):
        return str(size)
    terms = sorted(size.terms.items(), key=lambda term: term[1] < 0)
    text = "".join(_spelt_term(monomial, coefficient, naming) for monomial, coefficient in terms)
    # A minus sign in front would bind more tightly than a division after it.
    is_ambiguous = text.startswith("-") and "//" in text
    if is_ambiguous or not text:
        return f"0{text}"
    return text.removeprefix("+")


def _spelt_term(monomial: Monomial, coefficient: int, naming: Naming) -> str:
    factors = [str(abs(coefficient))] if abs(coefficient) != 1 or not monomial else []
    is_product = len(factors) + len(monomial) > 1
    for atom in monomial:
        text = atom.spelt(naming)
        factors.append(f"({text})" if is_product and isinstance(atom, Quotient) else text)
    return ("-" if coefficient < 0 else "+") + "*".join(factors)


def _as_operand(size: Formula, naming: Naming) -> str:
    is_simple = isinstance(size.atom, Named | Extreme) if isinstance(size, Symbol) else size >= 0
    return spelt(size, naming) if is_simple else f"({spelt(size, naming)})"


def _weight(size: Formula) -> int:
    """Long numbers count too, or repeated squaring would have no bound."""
    terms = terms_of(size)
    numbers = sum(1 + coefficient.bit_length() // 64 for coefficient in terms.values())
    return numbers + sum(atom.weight for monomial in terms for atom in monomial)


def _monomial_order(monomial: Monomial) -> tuple[int, list[tuple[int, str]]]:
    """Multiplying by a monomial keeps this order, which long division needs."""
    return -len(monomial), [atom.order for atom in monomial]


def _monomial(atoms: Iterable[Atom]) -> Monomial:
    return tuple(sorted(atoms, key=lambda atom: atom.order))


# Networks repeat their layers, and with them their arithmetic.
_remembered = functools.lru_cache(maxsize=4096)


@_remembered
def _sum(a: Formula, b: Formula) -> Dim:
    terms = Counter(terms_of(a))
    terms.update(terms_of(b))
    return polynomial(terms, is_exact=is_exact(a, b))


@_remembered
def _product(a: Formula, b: Formula) -> Dim:
    terms = Counter[Monomial]()
    for monomial, coefficient in terms_of(a).items():
        for other, factor in terms_of(b).items():
            terms[_monomial(monomial + other)] += coefficient * factor
    return polynomial(terms, is_exact=is_exact(a, b))


@_remembered
def _quotient(dividend: Formula, divisor: Formula) -> Dim:
    if not is_exact(dividend, divisor):
        plain_divisor = exactly(divisor)
        return UNKNOWN if plain_divisor == 0 else usually(exactly(dividend) // plain_divisor)
    if isinstance(divisor, Symbol):
        return _over_formula(dividend, divisor)
    return _over_number(terms_of(dividend), divisor) if divisor > 0 else UNKNOWN


def _over_number(dividend: Terms, divisor: int) -> Dim:
    """What the divisor divides stands outside the quotient, and a quotient of a quotient is one quotient."""
    whole = polynomial({monomial: coefficient // divisor for monomial, coefficient in dividend.items()})
    common = math.gcd(divisor, common_factor(dividend))
    rest = polynomial({monomial: coefficient % divisor // common for monomial, coefficient in dividend.items()})
    if not isinstance(rest, Symbol):
        return whole if isinstance(rest, int) else UNKNOWN
    divisor //= common
    for term in rest.terms.items():
        match term:
            case ((Quotient(inner, int(first_divisor)) as atom,), 1):
                others = rest - Symbol({(atom,): 1})
                return whole + (inner + others * first_divisor) // (first_divisor * divisor)
    return whole + polynomial({(Quotient(rest, divisor),): 1})


def _over_formula(dividend: Formula, divisor: Symbol) -> Dim:
    content = math.gcd(*divisor.terms.values())
    whole = _exact_quotient(dividend, _over_number(divisor.terms, content))
    if whole is UNKNOWN:
        return polynomial({(Quotient(dividend, divisor),): 1})
    return whole // content


def _exact_quotient(dividend: Dim, divisor: Dim) -> Dim:
    """Long division. The result is unknown if something is left over."""
    assert isinstance(divisor, Symbol)
    leading, factor = next(iter(divisor.terms.items()))
    whole: Dim = 0
    while isinstance(dividend, Symbol) and whole is not UNKNOWN:
        monomial, coefficient = next(iter(dividend.terms.items()))
        if coefficient % factor or not Counter(leading) <= Counter(monomial):
            return UNKNOWN
        left = Counter(monomial) - Counter(leading)
        step = polynomial({_monomial(left.elements()): coefficient // factor})
        whole += step
        dividend -= step * divisor
    return whole if dividend == 0 else UNKNOWN
