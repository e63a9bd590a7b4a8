"""Which of a graph's values are channels-first pictures, and the graph with such ends turned channels-last."""

from nncc.errors import InputError
from nncc.interpreter import fold
from nncc.ir import compose, ops
from nncc.ir.builder import Builder
from nncc.ir.graph import Graph, Node, Value
from nncc.ir.layouts import channels_first, channels_last
from nncc.ir.rebuild import inline

LAYOUTS = ("source", "nhwc")
_KEEPING_AXES = (
    ops.Elementwise,
    ops.Quantizing,
    ops.Identity,
    ops.Concat,
    ops.Pad,
    ops.Slice,
    ops.Resize,
    ops.Reduce,
    ops.Softmax,
    ops.ArgMax,
    ops.Tile,
)
_READING_CHANNELS = (ops.Windowed, ops.BatchNorm, ops.Lrn)


def channels_first_values(graph: Graph) -> set[Value]:
    """What a window slides over or gives, and what is tied to that by ops that leave the axes where they are."""
    found = {value for node in graph.nodes if _reads_channels(node) for value in (node.inputs[0], node.outputs[0])}
    for node in (*reversed(graph.nodes), *graph.nodes) * 2:
        if isinstance(node.op, _KEEPING_AXES) and not _reads_channels(node):
            rank = len(node.outputs[0].shape or ())
            tied = [
                value
                for value in (*node.inputs, node.outputs[0])
                if value.data is None and len(value.shape or ()) == rank
            ]
            found.update(tied if found.intersection(tied) else ())
    # A pixel shuffle at the end splits the channels and merges them with the rows and the columns.
    found.update(value for value in graph.outputs if _is_shuffled(value, found))
    return {value for value in found if len(value.shape or ()) > 2}


def _reads_channels(node: Node) -> bool:
    return isinstance(getattr(node.op, "op", node.op), _READING_CHANNELS)


def _is_shuffled(value: Value, pictures: set[Value]) -> bool:
    before = value
    while (node := before.producer) and isinstance(node.op, (ops.Reshaping, ops.Transpose, *_KEEPING_AXES)):
        if isinstance(node.op, ops.Transpose) and len(node.op.perm) <= len(value.shape or ()):
            return False
        before = node.inputs[0]
        if before in pictures:
            return len(before.shape or ()) == len(value.shape or ())
    return False


def in_layout(graph: Graph, layout: str | None) -> Graph:
    if layout not in (None, *LAYOUTS):
        raise InputError(f"the layout must be {' or '.join(LAYOUTS)}, not {layout!r}")
    pictures = channels_first_values(graph) if layout == "nhwc" else set()
    if pictures.isdisjoint((*graph.inputs, *graph.outputs)):
        return graph
    b = Builder(fold, (value.name for value in (*graph.inputs, *graph.outputs)))
    operands = []
    for value in graph.inputs:
        shape = value.shape or ()
        if value in pictures:
            turned = b.input(value.name, value.tensor.with_shape([shape[axis] for axis in channels_last(len(shape))]))
            operands.append(compose.transpose(b, turned, *channels_first(len(shape))))
        else:
            operands.append(b.input(value.name, value.type))
    outputs = {}
    for value, result in zip(graph.outputs, inline(b, graph, operands), strict=True):
        outputs[value.name] = (
            compose.transpose(b, result, *channels_last(b.rank(result))) if value in pictures else result
        )
    return b.finish(outputs, graph.source, graph.description._replace(declared_shapes={}))
