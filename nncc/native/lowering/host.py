"""Steps that the interpreter does, and the handing over of values that only it can read."""

from collections.abc import Sequence
from dataclasses import replace

from nncc.ir.dims import Symbol
from nncc.ir.graph import Graph, Node, Value
from nncc.native.lowering.layers import maps
from nncc.native.lowering.placement import Placement
from nncc.native.lowering.schedule import Schedule
from nncc.native.numbers import Variable, equal, product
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
    names = {
        name: value for value in reversed(made) for size in value.shape or () if (name := variables.new_name(size))
    }
    revealing = set(names.values())
    outputs = tuple(value for value in made if value in revealing or placement.is_read_outside(value, own))

    step = Host(Graph(inputs, tuple(map(_unwrapped, nodes)), outputs), list(map(placement.held, inputs)), [])
    schedule.append(step)
    index = len(schedule.steps)
    sizes = schedule.learn(names)
    for value in outputs:
        buffer = Buffer(Region.HOST, 0, schedule.new_base())
        if value.shape is None:
            step.results.append((buffer, []))
            placement.put(value, buffer)
            continue
        shape = variables.shape(value)
        buffer.nbytes = product(shape) * value.dtype.itemsize
        found = []
        for size, number in zip(value.shape, shape, strict=True):
            name = size.name if isinstance(size, Symbol) else None
            if name and names.pop(name, None):
                found.append(variables[name])
            else:  # generated code must be able to trust the plan's size
                found.append(Variable("found", 0, index))
                sizes.variables.append(found[-1])
                schedule.require(equal(found[-1].number, number))
        view = View.dense(buffer, shape, dtype=value.dtype)
        step.results.append((view, found))
        placement.put(value, view)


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
