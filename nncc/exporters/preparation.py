"""What an exporter does to a graph, and asks of it, before it writes any node."""

from collections.abc import Sequence

from nncc.errors import UnsupportedError, quoted
from nncc.interpreter import bounded_folding
from nncc.ir.dims import describe, is_static
from nncc.ir.graph import Graph, Node
from nncc.ir.ops import Quantizing
from nncc.passes import optimize
from nncc.passes.constants import fold_constants
from nncc.passes.driver import Rewrite, apply_rewrites
from nncc.passes.expansion import expand


def prepared(graph: Graph, rewrites: Sequence[Rewrite]) -> Graph:
    graph.require_weights()
    return fold_constants(apply_rewrites(fold_constants(graph), rewrites))


@bounded_folding()
def without_quantized_ops(graph: Graph) -> Graph:
    """Optimised for a format that has only floats. Quantised weights are widened."""
    return optimize(expand(graph, keep=lambda node: not isinstance(node.op, Quantizing)))


def require_fixed_sizes(graph: Graph, format: str) -> None:
    for value in graph.inputs:
        if not is_static(value.shape):
            raise UnsupportedError(
                f"{format} needs fixed sizes, but input {quoted(value.name)} has shape {describe(value.shape)};"
                " give them with --input-shape"
            )


def has_constant_settings(node: Node) -> bool:
    """Whether all operands but the first are known: the weights, the axes, the amounts."""
    return all(value.data is not None for value in node.inputs[1:])
