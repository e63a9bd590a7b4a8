"""What the patterns share: exporters order and group the operands of sums and products as they like."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from nncc.ir.graph import Node, Value
from nncc.ir.op import Op
from nncc.ir.ops import Binary

_FURTHEST_LOOK = 4
_TOLERANCE = 1e-6
"""Of a constant that was typed with seven digits."""


class Factors(NamedTuple):
    number: float
    values: list[Value]


def operands_of(value: Value, op: Op) -> tuple[Value, ...]:
    """Empty, unless that op made the value."""
    return value.producer.inputs if value.producer and value.producer.op == op else ()


def either_order(value: Value, op: Binary) -> Iterator[tuple[Value, Value]]:
    if pair := operands_of(value, op):
        yield pair[0], pair[1]
        yield pair[1], pair[0]


def number_beside(constant: Value, other: Value) -> float | None:
    """The constant's one element, unless it would add axes to the other operand."""
    adds_no_axes = constant.is_constant and len(constant.shape or ()) <= (other.tensor.rank or 0)
    return constant.number if adds_no_axes else None


def unscaled(value: Value) -> tuple[float, Value]:
    """A number and a value whose product this is."""
    for x, constant in either_order(value, Binary.MUL):
        if number := number_beside(constant, x):
            return number, x
    if (pair := operands_of(value, Binary.DIV)) and (number := number_beside(pair[1], pair[0])):
        return 1 / number, pair[0]
    return 1.0, value


def factors_of(value: Value, whole: Value | None = None, steps_left: int = _FURTHEST_LOOK) -> Factors:
    """Through products, and squares and cubes. `whole` is not taken apart."""
    if value is whole or not steps_left:
        return Factors(1, [value])
    number, x = unscaled(value)
    parts = [x] if x is not value else list(operands_of(value, Binary.MUL))
    if (pair := operands_of(value, Binary.POW)) and (exponent := number_beside(pair[1], pair[0])) in (2, 3):
        parts = [pair[0]] * int(exponent or 0)
    if not parts:
        return Factors(1, [value])
    inner = [factors_of(part, whole, steps_left - 1) for part in parts]
    return Factors(number * math.prod(each.number for each in inner), [leaf for each in inner for leaf in each.values])


def is_near(number: float, wanted: float) -> bool:
    return math.isclose(number, wanted, rel_tol=_TOLERANCE)


def are_alike(first: Value, second: Value) -> bool:
    """Exporters write one expression twice."""
    match first.producer, second.producer:
        case Node(op=Binary.SUB, inputs=operands), Node(op=Binary.SUB, inputs=others):
            return operands == others
    return first is second


def is_last_axis(axes: Value | tuple[int, ...], x: Value) -> bool:
    listed = axes if isinstance(axes, tuple) else tuple(axes.integers) if axes.is_constant else ()
    return listed == (-1,) or (x.shape is not None and listed == (len(x.shape) - 1,))
