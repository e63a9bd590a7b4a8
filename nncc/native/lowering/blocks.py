"""Lowers a block: the stretches of nodes that have kernels, and the barriers between them."""

import functools
import itertools
from collections.abc import Collection, Sequence

from nncc.execution.image import Purpose
from nncc.ir.dims.conditions import names_in
from nncc.ir.graph import Graph, Node, Value
from nncc.ir.guards import Guard
from nncc.native.lowering import control, host
from nncc.native.lowering.groups import GroupLowering
from nncc.native.lowering.placement import Placement, Room
from nncc.native.lowering.schedule import Schedule
from nncc.native.lowering.variables import is_size
from nncc.native.plan import Held
from nncc.native.tracing.primitives import Barrier, Block, Branch, OnHost, Repeat, Reveal


class BlockLowering:
    def __init__(self, schedule: Schedule, held: dict[Value, Held], early: Collection[str]) -> None:
        """`held` has where the values of all blocks lie. The `early` names are known when a call begins."""
        self._schedule = schedule
        self._held = held
        self._early = early

    def lower(self, block: Block, rooms: Sequence[Room | None]) -> list[Held]:
        """Puts each result in its room, if it has one. Gives where the results were computed."""
        pairs = zip(block.results, rooms, strict=True)
        wanted = [(value, functools.cache(room)) for value, room in pairs if room]
        readers = Graph((), tuple(block.nodes), ()).readers()
        placement = Placement(self._schedule, self._held, readers, set(block.results), dict(reversed(wanted)))
        groups = GroupLowering(self._schedule, placement)
        for kind, nodes in itertools.groupby(block.nodes, _kind):
            if kind is OnHost:
                host.interpret(self._schedule, placement, list(nodes))
            elif kind is None:
                groups.add(list(nodes))
            else:
                for node in nodes:
                    self._barrier(node, placement)
        left = [(value, room) for value, room in wanted if placement.delivered.get(value) is not room]
        host.deliver(self._schedule, [(value, placement.held(value), room()) for value, room in left])
        for guard, owners in block.guards.items():
            self._guard(guard, owners)
        return list(map(placement.held, block.results))

    def _barrier(self, node: Node, placement: Placement) -> None:
        self._schedule.layer = node.place.name
        match op := node.op:
            case Reveal():
                self._reveal(op, node, placement)
            case Branch():
                results = control.branch(self._schedule, op, node, self.lower)
                self._held.update(zip(node.outputs, results, strict=True))
            case Repeat():
                results = control.repeat(self._schedule, op, node, placement, self.lower)
                self._held.update(zip(node.outputs, results, strict=True))

    def _reveal(self, op: Reveal, node: Node, placement: Placement) -> None:
        schedule = self._schedule
        listed = placement.view(node.inputs[0])
        index = len(schedule.steps)
        step = schedule.learn()
        for place, name in op.names.items():
            variable = schedule.variables.define(name, index, is_natural=op.highest is not None)
            variable.highest = None if op.highest is None else schedule.variables.number(op.highest)
            step.variables.append(variable)
            step.loads[variable] = listed.laid_out((), (), place * listed.strides[0]).address
            if op.guesser is not None:
                schedule.require(is_size(variable.number), Purpose.GUESS, [op.guesser])

    def _guard(self, guard: Guard, owners: Collection[str]) -> None:
        flag = self._schedule.variables.flag(guard.condition)
        holds = flag if guard.expected else 1 - flag
        if guard.is_required:
            self._schedule.require(holds)
        elif all(name in self._early for name in names_in(guard.condition)):
            self._schedule.require(holds, Purpose.CASE)
        else:
            self._schedule.require(holds, Purpose.GUESS, owners)


def _kind(node: Node) -> type | None:
    return type(node.op) if isinstance(node.op, Barrier) else None
