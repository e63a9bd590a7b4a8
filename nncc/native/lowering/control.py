"""Branches and loops as jumps."""

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

from nncc.ir.dims import Dim, Symbol
from nncc.ir.graph import Node, Value
from nncc.native.lowering import host
from nncc.native.lowering.layers import maps
from nncc.native.lowering.placement import Placement, Room
from nncc.native.lowering.schedule import Schedule
from nncc.native.numbers import less, most, product
from nncc.native.plan import Held, Jump, buffer_of
from nncc.native.tracing.primitives import Block, Branch, Repeat
from nncc.native.views import Buffer, Cells, Region, View

LowerBlock: TypeAlias = Callable[[Block, Sequence[Room | None]], list[Held]]


class _Store:
    """Memory for a value that several steps write by turns."""

    def __init__(self, schedule: Schedule, value: Value) -> None:
        self._schedule = schedule
        variables = schedule.variables
        if value.shape is None:
            self.buffer = Buffer(Region.HOST, 0, schedule.new_base())
        elif any(map(variables.new_name, value.shape)):
            self.buffer = Buffer(Region.GROWING, 0, schedule.new_base())
        else:
            shape = variables.shape(value)
            schedule.require_allowed(shape, value.dtype)
            self.buffer = schedule.temporary(shape, dtype=value.dtype).buffer

    def holding(self, value: Value) -> Held:
        if self.buffer.region is Region.HOST:
            return self.buffer
        return View.dense(self.buffer, self._schedule.variables.shape(value), dtype=value.dtype)

    def room_for(self, value: Value) -> Held:
        room = self.holding(value)
        return self._with_memory(room) if isinstance(room, View) else room

    def room_on_stack(self, item: Value, trip: str) -> View:
        variables = self._schedule.variables
        number = variables[trip].number
        shape = variables.shape(item)
        stack = self._with_memory(View.dense(self.buffer, (number + 1, *shape), dtype=item.dtype))
        return stack.sliced(0, Cells(number, 1)).laid_out(shape, stack.strides[1:])

    def _with_memory(self, view: View) -> View:
        if self.buffer.region is Region.GROWING:
            self._schedule.require_allowed(view.shape, view.dtype)
            self._schedule.need(self.buffer.base, product(view.shape) * view.dtype.itemsize)
        return view


def branch(schedule: Schedule, op: Branch, node: Node, lower: LowerBlock) -> list[Held]:
    variables = schedule.variables
    stores = [_Store(schedule, value) for value in node.outputs]
    to_otherwise = Jump(1 - variables.number(op.flag), results=[store.buffer for store in stores])
    schedule.append(to_otherwise)
    exits: list[tuple[Jump, dict[str, Dim]]] = []
    for block in (op.then, op.otherwise):
        to_otherwise.target = len(schedule.steps)
        with schedule.inner_scope():
            if block is None:
                schedule.require(0)
                continue
            pairs = zip(stores, block.results, strict=True)
            lower(block, [functools.partial(store.room_for, value) for store, value in pairs])
            exits.append((Jump(1), _new_sizes(schedule, node.outputs, block.results)))
            schedule.append(exits[-1][0])
    end = len(schedule.steps)
    schedule.learn(exits[0][1])
    for jump, sizes in exits:
        jump.target = end
        jump.assignments = {variables[name]: variables.number(size) for name, size in sizes.items()}
    for variable in exits[0][0].assignments:
        variable.highest = functools.reduce(most, (jump.assignments[variable] for jump, _ in exits))
    return list(map(_Store.holding, stores, node.outputs))


def _new_sizes(schedule: Schedule, merged: Sequence[Value], own: Sequence[Value]) -> dict[str, Dim]:
    """What one branch gives for each name that is new in the results."""
    sizes: dict[str, Dim] = {}
    for result, value in zip(merged, own, strict=True):
        for size, given in zip(result.shape or (), value.shape or (), strict=False):
            if isinstance(size, Symbol) and (name := schedule.variables.new_name(size)):
                sizes[name] = given
    return sizes


def repeat(schedule: Schedule, op: Repeat, node: Node, placement: Placement, lower: LowerBlock) -> list[Held]:
    variables = schedule.variables
    count = len(op.states)
    carried = op.trip, op.going, *op.sizes
    stores = [_Store(schedule, value) for value in (*op.states, *node.outputs[count:])]
    first_states = zip(node.inputs[:count], stores, strict=False)
    host.deliver(schedule, [(value, placement.held(value), store.room_for(value)) for value, store in first_states])
    entry = Jump(1, len(schedule.steps) + 1, results=[store.buffer for store in stores])
    schedule.append(entry)

    schedule.learn(number.name for number in carried)
    entry.assignments = {variables[number.name]: variables.number(number.first) for number in carried}
    goes_on = variables[op.going.name].number * less(variables[op.trip.name].number, variables.number(op.limit))
    leave = Jump(1 - goes_on)
    schedule.append(leave)

    for state, store in zip(op.states, stores, strict=False):
        placement.put(state, store.holding(state))
    with schedule.inner_scope():
        _trip(schedule, op, stores, lower)
        following = {variables[number.name]: variables.number(number.following) for number in carried}
        schedule.append(Jump(1, entry.target, following))

    leave.target = len(schedule.steps)
    schedule.learn(number.last_name for number in carried)
    for name in (op.trip.name, op.trip.last_name):
        variables[name].highest = most(variables.number(op.limit), 0)
    leave.assignments = {variables[number.last_name]: variables[number.name].number for number in carried}
    return list(map(_Store.holding, stores, node.outputs))


def _trip(schedule: Schedule, op: Repeat, stores: Sequence[_Store], lower: LowerBlock) -> None:
    """The states change only at the end, since the body may read them until then."""
    count = len(op.states)
    items = zip(op.body.results[count:], stores[count:], strict=True)
    rooms = [functools.partial(store.room_on_stack, item, op.trip.name) for item, store in items]
    layer = schedule.layer
    results = lower(op.body, [*[None] * count, *rooms])
    schedule.layer = layer
    old = {store.buffer for store in stores[:count]}
    moves = []
    for state, store, value, source in zip(op.states, stores, op.body.results, results, strict=False):
        if value is not state:
            is_in_the_way = isinstance(source, View) and buffer_of(source) in old
            moves.append((value, _aside(schedule, source) if is_in_the_way else source, store.room_for(value)))
    host.deliver(schedule, moves)


def _aside(schedule: Schedule, source: Held) -> View:
    assert isinstance(source, View)
    copy = schedule.temporary(source.shape, dtype=source.dtype)
    maps.copy(schedule, source, copy)
    return copy
