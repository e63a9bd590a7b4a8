"""Steps that the interpreter does, and the handing over of values that only it can read."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from nncc.ir.dims import Symbol
from nncc.ir.graph import Graph, Node, Value
from nncc.native.lowering.layers import maps
from nncc.native.lowering.placement import Placement
from nncc.native.lowering.schedule import Schedule
from nncc.native.lowering.variables import Variables
from nncc.native.numbers import Number, Variable, equal
from nncc.native.plan import Held, Host
from nncc.native.tracing.primitives import OnHost
from nncc.native.views import Buffer, Region, View


def interpret(schedule: Schedule, placement: Placement, nodes: Sequence[Node]) -> None:
    """One step for all the nodes, and one that learns or checks the sizes of their results."""
    variables = schedule.variables
    own = set(nodes)
    made = dict.fromkeys(value for node in nodes for value in node.outputs)
    read = dict.fromkeys(value for node in nodes for value in node.inputs)
    inputs = tuple(value for value in read if value not in made and value.data is None)
    names = _new_names(variables, made)
    revealing = set(names.values())
    outputs = tuple(value for value in made if value in revealing or placement.is_read_outside(value, own))

    step = Host(Graph(inputs, tuple(map(_unwrapped, nodes)), outputs), list(map(placement.held, inputs)), [])
    schedule.append(step)
    index = len(schedule.steps)
    schedule.learn(names)
    for value in outputs:
        buffer = Buffer(Region.HOST, 0, schedule.new_base())
        if value.shape is None:
            step.results.append((buffer, []))
            placement.put(value, buffer)
            continue
        view = View.dense(buffer, variables.shape(value), dtype=value.dtype)
        buffer.nbytes = view.size * value.dtype.itemsize
        found = []
        for size, number in zip(value.shape, view.shape, strict=True):
            name = size.name if isinstance(size, Symbol) else None
            is_learnt_here = name and names.pop(name, None)
            found.append(variables[name] if name and is_learnt_here else _checked(schedule, index, number))
        step.results.append((view, found))
        placement.put(value, view)


def _new_names(variables: Variables, values: Iterable[Value]) -> dict[str, Value]:
    """Each with the first value that has it as a size."""
    names: dict[str, Value] = {}
    for value in values:
        for name in filter(None, map(variables.new_name, value.shape or ())):
            names.setdefault(name, value)
    return names


def _checked(schedule: Schedule, step: int, planned: Number) -> Variable:
    """For a size that the interpreter finds. Generated code must be able to trust the plan's."""
    found = Variable("found", 0, step)
    schedule.sizes_at(step).variables.append(found)
    schedule.require(equal(found.number, planned))
    return found


def _unwrapped(node: Node) -> Node:
    assert isinstance(node.op, OnHost)
    return replace(node, op=node.op.op)


def deliver(schedule: Schedule, moves: Sequence[tuple[Value, Held, Held]]) -> None:
    """Each move has a value, where it lies, and where it is to go."""
    objects = [(value, source, target) for value, source, target in moves if isinstance(target, Buffer)]
    if objects:
        values = tuple(Value(value.name, value.type) for value, _, _ in objects)
        sources = [source for _, source, _ in objects]
        schedule.append(Host(Graph(values, (), values), sources, [(target, []) for _, _, target in objects]))
    for _, source, target in moves:
        if isinstance(target, View):
            assert isinstance(source, View)
            maps.copy(schedule, source, target)
