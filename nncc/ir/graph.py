"""Values, nodes and graphs. A finished graph is never changed: passes build a new one."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from nncc.description import Description, no_description
from nncc.errors import ModelError, ShapeError, quoted
from nncc.ir.dims import Shape
from nncc.ir.op import Op
from nncc.ir.spelling import spelt_name
from nncc.ir.types import Array, DType, TensorType, Type


@dataclass(frozen=True)
class Origin:
    """The layer of the source model that a node came from."""

    name: str
    kind: str

    def __str__(self) -> str:
        return f"layer {quoted(self.name)} ({self.kind})"


@dataclass(eq=False, repr=False)
class Value:
    """A graph input, a constant, or the result of a node.

    `data` is set on constants, and on results that were worked out while the graph was built.
    """

    name: str
    type: Type
    producer: Node | None = None
    data: Array | None = None

    @property
    def tensor(self) -> TensorType:
        if not isinstance(self.type, TensorType):
            raise ShapeError(f"{quoted(self.name)} is a sequence or an optional, but a tensor is needed")
        return self.type

    @property
    def shape(self) -> Shape | None:
        return self.type.shape if isinstance(self.type, TensorType) else None

    @property
    def dtype(self) -> DType:
        element = self.type
        while not isinstance(element, TensorType):
            element = element.element
        return element.dtype

    @property
    def is_constant(self) -> bool:
        return self.producer is None and self.data is not None

    @property
    def integers(self) -> list[int]:
        """The elements of a list or a scalar whose `data` is known."""
        assert self.data is not None
        return [int(number) for number in self.data.flat]

    @property
    def number(self) -> float | None:
        """The only element, whatever the rank; None if there are more, or if it is not known."""
        if self.data is None or self.data.size != 1:
            return None
        return float(self.data.item())

    def __repr__(self) -> str:
        return f"%{spelt_name(self.name)} : {self.type}"

    def __reduce__(self) -> tuple[object, ...]:
        """Without its producer, or a part of a graph would bring along all that comes before it."""
        return Value, (self.name, self.type, None, self.data)


@dataclass(eq=False, repr=False)
class Node:
    op: Op
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    origin: Origin | None = None

    @property
    def output(self) -> Value:
        (only,) = self.outputs
        return only

    @property
    def place(self) -> Origin:
        """Where messages say that this node is."""
        return self.origin or Origin(self.outputs[0].name, self.op.mnemonic)

    def __reduce__(self) -> tuple[object, ...]:
        return _producer, (self.op, self.inputs, self.outputs, self.origin)


def _producer(op: Op, inputs: tuple[Value, ...], outputs: tuple[Value, ...], origin: Origin | None) -> Node:
    node = Node(op, inputs, outputs, origin)
    for value in outputs:
        value.producer = node
    return node


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """A model in static single assignment form, its nodes in an order in which they can run."""

    inputs: tuple[Value, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Value, ...]
    pinned: bool = False
    """Whether the inputs' declared sizes were built into the nodes, so that they can no longer be overridden."""
    source: str = ""
    """The file that messages name."""
    description: Description = field(default_factory=no_description)

    @property
    def metadata(self) -> dict[str, str]:
        """As the file gave it: class names, say, or an alphabet."""
        return self.description.metadata

    @property
    def has_weights(self) -> bool:
        """Whether no placeholder stands for a parameter, here or in a subgraph."""
        return not any(node.op.lacks_values for node in self.all_nodes())

    def all_nodes(self) -> Iterator[Node]:
        """With those of its subgraphs."""
        for node in self.nodes:
            yield node
            for held in subgraphs(node.op).values():
                yield from held.all_nodes()

    def all_values(self) -> Iterator[Value]:
        """With those of its subgraphs."""
        yield from self.values()
        for node in self.nodes:
            for held in subgraphs(node.op).values():
                yield from held.all_values()

    def names(self) -> Iterator[str]:
        return (value.name for value in self.values())

    @functools.cached_property
    def has_subgraphs(self) -> bool:
        return any(subgraphs(node.op) for node in self.nodes)

    def require_weights(self) -> None:
        if not self.has_weights:
            raise ModelError("the model has no weights; name its .caffemodel file with --weights, or to nncc.load")

    def values(self) -> Iterator[Value]:
        """Every value once, in order of first appearance."""
        in_nodes = (value for node in self.nodes for value in (*node.inputs, *node.outputs))
        return iter(dict.fromkeys((*self.inputs, *in_nodes, *self.outputs)))

    def readers(self) -> defaultdict[Value, list[Node]]:
        """For each value, the nodes that read it, once per operand."""
        readers = defaultdict(list)
        for node in self.nodes:
            for value in node.inputs:
                readers[value].append(node)
        return readers

    def __str__(self) -> str:
        from nncc.ir.text.printer import format_graph

        return format_graph(self)

    def __repr__(self) -> str:
        return f"<Graph of {len(self.nodes)} nodes: {list(self.inputs)} -> {list(self.outputs)}>"


def subgraphs(op: Op) -> dict[str, Graph]:
    """The graphs that a control-flow op holds, by attribute."""
    if op.takes_only_tensors:
        return {}
    return {name: held for name, held in vars(op).items() if isinstance(held, Graph)}
