"""Turns nodes with free sizes into nodes with fixed ones, as far as what is known before the run allows."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nncc.errors import located
from nncc.interpreter import fold
from nncc.ir.builder import Builder
from nncc.ir.dims import is_static
from nncc.ir.graph import Node, Value
from nncc.ir.ops import Concat, Identity, If, Loop, Shape, Unsqueeze
from nncc.ir.rebuild import inline, retyped
from nncc.ir.types import MAX_CONTENTS, TensorType, kind_of

MOST_UNROLLED_NODES = 600
"""A longer loop is planned once, as a body, so that a new length stays cheap."""


@dataclass
class Specialized:
    ready: list[Node]
    """Typed with fixed sizes, but for the results of ops such as NonZero, which nothing here reads."""
    deferred: list[Node]
    """The given nodes that must wait for sizes that only the run reveals."""
    values: dict[Value, Value]
    """What became of each given value that does not wait."""


def specialize(
    nodes: Sequence[Node], known: Mapping[Value, Value], most_unrolled: float = MOST_UNROLLED_NODES
) -> Specialized:
    """`known` gives each input a value of fixed shape, or a constant. Decided branches and short loops are inlined."""
    builder, result = Builder(fold), Specialized([], [], dict(known))
    values, waiting, unsized = result.values, set[Value](), set[Value]()
    work = deque(nodes)
    while work:
        node = work.popleft()
        operands = [values.get(value, value) for value in node.inputs]
        blocked = not waiting.isdisjoint(node.inputs) or not unsized.isdisjoint(operands)
        if blocked or _lacks_sizes(node, operands):
            result.deferred.append(node)
            waiting.update(node.outputs)
        elif isinstance(node.op, Identity):
            values[node.output] = operands[0]
        elif inlined := _inlined(node, operands, most_unrolled):
            work.extendleft(reversed(inlined))
        else:
            copy = node if node.inputs == tuple(operands) and _is_sized(node) else retyped(builder, node, operands)
            if isinstance(node.op, Loop):
                copy.op = node.op  # its body is planned by itself, once for all the sizes that it meets
            if any(value.data is None for value in copy.outputs):
                result.ready.append(copy)
                unsized.update(value for value in copy.outputs if _has_free_size(value))
            for old, new in zip(node.outputs, copy.outputs, strict=True):
                values[old] = new if new.data is None else Value(new.name, new.type, data=new.data)
    return result


def deciding_inputs(nodes: Sequence[Node], inputs: Sequence[Value]) -> list[int]:
    """The inputs on whose contents a plan depends: size operands, and small integers that lead to one."""
    direct = {node.inputs[i] for node in nodes for i in node.op.size_operands if i < len(node.inputs)}
    leading = set(direct)
    for node in reversed(nodes):
        if not leading.isdisjoint(node.outputs) and all(map(_is_small_integer, node.inputs)):
            leading.update(node.inputs if not isinstance(node.op, Shape) else ())
    return [index for index, value in enumerate(inputs) if value in leading and isinstance(value.type, TensorType)]


def _is_small_integer(value: Value) -> bool:
    small = is_static(value.shape) and len(value.shape) <= 1 and sum(value.shape) <= MAX_CONTENTS
    return value.data is not None or (small and kind_of(value.dtype) != "f")


def _has_free_size(value: Value) -> bool:
    return isinstance(value.type, TensorType) and not is_static(value.shape)


def _is_sized(node: Node) -> bool:
    return all(is_static(value.shape) for value in node.outputs)


def _lacks_sizes(node: Node, operands: Sequence[Value]) -> bool:
    return any(index < len(operands) and operands[index].data is None for index in node.op.size_operands)


def _inlined(node: Node, operands: Sequence[Value], most_unrolled: float) -> list[Node] | None:
    if isinstance(node.op, If) and operands[0].data is not None and operands[0].data.size == 1:
        branch = node.op.then if operands[0].data.item() else node.op.otherwise
        return [*_aliases(node.inputs[1:], branch.inputs), *branch.nodes, *_aliases(branch.outputs, node.outputs)]
    if isinstance(node.op, Loop):
        trips = node.op.trip_count(operands[0].type, operands[1].type)
        if isinstance(trips, int) and 0 < trips * (len(node.op.body.nodes) + 1) <= most_unrolled:
            with located(node.place):
                return _unrolled(node, node.op, trips)
    return None


def _unrolled(node: Node, loop: Loop, trips: int) -> list[Node]:
    b = Builder()
    b.origin = node.origin
    carried, captured = node.inputs[2 : 2 + loop.carried], node.inputs[2 + loop.carried :]
    history = []
    for trip in range(trips):
        counters = b.constant(trip, node.inputs[0].dtype), b.constant(np.array(True))
        _, *results = inline(b, loop.body, [*counters, *carried, *captured])
        carried = tuple(results[: loop.carried])
        history.append([b.apply(Unsqueeze(), value, [0]) for value in results[loop.carried :]])
    stacked = [b.apply(Concat(0), *items) for items in zip(*history, strict=True)]
    return [*b.nodes, *_aliases([*carried, *stacked], node.outputs)]


def _aliases(sources: Sequence[Value], targets: Sequence[Value]) -> list[Node]:
    return [Node(Identity(), (source,), (target,)) for source, target in zip(sources, targets, strict=True)]
