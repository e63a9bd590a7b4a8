"""Rewrites that move Transposes toward the outputs until they meet and cancel, as around channels-last layers."""

from dataclasses import replace

import numpy as np

from nncc.ir import compose, ops
from nncc.ir.builder import Builder
from nncc.ir.graph import Node, Value
from nncc.ir.layouts import channels_last, inverse
from nncc.ir.ops import Transpose
from nncc.passes.driver import Rewriter, rewrite

Perm = tuple[int, ...]


@rewrite
def merge_transposes(b: Rewriter, op: Transpose, node: Node) -> Value | None:
    (x,) = node.inputs
    found = _transposed(x)
    if found is None:
        return x if _is_identity(op.perm) else None
    source, first = found
    return _transpose(b, source, tuple(first[axis] for axis in op.perm))


@rewrite
def sink_below_elementwise(b: Rewriter, op: ops.Elementwise | ops.Concat | ops.Quantized, node: Node) -> Value | None:
    if isinstance(op, ops.Quantized) and not isinstance(op.op, ops.Binary | ops.Identity):
        return None
    perms = {found[1] for value in node.inputs if (found := _transposed(value))}
    if len(perms) != 1:
        return None
    (perm,) = perms
    if any(value.shape is None or len(value.shape) > len(perm) for value in node.inputs):
        return None
    # Other operands get the inverse. That must only ever go one way, or two rewrites would undo each other.
    if any(map(_needs_inverse, node.inputs)) and not _leads_to_channels_last(perm):
        return None
    sunk = replace(op, axis=perm[op.axis]) if isinstance(op, ops.Concat) else op
    operands = [_untransposed(b, value, perm) for value in node.inputs]
    return _transpose(b, b.apply(sunk, *operands), perm)


@rewrite
def sink_below_quantizer(b: Rewriter, op: ops.Quantize | ops.Dequantize, node: Node) -> Value | None:
    first, *settings = node.inputs
    found = _transposed(first)
    if found is None or op.block:
        return None
    x, perm = found
    sunk = op if op.axis is None else replace(op, axis=perm[op.axis % len(perm)])
    return _transpose(b, b.apply(sunk, x, *settings), perm)


@rewrite
def sink_below_axes_attribute(b: Rewriter, op: ops.Softmax | ops.Resize, node: Node) -> Value | None:
    first, *settings = node.inputs
    found = _transposed(first)
    if found is None:
        return None
    x, perm = found
    sunk = replace(op, axes=tuple(perm[axis] for axis in op.axes))
    return _transpose(b, b.apply(sunk, x, *settings), perm)


@rewrite
def sink_below_axes_operand(b: Rewriter, op: ops.Pad | ops.Slice | ops.Reduce, node: Node) -> Value | None:
    first, *settings = node.inputs
    found = _transposed(first)
    if found is None or not settings or not settings[0].is_constant:
        return None
    x, perm = found
    axes = [perm[axis] for axis in settings[0].integers]
    result = b.apply(op, x, axes, *settings[1:])
    if isinstance(op, ops.Reduce) and not op.keep_axes:
        kept = [axis for axis in perm if axis not in axes]
        perm = tuple(map(sorted(kept).index, kept))
    return _transpose(b, result, perm)


def _needs_inverse(value: Value) -> bool:
    """Whether the operand would get a Transpose of its own. A constant is moved ahead of time."""
    return bool(value.shape) and not value.is_constant and not _transposed(value)


def _is_identity(perm: Perm) -> bool:
    return perm == tuple(range(len(perm)))


def _leads_to_channels_last(perm: Perm) -> bool:
    """With fewer than four axes that permutation is its own inverse."""
    return len(perm) >= 4 and perm == channels_last(len(perm))


def _transposed(value: Value) -> tuple[Value, Perm] | None:
    match value.producer:
        case Node(op=Transpose(perm), inputs=[x]):
            return x, perm
    return None


def _transpose(b: Builder, x: Value, perm: Perm) -> Value:
    return x if _is_identity(perm) else b.apply(Transpose(perm), x)


def _untransposed(b: Builder, value: Value, perm: Perm) -> Value:
    """The operand in the layout that the others had before `perm`."""
    if found := _transposed(value):
        return found[0]
    if not value.shape:
        return value
    missing = tuple(range(len(perm) - len(value.shape)))
    if value.data is None or not value.is_constant:
        return _transpose(b, compose.unsqueeze(b, value, *missing), inverse(perm))
    moved = np.expand_dims(value.data, missing).transpose(inverse(perm))
    return b.constant(np.ascontiguousarray(moved), name=b.fresh_name(value.name))


REWRITES = (
    merge_transposes,
    sink_below_elementwise,
    sink_below_quantizer,
    sink_below_axes_attribute,
    sink_below_axes_operand,
)
