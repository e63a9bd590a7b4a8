"""How a type rule asks about sizes that are free.

`require` states what the model needs. `assume` picks one of two legal cases. While a `recording` is open, both leave a
guard, and every type is exact wherever the guards hold. At other times nothing is assumed, so that no pass and no saved
file depends on an input's size; a formula may then describe the usual case, and is marked as not exact.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from nncc.errors import ShapeError
from nncc.ir.dims import UNKNOWN, Condition, Dim, Shape, at_least, bounds, equal, is_positive, usually, value_at
from nncc.ir.dims.conditions import Junction, Open, names_in

TYPICAL_SIZE = 256
"""Stands for a free size: larger than kernels and pads, and a multiple of the common total strides."""


@dataclass(frozen=True)
class Guard:
    """The types that were worked out after it hold only where the condition is `expected`."""

    condition: Open
    is_required: bool
    """If so, other sizes do not fit the model. If not, they may, with other types."""
    expected: bool = True


UNCHECKED = Guard(Junction((), needs_all=True), is_required=True)
"""Stands for a requirement that no formula states. Later types hold if it does, which nothing has checked."""


@dataclass
class Recording:
    known: Mapping[str, int]
    typical: Mapping[str, int]
    guards: dict[Guard, None] = field(default_factory=dict)
    """In the order in which they were met, each once."""
    branch_needs: list[Condition] | None = None


_recording: ContextVar[Recording | None] = ContextVar("recording", default=None)


@contextmanager
def recording(known: Mapping[str, int], typical: Mapping[str, int]) -> Iterator[Recording]:
    """Assumptions are made to hold at the `known` sizes, and where those do not decide, for large ones."""
    opened = Recording(known, typical)
    token = _recording.set(opened)
    try:
        yield opened
    finally:
        _recording.reset(token)


@contextmanager
def branch() -> Iterator[list[Condition]]:
    """For code that may never run. What it requires goes to the list, and leaves no guard."""
    needs: list[Condition] = []
    opened = _recording.get() or Recording({}, {})
    outer, opened.branch_needs = opened.branch_needs, needs
    try:
        yield needs
    finally:
        opened.branch_needs = outer


@contextmanager
def apart() -> Iterator[dict[Guard, None]]:
    """The guards that are left inside go to the dict, and not to the recording."""
    opened = _recording.get() or Recording({}, {})
    outer, opened.guards = opened.guards, {}
    try:
        yield opened.guards
    finally:
        opened.guards = outer


def leave(guards: Iterable[Guard]) -> None:
    if opened := _recording.get():
        opened.guards.update(dict.fromkeys(guards))


@contextmanager
def unrecorded() -> Iterator[None]:
    """Nothing is assumed inside."""
    token = _recording.set(None)
    try:
        yield
    finally:
        _recording.reset(token)


def are_recorded() -> bool:
    return _recording.get() is not None


def require(condition: Condition, problem: Callable[[], str]) -> None:
    """Raises `ShapeError` if the condition provably fails."""
    if condition is False:
        raise ShapeError(problem())
    opened = _recording.get()
    if condition is True or opened is None:
        return
    if condition is UNKNOWN:
        opened.guards[UNCHECKED] = None
    elif opened.branch_needs is None:
        opened.guards[Guard(condition, is_required=True)] = None
    else:
        opened.branch_needs.append(condition)


def require_equal(a: Shape | None, b: Shape | None, problem: Callable[[], str]) -> None:
    if a is not None and b is not None:
        require(len(a) == len(b), problem)
        for size, other in zip(a, b, strict=True):
            require(equal(size, other), problem)


def assume(condition: Condition) -> bool | None:
    """Whether the condition holds; None if it is open and cannot be recorded. State the usual case."""
    if isinstance(condition, bool):
        return condition
    opened = _recording.get()
    if condition is UNKNOWN or opened is None:
        return None
    if names_in(condition) <= opened.known.keys():
        answer = bool(condition.holds(opened.known))
    else:
        answer = condition.given(TYPICAL_SIZE) is not False
    opened.guards[Guard(condition, is_required=False, expected=answer)] = None
    return answer


def provided(condition: Condition, size: Dim, otherwise: Dim = UNKNOWN) -> Dim:
    """`size` where the condition holds, as it usually does."""
    answer = assume(condition)
    if answer is None:
        return usually(size)
    return size if answer else otherwise


def is_negative(size: Dim) -> Dim:
    """1 or 0. A formula forgets that it was once an axis's size, so the sign that it has for large inputs is usual."""
    answer = assume(at_least(size, 0))
    if answer is not None:
        return int(not answer)
    if size is UNKNOWN:
        return UNKNOWN
    low, high = bounds(size, TYPICAL_SIZE)
    if low < 0 <= high:
        return is_positive(-size)
    return usually(int(high < 0))


def typical(size: Dim) -> int:
    """A guess, for what only speed or a report depends on. It leaves no guard."""
    if size is UNKNOWN:
        return TYPICAL_SIZE
    if isinstance(size, int):
        return size
    opened = _recording.get() or Recording({}, {})
    sizes = {name: opened.typical.get(name, TYPICAL_SIZE) for name in size.names}
    return int(value_at(size, sizes))
