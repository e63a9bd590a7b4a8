"""Merging nodes that apply one op to the same operands."""

from collections.abc import Hashable, Sequence

from nncc.interpreter import fold
from nncc.ir.builder import Builder
from nncc.ir.graph import Graph, Node, Value
from nncc.ir.rebuild import keep, rebuild
from nncc.passes.subgraphs import enters_subgraphs


@enters_subgraphs
def merge_common_subexpressions(graph: Graph) -> Graph:
    outputs = set(graph.outputs)
    results: dict[Hashable, Sequence[Value]] = {}

    def visit(b: Builder, node: Node, operands: tuple[Value, ...]) -> Sequence[Value]:
        key = node.op, *map(_identity, operands)
        # An output keeps its node, and with it its name.
        if not (node.op.folds and key in results and outputs.isdisjoint(node.outputs)):
            results[key] = keep(b, node, operands)
        return results[key]

    return rebuild(Builder(fold), graph, visit)


def _identity(value: Value) -> Hashable:
    """Exporters write a new constant for each axis or size, so small ones are compared by their bytes."""
    if value.data is not None and value.is_constant and value.tensor.is_small:
        return value.type, value.data.tobytes()
    return value
