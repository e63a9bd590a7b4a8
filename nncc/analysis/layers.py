"""Gathers a graph's nodes into the layers of the source model."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from nncc.ir import ops
from nncc.ir.graph import Graph, Node, Origin, Value
from nncc.ir.padding import Window

_WEIGHTY = (
    ops.Conv,
    ops.ConvTranspose,
    ops.Pool,
    ops.MatMul,
    ops.Pad,
    ops.Resize,
    ops.Attention,
    ops.Recurrent,
    ops.Loop,
    ops.If,
)
"""The ops that can be a layer's main work. Of two in one layer, the one listed first is."""
_AROUND_THE_WORK = (ops.Transpose, ops.Quantize, ops.Dequantize)


@dataclass(eq=False)
class Layer:
    origin: Origin
    nodes: list[Node] = field(default_factory=list)
    sources: list[Value] = field(default_factory=list)
    """The graph inputs and the results of other layers that it reads."""
    parameters: list[Value] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)
    is_fixed: bool = False
    """Whether its results are known before any call, so that it costs nothing."""

    @property
    def main(self) -> Node:
        """The node that does the layer's work, among the transposes and activations around it."""
        nodes = [bare(node) for node in self.nodes]
        for kind in _WEIGHTY:
            for node in nodes:
                if isinstance(node.op, kind):
                    return node
        others = (bare(node) for node in self.nodes if not isinstance(node.op, _AROUND_THE_WORK))
        return next(others, self.nodes[0])

    @property
    def window(self) -> Window | None:
        return getattr(self.main.op, "window", None)


def bare(node: Node) -> Node:
    """What a quantised node does to its tensors, without their scales."""
    match op := node.op:
        case ops.Quantized():
            tensors = [source.tensor for source in op.sources(node.inputs)]
            return replace(node, op=op.op, inputs=(*tensors, *filter(None, [op.bias(node.inputs)])))
        case ops.IntegerProduct():
            return replace(node, op=op.op, inputs=node.inputs[::2])
        case ops.Quantizing():
            return replace(node, op=ops.Cast(node.outputs[0].dtype), inputs=node.inputs[:1])
    return node


def layers_of(graph: Graph) -> list[Layer]:
    """Nodes that only prepare weights, or work out sizes that are already known, belong to no layer."""
    layers: list[Layer] = []
    fixed = {value for value in graph.values() if value.data is not None}
    for node in graph.nodes:
        if _gives_fixed_values(node, fixed):
            fixed.update(node.outputs)
            continue
        if not layers or layers[-1].origin != node.place:
            layers.append(Layer(node.place))
        layers[-1].nodes.append(node)

    reads = {layer: _read_from_outside(layer) for layer in layers}
    leaving = set(graph.outputs).union(*reads.values())
    for layer, read in reads.items():
        layer.sources = [value for value in read if value not in fixed]
        layer.parameters = _parameters(layer, [value for value in read if value in fixed])
        layer.results = [value for value in _made_in(layer) if value in leaving]
        if not layer.results:  # nothing reads the layer, but it still has a row in the report
            layer.results = list(layer.nodes[-1].outputs)
    return layers


def with_fixed_layers(graph: Graph, layers: list[Layer]) -> list[Layer]:
    """Every layer of the source, in its order."""
    by_start = {layer.nodes[0]: layer for layer in layers}
    working = {layer.origin for layer in layers}
    fixed: dict[Origin, Layer] = {}
    for node in graph.nodes:
        if node.place not in working and not isinstance(node.op, ops.Placeholder):
            layer = fixed.setdefault(node.place, Layer(node.place, is_fixed=True))
            layer.nodes.append(node)
            layer.results = list(node.outputs)
            by_start[layer.nodes[0]] = layer
    known = {value for layer in fixed.values() for value in layer.results}
    known.update(graph.inputs, *(layer.results for layer in layers))
    ordered = (by_start[node] for node in graph.nodes if node in by_start)
    return [replace(each, sources=[value for value in _read_from_outside(each) if value in known]) for each in ordered]


def _gives_fixed_values(node: Node, fixed: set[Value]) -> bool:
    if isinstance(node.op, ops.Placeholder) or fixed.issuperset(node.outputs):
        return True
    is_pure = node.op.folds or isinstance(node.op, ops.Dequantize | ops.Unpack)
    return bool(node.inputs) and is_pure and fixed.issuperset(node.inputs)


def _made_in(layer: Layer) -> Iterator[Value]:
    for node in layer.nodes:
        yield from node.outputs


def _read_from_outside(layer: Layer) -> list[Value]:
    made = set(_made_in(layer))
    read = dict.fromkeys(value for node in layer.nodes for value in node.inputs)
    return [value for value in read if value not in made]


def _parameters(layer: Layer, constants: list[Value]) -> list[Value]:
    """Scalars, and lists of sizes, axes or scales, are settings and not parameters."""
    settings: set[Value] = set()
    for node in layer.nodes:
        tensors = set(bare(node).inputs)
        for index, value in enumerate(node.inputs):
            if index in node.op.size_operands or value not in tensors:
                settings.add(value)
    return [_as_stored(value) for value in constants if value not in settings and value.shape != ()]


def _as_stored(parameter: Value) -> Value:
    """The narrow numbers behind weights that are widened, and perhaps moved after that."""
    node = parameter.producer
    while node and isinstance(node.op, ops.Transpose | ops.Reshaping):
        node = node.inputs[0].producer
    is_widened = node and isinstance(node.op, ops.Dequantize | ops.Cast) and node.output.data is None
    return node.inputs[0] if node and is_widened else parameter
