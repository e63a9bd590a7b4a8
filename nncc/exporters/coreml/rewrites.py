"""Composes what Core ML lacks."""

from nncc.exporters import rewrites as shared
from nncc.exporters.preparation import has_constant_settings
from nncc.ir import compose, ops
from nncc.ir.dims import is_static
from nncc.ir.graph import Node, Value
from nncc.ir.ops import Coordinates, PadMode
from nncc.ir.resampling import resize_taps
from nncc.passes.driver import Rewriter, rewrite


@rewrite
def compose_pad(b: Rewriter, op: ops.Pad, node: Node) -> Value | None:
    if op.mode is PadMode.CONSTANT or not has_constant_settings(node):
        return None
    return None if _is_native_border(b, op, node) else shared.pad_by_gathering(b, op, node)


def _is_native_border(b: Rewriter, op: ops.Pad, node: Node) -> bool:
    """Core ML reflects and replicates only the last two axes, and has no other mode. Nothing on Linux checks that."""
    x = node.inputs[0]
    rank = b.rank(x)
    if rank < 3 or op.mode not in (PadMode.REFLECT, PadMode.EDGE):
        return False
    for axis, pair in enumerate(op.amounts(node) or ()):
        if not any(pair):
            continue
        if axis < rank - 2 or max(pair) >= x.tensor.sizes[axis]:
            return False
    return True


@rewrite
def resize_by_gathering(b: Rewriter, op: ops.Resize, node: Node) -> Value | None:
    """Core ML's own resizing has other coordinates, which nothing on Linux can check. Weighted gathers are exact."""
    x, target = node.inputs[:2]
    if target.data is None or not is_static(x.shape) or op.coordinates is Coordinates.TF_CROP_AND_RESIZE:
        return None
    return shared.gathered(b, op, x, resize_taps(op, x.shape, target.data)) if shared.can_be_gathered(op, x) else None


@rewrite
def log_of_softmax(b: Rewriter, op: ops.Softmax, node: Node) -> Value | None:
    return compose.softmax(b, op, node.inputs[0]) if op.log else None


@rewrite
def vector_as_column(b: Rewriter, op: ops.MatMul, node: Node) -> Value | None:
    """coremltools cannot infer the type of a product with a vector on the right."""
    x, y = node.inputs
    if y.tensor.rank != 1:
        return None
    column = compose.unsqueeze(b, y, -1)
    return compose.squeeze(b, b.apply(op, x, column), -1)


REWRITES = (
    shared.crop_by_slicing,
    compose_pad,
    resize_by_gathering,
    log_of_softmax,
    vector_as_column,
    shared.round_pool_down,
    shared.softmax_over_one_axis,
    shared.spell_out_near_zero_forms,
)
