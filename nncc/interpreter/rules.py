"""The table that gives each op its NumPy rule, and what the rules share."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeAlias, TypeVar

import numpy as np

from nncc.errors import ShapeError
from nncc.ir.dims import describe
from nncc.ir.op import Op
from nncc.ir.types import FLOAT32, Array, TensorType, is_half, kind_of

Datum: TypeAlias = Array | list[Array] | None
"""What a value holds at run time: a tensor, a sequence, or an optional's nothing."""

Rule = TypeVar("Rule", bound=Callable[..., Any])

RULES: dict[type[Op], Callable[..., Any]] = {}


def computes(*op_classes: type[Op]) -> Callable[[Rule], Rule]:
    """Registers `rule(op, *operands)`. Its results are rounded afterwards to the element types that the op states."""

    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(op_classes, rule))
        return rule

    return register


def widened(rule: Callable[..., Any]) -> Callable[..., Any]:
    """Hands a rule its 16-bit floats as float32, so that only its result is rounded."""

    @wraps(rule)
    def on_wide_floats(op: Op, *operands: Array) -> Any:
        return rule(op, *map(widen, operands))

    return on_wide_floats


def widen(x: Array) -> Array:
    return x.astype(FLOAT32) if is_half(x.dtype) else x


def operand_types(op: Op, operands: tuple[Array, ...]) -> list[TensorType]:
    types = []
    for index, operand in enumerate(operands):
        if index in op.size_operands:
            types.append(TensorType.of(operand, operand.size))
        else:
            types.append(TensorType(operand.dtype, operand.shape))
    return types


def result_shape(op: Op, *operands: Array) -> tuple[int, ...]:
    result = op.infer(*operand_types(op, operands))
    assert isinstance(result, TensorType)
    return result.sizes


def quotient(a: Array, b: Array | int) -> Array:
    """Integers round toward zero, where NumPy's own division rounds down."""
    if kind_of(a.dtype) == "f":
        return np.asarray(a / b)
    return np.asarray((a - np.fmod(a, b)) // b)


def along_channels(parameter: Array, x: Array) -> Array:
    """The parameter in a shape in which it broadcasts from axis 1 of `x` on."""
    return parameter.reshape(parameter.shape + (1,) * (x.ndim - 2))


def integers(operand: Array) -> list[int]:
    """The numbers of a list operand, which may also be a scalar."""
    return [int(number) for number in operand.flat]


def single(operand: Array, role: str) -> int:
    if operand.size != 1:
        raise ShapeError(f"{role} must be a single value, but its shape is {describe(operand.shape)}")
    return int(operand.item())
