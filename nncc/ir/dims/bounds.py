"""How small and how large a formula can be, and the minima and maxima that this simplifies."""

import functools
import math

from nncc.ir.dims.formulas import (
    UNKNOWN,
    Atom,
    Dim,
    Extreme,
    Formula,
    Kind,
    Monomial,
    Named,
    Quotient,
    Symbol,
    ceil_div,
    exactly,
    is_exact,
    polynomial,
    spelt,
    usually,
)

LONGEST_AXIS = 2**31 - 1
"""What formulas take a free size to stay within. Exporters write this number for "to the end"."""

_EFFORT = 6
"""How many atoms a proof may look into. Each minimum or maximum doubles the work, and real models need 3 or 4."""


def bounds(size: Formula, shortest: int = 0) -> tuple[int, int]:
    """Two numbers that the size lies between, while no name stands for less than `shortest`. They may be loose."""
    if isinstance(size, int):
        return size, size
    negated = -size
    assert negated is not UNKNOWN
    return _lowest(size, shortest, _EFFORT), -_lowest(negated, shortest, _EFFORT)


def least(a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) and isinstance(b, int):
        return min(a, b)
    return _extreme("min", a, b)


def most(a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) and isinstance(b, int):
        return max(a, b)
    return _extreme("max", a, b)


def simplified(size: Dim) -> Dim:
    """A number in place of a formula that has only one value, such as n//2+(n+1)//2-n."""
    if not isinstance(size, Symbol):
        return size
    low, high = bounds(size)
    if low < high:
        return size
    return low if size.is_exact else usually(low)


def sides(gap: Symbol) -> tuple[Dim, Dim]:
    """Two formulas without a minus sign, whose difference is `gap`."""
    positive = {monomial: coefficient for monomial, coefficient in gap.terms.items() if coefficient > 0}
    gains = polynomial(positive)
    return gains, gains - gap


def _extreme(kind: Kind, a: Dim, b: Dim) -> Dim:
    if is_exact(a, b):
        return _simplest(kind, a, b, shortest=0)
    # In the usual case no input is empty.
    return usually(_simplest(kind, exactly(a), exactly(b), shortest=1))


def _simplest(kind: Kind, a: Dim, b: Dim, shortest: int) -> Dim:
    if _wins(kind, a, b, shortest):
        return a
    if _wins(kind, b, a, shortest):
        return b
    gap = a - b
    if not isinstance(gap, Symbol):
        return UNKNOWN
    # What both have in common stands outside, so that max(n-5,0) and max(5-n,0) share the atom max(n,5).
    gains, losses = sides(gap)
    first, second = sorted((gains, losses), key=_numbers_last)
    shared = a - gains
    assert isinstance(first, Symbol) and second is not UNKNOWN
    inner = first.atom
    if isinstance(inner, Extreme) and inner.kind == kind and _wins(kind, second, inner.second, shortest):
        return shared + _simplest(kind, inner.first, second, shortest)
    return shared + polynomial({(Extreme(kind, first, second),): 1})


def _numbers_last(size: Dim) -> tuple[bool, str]:
    return isinstance(size, int), spelt(size)


def _wins(kind: Kind, a: Dim, b: Dim, shortest: int) -> bool:
    lead = a - b if kind == "max" else b - a
    return lead is not UNKNOWN and _lowest(lead, shortest, _EFFORT) >= 0


@functools.lru_cache(maxsize=8192)
def _lowest(size: Formula, shortest: int, effort: int) -> int:
    if isinstance(size, int):
        return size
    each_alone = sum(_lowest_term(monomial, coefficient, shortest) for monomial, coefficient in size.terms.items())
    # Terms can only make up for each other if they are several.
    if effort == 0 or sum(map(bool, size.terms)) < 2:
        return each_alone
    heaviest = max(size.atoms, key=lambda atom: atom.order)
    together = _lowest_without(heaviest, size, shortest, effort - 1)
    return each_alone if together is None else max(each_alone, together)


def _lowest_term(monomial: Monomial, coefficient: int, shortest: int) -> int:
    low = high = coefficient
    for atom in monomial:
        corners = [end * other for end in (low, high) for other in _atom_bounds(atom, shortest)]
        low, high = min(corners), max(corners)
    return low


def _atom_bounds(atom: Atom, shortest: int) -> tuple[int, int]:
    match atom:
        case Quotient(dividend, divisor):
            low, high = bounds(dividend, shortest)
            if isinstance(divisor, int):
                return low // divisor, high // divisor
            return min(low, 0), max(high, 0)
        case Extreme(kind, first, second):
            pick = min if kind == "min" else max
            lows, highs = zip(bounds(first, shortest), bounds(second, shortest), strict=True)
            return pick(lows), pick(highs)
    return shortest, LONGEST_AXIS


def _lowest_without(atom: Atom, size: Symbol, shortest: int, effort: int) -> int | None:
    """A bound that comes of putting simpler formulas in the atom's place, where the size rises or falls with it."""
    factor, rest = _factored(size, atom)
    low, high = bounds(factor, shortest)
    if low < 0 < high:
        return None
    rises = low >= 0

    def lowest_with(stand_in: Dim, scale: int = 1) -> float:
        simpler = factor * stand_in + rest * scale
        return -math.inf if simpler is UNKNOWN else _lowest(simpler, shortest, effort)

    scale = 1
    match atom:
        case Named():
            bound = lowest_with(shortest if rises else LONGEST_AXIS)
        case Quotient(dividend, int(scale)):
            bound = lowest_with(dividend - (scale - 1) if rises else dividend, scale)
        case Extreme(kind, first, second):
            pick = max if rises == (kind == "max") else min
            bound = pick(lowest_with(first), lowest_with(second))
        case _:
            return None
    return ceil_div(bound, scale) if isinstance(bound, int) else None


def _factored(size: Symbol, atom: Atom) -> tuple[Formula, Formula]:
    """`factor` and `rest`, such that the size is `factor * atom + rest`."""
    with_atom, others = {}, {}
    for monomial, coefficient in size.terms.items():
        if atom in monomial:
            place = monomial.index(atom)
            with_atom[monomial[:place] + monomial[place + 1 :]] = coefficient
        else:
            others[monomial] = coefficient
    factor, rest = polynomial(with_atom), polynomial(others)
    assert factor is not UNKNOWN and rest is not UNKNOWN  # both are lighter than the size
    return factor, rest
