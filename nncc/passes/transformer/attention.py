"""`softmax(scaled and masked queries @ keys') @ values`."""

import math
from typing import NamedTuple

from nncc.ir import compose, ops
from nncc.ir.graph import Node, Value
from nncc.ir.ops import Binary, Compare, Unary
from nncc.ir.types import is_half, kind_of
from nncc.passes.driver import Rewriter, rewrite
from nncc.passes.transformer.matching import either_order, is_last_axis, number_beside, operands_of, unscaled

_FURTHEST_LOOK = 8
_HIDING = -1e30
"""Adding a number below this to a finite score is as good as putting it in the score's place."""


class _Scores(NamedTuple):
    queries: Value
    transposed_keys: Value
    scale: float
    softcap: float = 0.0
    bias: Value | None = None


@rewrite
def raise_attention(b: Rewriter, op: ops.MatMul, node: Node) -> Value | None:
    shares, values = node.inputs
    if not b.only_use(shares) or not _is_computed_matrix(values) or kind_of(values.dtype) != "f":
        return None
    shares = _unrounded(shares)
    guarded = _without_nan(shares)
    match (guarded or shares).producer:
        case Node(op=ops.Softmax(axes, log=False), inputs=[x]) if is_last_axis(axes, x) and x.dtype == values.dtype:
            scores = _scores(b, x, _FURTHEST_LOOK)
        case _:
            return None
    if scores is None:
        return None
    attention = ops.Attention(scores.scale, scores.softcap, zeros_if_blind=guarded is not None)
    keys = compose.move_axis(b, scores.transposed_keys, -1, -2)
    return b.apply(attention, scores.queries, keys, values, *filter(None, [scores.bias]))


def _is_computed_matrix(value: Value) -> bool:
    """Weights are better off packed, for a matrix product."""
    return value.data is None and (value.tensor.rank or 0) >= 2


def _unrounded(shares: Value) -> Value:
    """A 16-bit model computes its softmax in float32, and then stores it."""
    match shares.producer:
        case Node(op=ops.Cast(), inputs=[Value(producer=Node(op=ops.Cast(to), inputs=[exact]))]):
            return exact if is_half(to) and exact.dtype == shares.dtype else shares
    return shares


def _without_nan(shares: Value) -> Value | None:
    """What `where(is_nan(x), 0, x)` reads."""
    match operands_of(shares, ops.Select()):
        case condition, zero, x if number_beside(zero, x) == 0:
            tests = operands_of(condition, Unary.NOT)
            return x if tests and operands_of(tests[0], Compare.EQUAL) == (x, x) else None
    return None


def _scores(b: Rewriter, value: Value, steps_left: int) -> _Scores | None:
    if value.producer is None or not steps_left:
        return None
    number, x = unscaled(value)
    if x is not value:
        return _scaled(b, x, number, steps_left - 1)
    match value.producer:
        case Node(op=ops.MatMul(), inputs=operands) if all(map(_is_computed_matrix, operands)):
            (first, queries), (second, keys) = map(unscaled, operands)
            return _Scores(queries, keys, first * second)
        case Node(op=Binary.ADD):
            for x, bias in either_order(value, Binary.ADD):
                if inner := _scores(b, x, steps_left - 1):
                    return inner._replace(bias=b.add(inner.bias, bias) if inner.bias else bias)
        case Node(op=ops.Select(), inputs=[condition, chosen, otherwise]):
            x, fill = (chosen, otherwise) if chosen.data is None else (otherwise, chosen)
            is_hiding = (number_beside(fill, x) or 0) <= _HIDING
            if is_hiding and (inner := _scores(b, x, steps_left - 1)):
                seen = inner.bias or b.constant(0, x.dtype)
                return inner._replace(
                    bias=compose.where(b, condition, *((seen, fill) if x is chosen else (fill, seen)))
                )
    return None


def _scaled(b: Rewriter, x: Value, number: float, steps_left: int) -> _Scores | None:
    capped = operands_of(x, Unary.TANH)
    inner = _scores(b, capped[0] if capped else x, steps_left)
    if inner is None or inner.bias or inner.softcap or not 0 < number < math.inf:
        return None
    return inner._replace(scale=inner.scale * number, softcap=number if capped else 0.0)
