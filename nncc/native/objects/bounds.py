"""How large a number can get, as a formula of what is known when a call begins."""

import functools
import itertools
import operator
from collections.abc import Callable
from typing import NamedTuple

from nncc.native.numbers import Atom, Derived, Number, Variable, atoms_in, least, most, terms_of

_ANY = 1 << 62


class _Span(NamedTuple):
    low: Number
    high: Number


class Bounds:
    def __init__(self) -> None:
        self._spans: dict[Atom, _Span] = {}

    def highest(self, number: Number) -> Number:
        return self._span(number).high

    def _span(self, number: Number) -> _Span:
        for atom in atoms_in([number], self._spans):
            self._spans[atom] = self._of_atom(atom)
        total = _Span(0, 0)
        for monomial, coefficient in terms_of(number).items():
            term = _Span(coefficient, coefficient)
            for atom in monomial:
                term = _at_corners(operator.mul, term, self._spans[atom])
            total = _Span(total.low + term.low, total.high + term.high)
        return total

    def _of_atom(self, atom: Atom) -> _Span:
        if atom.step == 0:
            return _Span(atom.number, atom.number)
        if isinstance(atom, Variable):
            return _Span(int(max(atom.lowest, -_ANY)), _ANY if atom.highest is None else self.highest(atom.highest))
        assert isinstance(atom, Derived)
        a, b = map(self._span, atom.operands)
        match atom.operation:
            case "sum":
                return a
            case "min":
                return _Span(*map(least, a, b))
            case "max":
                return _Span(*map(most, a, b))
            case "quotient":
                return _at_corners(operator.floordiv, a, _Span(most(b.low, 1), most(b.high, 1)))
        return _Span(0, 1)


def _at_corners(operation: Callable[[Number, Number], Number], a: _Span, b: _Span) -> _Span:
    corners = list(dict.fromkeys(itertools.starmap(operation, itertools.product(a, b))))
    return _Span(functools.reduce(least, corners), functools.reduce(most, corners))
