"""Which sizes a free input axis accepts, from the conditions that ShapeInference records."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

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
from nncc.passes.size_patterns import AcceptedSizes

LARGEST_SURVEYED = 1 << 19
"""Conditions are worked out up to here at most, which takes in a text model's 131,072 positions."""

MOST_CASES = 32
"""How often the graph is typed for one axis. Each pool that an input is too small for makes one more case."""


def accepted_sizes(graph: Graph, usual: Guarded) -> dict[str, AcceptedSizes]:
    """For each free size, the values that the conditions on it alone accept."""
    guards = _guards_by_name(usual)
    return {name: _survey(graph, usual, name, guards[name]) for name in typical_sizes(graph.inputs)}


def joint_conditions(graph: Graph, usual: Guarded) -> list[Open]:
    """What the model requires of several free sizes together."""
    free = typical_sizes(graph.inputs).keys()
    conditions = (guard.condition.given(1) for guard in usual.guards if guard.is_required)
    required = dict.fromkeys(filter(is_open, conditions))
    of_inputs = [condition for condition in required if names_in(condition) <= free]
    joint = [condition for condition in of_inputs if len(names_in(condition)) > 1]
    # "a or b" says nothing new if a is required anyway.
    return [condition for condition in joint if required.keys().isdisjoint(alternatives(condition))]


def nearest_sizes(graph: Graph, shapes: Sequence[tuple[int, ...] | None]) -> str:
    """Advice for input shapes that do not fit: the nearest sizes that do, on each free axis that is at fault."""
    accepted = accepted_sizes(graph, infer_under_guards(graph, {}))
    advice = []
    for name, size in _given_sizes(graph, shapes).items():
        near = accepted[name].around(size)
        if near and size and size not in accepted[name]:  # 0 is not surveyed, and is usual for a past
            advice.append(f"{' or '.join(map(str, near))} for {printable(name)} (not {size})")
    return f"the nearest sizes that fit are {', and '.join(advice)}" if advice else ""


def _given_sizes(graph: Graph, shapes: Sequence[tuple[int, ...] | None]) -> dict[str, int]:
    given = {}
    for value, shape in zip(graph.inputs, shapes, strict=True):
        for size, number in zip(value.shape or (), shape or (), strict=False):
            if isinstance(size, Symbol) and size.name:
                given[size.name] = number
    return given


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
    return AcceptedSizes.of(fits, period)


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
        total += abs(coefficient) * math.prod(map(_atom_ceiling, monomial))
    return total


def _atom_ceiling(atom: Atom) -> int:
    if not atom.operands:
        return LARGEST_SURVEYED
    # A minimum or a maximum is worked out as one operand plus the difference of both.
    return 2 * sum(map(_ceiling, atom.operands))


def _period(size: Formula) -> int:
    """After how many steps of a name the formula has grown evenly: the total stride."""
    period = 1
    for atom in _atoms(size):
        inner = math.lcm(*map(_period, atom.operands))
        period = math.lcm(period, _stride(atom) * inner)
    return period


def _numbers(size: Formula) -> Iterator[int]:
    """The constants that say where the formula bends or changes its sign."""
    yield abs(terms_of(size).get((), 0))
    for atom in _atoms(size):
        stride = _stride(atom)
        for operand in atom.operands:
            yield from (number // stride for number in _numbers(operand))


def _atoms(size: Formula) -> list[Atom]:
    return size.atoms if isinstance(size, Symbol) else []


def _stride(atom: Atom) -> int:
    return atom.divisor if isinstance(atom, Quotient) and isinstance(atom.divisor, int) else 1
