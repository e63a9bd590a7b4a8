"""What is done to a quantised graph as a whole, before its nodes are traced."""

from nncc.interpreter import bounded_folding
from nncc.ir import ops
from nncc.ir.graph import Graph, Node
from nncc.native.kernels.dots import byte_type
from nncc.native.target import Target
from nncc.passes.constants import fold_constants
from nncc.passes.expansion import expand
from nncc.passes.quantized import is_quantized
from nncc.passes.quantized.signs import with_bytes_as


@bounded_folding()
def prepared(graph: Graph, target: Target) -> Graph:
    if not is_quantized(graph):
        return graph
    return with_bytes_as(fold_constants(expand(graph, _stays)), byte_type(target))


def _stays(node: Node) -> bool:
    """Weights that are still dequantised here are read by float arithmetic, and are widened for it."""
    if isinstance(node.op, ops.Dequantize):
        return any(value.data is None for value in node.inputs)
    return not isinstance(node.op, ops.DynamicQuantize)
