"""Passes over quantised graphs. None moves a rounding or widens stored weights."""

from nncc.ir.graph import Graph
from nncc.ir.ops import Quantizing
from nncc.passes.driver import apply_rewrites
from nncc.passes.quantized import fusing, hoisting, tables


def compute_in_integers(graph: Graph) -> Graph:
    """Each stage waits for the one before, which may have a better use for a node."""
    if is_quantized(graph):
        for rewrites in ((*hoisting.REWRITES, fusing.fuse_quantizers), (fusing.sum_in_integers,), tables.REWRITES):
            graph = apply_rewrites(graph, rewrites)
    return graph


def is_quantized(graph: Graph) -> bool:
    return any(isinstance(node.op, Quantizing) for node in graph.all_nodes())
