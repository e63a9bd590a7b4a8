"""Which sizes a free input axis accepts, from the conditions that ShapeInference records."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nncc.errors import printable
from nncc.ir.dims import Symbol
from nncc.ir.dims.conditions import Open, alternatives, is_open, names_in
from nncc.ir.dims.formulas import Atom, Formula, Quotient, terms_of
from nncc.ir.graph import Graph
from nncc.ir.guards import Guard
from nncc.ir.input_shapes import typical_sizes
from nncc.ir.types import Array
from nncc.passes.shape_inference import Guarded, infer_under_guards

LARGEST_SURVEYED = 1 << 19
"""Conditions are worked out up to here at most, which takes in a text model's 131,072 positions."""

MOST_CASES = 32
"""How often the graph is typed for one axis. Each pool that an input is too small for makes one more case."""


@dataclass(frozen=True)
class AcceptedSizes:
    """The sizes in `small`, and from `start` on those whose remainder by `period` is in `remainders`."""

    small: tuple[int, ...]
    start: int
    period: int
    remainders: tuple[int, ...]

    def __contains__(self, size: int) -> bool:
        return size in self.small if size < self.start else size % self.period in self.remainders

    def __str__(self) -> str:
        small = ", ".join(_span(str(first), str(last)) for first, last in _runs(self.small))
        if not self.remainders:
            return f"only {small}" if small else "no size"
        return f"{self._rule()} (and {small})" if small else self._rule()

    def around(self, size: int) -> list[int]:
        """The nearest accepted size below this one and the nearest above, as far as there are any."""
        # Above the listed sizes, one period holds all that can be nearest.
        regular = range(max(size, self.start) - self.period, max(size, self.start) + self.period + 1)
        candidates = [*self.small, *(other for other in regular if other in self)]
        below = [other for other in candidates if other < size]
        above = [other for other in candidates if other > size]
        return [pick(side) for pick, side in ((max, below), (min, above)) if side]

    def _rule(self) -> str:
        first = next(size for size in itertools.count(self.start) if size in self)
        if self.period == 1:
            return "any size" if first == 1 else f"{first} or more"
        # A remainder of 31 by 32 reads better as 32k-1.
        offsets = sorted(r - self.period if r > self.period // 2 else r for r in self.remainders)
        spans = (_span(self._multiple(low), self._multiple(high)) for low, high in _runs(offsets))
        return f"{', '.join(spans)}, from {first} up"

    def _multiple(self, offset: int) -> str:
        return f"{self.period}k{offset:+}" if offset else f"{self.period}k"


def accepted_sizes(graph: Graph, usual: Guarded) -> dict[str, AcceptedSizes]:
    """For each free size, the values that the conditions on it alone accept."""
    guards = _guards_by_name(usual)
    return {name: _survey(graph, usual, name, guards[name]) for name in typical_sizes(graph.inputs)}


def joint_conditions(graph: Graph, usual: Guarded) -> list[Open]:
    """What the model requires of several free sizes together."""
    free = typical_sizes(graph.inputs).keys()
    conditions = (guard.condition.given(1) for guard in usual.guards if guard.is_required)
    required = dict.fromkeys(filter(is_open, conditions))
    joint = [condition for condition in required if len(names_in(condition)) > 1 and names_in(condition) <= free]
    # "a or b" says nothing new if a is required anyway.
    return [condition for condition in joint if required.keys().isdisjoint(alternatives(condition))]


def nearest_sizes(graph: Graph, shapes: Sequence[tuple[int, ...] | None]) -> str:
    """Advice for input shapes that do not fit: the nearest sizes that do, on each free axis that is at fault."""
    given = {
        size.name: number
        for value, shape in zip(graph.inputs, shapes, strict=True)
        for size, number in zip(value.shape or (), shape or (), strict=False)
        if isinstance(size, Symbol) and size.name
    }
    accepted = accepted_sizes(graph, infer_under_guards(graph, {}))
    advice = [
        f"{' or '.join(map(str, near))} for {printable(name)} (not {size})"
        for name, size in given.items()
        if size not in accepted[name] and (near := accepted[name].around(size))
    ]
    return f"the nearest sizes that fit are {', and '.join(advice)}" if advice else ""


def _survey(graph: Graph, usual: Guarded, name: str, guards: Sequence[Guard]) -> AcceptedSizes:
    gaps = [gap for guard in guards for gap in guard.condition.gaps()]
    period = math.lcm(*map(_period, gaps))
    # Beyond the conditions' own numbers, counted in periods, only a size's remainder matters.
    numbers = [number for gap in gaps for number in _numbers(gap) if number <= LARGEST_SURVEYED]
    count = min(2 * period * (max(numbers, default=0) + 2), LARGEST_SURVEYED)
    fits = np.zeros(count, bool)
    case = usual
    sizes = np.arange(1, count + 1)
    for cases_left in range(MOST_CASES, -1, -1):
        passing, sizes = _sorted_out(guards, name, sizes)
        fits[passing - 1] = case.graph is not None
        if not (len(sizes) and cases_left):
            break
        case = infer_under_guards(graph, {name: int(sizes[0])})
        guards = _guards_by_name(case)[name]
    return _pattern(fits, period)


def _guards_by_name(case: Guarded) -> defaultdict[str, list[Guard]]:
    """The guards that speak of one size alone, once no input is empty."""
    guards = defaultdict(list)
    for guard in case.guards:
        condition = guard.condition.given(1)
        if condition is False and guard.is_required:
            condition = guard.condition  # it holds only for an empty input
        if is_open(condition) and len(names_in(condition)) == 1:
            (name,) = names_in(condition)
            guards[name].append(replace(guard, condition=condition))
    return guards


def _sorted_out(guards: Sequence[Guard], name: str, sizes: Array) -> tuple[Array, Array]:
    """The sizes that pass, and those that belong to another case. The first guard that a size fails decides."""
    others = [sizes[:0]]
    for guard in guards:
        holds = _holds(guard.condition, name, sizes) == guard.expected
        if not guard.is_required:
            others.append(sizes[~holds])
        sizes = sizes[holds]
    return sizes, np.sort(np.concatenate(others))


def _holds(condition: Open, name: str, sizes: Array) -> Array:
    """Python's integers are many times slower than NumPy's, so they serve only where those could overflow."""
    may_overflow = max(map(_ceiling, condition.gaps())) > np.iinfo(sizes.dtype).max
    exact_sizes = sizes.astype(object) if may_overflow else sizes
    return np.asarray(condition.holds({name: exact_sizes}), bool)


def _ceiling(size: Formula) -> int:
    """A number that nothing exceeds while the formula is worked out for a surveyed size."""
    total = 1
    for monomial, coefficient in terms_of(size).items():
        factors = [2 * sum(map(_ceiling, atom.operands)) or LARGEST_SURVEYED for atom in monomial]
        total += abs(coefficient) * math.prod(factors)
    return total


def _period(size: Formula) -> int:
    """After how many steps of a name the formula has grown evenly: the total stride."""
    period = 1
    for atom in size.atoms if isinstance(size, Symbol) else ():
        period = math.lcm(period, _stride(atom) * math.lcm(*map(_period, atom.operands)))
    return period


def _numbers(size: Formula) -> Iterator[int]:
    """The constants that say where the formula bends or changes its sign."""
    yield abs(terms_of(size).get((), 0))
    for atom in size.atoms if isinstance(size, Symbol) else ():
        stride = _stride(atom)
        for operand in atom.operands:
            yield from (number // stride for number in _numbers(operand))


def _stride(atom: Atom) -> int:
    return atom.divisor if isinstance(atom, Quotient) and isinstance(atom.divisor, int) else 1


def _pattern(fits: Array, stride: int) -> AcceptedSizes:
    """`fits` is by size from 1 on, and its second half repeats with a period that divides the stride."""
    tail = fits[len(fits) // 2 :]
    divisors = (number for number in range(1, len(tail)) if stride % number == 0)
    period = next((number for number in divisors if np.array_equal(tail[number:], tail[:-number])), len(tail))
    sizes = np.arange(1, len(fits) + 1)
    remainders = np.sort(sizes[-period:][fits[-period:]] % period)
    misfits = sizes[fits != np.isin(sizes % period, remainders)]
    start = int(misfits.max(initial=0)) + 1
    small = sizes[fits & (sizes < start)]
    return AcceptedSizes(tuple(small.tolist()), start, period, tuple(remainders.tolist()))


def _runs(numbers: Iterable[int]) -> list[tuple[int, int]]:
    runs: list[tuple[int, int]] = []
    for number in numbers:
        runs.append((runs.pop()[0] if runs and runs[-1][1] == number - 1 else number, number))
    return runs


def _span(first: str, last: str) -> str:
    return first if first == last else f"{first} to {last}"
