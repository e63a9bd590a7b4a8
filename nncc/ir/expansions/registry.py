"""The table of expansions. One takes the builder, the op and its operands, and may apply other composites."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from nncc.ir.builder import Builder
from nncc.ir.graph import Value
from nncc.ir.op import Op

Expansion = TypeVar("Expansion", bound=Callable[..., Value | Sequence[Value]])

_EXPANSIONS: dict[type[Op], Callable[..., Value | Sequence[Value]]] = {}


def expands(op_class: type[Op]) -> Callable[[Expansion], Expansion]:
    def register(function: Expansion) -> Expansion:
        _EXPANSIONS[op_class] = function
        return function

    return register


def is_composite(op: Op) -> bool:
    return type(op) in _EXPANSIONS


def expansion(b: Builder, op: Op, operands: Sequence[Value]) -> Sequence[Value]:
    results = _EXPANSIONS[type(op)](b, op, *operands)
    return [results] if isinstance(results, Value) else results
