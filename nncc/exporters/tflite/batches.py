"""Leaves the batch free, where the operators for two batches show that this is right."""

import numpy as np

from nncc.exporters.tflite.tables import Operator, Subgraph, Tensor
from nncc.ir import ops
from nncc.ir.dims import Dim, exactly, is_static
from nncc.ir.graph import Graph, Node


def grows_evenly(graph: Graph) -> bool:
    """Whether two batches speak for all: each size is fixed or a multiple of the batch, which decides nothing."""
    batches = [value.tensor.shape[0] for value in graph.inputs if value.tensor.shape and not is_static(value.shape)]

    def is_even(size: Dim) -> bool:
        return isinstance(size, int) or any(isinstance(exactly(size) // batch, int) for batch in batches)

    are_even = (value.shape is not None and all(map(is_even, value.shape)) for value in graph.values())
    return all(are_even) and not any(map(_compares_free_sizes, graph.all_nodes()))


def _compares_free_sizes(node: Node) -> bool:
    if not isinstance(node.op, ops.Compare) or any(value.tensor.contents is None for value in node.inputs):
        return False
    return not is_static(node.output.tensor.contents)


def for_any_batch(of_two: Subgraph, of_three: Subgraph) -> Subgraph | None:
    """The first, restated for a batch of 1 that may be resized. None if more differs than sizes."""
    if len(of_two.operators) != len(of_three.operators) or len(of_two.tensors()) != len(of_three.tensors()):
        return None
    if not all(map(_unified, of_two.operators, of_three.operators)):
        return None
    for tensor, other in zip(of_two.tensors(), of_three.tensors(), strict=True):
        sizes = list(zip(tensor.shape, other.shape, strict=True))
        if any(two != three and 3 * two != 2 * three for two, three in sizes):
            return None
        tensor.free_axes = tuple(axis for axis, (two, three) in enumerate(sizes) if two != three)
        tensor.shape = tuple(two if two == three else three - two for two, three in sizes)
    return of_two


def _unified(operator: Operator, other: Operator) -> bool:
    """The one size of a RESHAPE that differs becomes -1."""
    if (operator.kind, operator.options, len(operator.inputs)) != (other.kind, other.options, len(other.inputs)):
        return False
    if operator.kind == "RESHAPE":
        own, others = operator.inputs[1].data, other.inputs[1].data
        if own is not None and others is not None and own.shape == others.shape and (own != others).sum() == 1:
            operator.inputs[1].data = other.inputs[1].data = np.where(own == others, own, -1)
    return all(map(_are_alike, [*operator.inputs, *operator.outputs], [*other.inputs, *other.outputs]))


def _are_alike(tensor: Tensor, other: Tensor) -> bool:
    if (tensor.dtype, len(tensor.shape)) != (other.dtype, len(other.shape)):
        return False
    if tensor.data is None or other.data is None:
        return tensor.data is other.data
    return tensor.data.tobytes() == other.data.tobytes()
