"""Branches and loops. A branch that the inputs decide is inlined, and all others become blocks."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from nncc.errors import ShapeError
from nncc.ir import guards, ops
from nncc.ir.dims import UNKNOWN, Dim, Symbol, any_of, at_least, equal, is_exact, is_static, most, named
from nncc.ir.graph import Graph, Node, Value
from nncc.ir.states import settled
from nncc.ir.types import BOOL, OptionalType, TensorType, Type, either, with_sizes
from nncc.native.tracing.draft import NoKernelError, insist, shape_of
from nncc.native.tracing.primitives import Block, Branch, Carried, Repeat

if TYPE_CHECKING:
    from nncc.native.tracing.tracer import Tracer


def trace(outer: Tracer, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
    if isinstance(node.op, ops.If):
        return _branch(outer, node.op, operands)
    assert isinstance(node.op, ops.Loop)
    try:
        return _LoopTracer(outer, node.op, operands).results()
    except ShapeError:  # which is a fault only if the body runs
        raise NoKernelError from None


def _branch(outer: Tracer, op: ops.If, operands: Sequence[Value]) -> Sequence[Value]:
    condition, *captured = operands
    flag = outer.single(condition)
    takes_then = guards.assume(at_least(flag, 1)) if _is_made_of(flag, outer.context.early) else None
    if takes_then is not None:
        return outer.inline(op.then if takes_then else op.otherwise, captured)
    known = set(outer.context.names)
    then, otherwise = (_if_it_fits(outer.inner(), graph, captured) for graph in (op.then, op.otherwise))
    blocks = [block for block in (then, otherwise) if block]
    if not blocks:
        raise NoKernelError

    def merged_size(size: Dim) -> Dim:
        return size if _is_made_of(size, known) else named(outer.context.new_name())

    results = []
    for first, second in zip(blocks[0].results, blocks[-1].results, strict=True):
        type = either(first.type, second.type)
        merge = merged_size if isinstance(type, TensorType) else _if_fixed
        results.append(Value(outer.fresh_name(), with_sizes(type, merge)))
    read = dict.fromkeys(value for block in blocks for value in block.outer_values())
    outer.append(Node(Branch(flag, then, otherwise), tuple(read), tuple(results), outer.origin))
    return results


def _if_it_fits(tracer: Tracer, graph: Graph, operands: Sequence[Value]) -> Block | None:
    with contextlib.suppress(ShapeError):
        if not any(isinstance(node.op, ops.Fail) for node in graph.nodes):
            return tracer.block(tracer.inline(graph, operands))
    return None


class _LoopTracer:
    """The body is traced until its states have names for all the sizes that it changes."""

    def __init__(self, outer: Tracer, op: ops.Loop, operands: Sequence[Value]) -> None:
        self._outer = outer
        self._op = op
        self._trips, self._condition, *values = operands
        self._first, self._captured = values[: op.carried], values[op.carried :]
        if any(isinstance(value.type, OptionalType) for value in (*self._first, *op.body.outputs)):
            raise NoKernelError
        self._new_name = outer.context.new_name
        self._limit = outer.single(self._trips)
        self._starts = outer.single(self._condition)
        self._known = set(outer.context.names)
        self._trip = self._new_name("trip")
        self._sizes: list[Carried] = []

    def results(self) -> list[Value]:
        body, states, outputs = settled([value.type for value in self._first], self._attempt)
        with guards.apart() as left:
            condition, *later = outputs
            going = self._carried(self._new_name("going"), self._starts, body.single(condition))
            trip = self._carried(self._trip, 0, named(self._trip) + 1)
            finals = list(map(self._final_type, states, self._first, later))
            items = [self._item_type(value) for value in later[len(states) :]]
        body.keep(left, owner="")
        is_counted = going.first == going.following == 1 and is_exact(self._trips.tensor.single)
        count = most(self._limit, 0) if is_counted else named(trip.last_name)
        if not all(is_static(item.shape) for item in items):
            self._needs_a_trip(count)
        stacks = [item.with_shape((count, *(item.shape or ()))) for item in items]
        results = [Value(self._outer.fresh_name(), type) for type in (*finals, *stacks)]

        op = Repeat(body.block(later), tuple(states), self._limit, trip, going, tuple(self._sizes))
        read = dict.fromkeys(value for value in op.body.outer_values() if value not in states)
        self._outer.append(Node(op, (*self._first, *read), tuple(results), self._outer.origin))
        return results

    def _needs_a_trip(self, count: Dim) -> None:
        """Without one, the body may not fit its operands, and then its formulas mean nothing."""
        if _is_made_of(count, self._outer.context.early):
            insist(at_least(count, 1))
        else:
            guards.require(at_least(count, 1), lambda: "the loop has no trips")

    def _attempt(self, types: Sequence[Type]) -> tuple[tuple[Tracer, list[Value], list[Value]], list[Type]]:
        body = self._outer.inner()
        states = [Value(body.fresh_name("state"), self._with_names(type)) for type in types]
        counter = body.numbers([named(self._trip)], (), self._trips.dtype)
        outputs = body.inline(self._op.body, [counter, body.constant(True, BOOL), *states, *self._captured])
        return (body, states, outputs), [value.type for value in outputs[1 : 1 + len(states)]]

    def _with_names(self, type: Type) -> Type:
        if not isinstance(type, TensorType):
            return type
        return with_sizes(type, lambda size: size if is_exact(size) else named(self._new_name()))

    def _final_type(self, state: Value, first: Value, later: Value) -> Type:
        if state.shape is None:
            return with_sizes(state.type, _if_fixed)
        sizes = list(state.shape)
        for axis, size in enumerate(state.shape):
            if isinstance(size, Symbol) and size.name and size.name not in self._known:
                sizes[axis] = self._last_of(size.name, shape_of(first)[axis], shape_of(later)[axis])
        return state.tensor.with_shape(sizes)

    def _item_type(self, item: Value) -> TensorType:
        if item.shape is None:
            raise NoKernelError
        return item.tensor.with_shape(map(self._item_size, item.shape))

    def _item_size(self, size: Dim) -> Dim:
        if _is_made_of(size, self._known):
            return size
        earlier = self._new_name()
        is_alike = any_of(equal(named(self._trip), 0), equal(named(earlier), size))
        if is_alike is UNKNOWN:
            raise NoKernelError
        guards.require(is_alike, lambda: "the trips give results of different shapes")
        return self._last_of(earlier, 0, size)

    def _last_of(self, name: str, first: Dim, following: Dim) -> Dim:
        self._sizes.append(self._carried(name, first, following))
        return named(self._sizes[-1].last_name)

    def _carried(self, name: str, first: Dim, following: Dim) -> Carried:
        return Carried(name, first, following, self._new_name())


def _is_made_of(size: Dim, names: Collection[str]) -> bool:
    return is_exact(size) and (not isinstance(size, Symbol) or all(name in names for name in size.names))


def _if_fixed(size: Dim) -> Dim:
    return size if isinstance(size, int) else UNKNOWN
