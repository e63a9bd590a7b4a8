"""The one walk that makes a new graph of an old one. Passes, ShapeInference and inlining are visitors of it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

from nncc.errors import located
from nncc.ir.builder import Builder, Fold
from nncc.ir.graph import Graph, Node, Value, subgraphs
from nncc.ir.op import Op, check_operand_count
from nncc.ir.ops import Control
from nncc.ir.types import Type

AnyBuilder = TypeVar("AnyBuilder", bound=Builder)

Visit: TypeAlias = Callable[[AnyBuilder, Node, tuple[Value, ...]], Sequence[Value]]
"""Is given an old node and what became of its operands. Adds what it likes, and gives what becomes of the results."""


def keep(b: Builder, node: Node, operands: tuple[Value, ...]) -> Sequence[Value]:
    """The visitor that changes nothing but the operands."""
    kept = node if operands == node.inputs else retyped(b, node, operands)
    b.append(kept)
    return kept.outputs


def keep_moved(b: Builder, node: Node, operands: tuple[Value, ...]) -> Sequence[Value]:
    """Likewise, but the node is typed anew only if the operands tell it anything new."""
    kept = moved(b, node, operands)
    b.append(kept)
    return kept.outputs


def rebuild(
    b: AnyBuilder, graph: Graph, visit: Visit[AnyBuilder] = keep, *, inputs: Sequence[Type] | None = None
) -> Graph:
    """With `inputs`, every node that depends on them is typed anew, also inside subgraphs."""
    b.pinned |= graph.pinned
    if inputs is None:
        b.inputs = list(graph.inputs)
    else:
        for value, type in zip(graph.inputs, inputs, strict=True):
            b.input(value.name, type)
    return b.finish(_walk(b, graph, b.inputs, visit), graph.source, graph.description)


def inline(b: Builder, graph: Graph, operands: Sequence[Value]) -> list[Value]:
    """Adds the nodes of another graph under fresh names, reading `operands` for its inputs. Gives its outputs."""
    constants = {
        value: b.constant(value.data, name=b.fresh_name(value.name))
        for value in graph.values()
        if value.is_constant and value.data is not None
    }

    def renamed(b: Builder, node: Node, operands: tuple[Value, ...]) -> Sequence[Value]:
        copy = retyped(b, node, [constants.get(value, value) for value in operands])
        for value in copy.outputs:
            value.name = b.fresh_name(value.name)
        b.append(copy)
        return copy.outputs

    b.pinned |= graph.pinned
    return [constants.get(value, value) for value in _walk(b, graph, operands, renamed)]


def moved(b: Builder, node: Node, operands: tuple[Value, ...]) -> Node:
    """The node on these operands, not yet in the graph. It is typed anew only if they tell it anything new."""
    if operands == node.inputs:
        return node
    if not all(map(_are_alike, operands, node.inputs)):
        return retyped(b, node, operands)
    copy = Node(node.op, operands, (), node.origin)
    copy.outputs = tuple([Value(old.name, old.type, copy, old.data) for old in node.outputs])
    return copy


def _are_alike(new: Value, old: Value) -> bool:
    if new.data is not old.data:
        return False
    if new.type is old.type:
        return True
    return new.type == old.type and getattr(new.type, "contents", None) == getattr(old.type, "contents", None)


def retyped(b: Builder, node: Node, operands: Sequence[Value]) -> Node:
    """A copy of the node on these operands, not yet in the graph."""
    with located(node.place):
        op = typed_for(node.op, [value.type for value in operands], b.fold)
        copy = b.make_node(op, operands, node.origin)
    for old, new in zip(node.outputs, copy.outputs, strict=True):
        new.name = old.name
    return copy


def typed_for(op: Op, operands: Sequence[Type], fold: Fold | None) -> Op:
    """The op with its subgraphs, if it has any, typed from these operands."""
    if not isinstance(op, Control):
        return op
    check_operand_count(op, len(operands))

    def retype(graph: Graph, inputs: Sequence[Type]) -> Graph:
        return rebuild(Builder(fold), graph, inputs=inputs)

    return op.typed_for(retype, *operands)


def with_subgraphs_changed(b: Builder, graph: Graph, change: Callable[[Graph], Graph]) -> Graph:
    """The graph with `change` applied to each branch and body that its own nodes hold."""

    def visit(b: Builder, node: Node, operands: tuple[Value, ...]) -> Sequence[Value]:
        op: Any = node.op
        changed = {name: change(subgraph) for name, subgraph in subgraphs(op).items()}
        if changed == subgraphs(op):
            return keep(b, node, operands)
        holder = replace(node, op=replace(op, **changed))
        copy = retyped(b, holder, operands)
        b.append(copy)
        return copy.outputs

    return rebuild(b, graph, visit) if graph.has_subgraphs else graph


def _walk(b: AnyBuilder, graph: Graph, inputs: Sequence[Value], visit: Visit[AnyBuilder]) -> list[Value]:
    values = dict(zip(graph.inputs, inputs, strict=True))
    for node in graph.nodes:
        # A constant is not listed, and stands for itself.
        operands = tuple(map(values.get, node.inputs, node.inputs))
        results = visit(b, node, operands)
        if results is not node.outputs:
            values.update(zip(node.outputs, results, strict=True))
    return [values.get(value, value) for value in graph.outputs]
