"""The names in a trace's formulas as a plan's variables."""

from collections.abc import Mapping

from nncc.ir.dims import LONGEST_AXIS, Dim, Symbol
from nncc.ir.dims.conditions import Comparison, Open
from nncc.ir.dims.formulas import Atom, Extreme, Named, Quotient
from nncc.ir.graph import Value
from nncc.ir.guards import TYPICAL_SIZE
from nncc.native.numbers import Flag, Number, Variable, either, equal, least, less, most, product

_BEYOND_ALL = 1 << 62
"""A call at which a number is so large is not served natively."""


class Variables:
    def __init__(self, typical: Mapping[str, int]) -> None:
        self._typical = typical
        self._by_name: dict[str, Variable] = {}
        self._numbers: dict[Symbol, Number] = {}

    def __getitem__(self, name: str) -> Variable:
        return self._by_name[name]

    def define(self, name: str, step: int, *, is_natural: bool = True) -> Variable:
        typical = self._typical.get(name, TYPICAL_SIZE)
        self._by_name[name] = Variable(name, typical, step, is_natural=is_natural)
        return self._by_name[name]

    def new_name(self, size: Dim) -> str | None:
        """The size's name, if it is nothing else and no step has learnt it yet."""
        name = size.name if isinstance(size, Symbol) else None
        return None if name in self._by_name else name

    def number(self, size: Dim) -> Number:
        if isinstance(size, int):
            return size
        assert isinstance(size, Symbol) and size.is_exact
        if size not in self._numbers:
            terms = size.terms.items()
            self._numbers[size] = sum(factor * product(map(self._atom, atoms)) for atoms, factor in terms)
        return self._numbers[size]

    def shape(self, value: Value) -> tuple[Number, ...]:
        assert value.shape is not None
        return tuple(map(self.number, value.shape))

    def flag(self, condition: Open) -> Flag:
        if isinstance(condition, Comparison):
            return self._compared(condition)
        flags = list(map(self.flag, condition.parts))
        return product(flags) if condition.needs_all else either(*flags)

    def _compared(self, comparison: Comparison) -> Flag:
        """The constant stands alone, since it may be the end of an integer type's range, or lie beyond it."""
        bound = -comparison.gap.terms.get((), 0)
        rest = self.number(comparison.gap) + bound
        if abs(bound) >= _BEYOND_ALL:
            return less(-_BEYOND_ALL, rest) * less(rest, _BEYOND_ALL) * (bound < 0 and not comparison.is_equality)
        return equal(rest, bound) if comparison.is_equality else less(bound - 1, rest)

    def _atom(self, atom: Atom) -> Number:
        if isinstance(atom, Named):
            return self._by_name[atom.name].number
        first, second = map(self.number, atom.operands)
        if isinstance(atom, Quotient):
            return first // most(second, 1)
        assert isinstance(atom, Extreme)
        return least(first, second) if atom.kind == "min" else most(first, second)


def is_size(number: Number) -> Number:
    return less(-1, number) * less(number, LONGEST_AXIS + 1)
