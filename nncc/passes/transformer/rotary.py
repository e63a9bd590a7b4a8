"""`x * cos + concat(-second half, first half) * sin`."""

from nncc.ir import ops
from nncc.ir.graph import Node, Value
from nncc.ir.ops import Binary, Unary
from nncc.ir.types import kind_of
from nncc.passes.driver import Rewriter, rewrite
from nncc.passes.transformer.matching import either_order, is_last_axis, operands_of


@rewrite
def raise_rotary(b: Rewriter, op: Binary, node: Node) -> Value | None:
    for straight, crossed in either_order(node.output, Binary.ADD):
        for x, cosines in either_order(straight, Binary.MUL):
            for partners, sines in either_order(crossed, Binary.MUL):
                are_tables = all(
                    table.shape and x.shape and table.shape[-1] == x.shape[-1] for table in (cosines, sines)
                )
                if are_tables and kind_of(x.dtype) == "f" and _are_partners(partners, x):
                    return b.apply(ops.Rotary(by_element=True), x, cosines, sines)
    return None


def _are_partners(partners: Value, x: Value) -> bool:
    width = (x.shape or ())[-1]
    match partners.producer:
        case Node(op=ops.Concat(axis), inputs=[negated, first]) if isinstance(width, int) and width % 2 == 0:
            halves = [_cells(half, x, width) for half in (first, *operands_of(negated, Unary.NEG))]
            return is_last_axis((axis,), x) and halves == [range(width // 2), range(width // 2, width)]
    return False


def _cells(part: Value, x: Value, width: int) -> range | None:
    """Those of the last axis of `x` that a slice takes."""
    match operands_of(part, ops.Slice()):
        case source, axes, *bounds if source is x and is_last_axis(axes, x):
            if all(bound.is_constant for bound in bounds):
                return range(width)[slice(*(bound.integers[0] for bound in bounds))]
    return None
