"""Rewrites that drop what changes nothing."""

from nncc.ir.dims import is_static
from nncc.ir.graph import Node, Value
from nncc.ir.ops import Binary, Broadcast, Cast, Concat, Flatten, Identity, Pad, Reshape, Reshaping
from nncc.passes.driver import Rewriter, rewrite


@rewrite
def drop_copy(b: Rewriter, op: Identity | Cast | Concat, node: Node) -> Value | None:
    x, *others = node.inputs
    return x if not others and x.dtype == node.output.dtype else None


@rewrite
def drop_empty_pad(b: Rewriter, op: Pad, node: Node) -> Value | None:
    x, _, before, after, *_ = node.inputs
    is_empty = all(amounts.is_constant and not any(amounts.integers) for amounts in (before, after))
    return x if is_empty else None


@rewrite
def drop_same_shape(b: Rewriter, op: Reshape | Flatten | Broadcast, node: Node) -> Value | None:
    x = node.inputs[0]
    if not is_static(x.shape) or x.shape != node.output.shape:
        return None
    b.pinned = True
    return x


@rewrite
def merge_reshapes(b: Rewriter, op: Reshape, node: Node) -> Value | None:
    x, shape = node.inputs
    first = x.producer
    if first is None or not isinstance(first.op, Reshaping):
        return None
    # A 0 would copy its size from another input.
    may_copy = op.copy_zeros and not (shape.is_constant and all(shape.integers))
    return None if may_copy else b.apply(op, first.inputs[0], shape)


@rewrite
def drop_neutral_number(b: Rewriter, op: Binary, node: Node) -> Value | None:
    x, other = node.inputs
    is_one = other.is_constant and other.number == 1
    if not is_one or op not in (Binary.MUL, Binary.DIV, Binary.POW):
        return None
    # Even one number can broadcast the result to more axes.
    return x if b.rank(other) <= (x.tensor.rank or 0) else None


REWRITES = (drop_copy, drop_empty_pad, drop_same_shape, merge_reshapes, drop_neutral_number)
