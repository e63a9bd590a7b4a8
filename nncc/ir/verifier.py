"""Checks the rules that every graph keeps. The builder upholds them; this catches a pass that went round it."""

from nncc.errors import ModelError, located, quoted
from nncc.ir.graph import Graph, Node, Value, subgraphs
from nncc.ir.op import resolve
from nncc.ir.types import TensorType, contradicts


def verify(graph: Graph) -> None:
    """Raises `ModelError` unless names are unique, values are defined before use, and types and pads are current."""
    names: set[str] = set()
    for value in graph.values():
        if not value.name or value.name in names:
            raise ModelError(f"the name {quoted(value.name)} is empty or belongs to two values")
        names.add(value.name)
        if value.data is not None and value.type != TensorType.of(value.data):
            raise ModelError(f"{value!r} holds an array of another type")
    defined = set(graph.inputs)
    for node in graph.nodes:
        with located(node.place):
            _require_defined(node.inputs, defined)
            _verify_node(node)
        defined.update(node.outputs)
    _require_defined(graph.outputs, defined)


def _require_defined(values: tuple[Value, ...], defined: set[Value]) -> None:
    for value in values:
        if value not in defined and not value.is_constant:
            raise ModelError(f"{quoted(value.name)} is read before it is defined")


def _verify_node(node: Node) -> None:
    for subgraph in subgraphs(node.op).values():
        verify(subgraph)
    op, types = resolve(node.op, [value.type for value in node.inputs])
    if op != node.op:
        raise ModelError("its pads do not follow from its input's shape")
    if len(types) != len(node.outputs):
        raise ModelError(f"it has {len(node.outputs)} results, but {op.mnemonic} gives {len(types)}")
    for value, inferred in zip(node.outputs, types, strict=True):
        if value.producer is not node:
            raise ModelError(f"{quoted(value.name)} does not point back at its node")
        # A result that was worked out may have sizes that its rule cannot know.
        is_stale = value.type != inferred if value.data is None else contradicts(value.type, inferred)
        if is_stale:
            raise ModelError(f"the type of {value!r} does not follow from the operands")
