"""Composes what Core ML lacks."""

import functools

from nncc.exporters import rewrites as shared
from nncc.exporters.preparation import has_constant_settings
from nncc.ir import compose, ops
from nncc.ir.dims import is_static
from nncc.ir.graph import Node, Value
from nncc.ir.ops import Coordinates, Interpolation, PadMode
from nncc.ir.resampling import AxisTaps, resize_taps
from nncc.ir.types import FLOAT32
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
    is_nearest = op.interpolation is Interpolation.NEAREST
    if target.data is None or not is_static(x.shape) or op.coordinates is Coordinates.TF_CROP_AND_RESIZE:
        return None
    if x.dtype != FLOAT32 and not is_nearest:
        return None
    for taps in resize_taps(op, x.shape, target.data):
        gather = ops.Gather(taps.axis)
        terms = [b.apply(gather, x, cells) for cells in taps.cells.T]
        if not is_nearest:
            terms = _weighted(b, terms, taps)
        x = functools.reduce(b.add, terms)
    return x


def _weighted(b: Rewriter, terms: list[Value], taps: AxisTaps) -> list[Value]:
    products = []
    for term, column in zip(terms, taps.weights.T, strict=True):
        weights = b.constant(column, term.dtype)
        weights = compose.along(b, weights, taps.axis, b.rank(term))
        products.append(b.mul(term, weights))
    return products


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
