"""What is done to a graph as a whole, before its nodes are traced."""

from nncc.interpreter import bounded_folding
from nncc.ir import ops
from nncc.ir.graph import Graph
from nncc.native.kernels.dots import byte_type
from nncc.native.target import Target
from nncc.passes.constants import fold_constants
from nncc.passes.expansion import expand
from nncc.passes.quantized import is_quantized
from nncc.passes.quantized.signs import with_bytes_as

_WITH_SEVERAL_RESULTS = (ops.DynamicQuantize, ops.Recurrent)
"""They are expanded here, since `decompose` gives one result."""


@bounded_folding()
def prepared(graph: Graph, target: Target) -> Graph:
    if any(isinstance(node.op, _WITH_SEVERAL_RESULTS) for node in graph.all_nodes()):
        graph = fold_constants(expand(graph, keep=lambda node: not isinstance(node.op, _WITH_SEVERAL_RESULTS)))
    return with_bytes_as(graph, byte_type(target)) if is_quantized(graph) else graph
