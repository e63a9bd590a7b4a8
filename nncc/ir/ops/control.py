"""Control flow. A subgraph sees nothing of the graph around it: what it captures is passed as operands."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from nncc.errors import ShapeError
from nncc.ir import guards
from nncc.ir.dims import (
    UNKNOWN,
    Condition,
    Dim,
    all_of,
    any_of,
    at_least,
    at_most,
    chosen,
    describe,
    equal,
    most,
    usually,
)
from nncc.ir.graph import Graph, Node, Value
from nncc.ir.names import Names
from nncc.ir.op import Op
from nncc.ir.ops.shaping import Identity
from nncc.ir.states import after_any_trip, settled, without_option
from nncc.ir.types import BOOL, TensorType, Type, contradicts, either, with_sizes, without_contents

Retype: TypeAlias = Callable[[Graph, Sequence[Type]], Graph]
"""Types a subgraph anew, for inputs of the given types."""


class Control(Op, family=True):
    """Holds subgraphs. Its type rule reads their outputs, so they must have been typed for its operands."""

    takes_only_tensors = False
    folds = False

    def typed_for(self, retype: Retype, *operands: Any, **named: Any) -> Control:
        raise NotImplementedError


@dataclass(frozen=True)
class If(Control):
    """Runs one of two graphs on the operands after the condition."""

    then: Graph
    otherwise: Graph
    size_operands = (0,)

    def infer(self, condition: Type, *captured: Type) -> tuple[Type, ...]:
        flag = _flag(condition)
        then = _results(self.then, captured)
        otherwise = _results(self.otherwise, captured)
        if len(then) != len(otherwise):
            raise ShapeError(f"one branch gives {len(then)} results and the other {len(otherwise)}")
        merge = functools.partial(either, merge=functools.partial(chosen, flag))
        merged = tuple(map(merge, then, otherwise))
        takes_then = guards.assume(at_least(flag, 1))
        if takes_then is not None:
            return tuple(then if takes_then else otherwise)
        if _failure(self.then) or _failure(self.otherwise):
            # Known contents would be folded, and the failure with them.
            return tuple(map(without_contents, otherwise if _failure(self.then) else then))
        return merged

    def typed_for(self, retype: Retype, condition: Type, *captured: Type) -> If:
        takes_then = guards.assume(at_least(_flag(condition), 1))
        then, then_needs = _typed_if_reached(self.then, lambda: retype(self.then, captured), captured)
        otherwise, other_needs = _typed_if_reached(self.otherwise, lambda: retype(self.otherwise, captured), captured)
        if takes_then is None:
            needs = _needs_of_either(then_needs, other_needs)
        else:
            needs = then_needs if takes_then else other_needs
        for need in needs:
            guards.require(need, lambda: _failure(otherwise if takes_then is False else then))
        return If(then, otherwise)


@dataclass(frozen=True)
class Loop(Control):
    """Runs `body` at most `trips` times, while the condition holds.

    The body takes (trip, condition, carried..., captured...) and gives (condition, carried..., stacked...).
    The results are the carried values after the last trip, then each stacked value of all trips, along a new axis 0.
    """

    body: Graph
    carried: int

    def infer(self, trips: Type, condition: Type, *operands: Type) -> tuple[Type, ...]:
        counters = self._counters(trips, condition, operands)
        again, *results = _results(self.body, [*counters, *operands])
        _scalar(again, "b", "the body's condition")
        later = operands if _failure(self.body) else results
        carried = list(map(after_any_trip, operands, later[: self.carried]))
        for declared, type in zip(self.body.inputs[2:], carried, strict=False):
            _check_operand(declared.type, type)
        count = self.trip_count(trips, condition)
        stacked = [_stacked(type, count) for type in results[self.carried :]]
        return (*carried, *stacked)

    def typed_for(self, retype: Retype, trips: Type, condition: Type, *operands: Type) -> Loop:
        counters = self._counters(trips, condition, operands)
        first, captured = operands[: self.carried], operands[self.carried :]

        def attempt(states: Sequence[Type]) -> tuple[Graph, list[Type]]:
            body = retype(self.body, [*counters, *states, *captured])
            return body, _output_types(body)[1 : 1 + self.carried]

        inputs = [*counters, *map(without_contents, first), *captured]
        body, needs = _typed_if_reached(self.body, lambda: settled(first, attempt), inputs)
        never_runs = any_of(at_most(_single(trips), 0), equal(_single(condition), 0))
        for need in needs:
            guards.require(any_of(never_runs, need), lambda: _failure(body))
        # If it may be skipped, whether the body fits is a case of its own.
        is_in_doubt = never_runs is not False and not _failure(body)
        if is_in_doubt and guards.assume(all_of(*needs)) is False:
            body = failing("the body does not fit its operands", body.inputs, _output_types(body))
        return Loop(body, self.carried)

    def trip_count(self, trips: Type, condition: Type) -> Dim:
        """Known only if the condition can never end the loop."""
        if _failure(self.body):
            return 0  # or it gives nothing at all
        again = without_identities(self.body.outputs[0])
        goes_on = again is self.body.inputs[1] or again.number == 1
        return most(_single(trips), 0) if goes_on and _single(condition) == 1 else UNKNOWN

    def _counters(self, trips: Type, condition: Type, operands: Sequence[Type]) -> list[Type]:
        """The types of the body's first two inputs."""
        count = _scalar(trips, "i", "the trip count")
        _flag(condition)
        if not 0 <= self.carried <= min(len(operands), len(self.body.outputs) - 1):
            raise ShapeError(f"the body does not carry {self.carried} values")
        return [count.with_shape(()), TensorType(BOOL, ())]


@dataclass(frozen=True)
class Fail(Op):
    """Stands for a subgraph that is ill-typed, which is a fault only if it is run."""

    message: str
    types: tuple[Type, ...]
    takes_only_tensors = False
    folds = False

    def infer(self) -> tuple[Type, ...]:
        return self.types


def failing(message: str, inputs: Sequence[Value], results: Sequence[Type]) -> Graph:
    """A subgraph that raises when it is run. It holds only for the sizes that did not fit, so it is pinned."""
    types = tuple(with_sizes(type, _if_fixed) for type in results)
    node = Node(Fail(message, types), (), ())
    names = Names(value.name for value in inputs)
    node.outputs = tuple(Value(names.numbered("failed"), type, node) for type in types)
    return Graph(tuple(inputs), (node,), node.outputs, pinned=True)


def without_identities(value: Value) -> Value:
    while value.producer is not None and isinstance(value.producer.op, Identity):
        value = value.producer.inputs[0]
    return value


def _if_fixed(size: Dim) -> Dim:
    return size if isinstance(size, int) else UNKNOWN


def _failure(graph: Graph) -> str:
    """The message, if the graph stands for an ill-typed one."""
    match graph.nodes:
        case [Node(op=Fail(message))]:
            return message
    return ""


def _typed_if_reached(old: Graph, make: Callable[[], Graph], inputs: Sequence[Type]) -> tuple[Graph, list[Condition]]:
    """A subgraph that may never run, typed anew, and what it needs in order to run."""
    _check_count(old, inputs)
    with guards.branch() as needs:
        try:
            graph = make()
        except ShapeError as error:
            values = [Value(value.name, type) for value, type in zip(old.inputs, inputs, strict=True)]
            graph = failing(str(error), values, _output_types(old))
    return graph, [False] if _failure(graph) else needs


def _needs_of_either(first: list[Condition], second: list[Condition]) -> list[Condition]:
    """What both branches need, and then the rest of what one or the other does."""
    shared = set(first) & set(second)
    common = [need for need in first if need in shared]
    first_rest = [need for need in first if need not in shared]
    second_rest = [need for need in second if need not in shared]
    return [*common, any_of(all_of(*first_rest), all_of(*second_rest))]


def _scalar(operand: Type, kind: str, role: str) -> TensorType:
    if not isinstance(operand, TensorType):
        raise ShapeError(f"{role} must be a tensor")
    operand.require(kind, role)
    shape = operand.shape or ()
    ones = (1,) * len(shape)
    guards.require_equal(shape, ones, lambda: f"{role} must be a single value, but its shape is {describe(shape)}")
    return operand


def _flag(condition: Type) -> Dim:
    return _single(_scalar(condition, "b", "the condition"))


def _single(operand: Type) -> Dim:
    element: Dim = operand.single if isinstance(operand, TensorType) else UNKNOWN
    return element


def _results(graph: Graph, operands: Sequence[Type]) -> list[Type]:
    _check_count(graph, operands)
    for declared, given in zip(graph.inputs, operands, strict=True):
        _check_operand(declared.type, given)
    return _output_types(graph)


def _output_types(graph: Graph) -> list[Type]:
    return [value.type for value in graph.outputs]


def _check_count(graph: Graph, operands: Sequence[Type]) -> None:
    if len(graph.inputs) != len(operands):
        raise ShapeError(f"the subgraph takes {len(graph.inputs)} values, but is given {len(operands)}")


def _check_operand(declared: Type, given: Type) -> None:
    if contradicts(without_option(declared), without_option(given)):
        raise ShapeError("a value that goes into the subgraph does not have the type that the subgraph declares")


def _stacked(type: Type, count: Dim) -> TensorType:
    if not isinstance(type, TensorType):
        raise ShapeError("only tensors can be stacked over the trips of a loop")
    if type.shape is None:
        return type.with_shape(None)
    sizes = type.shape
    # Without a trip, the body may not fit its operands, and then its formulas mean nothing.
    if not guards.are_recorded() and at_least(count, 1) is not True:
        sizes = tuple(size if isinstance(size, int) else usually(size) for size in sizes)
    return type.with_shape((count, *sizes))
