"""Running one op, or a whole graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nncc.errors import located
from nncc.interpreter.rules import RULES, Datum, operand_types
from nncc.ir.graph import Graph, Value
from nncc.ir.op import Op, resolve
from nncc.ir.types import Array, TensorType, Type


def evaluate(op: Op, operands: Sequence[Datum]) -> tuple[Any, ...]:
    """The results of an op, which is first checked against the operands' real types. They may be views of these."""
    rule = RULES[type(op)]
    if not op.takes_only_tensors:
        return _as_tuple(rule(op, *operands))
    arrays = tuple(map(np.asarray, operands))
    op, types = resolve(op, operand_types(op, arrays))
    with np.errstate(all="ignore"):
        results = _as_tuple(rule(op, *arrays))
        return tuple(map(_as_array, results, types))


def interpret(graph: Graph, operands: Sequence[Datum]) -> list[Any]:
    """The outputs of a graph, whose sizes may be free. They may be views of its inputs or constants."""
    last_readers = {value: node for node in graph.nodes for value in node.inputs}
    kept = set(graph.outputs)
    live: dict[Value, Datum] = dict(zip(graph.inputs, operands, strict=True))

    def read(value: Value) -> Datum:
        return live.get(value, value.data)

    for node in graph.nodes:
        if any(value.data is None for value in node.outputs):
            with located(node.place):
                results = evaluate(node.op, [read(value) for value in node.inputs])
            live.update(zip(node.outputs, results, strict=True))
        for value in node.inputs:
            if last_readers[value] is node and value not in kept:
                live.pop(value, None)
    return list(map(read, graph.outputs))


def _as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


def _as_array(result: Array, type: Type) -> Array:
    assert isinstance(type, TensorType)
    return np.asarray(result).astype(type.dtype, copy=False)
