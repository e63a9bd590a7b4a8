"""Rewrites that lift a Quantize above what only moves or chooses elements, which then works on integers."""

from dataclasses import replace

import numpy as np

from nncc.ir import ops
from nncc.ir.graph import Node, Value
from nncc.ir.ops import Binary, Unary
from nncc.ir.ops.quantized import ARITHMETIC, COLUMN_AXES
from nncc.ir.picking import PAD_FILL, picked_operands
from nncc.ir.types import FLOAT32, kind_of
from nncc.passes.driver import Rewriter, rewrite

_FURTHEST_LOOK = 8
_SCALES_THAT_LOSE_NOTHING = 1e-30, 1e30
"""Between these, 16 bits of steps are neither subnormal nor infinite in float32."""


@rewrite
def hoist_quantize(b: Rewriter, op: ops.Quantize, node: Node) -> Value | None:
    x, scale, zero = node.inputs
    mover = b.only_use(x)
    # Rounding keeps the order of numbers only if the scale is not negative, which is known of constants.
    if mover is None or op.axis is not None or scale.data is None or not _follows_integers(b, x, _FURTHEST_LOOK):
        return None
    b.origin = mover.origin
    mover = _with_zero_stated(b, mover)
    picked = picked_operands(mover)
    if not picked:
        return None
    operands = [b.apply(op, value, scale, zero) if i in picked else value for i, value in enumerate(mover.inputs)]
    return b.apply(mover.op, *operands)


def _with_zero_stated(b: Rewriter, node: Node) -> Node:
    """The 0 of a Relu or a Pad has to be quantised too."""
    if node.op is Unary.RELU or (node.op == ops.Pad(ops.PadMode.CONSTANT) and len(node.inputs) <= PAD_FILL):
        op = Binary.MAX if node.op is Unary.RELU else node.op
        return replace(node, op=op, inputs=(*node.inputs, b.constant(0, node.output.dtype)))
    return node


def _follows_integers(b: Rewriter, value: Value, steps_left: int) -> bool:
    """Whether a Quantize would end up beside a Dequantize, or beside arithmetic on one.

    Only a float operand of that arithmetic can bring a NaN, which has no step anyway.
    """
    node = value.producer
    if node is None or not steps_left:
        return value.number is not None and not np.isnan(value.number)
    if isinstance(node.op, ops.Dequantize):
        return True
    if type(node.op) in COLUMN_AXES or node.op in ARITHMETIC:
        return any(operand.producer and _follows_integers(b, operand, steps_left - 1) for operand in node.inputs[:2])
    picked = [0] if node.op is Unary.RELU or isinstance(node.op, ops.Pad) else picked_operands(node)
    is_own = bool(picked) and b.only_use(value) is not None
    return is_own and all(_follows_integers(b, node.inputs[index], steps_left - 1) for index in picked)


@rewrite
def cancel_quantizers(b: Rewriter, op: ops.Quantize, node: Node) -> Value | None:
    real, scale, zero = node.inputs
    match real.producer:
        case Node(op=ops.Dequantize(), inputs=[x, own_scale, own_zero]) if x.dtype == zero.dtype:
            least, most = _SCALES_THAT_LOSE_NOTHING
            is_exact = scale.dtype == FLOAT32 and x.dtype.itemsize <= 2 and least < (scale.number or 0) < most
            is_same = zero.number is not None and (scale.number, zero.number) == (own_scale.number, own_zero.number)
            return x if is_exact and is_same else None
    return None


@rewrite
def drop_idle_clamp(b: Rewriter, op: Binary, node: Node) -> Value | None:
    x, bound = node.inputs
    if op not in (Binary.MAX, Binary.MIN) or kind_of(x.dtype) != "i" or bound.shape != () or bound.data is None:
        return None
    limits = np.iinfo(x.dtype)
    return x if bound.integers == [limits.min if op is Binary.MAX else limits.max] else None


REWRITES = (cancel_quantizers, hoist_quantize, drop_idle_clamp)
