"""Rewrites that drop what changes nothing."""

from nncc.ir.dims import is_static
from nncc.ir.graph import Node, Value
from nncc.ir.ops import Binary, Broadcast, Cast, Concat, Flatten, Identity, Pad, Reshape, Squeeze, Unsqueeze
from nncc.passes.driver import Rewriter, rewrite


@rewrite
def drop_copy(b: Rewriter, op: Identity | Cast | Concat, node: Node) -> Value | None:
    x, *others = node.inputs
    return x if not others and x.dtype == node.output.dtype else None


@rewrite
def drop_empty_pad(b: Rewriter, op: Pad, node: Node) -> Value | None:
    amounts = [value.data for value in node.inputs[2:4] if value.is_constant]
    return node.inputs[0] if len(amounts) == 2 and not any(a is None or a.any() for a in amounts) else None


@rewrite
def drop_same_shape(b: Rewriter, op: Reshape | Flatten | Broadcast, node: Node) -> Value | None:
    x = node.inputs[0]
    if not is_static(x.shape) or x.shape != node.output.shape:
        return None
    b.pinned = True
    return x


@rewrite
def merge_reshapes(b: Rewriter, op: Reshape, node: Node) -> Value | None:
    match op, node.inputs[0].producer:
        case Reshape(copy_zeros), Node(op=Reshape() | Flatten() | Squeeze() | Unsqueeze(), inputs=[x, *_]):
            shape = node.inputs[1]
            if not copy_zeros or (shape.is_constant and shape.data is not None and shape.data.all()):
                return b.apply(op, x, shape)
    return None


@rewrite
def drop_neutral_number(b: Rewriter, op: Binary, node: Node) -> Value | None:
    x, number = node.inputs
    if op in (Binary.MUL, Binary.DIV, Binary.POW) and number.is_constant and number.data is not None:
        fits = number.shape == () or (number.shape == (1,) and bool(x.tensor.rank))
        return x if fits and number.data.item() == 1 else None
    return None


REWRITES = (drop_copy, drop_empty_pad, drop_same_shape, merge_reshapes, drop_neutral_number)
