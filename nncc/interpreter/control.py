"""Rules for control flow."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nncc.errors import ShapeError
from nncc.interpreter.evaluation import interpret
from nncc.interpreter.folding import fold
from nncc.interpreter.rules import Datum, computes, single
from nncc.ir.dims import describe
from nncc.ir.graph import subgraphs
from nncc.ir.ops import Fail, If, Loop
from nncc.ir.rebuild import typed_for
from nncc.ir.types import Array, TensorType, Type


@computes(If)
def branch(op: If, condition: Array, *captured: Datum) -> tuple[Datum, ...]:
    return tuple(interpret(op.then if single(condition, "the condition") else op.otherwise, captured))


@computes(Loop)
def loop(op: Loop, *operands: Any) -> tuple[Datum, ...]:
    trips, condition, *values = operands
    carried, captured = values[: op.carried], values[op.carried :]
    history = []
    for trip in range(single(trips, "the trip count")):
        if not single(condition, "the condition"):
            break
        condition, *results = interpret(op.body, [np.array(trip, trips.dtype), np.array(True), *carried, *captured])
        carried = results[: op.carried]
        history.append(results[op.carried :])
    if not history:
        return (*carried, *_empty_stacks(op, operands))
    return (*carried, *map(_stack, zip(*history, strict=True)))


def _empty_stacks(op: Loop, operands: Sequence[Any]) -> list[Array]:
    """No trip has shown the shapes, so they are what the body's type rules give."""
    trips, condition, *values = operands
    types: list[Type] = [TensorType.of(np.asarray(trips)), TensorType.of(np.asarray(condition))]
    for value, declared in zip(values, op.body.inputs[2:], strict=True):
        is_tensor = isinstance(declared.type, TensorType)
        types.append(TensorType.of(np.asarray(value)) if is_tensor else declared.type)
    body = subgraphs(typed_for(op, types, fold))["body"]
    return [
        np.zeros([0, *(size if isinstance(size, int) else 0 for size in value.shape or ())], value.dtype)
        for value in body.outputs[1 + op.carried :]
    ]


def _stack(items: Sequence[Array]) -> Array:
    if len(shapes := {item.shape for item in items}) > 1:
        raise ShapeError(f"the trips give results of different shapes: {', '.join(map(describe, shapes))}")
    return np.stack(items)


@computes(Fail)
def fail(op: Fail) -> Datum:
    raise ShapeError(op.message)
