"""Rewrites that move Transposes toward the outputs until they meet and cancel, as around channels-last layers."""

from dataclasses import replace

import numpy as np

from nncc.ir import ops
from nncc.ir.builder import Builder
from nncc.ir.graph import Node, Value
from nncc.ir.layouts import channels_last, inverse
from nncc.ir.ops import Transpose
from nncc.passes.driver import Rewriter, rewrite

Perm = tuple[int, ...]


@rewrite
def merge_transposes(b: Rewriter, op: Transpose, node: Node) -> Value | None:
    second = op.perm
    if (found := _transposed(node.inputs[0])) is None:
        return node.inputs[0] if second == tuple(range(len(second))) else None
    return _transpose(b, found[0], tuple(found[1][axis] for axis in second))


@rewrite
def sink_below_elementwise(
    b: Rewriter,
    op: ops.Unary | ops.Binary | ops.Compare | ops.Select | ops.Cast | ops.Requantize | ops.Concat,
    node: Node,
) -> Value | None:
    perms = {found[1] for value in node.inputs if (found := _transposed(value))}
    if len(perms) != 1:
        return None
    (perm,) = perms
    if any(value.shape is None or len(value.shape) > len(perm) for value in node.inputs):
        return None
    others = [value for value in node.inputs if not value.is_constant and value.shape and not _transposed(value)]
    # Other operands get the inverse. That must only ever go one way, or two rewrites would undo each other.
    if others and (len(perm) < 4 or perm != channels_last(len(perm))):
        return None
    op = replace(op, axis=perm[op.axis]) if isinstance(op, ops.Concat) else op
    return _transpose(b, b.apply(op, *(_untransposed(b, value, perm) for value in node.inputs)), perm)


@rewrite
def sink_below_axes_attribute(b: Rewriter, op: ops.Softmax | ops.Resize, node: Node) -> Value | None:
    if (found := _transposed(node.inputs[0])) is None:
        return None
    x, perm = found
    op = replace(op, axes=tuple(perm[axis] for axis in op.axes))
    return _transpose(b, b.apply(op, x, *node.inputs[1:]), perm)


@rewrite
def sink_below_axes_operand(b: Rewriter, op: ops.Pad | ops.Slice | ops.Reduce, node: Node) -> Value | None:
    found = _transposed(node.inputs[0])
    if found is None or len(node.inputs) < 2 or not node.inputs[1].is_constant:
        return None
    x, perm = found
    axes = [perm[axis] for axis in node.inputs[1].tensor.contents or ()]
    result = b.apply(op, x, axes, *node.inputs[2:])
    if isinstance(op, ops.Reduce) and not op.keep_axes:
        kept = [axis for axis in perm if axis not in axes]
        perm = tuple(map(sorted(kept).index, kept))
    return _transpose(b, result, perm)


def _transposed(value: Value) -> tuple[Value, Perm] | None:
    match value.producer:
        case Node(op=Transpose(perm), inputs=[x]):
            return x, perm
    return None


def _transpose(b: Builder, x: Value, perm: Perm) -> Value:
    return x if perm == tuple(range(len(perm))) else b.apply(Transpose(perm), x)


def _untransposed(b: Builder, value: Value, perm: Perm) -> Value:
    if found := _transposed(value):
        return found[0]
    missing = list(range(len(perm) - b.rank(value)))
    if not value.shape:
        return value
    if value.is_constant and value.data is not None:
        moved = np.expand_dims(value.data, missing).transpose(inverse(perm))
        return b.constant(np.ascontiguousarray(moved), name=b.fresh_name(value.name))
    return _transpose(b, b.apply(ops.Unsqueeze(), value, missing) if missing else value, inverse(perm))


REWRITES = (merge_transposes, sink_below_elementwise, sink_below_axes_attribute, sink_below_axes_operand)
