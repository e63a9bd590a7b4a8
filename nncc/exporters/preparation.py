"""What an exporter does to a graph, and asks of it, before it writes any node."""

from collections.abc import Sequence

from nncc.errors import UnsupportedError, quoted
from nncc.interpreter import bounded_folding
from nncc.interpreter.folding import is_narrow_weight
from nncc.ir.dims import describe, is_static
from nncc.ir.graph import Graph, Node, Value
from nncc.ir.ops import Cast
from nncc.passes import optimize
from nncc.passes.constants import fold_constants
from nncc.passes.driver import Rewrite, Rewriter, apply_rewrites, rewrite
from nncc.passes.expansion import expand


def prepared(graph: Graph, rewrites: Sequence[Rewrite]) -> Graph:
    graph.require_weights()
    return fold_constants(apply_rewrites(fold_constants(graph), rewrites))


@bounded_folding()
def in_plain_ops(graph: Graph) -> Graph:
    """Optimised for a format that has only floats, and none of the newer composites. Narrow weights are widened."""

    def is_plain(node: Node) -> bool:
        return node.op.format_version == 1

    return optimize(apply_rewrites(expand(graph, keep=is_plain), [_widen_halves]), for_export=True)


@rewrite
def _widen_halves(b: Rewriter, op: Cast, node: Node) -> Value | None:
    weights = node.inputs[0].data
    return b.constant(weights, op.to) if weights is not None and is_narrow_weight(weights) else None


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
