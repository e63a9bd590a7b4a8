"""Brings a float graph to the layers that will be quantised."""

from collections.abc import Collection

import numpy as np

from nncc.errors import InputError, quoted, suggestion
from nncc.ir import ops
from nncc.ir.graph import Graph, Node, Value
from nncc.ir.ops import Binary
from nncc.ir.padding import Window
from nncc.ir.types import FLOAT32
from nncc.passes import optimize
from nncc.passes.driver import Rewriter, apply_rewrites, rewrite
from nncc.passes.halves import compute_in_float32
from nncc.passes.transformer.gelu import raise_gelu
from nncc.passes.weights import per_channel


def prepared(graph: Graph, *, for_integers: bool) -> Graph:
    graph.require_weights()
    graph = optimize(compute_in_float32(graph), for_export=True)
    if not for_integers:
        return graph
    return optimize(apply_rewrites(graph, [raise_gelu, batch_norm_as_conv, scale_as_conv]), for_export=True)


@rewrite
def batch_norm_as_conv(b: Rewriter, op: ops.BatchNorm, node: Node) -> Value | None:
    """A depthwise convolution has a scale for each channel, and rounds once."""
    x, *parameters = node.inputs
    arrays = [value.data for value in parameters if value.data is not None]
    if len(arrays) != len(parameters) or x.tensor.rank != 4 or x.dtype != FLOAT32:
        return None
    gain, shift = (np.asarray(part, FLOAT32) for part in op.as_affine(*arrays))
    return b.apply(ops.Conv(Window((1, 1)), len(gain)), x, gain.reshape(-1, 1, 1, 1), shift)


@rewrite
def scale_as_conv(b: Rewriter, op: Binary, node: Node) -> Value | None:
    x, constant = node.inputs
    if op is not Binary.MUL or x.tensor.rank != 4 or x.dtype != FLOAT32 or constant.number is not None:
        return None
    gain = per_channel(constant, x)
    return (
        None
        if gain is None
        else b.apply(ops.Conv(Window((1, 1)), len(gain)), x, gain.astype(FLOAT32).reshape(-1, 1, 1, 1))
    )


def kept_layers(source: Graph, graph: Graph, names: Collection[str]) -> set[str]:
    """The layers of the prepared graph that have these names, or whose results have."""
    layers = {value.name: node.place.name for node in graph.all_nodes() for value in node.outputs}
    layers |= {name: name for name in layers.values()}
    for name in (name for name in names if name not in layers):
        if any(name == node.place.name for node in source.all_nodes()):
            raise InputError(f"layer {quoted(name)} has been folded into a neighbour; keep that one in float")
        raise InputError(f"there is no layer {quoted(str(name))} to keep in float{suggestion(str(name), layers)}")
    return {layers[name] for name in names}
