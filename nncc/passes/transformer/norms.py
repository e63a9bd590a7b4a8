"""Layer norms and RMS norms over the last axis."""

from collections.abc import Iterator

from nncc.ir import ops
from nncc.ir.graph import Node, Value
from nncc.ir.ops import Binary, Reduction, Unary
from nncc.passes.driver import Rewriter, rewrite
from nncc.passes.transformer.matching import are_alike, either_order, is_last_axis, number_beside, operands_of

_MEAN = ops.Reduce(Reduction.MEAN, keep_axes=True)


@rewrite
def raise_norm(b: Rewriter, op: Binary, node: Node) -> Value | None:
    """A free last size is time or space, along which elements mostly do not lie side by side."""
    for centred, square in _over_a_root(node.output):
        for variance, epsilon in either_order(square, Binary.ADD):
            number = number_beside(epsilon, variance)
            has_features = centred.shape and isinstance(centred.shape[-1], int)
            if number is None or not has_features or not _is_square(_averaged(variance), centred):
                continue
            match operands_of(centred, Binary.SUB):
                case x, mean if _averaged(mean) is x:
                    return b.apply(ops.LayerNorm(number), x)
            return b.apply(ops.LayerNorm(number, rms=True), centred)
    return None


def _over_a_root(value: Value) -> Iterator[tuple[Value, Value]]:
    """Each `x` and `y` for which the value is `x / sqrt(y)`."""
    if pair := operands_of(value, Binary.DIV):
        yield from ((pair[0], square) for square in operands_of(pair[1], Unary.SQRT))
    for x, inverse in either_order(value, Binary.MUL):
        if (pair := operands_of(inverse, Binary.DIV)) and number_beside(pair[0], x) == 1:
            yield from ((x, square) for square in operands_of(pair[1], Unary.SQRT))
        if (pair := operands_of(inverse, Binary.POW)) and number_beside(pair[1], x) == -0.5:
            yield x, pair[0]


def _averaged(mean: Value) -> Value | None:
    match operands_of(mean, _MEAN):
        case x, axes if is_last_axis(axes, x):
            return x
    return None


def _is_square(value: Value | None, root: Value) -> bool:
    match value and value.producer:
        case Node(op=Binary.MUL, inputs=[first, second]):
            return are_alike(first, root) and are_alike(second, root)
        case Node(op=Binary.POW, inputs=[base, exponent]):
            return are_alike(base, root) and number_beside(exponent, base) == 2
    return False


@rewrite
def absorb_affine(b: Rewriter, op: Binary, node: Node) -> Value | None:
    """A gain, and after that a shift."""
    for normalized, parameter in either_order(node.output, op):
        norm = b.only_use(normalized)
        if norm is None or not isinstance(norm.op, ops.LayerNorm) or not parameter.is_constant:
            continue
        is_next = (op, len(norm.inputs)) in ((Binary.MUL, 1), (Binary.ADD, 2))
        if is_next and normalized.shape and parameter.shape == normalized.shape[-1:]:
            return b.apply(norm.op, *norm.inputs, parameter)
    return None
