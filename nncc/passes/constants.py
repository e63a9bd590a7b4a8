"""Constant folding: results that were worked out while the graph was built become constants."""

from collections.abc import Sequence

from nncc.interpreter import fold
from nncc.ir.builder import Builder
from nncc.ir.graph import Graph, Node, Value
from nncc.ir.rebuild import keep, rebuild
from nncc.passes.dead_code import pruned
from nncc.passes.subgraphs import enters_subgraphs


@enters_subgraphs
def fold_constants(graph: Graph) -> Graph:
    return pruned(rebuild(Builder(fold), graph, _folded))


def _folded(b: Builder, node: Node, operands: tuple[Value, ...]) -> Sequence[Value]:
    known = [(value.name, value.data) for value in node.outputs if value.data is not None]
    if len(known) < len(node.outputs):
        return keep(b, node, operands)
    # A known result of an unknown operand comes from that operand's sizes.
    b.pinned |= any(value.data is None for value in operands)
    return [b.constant(data, name=name) for name, data in known]
