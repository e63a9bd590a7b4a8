"""Replaces composite ops by what they stand for."""

from collections.abc import Callable, Sequence

from nncc.interpreter import fold
from nncc.ir.builder import Builder
from nncc.ir.expansions import expansion, is_composite
from nncc.ir.graph import Graph, Node, Value
from nncc.ir.rebuild import keep_moved, rebuild
from nncc.passes.subgraphs import enters_subgraphs


@enters_subgraphs
def expand(graph: Graph, keep: Callable[[Node], bool]) -> Graph:
    """Until every composite that is left is one to `keep`."""

    def is_due(node: Node) -> bool:
        return is_composite(node.op) and not keep(node)

    def visit(b: Builder, node: Node, operands: tuple[Value, ...]) -> Sequence[Value]:
        if not is_due(node):
            return keep_moved(b, node, operands)
        with b.layer(node.place):
            pairs = zip(expansion(b, node.op, operands), node.outputs, strict=True)
            return [b.named(result, old.name) for result, old in pairs]

    while any(map(is_due, graph.nodes)):
        graph = rebuild(Builder(fold, graph.names()), graph, visit)
    return graph
