"""Takes a model's variables out of its graph: for a stream, as more inputs and outputs, and otherwise for good."""

from collections.abc import Sequence
from dataclasses import replace

from nncc.errors import ModelError, printable, quoted
from nncc.ir import ops
from nncc.ir.builder import Builder
from nncc.ir.graph import Graph, Node, Value
from nncc.ir.rebuild import keep, rebuild
from nncc.ir.types import Array
from nncc.passes.dead_code import pruned
from nncc.watching import warn


def with_variables_as_ends(graph: Graph) -> tuple[Graph, list[Array]]:
    """The variables become the last inputs, and likewise the last outputs. Also gives their first values."""
    if not _has_variables(graph):
        return graph, []
    graph = pruned(graph)
    written = {node.op.name for node in graph.nodes if isinstance(node.op, ops.Remember)}
    firsts: dict[str, Array] = {}
    lasts: dict[str, Value] = {}

    def visit(b: Builder, node: Node, operands: tuple[Value, ...]) -> Sequence[Value]:
        match node.op:
            case ops.Recall(name) if name in written:
                if operands[0].data is None or name in firsts:
                    raise ModelError(f"the variable {quoted(name)} needs one first value, which is a constant")
                firsts[name] = operands[0].data
                operands = (b.input(b.fresh_name(f"{name}.before"), node.output.type),)
            case ops.Remember(name):
                lasts[name] = b.named(b.apply(ops.Identity(), *operands), b.fresh_name(f"{name}.after"))
                return [lasts[name]]
        return _without_memory(b, node, operands)

    opened = rebuild(Builder(reserved=graph.names()), graph, visit)
    return replace(opened, outputs=(*opened.outputs, *map(lasts.__getitem__, firsts))), list(firsts.values())


def without_variables(graph: Graph, product: str) -> Graph:
    """For a `product` that keeps nothing between calls."""
    if not _has_variables(graph):
        return graph
    if any(isinstance(node.op, ops.Remember) for node in pruned(graph).nodes):
        warn(printable(f"{graph.source} has a state, but in {product} every call starts from its first value"))
    return pruned(rebuild(Builder(reserved=graph.names()), graph, _without_memory))


def _has_variables(graph: Graph) -> bool:
    return any(isinstance(node.op, ops.Recall | ops.Remember) for node in graph.nodes)


def _without_memory(b: Builder, node: Node, operands: tuple[Value, ...]) -> Sequence[Value]:
    if isinstance(node.op, ops.Recall | ops.Remember):
        return [b.named(b.apply(ops.Identity(), *operands), node.output.name)]
    return keep(b, node, operands)
