"""Finds the results in which noise in place of an exact 0, such as Winograd's schemes leave, is a large error."""

from collections.abc import Sequence

from nncc.ir import ops
from nncc.ir.graph import Graph, Node, Value, subgraphs
from nncc.ir.ops import Binary, Unary
from nncc.ir.types import Array, kind_of

_STEEP_AT_ZERO = (Unary.SQRT, Unary.LOG)
_JUMPING_AT_ZERO = (Unary.SIGN, Unary.FLOOR, Unary.CEIL)
_MIXING = (ops.Conv, ops.ConvTranspose, ops.MatMul, ops.Attention, ops.Recurrent, ops.Shape, ops.Quantizing)
"""What lies before one of these is too far away."""

_SAFE_OFFSET = 1e-3
_SAFE_OFFSET_OF_A_VARIANCE = 1e-6


def has_one_sign(weights: Array) -> bool:
    """Such a sum counts or averages, and its readers rely on its sign."""
    return bool(weights.size) and bool(weights.min() >= 0 or weights.max() <= 0)


def delicate_results(graph: Graph) -> set[str]:
    """The names of those that reach a comparison, a root, a logarithm or a divisor."""
    if not any(isinstance(node.op, ops.Conv) for node in graph.all_nodes()):
        return set()
    compared: set[Value] = set()
    singular: set[Value] = set()
    _walk_back(graph, compared, singular)
    return {value.name for value in compared | singular}


def _walk_back(graph: Graph, compared: set[Value], singular: set[Value]) -> None:
    readers = graph.readers()
    for node in reversed(graph.nodes):
        if subgraphs(node.op):
            _walk_inside(node, compared, singular)
            continue
        if _compares(node, readers[node.outputs[0]]):
            compared.update(node.inputs)
        singular.update(_singular_operands(node))
        if _hands_on(node) and not compared.isdisjoint(node.outputs):
            compared.update(node.inputs)
        if _hands_on(node) and not singular.isdisjoint(node.outputs) and not _leaves_zero(node):
            singular.update(node.inputs)


def _walk_inside(node: Node, compared: set[Value], singular: set[Value]) -> None:
    """A subgraph's last ends are those of its node."""
    for held in subgraphs(node.op).values():
        for found in (compared, singular):
            found.update(
                inner for inner, outer in zip(held.outputs[::-1], node.outputs[::-1], strict=False) if outer in found
            )
        _walk_back(held, compared, singular)
        for found in (compared, singular):
            found.update(
                outer for inner, outer in zip(held.inputs[::-1], node.inputs[::-1], strict=False) if inner in found
            )


def _compares(node: Node, readers: Sequence[Node]) -> bool:
    if isinstance(node.op, ops.Compare):
        return not readers or not all(_only_bends(reader, node) for reader in readers)
    makes_whole = isinstance(node.op, ops.Cast) and kind_of(node.op.to) != "f"
    return makes_whole or node.op in _JUMPING_AT_ZERO or isinstance(node.op, ops.NonZero)


def _only_bends(reader: Node, comparison: Node) -> bool:
    """As in an ELU, which is `x` on one side of 0 and meets it there."""
    if not isinstance(reader.op, ops.Select) or comparison.op is ops.Compare.EQUAL:
        return False
    ways = reader.inputs[1:]
    is_about_zero = any(value.number == 0 for value in comparison.inputs)
    return is_about_zero and not set(ways).isdisjoint(comparison.inputs) and not any(way.number for way in ways)


def _singular_operands(node: Node) -> Sequence[Value]:
    if node.op is Binary.POW:
        exponent = node.inputs[1].number
        return () if exponent is not None and exponent >= 1 and exponent.is_integer() else node.inputs[:1]
    if node.op in (Binary.DIV, Binary.MOD, Binary.REM):
        return node.inputs[1:]
    return node.inputs if node.op in _STEEP_AT_ZERO else ()


def _hands_on(node: Node) -> bool:
    if isinstance(node.op, ops.Conv) and node.inputs[1].data is not None:
        return has_one_sign(node.inputs[1].data)
    return not isinstance(node.op, _MIXING)


def _leaves_zero(node: Node) -> bool:
    """Whether the result lies safely away from 0 where the operand is near it."""
    if node.op not in (Binary.ADD, Binary.MAX):
        return node.op in (Unary.EXP, Unary.SIGMOID) or isinstance(node.op, ops.Softmax)
    is_variance = any(value.producer and isinstance(value.producer.op, ops.Reduce) for value in node.inputs)
    least = _SAFE_OFFSET_OF_A_VARIANCE if is_variance else _SAFE_OFFSET
    return any((value.number or 0) >= 0.99 * least for value in node.inputs)  # float32 may round it down
