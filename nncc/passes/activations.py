"""Finds what a layer's integer kernel takes over from the nodes after it: a bias, a clamp, a hard swish."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from nncc.interpreter.stored import is_stored
from nncc.ir.graph import Graph, Node, Value
from nncc.ir.ops import Binary, Unary

OnlyReader: TypeAlias = Callable[[Value], Node | None]

_HARD_SIGMOID = ((Binary.MUL, 1 / 6), (Binary.ADD, 0.5), (Binary.MAX, 0), (Binary.MIN, 1))


class Clamp(NamedTuple):
    low: float
    high: float | None
    nodes: list[Node]


def only_readers(graph: Graph) -> OnlyReader:
    readers, outputs = graph.readers(), set(graph.outputs)
    return lambda value: readers[value][0] if len(readers[value]) == 1 and value not in outputs else None


def bias_after(product: Value, only_reader: OnlyReader) -> Node | None:
    """The sum of a matrix product and a constant for each column."""
    reader = only_reader(product)
    if reader is None or reader.op is not Binary.ADD or reader.output.shape != product.shape or not product.shape:
        return None
    bias = other_operand(reader, product)
    is_by_column = bias.shape and bias.shape[-1] == product.shape[-1] and set(bias.shape[:-1]) <= {1}
    return reader if is_by_column and is_stored(bias) else None


def other_operand(node: Node, value: Value) -> Value:
    return node.inputs[node.inputs[0] is value]


def clamp_after(value: Value, only_reader: OnlyReader) -> Clamp | None:
    reader = only_reader(value)
    return clamp_from(reader, only_reader) if reader else None


def clamp_from(node: Node, only_reader: OnlyReader) -> Clamp | None:
    low = 0 if node.op is Unary.RELU else _number_of(node, Binary.MAX)
    if low is None:
        return None
    reader = only_reader(node.output)
    high = _number_of(reader, Binary.MIN) if reader else None
    return Clamp(low, high, [node, reader] if reader and high is not None else [node])


def hard_swish_at(node: Node) -> list[Node] | None:
    """The nodes of `x * clip(x / 6 + 0.5, 0, 1)`, if this is the last of them."""
    if node.op is not Binary.MUL:
        return None
    for x, gate in (node.inputs, node.inputs[::-1]):
        nodes = [node]
        for op, number in reversed(_HARD_SIGMOID):
            found = _number_of(gate.producer, op) if gate.producer else None
            if gate.producer is None or found is None or not math.isclose(found, number, rel_tol=1e-6):
                break
            nodes.insert(0, gate.producer)
            gate = gate.producer.inputs[0]
        if len(nodes) > len(_HARD_SIGMOID) and gate is x:
            return nodes
    return None


def _number_of(node: Node, op: Binary) -> float | None:
    return node.inputs[1].number if node.op is op and node.inputs[0].shape == node.output.shape else None
