"""Weights that a graph keeps in a narrow form, and that are therefore not folded."""

import numpy as np

from nncc.interpreter.evaluation import evaluate
from nncc.ir import ops
from nncc.ir.graph import Node, Value
from nncc.ir.types import Array

_WIDENING_OR_ARRANGING = (ops.Cast, ops.Dequantize, ops.Unpack, ops.Reshaping, ops.Slice, ops.Transpose)
_FURTHEST_LOOK = 8


def is_stored(value: Value, steps_left: int = _FURTHEST_LOOK) -> bool:
    """Whether it is a constant, or is only widened and arranged from constants."""
    node = value.producer
    if value.data is not None or node is None or not steps_left:
        return value.data is not None
    return isinstance(node.op, _WIDENING_OR_ARRANGING) and all(is_stored(each, steps_left - 1) for each in node.inputs)


def computed(value: Value) -> Array:
    """The elements of a value that `is_stored`."""
    if value.data is not None:
        return value.data
    assert value.producer is not None
    (result,) = evaluate(value.producer.op, list(map(computed, value.producer.inputs)))
    return np.asarray(result)


def packed_bits(codes: Value) -> int:
    """Those that each of these bytes has had."""
    match codes.producer:
        case Node(op=ops.Unpack(bits)):
            return bits
        case Node(op=ops.Slice(), inputs=[whole, *_]):
            return packed_bits(whole)
    return 8
