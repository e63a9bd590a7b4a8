"""Builds subgraphs, and the Ifs and Loops that hold them."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from nncc.errors import ShapeError
from nncc.ir import compose
from nncc.ir.builder import Builder
from nncc.ir.graph import Graph, Value
from nncc.ir.ops import Gather, If, Loop
from nncc.ir.ops.control import failing
from nncc.ir.states import settled
from nncc.ir.types import BOOL, TensorType, Type


class Body(Builder):
    """The builder of a subgraph, which passes in what it reads from the graph around it."""

    def __init__(self, outer: Builder, reserved: Sequence[str] = ()) -> None:
        super().__init__(outer.fold, reserved)
        self.origin = outer.origin
        self._outer = outer
        self.captured: dict[Value, Value] = {}

    def capture(self, value: Value) -> Value:
        if value not in self.captured:
            name = self.fresh_name(value.name)
            if value.data is None:
                self.captured[value] = self.input(name, value.type)
            else:
                self.captured[value] = self.constant(value.data, name=name)
                self.pinned |= not value.is_constant  # it may have been worked out from an input's sizes
        return self.captured[value]

    def reach(self, value: Value, owner: Builder) -> Value:
        """A value of this builder's or of any that lies around it."""
        if owner is self:
            return value
        if isinstance(self._outer, Body):
            value = self._outer.reach(value, owner)
        return self.capture(value)

    @property
    def operands(self) -> list[Value]:
        return [value for value in self.captured if value.data is None]


Values: TypeAlias = Sequence[Value]

Way: TypeAlias = Callable[[Body], Values]
"""One branch."""

Step: TypeAlias = Callable[[Body, Values, Values], tuple[Values, Values]]
"""From the states and this step's items, to the new states and this step's results."""

Trip: TypeAlias = Callable[[Body, Value, Value, Values], tuple[Value, Values, Values]]
"""From the trip's number, the condition and the carried values, to the condition, those values and the results."""


def loop(
    b: Builder, trip: Trip, trips: Value, going: Value, carried: Values, reserved: Sequence[str] = ()
) -> tuple[Value, ...]:
    def attempt(states: Sequence[Type]) -> tuple[tuple[Body, Graph], list[Type]]:
        body = Body(b, reserved)
        counter = body.input(body.fresh_name("trip"), trips.tensor.with_shape(()))
        condition = body.input(body.fresh_name("going"), TensorType(BOOL, ()))
        before = [body.input(body.fresh_name("state"), type) for type in states]
        again, after, results = trip(body, counter, condition, before)
        graph = body.finish([again, *after, *results])
        return (body, graph), [value.type for value in after]

    body, graph = settled([value.type for value in carried], attempt)
    return b.apply_many(Loop(graph, len(carried)), trips, going, *carried, *body.operands)


def scan(b: Builder, step: Step, states: Values, sequences: Values, reserved: Sequence[str] = ()) -> tuple[Value, ...]:
    """Walks along axis 0 of the sequences. Gives the last states, then the stacked results."""

    def trip(body: Body, index: Value, going: Value, before: Values) -> tuple[Value, Values, Values]:
        items = [body.apply(Gather(), body.capture(sequence), index) for sequence in sequences]
        return going, *step(body, before, items)

    trips = compose.scalar(b, compose.size(b, sequences[0], 0))
    return loop(b, trip, trips, b.constant(True, BOOL), states, reserved)


def either_way(
    b: Builder, condition: Value, then: Way, otherwise: Way, reserved: Sequence[str] = ()
) -> Sequence[Value]:
    built = [_branch(b, way, reserved) for way in (then, otherwise)]
    sound = next((results for _, results in built if not isinstance(results, ShapeError)), built[0][1])
    if isinstance(sound, ShapeError):
        raise sound
    operands = list(dict.fromkeys(value for body, _ in built for value in body.operands))
    graphs = []
    for body, results in built:
        body.inputs = list(map(body.capture, operands))
        if isinstance(results, ShapeError):
            graphs.append(failing(str(results), body.inputs, [value.type for value in sound]))
        else:
            graphs.append(body.finish(results))
    return b.apply_many(If(*graphs), condition, *operands)


def _branch(b: Builder, way: Way, reserved: Sequence[str]) -> tuple[Body, Sequence[Value] | ShapeError]:
    """An ill-typed branch is a fault only if it is taken."""
    body = Body(b, reserved)
    try:
        return body, way(body)
    except ShapeError as error:
        return Body(b), error
