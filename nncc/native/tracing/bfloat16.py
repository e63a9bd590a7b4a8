"""Products in bfloat16, where the user allows them and the processor has them."""

from nncc.ir.graph import Node, Value
from nncc.ir.types import BFLOAT16, FLOAT32, TensorType
from nncc.native.kernels.dots import bf16_dot
from nncc.native.tracing.draft import Draft
from nncc.native.tracing.primitives import Halves


def may_round(b: Draft, x: Value, weights: Value) -> bool:
    """Only constants are packed in pairs."""
    return (
        x.dtype == FLOAT32 and weights.data is not None and bool(weights.data.size) and bf16_dot(b.target) is not None
    )


def rounded(b: Draft, x: Value) -> Value:
    """As the left matrix. Its type decides the instruction."""
    if x not in b.in_bf16:
        b.in_bf16[x] = b.emit(Halves.TO_BF16_ROUGHLY, [x], TensorType(BFLOAT16, x.shape))
    return b.in_bf16[x]


def residual_sum(b: Draft, node: Node) -> Value | None:
    """A term that a product has rounded is read so here too, and then need not be stored twice."""
    if not any(term in b.in_bf16 for term in node.inputs):
        return None
    terms = (b.cast(b.in_bf16[term], FLOAT32) if term in b.in_bf16 else term for term in node.inputs)
    return b.add(*terms)
