"""Finds 8-bit products in int32 arithmetic, as format 1 of the `.nncc` file has them."""

import numpy as np

from nncc.ir import ops
from nncc.ir.graph import Node, Value
from nncc.ir.ops import Binary
from nncc.ir.types import INT8, INT32, UINT8, DType, is_byte
from nncc.passes.driver import Rewriter, rewrite

_FURTHEST_LOOK = 8


@rewrite
def raise_integer_product(b: Rewriter, op: ops.Conv | ops.ConvTranspose | ops.MatMul, node: Node) -> Value | None:
    x, weights, *bias = node.inputs
    source = _bytes_behind(b, x, _FURTHEST_LOOK) if x.dtype == INT32 else None
    stored = source and _narrowed(b, weights)
    if source is None or stored is None:
        return None
    return b.apply(ops.IntegerProduct(op), *source, *stored, *bias)


def _bytes_behind(b: Rewriter, value: Value, steps_left: int) -> tuple[Value, Value] | None:
    """The 8-bit tensor and the zero point whose difference a value is."""
    match value.producer:
        case Node(op=Binary.SUB, inputs=[left, right]):
            x = _widened(left)
            zero = x and _zero_point(b, right, x.dtype)
            return (x, zero) if x and zero else None
        case Node(op=ops.Transpose() | ops.Reshaping() as op, inputs=[before, *settings]) if steps_left:
            found = _bytes_behind(b, before, steps_left - 1)
            return found and (b.apply(op, found[0], *settings), found[1])
    x = _widened(value)
    return (x, b.constant(0, x.dtype)) if x else None


def _widened(value: Value) -> Value | None:
    match value.producer:
        case Node(op=ops.Cast(), inputs=[x]) if is_byte(x.dtype):
            return x
    return None


def _zero_point(b: Rewriter, wide: Value, dtype: DType) -> Value | None:
    if wide.shape != ():
        return None
    if wide.is_constant:
        (number,) = wide.integers
        return b.constant(number, dtype) if np.iinfo(dtype).min <= number <= np.iinfo(dtype).max else None
    narrow = _widened(wide)
    return narrow if narrow and narrow.dtype == dtype else None


def _narrowed(b: Rewriter, weights: Value) -> tuple[Value, Value] | None:
    """The same numbers, as 8-bit integers less a zero point."""
    if weights.data is None or not weights.is_constant:
        return None
    low, high = int(weights.data.min(initial=0)), int(weights.data.max(initial=0))
    dtype, zero = (INT8, 0) if np.iinfo(INT8).min <= low and high <= np.iinfo(INT8).max else (UINT8, -low)
    if high + zero > np.iinfo(dtype).max:
        return None
    return b.constant(weights.data + zero, dtype, b.fresh_name(weights.name)), b.constant(zero, dtype)


REWRITES = (raise_integer_product,)
