"""`x / 2 * (1 + erf(x / √2))`, and the form with tanh."""

import math

from nncc.ir import ops
from nncc.ir.expansions.transformer import GELU_CUBIC
from nncc.ir.graph import Node, Value
from nncc.ir.ops import Binary, Unary
from nncc.passes.driver import Rewriter, rewrite
from nncc.passes.transformer.matching import either_order, factors_of, is_near, number_beside, operands_of, unscaled


@rewrite
def raise_gelu(b: Rewriter, op: Binary, node: Node) -> Value | None:
    if op is not Binary.MUL:
        return None
    for factor in factors_of(node.output).values:
        for curve, one in either_order(factor, Binary.ADD):
            found = _argument(curve) if number_beside(one, curve) == 1 else None
            if found is None:
                continue
            x, gelu = found
            half, factors = factors_of(node.output, whole=x)
            if is_near(half, 0.5) and factors in ([x, factor], [factor, x]):
                return b.apply(gelu, x)
    return None


def _argument(curve: Value) -> tuple[Value, ops.Gelu] | None:
    for scaled in operands_of(curve, Unary.ERF):
        number, x = unscaled(scaled)
        return (x, ops.Gelu()) if is_near(number, math.sqrt(0.5)) else None
    for scaled in operands_of(curve, Unary.TANH):
        number, polynomial = unscaled(scaled)
        for x, cubic in either_order(polynomial, Binary.ADD):
            weight, factors = factors_of(cubic, whole=x)
            if is_near(number, math.sqrt(2 / math.pi)) and is_near(weight, GELU_CUBIC) and factors == [x] * 3:
                return x, ops.Gelu(tanh=True)
    return None
