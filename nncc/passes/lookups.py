"""Rewrites that look rows up in a table before they widen them, so that the table stays as narrow as it is stored."""

from nncc.ir import compose, ops
from nncc.ir.graph import Node, Value
from nncc.passes.driver import Rewriter, rewrite


@rewrite
def gather_before_widening(b: Rewriter, op: ops.Gather, node: Node) -> Value | None:
    table, indices = node.inputs
    widening = table.producer
    if widening is None or table.tensor.rank != 2 or op.axis not in (0, -2) or not _is_stored(widening.inputs):
        return None

    def rows(parameter: Value) -> Value:
        return parameter if parameter.shape == () else b.apply(ops.Gather(), parameter, indices)

    stored, *parameters = widening.inputs
    width = (table.shape or ())[-1]
    match widening.op:
        case ops.Cast() | ops.Unpack() | ops.Dequantize(axis=None):
            return b.apply(widening.op, rows(stored), *parameters)
        case ops.Dequantize(axis=1 | -1, block=block):
            return b.apply(ops.Dequantize(-1, block), rows(stored), *(map(rows, parameters) if block else parameters))
        case ops.Dequantize(block=0) if isinstance(width, int) and width:
            by_row = (value if value.shape == () else compose.unsqueeze(b, rows(value), -1) for value in parameters)
            return b.apply(ops.Dequantize(-1, block=width), rows(stored), *by_row)
    return None


def _is_stored(operands: tuple[Value, ...]) -> bool:
    first = next(iter(operands), None)
    if first and first.producer and isinstance(first.producer.op, ops.Unpack):
        (first,) = first.producer.inputs
    return first is not None and first.is_constant


REWRITES = (gather_before_widening,)
