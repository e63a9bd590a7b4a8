"""Turns a node into those that lowering has code for."""

from nncc.ir import ops
from nncc.ir.graph import Node, Value
from nncc.native.tracing import composites, indexing, movement, resizing, windows
from nncc.native.tracing.draft import Draft


def decompose(b: Draft, node: Node) -> Value | None:
    """What becomes of the node's result, or None if it stays as it is. May raise `NoKernelError`."""
    x = node.inputs[0]
    match op := node.op:
        case ops.Elementwise():
            return movement.with_plain_broadcasts(b, node, own_axes=0)
        case ops.MatMul():
            return movement.with_plain_broadcasts(b, node, own_axes=2)
        case ops.Reshaping():
            return b.reshaped(x, node.output.shape or ())
        case ops.Broadcast():
            return movement.broadcast(b, node)
        case ops.Slice():
            return movement.sliced(b, node)
        case ops.Pad():
            return movement.padded(b, op, node)
        case ops.Tile():
            return movement.tiled(b, node)
        case ops.Gather() | ops.GatherElements() | ops.GatherNd() | ops.ScatterElements() | ops.ScatterNd():
            return indexing.indexed(b, op, node)
        case ops.Range():
            return indexing.counted(b, node)
        case ops.ArgMax():
            return indexing.best_index(b, op, x)
        case ops.Conv():
            return windows.convolution(b, op, node)
        case ops.ConvTranspose():
            return windows.transposed_convolution(b, op, node)
        case ops.Pool():
            return windows.pool(b, op, node)
        case ops.Resize():
            return resizing.resized(b, op, node)
        case ops.Softmax():
            return composites.softmax(b, op, x)
        case ops.BatchNorm():
            return composites.batch_norm(b, op, *node.inputs)
        case ops.Lrn():
            return composites.lrn(b, op, x)
    return None
