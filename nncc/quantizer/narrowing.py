"""A graph whose weights are narrow, and whose activations stay as they are."""

from collections.abc import Collection, Sequence

from nncc.ir.builder import Builder
from nncc.ir.graph import Graph, Node, Value
from nncc.ir.rebuild import keep_moved, rebuild
from nncc.passes.dead_code import pruned
from nncc.passes.subgraphs import enters_subgraphs
from nncc.quantizer.weights import NARROWINGS, learned_by

_LEAST_WEIGHTS = 64


@enters_subgraphs
def with_narrow_weights(graph: Graph, form: str, kept: Collection[str]) -> Graph:
    """`kept` names the layers that stay in float."""
    narrowed: dict[tuple[Value, int], Value] = {}

    def visit(b: Builder, node: Node, operands: tuple[Value, ...]) -> Sequence[Value]:
        weights = learned_by(node)
        if weights and weights.data.size >= _LEAST_WEIGHTS and node.place.name not in kept:
            stored = operands[weights.place]
            if (stored, weights.axis) not in narrowed:
                with b.layer(node.place):
                    narrowed[stored, weights.axis] = NARROWINGS[form](b, weights, stored.name)
            operands = (*operands[: weights.place], narrowed[stored, weights.axis], *operands[weights.place + 1 :])
        return keep_moved(b, node, operands)

    return pruned(rebuild(Builder(reserved=graph.names()), graph, visit))
