"""Passes that look at the whole graph: constant folding, common subexpressions, dead code and choosing outputs."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

from nncc.errors import InputError, ModelError, quoted, suggestion
from nncc.interpreter import fold
from nncc.ir.builder import Builder
from nncc.ir.graph import Graph, Node, Value
from nncc.ir.types import MAX_CONTENTS, TensorType


def needed_nodes(nodes: Sequence[Node], outputs: Iterable[Value]) -> list[Node]:
    needed, kept = set(outputs), []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.outputs):
            kept.append(node)
            needed.update(node.inputs)
    return kept[::-1]


def remove_dead_code(graph: Graph) -> Graph:
    return replace(graph, nodes=tuple(needed_nodes(graph.nodes, graph.outputs)))


def select_outputs(graph: Graph, names: Sequence[str]) -> Graph:
    """The part of the graph that computes the named values, with all the inputs."""
    values = {value.name: value for value in graph.values()}
    for name in names:
        if name not in values:
            raise InputError(f"there is no value {quoted(str(name))} to fetch{suggestion(str(name), values)}")
    if not names:
        raise InputError("outputs must name at least one value")
    return remove_dead_code(replace(graph, outputs=tuple(values[name] for name in dict.fromkeys(names))))


def fold_constants(graph: Graph) -> Graph:
    """Results that the builder has already worked out become constants."""
    b = _continuing(graph)
    values: dict[Value, Value] = {}
    for node in graph.nodes:
        if all(value.data is None for value in node.outputs):
            _carry_over(b, node, values)
            continue
        # A known result of an unknown operand comes from that operand's sizes.
        b.pinned |= any(value.data is None for value in node.inputs)
        for value in node.outputs:
            assert value.data is not None
            values[value] = Value(value.name, TensorType.of(value.data), data=value.data)
    return remove_dead_code(b.finish([values.get(value, value) for value in graph.outputs], graph.source))


def merge_common_subexpressions(graph: Graph) -> Graph:
    b, outputs = _continuing(graph), set(graph.outputs)
    values: dict[Value, Value] = {}
    seen: dict[Hashable, Node] = {}
    for node in graph.nodes:
        key = node.op, tuple(_identity(values.get(value, value)) for value in node.inputs)
        if node.op.folds and key in seen and outputs.isdisjoint(node.outputs):
            values.update(zip(node.outputs, seen[key].outputs, strict=True))
        else:
            seen[key] = _carry_over(b, node, values)
    return b.finish([values.get(value, value) for value in graph.outputs], graph.source)


def _identity(value: Value) -> Hashable:
    if value.is_constant and value.data is not None and value.data.size <= MAX_CONTENTS:
        return value.type, value.data.tobytes()
    return value


def _continuing(graph: Graph) -> Builder:
    b = Builder(fold)
    b.inputs, b.pinned = list(graph.inputs), graph.pinned
    return b


def _carry_over(b: Builder, node: Node, values: dict[Value, Value]) -> Node:
    operands = tuple(values.get(value, value) for value in node.inputs)
    copy = node if operands == node.inputs else b.copy_node(node, operands)
    values.update(zip(node.outputs, copy.outputs, strict=True))
    b.append(copy)
    return copy


def require_weights(graph: Graph) -> None:
    if not graph.has_weights:
        raise ModelError("the model has no weights; name its .caffemodel file with --weights (weights= in Python)")
