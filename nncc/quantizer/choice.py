"""Which layers compute in integers, which of their results are rounded, and which of those share a scale.

Every product with weights does. A layer between two does if nothing on the way needs floats. So norms, attention and
a detector's decoding stay in float, and boxes never share a scale with scores.
"""

from collections.abc import Collection
from dataclasses import dataclass, field

import networkx

from nncc.ir import ops
from nncc.ir.graph import Graph, Node, Value
from nncc.ir.ops import Binary, Reduction, Unary
from nncc.ir.picking import PAD_FILL, picked_operands
from nncc.ir.scales import Scale
from nncc.ir.types import FLOAT32
from nncc.passes.activations import Clamp, bias_after, clamp_after, clamp_from, hard_swish_at, only_readers
from nncc.quantizer.weights import learned_by

FIXED_SCALES = {Unary.SIGMOID: Scale(1 / 256, -128), Unary.TANH: Scale(1 / 128, 0)}
"""TFLite's kernels know no others."""


@dataclass
class Choice:
    integer_nodes: set[Node] = field(default_factory=set)
    """They read rounded values."""
    biases: dict[Node, Node] = field(default_factory=dict)
    """For a matrix product, the sum after it."""
    clamps: list[Clamp] = field(default_factory=list)
    """Those between a layer and its rounding."""
    results: set[Value] = field(default_factory=set)
    """Rounded where they are made."""
    groups: list[set[Value]] = field(default_factory=list)
    """All the values that are rounded, by the scale that they share."""
    copies: set[Value] = field(default_factory=set)
    """They hold nothing that others of their group do not."""
    in_the_head: set[Value] = field(default_factory=set)
    """No product follows, so their extremes are what the user looks at."""


def choose(graph: Graph, kept: Collection[str]) -> Choice:
    return _Chooser(graph, kept).choice()


class _Chooser:
    def __init__(self, graph: Graph, kept: Collection[str]) -> None:
        self._graph = graph
        self._only_reader = only_readers(graph)
        self._nodes = [node for node in graph.nodes if node.place.name not in kept]
        self._products = {node for node in self._nodes if _is_product(node)}
        self._choice = Choice()
        self._alike: networkx.Graph[Value] = networkx.Graph()

    def choice(self) -> Choice:
        choice = self._choice
        wanted = self._wanted_by_products()
        absorbed: set[Node] = set()
        for node in self._nodes:
            sources = _sources(node)
            is_between = node.outputs[0] in wanted and sources and choice.results.issuperset(sources)
            if node not in absorbed and (node in self._products or is_between):
                absorbed.update(self._add(node, sources))
        choice.groups = list(networkx.connected_components(self._alike))
        choice.in_the_head = choice.results - self._before_products()
        return choice

    def _add(self, node: Node, sources: list[Value]) -> list[Node]:
        """Gives the nodes after it that become part of it."""
        choice = self._choice
        choice.integer_nodes.update(hard_swish_at(node) or [node])
        tail = []
        if node.op == ops.MatMul() and (bias := bias_after(node.output, self._only_reader)):
            choice.biases[node] = bias
            tail.append(bias)
        copies = _copies(node)
        if own := clamp_from(node, self._only_reader):
            tail += own.nodes[1:]
        elif not copies and (clamp := clamp_after([node, *tail][-1].output, self._only_reader)):
            tail += clamp.nodes
            choice.clamps.append(clamp)
        result = [node, *tail][-1].output
        choice.results.add(result)
        self._alike.add_nodes_from([result, *sources])
        if copies:
            choice.copies.add(result)
            self._alike.add_edges_from((source, result) for source in sources)
        return tail

    def _wanted_by_products(self) -> set[Value]:
        wanted: set[Value] = set()
        for node in reversed(self._nodes):
            if node in self._products or node.outputs[0] in wanted:
                wanted.update(_sources(node))
        return wanted

    def _before_products(self) -> set[Value]:
        before: set[Value] = set()
        for node in reversed(self._graph.nodes):
            if node in self._products or not before.isdisjoint(node.outputs):
                before.update(node.inputs)
        return before


def _is_product(node: Node) -> bool:
    weights = learned_by(node)
    return (
        bool(weights and weights.place)
        and all(value.data is not None for value in node.inputs[1:])
        and node.inputs[0].data is None
    )


def _sources(node: Node) -> list[Value]:
    """The operands that an integer kernel would read as bytes. Nothing, if there is no such kernel."""
    if node.outputs[0].dtype != FLOAT32:
        return []
    if nodes := hard_swish_at(node):
        return [nodes[0].inputs[0]]
    x = node.inputs[0] if node.inputs else None
    match node.op:
        case Binary.ADD | Binary.SUB | Binary.MUL if all(
            value.data is None or value.number is not None for value in node.inputs
        ):
            return [value for value in node.inputs if value.data is None]
        case ops.Concat():
            return list(node.inputs)
        case Binary.PRELU | Binary.MAX | Binary.MIN:
            has_kernel = node.inputs[1].number is not None
        case ops.Pad():
            has_kernel = all(value.number == 0 for value in node.inputs[PAD_FILL:])
        case ops.Pool() | ops.Gelu() | ops.Reduce(Reduction.MEAN) | Unary.RELU | Unary.SIGMOID | Unary.TANH:
            has_kernel = True
        case ops.Resize(interpolation=ops.Interpolation.LINEAR):
            has_kernel = True
        case _:
            has_kernel = _is_product(node) or bool(picked_operands(node))
    return [x] if x and has_kernel else []


def _copies(node: Node) -> bool:
    """Whether its result has its operands' scale. TFLite asks that of a local average and of resizing too."""
    if isinstance(node.op, ops.Pool):
        return node.op.kind is ops.Pooling.MAX or (node.output.shape or ())[2:] != (1,) * node.op.window.rank
    return not isinstance(node.op, Binary) and (
        bool(picked_operands(node)) or isinstance(node.op, ops.Pad | ops.Resize)
    )
