"""Which nodes only move or choose elements. These treat integers and the real numbers that they stand for alike."""

from collections.abc import Sequence

from nncc.ir import ops
from nncc.ir.graph import Node
from nncc.ir.ops import Binary, Reduction

_MOVE_THEIR_FIRST = (
    ops.Broadcast,
    ops.Gather,
    ops.GatherElements,
    ops.GatherNd,
    ops.Reshaping,
    ops.Slice,
    ops.Tile,
    ops.Transpose,
)
PAD_FILL = 4
"""The place of that operand."""


def picked_operands(node: Node) -> Sequence[int]:
    """The operands of which every element of the result is a copy, chosen by its place or by its order of size."""
    match node.op:
        case ops.Concat() | Binary.MAX | Binary.MIN:
            return range(len(node.inputs))
        case ops.Pad(ops.PadMode.CONSTANT):
            return (0, PAD_FILL) if len(node.inputs) > PAD_FILL else ()
        case ops.Pad():
            return (0, PAD_FILL)[: 1 + (len(node.inputs) > PAD_FILL)]
        case ops.Pool(ops.Pooling.MAX) | ops.Reduce(Reduction.MAX | Reduction.MIN):
            return (0,)
        case ops.Resize(interpolation=ops.Interpolation.NEAREST, coordinates=coordinates):
            return () if coordinates is ops.Coordinates.TF_CROP_AND_RESIZE else (0,)
    return (0,) if isinstance(node.op, _MOVE_THEIR_FIRST) else ()
