"""The types of the values that a loop carries from trip to trip."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import TypeAlias, TypeVar

from nncc.ir.types import OptionalType, Type, either, without_contents, without_shape

Made = TypeVar("Made")
Attempt: TypeAlias = Callable[[Sequence[Type]], tuple[Made, Sequence[Type]]]
"""Makes a loop's body for states of the given types. Gives it, and the states' types after a trip."""

_DEEPEST_SHAPED = 5
"""Each loop may double the attempts of the loops inside it, so the states of deeper ones get no shape."""

_depth = ContextVar("depth", default=0)


def settled(first: Sequence[Type], attempt: Attempt[Made]) -> Made:
    """Makes a loop's body for ever looser types of its states, until the types that it gives back fit them."""
    depth = _depth.get() + 1
    loosen = without_contents if depth <= _DEEPEST_SHAPED else without_shape
    states = list(map(loosen, first))
    token = _depth.set(depth)
    try:
        while True:
            made, later = attempt(states)
            looser = [_covering(state, type) for state, type in zip(states, later, strict=True)]
            if looser == states:
                return made
            states = looser
    finally:
        _depth.reset(token)


def after_any_trip(first: Type, later: Type) -> Type:
    """The type of a state when the loop ends, which may be before its first trip."""
    if not isinstance(later, OptionalType):
        first = without_option(first)
    return either(first, later)


def without_option(type: Type) -> Type:
    return type.element if isinstance(type, OptionalType) else type


def _covering(state: Type, later: Type) -> Type:
    # A state that starts out as an optional may be a plain value from then on.
    if isinstance(state, OptionalType) and not isinstance(later, OptionalType):
        later = OptionalType(later)
    return either(state, later)
