"""Builds the graph of a net: finds its inputs and outputs, and wires its blobs."""

import functools
from collections.abc import Iterator, Sequence

from nncc.description import Description
from nncc.errors import ModelError, located, printable, quoted, suggestion
from nncc.files import Readable, read_range, read_text
from nncc.frontends.caffe.ambiguities import other_meanings
from nncc.frontends.caffe.caffemodel import read_layers
from nncc.frontends.caffe.layers import LAYERS, Layer, importer_name
from nncc.frontends.caffe.legacy import current_layers
from nncc.frontends.caffe.message import Message
from nncc.frontends.caffe.phases import for_inference, is_included, origin_of
from nncc.frontends.caffe.prototxt import parse_net
from nncc.frontends.caffe.support import check_spelling, reasons_to_refuse, warn_of_skipped_fields
from nncc.frontends.caffe.weights import Weights
from nncc.frontends.importing import ANY_TENSOR, Choices, Importing
from nncc.frontends.shapes import declared_shape
from nncc.hints import Hint, Role
from nncc.ir.builder import Builder
from nncc.ir.graph import Graph, Value
from nncc.ir.opaque import Opaque
from nncc.ir.types import FLOAT32, TensorType, Type
from nncc.watching import warn

_ROLES = {
    **dict.fromkeys(["DetectionOutput", "YoloDetectionOutput", "Yolov3DetectionOutput"], Role.DETECTIONS),
    "ArgMax": Role.MASK,
}


def load(path: Readable, choices: Choices, weights: Readable | None) -> Graph:
    with located(path):
        net = parse_net(read_text(path))
        layers = [layer for layer in current_layers(net) if is_included(layer, net.state)]
        layers = for_inference(layers, str(path))
    with located(weights):
        stored = None if weights is None else read_layers(read_range(weights))
    with located(path):
        b = Importing(choices, (top for layer in layers for top in layer.top))
        inputs = b.declare_inputs(_declared_inputs(net, layers))
        parameters = Weights(layers, stored, str(weights or path))
        computing = [layer for layer in layers if layer.type != "Input"]
        roles = {top: _ROLES[layer.type] for layer in layers if layer.type in _ROLES for top in layer.top[:1]}
        graph = b.graph(_wire(b, inputs, computing, parameters), str(path), Description(Hint.ROLE.stated(roles), {}))
        parameters.check_complete(graph)
    _warn(net, layers, graph)
    return graph


def _warn(net: Message, layers: list[Message], graph: Graph) -> None:
    """Only of the layers that the graph has come to hold."""
    imported = {node.origin for node in graph.nodes if not isinstance(node.op, Opaque)}
    unmade = {value.name for value in graph.values() if value.producer is None}  # inputs and constants
    held = [layer for layer in layers if origin_of(layer) in imported or not unmade.isdisjoint(layer.top)]
    warn_of_skipped_fields(net, held, graph.source)
    for layer, meaning in other_meanings(held):
        warn(printable(f"{graph.source}: {origin_of(layer)}: {meaning}"))


def _declared_inputs(net: Message, layers: list[Message]) -> dict[str, Type]:
    declared: dict[str, Type] = {}
    for names, shapes in _input_groups(net, layers):
        if shapes and len(shapes) != len(names):
            raise ModelError(f"the inputs {', '.join(map(quoted, names))} are given {len(shapes)} shapes")
        for index, name in enumerate(names):
            if not name or name in declared:
                raise ModelError(f"the input name {quoted(name)} is empty or declared twice")
            shape = declared_shape(name, shapes[index]) if shapes else None
            declared[name] = TensorType(FLOAT32, shape)
    return declared


def _input_groups(net: Message, layers: list[Message]) -> Iterator[tuple[list[str], list[list[int]]]]:
    """The names and the shapes, if any, of the net's own inputs and then of each Input layer's."""
    dims = net.input_dim
    is_for_volumes = len(dims) == 5 * len(net.input) and any(layer.type.endswith("3D") for layer in layers)
    rank = 5 if is_for_volumes else 4
    if (dims and net.input_shape) or len(dims) % rank:
        raise ModelError("each input needs either one input_shape or four input_dim")
    listed = [dims[start : start + rank] for start in range(0, len(dims), rank)]
    yield net.input, listed or [shape.dim for shape in net.input_shape]
    for layer in layers:
        if layer.type == "Input":
            check_spelling(layer)
            shapes = [shape.dim for shape in layer.input_param.shape]
            yield layer.top, shapes * len(layer.top) if len(shapes) == 1 else shapes


def _wire(b: Importing, inputs: dict[str, Value], layers: Sequence[Message], weights: Weights) -> list[Value]:
    """Adds the layers, and gives the tops that nothing reads."""
    if not layers and not inputs:
        raise ModelError("it has no layers, so it is not the prototxt of a net")
    blobs = dict(inputs)
    unread = set(inputs)
    last_writers = {top: layer for layer in layers for top in layer.top}
    for layer in layers:
        with b.layer(origin_of(layer)):
            tops = _attempt(b, layer, blobs, weights)
            unread -= set(layer.bottom)
            for index, name in enumerate(layer.top):
                is_in_place = layer.bottom[index : index + 1] == [name]
                if not name or (name in blobs and not is_in_place):
                    raise ModelError(f"its top {quoted(name)} is empty, or an earlier layer's and not written in place")
                # A blob may be written several times, and only its last value keeps the plain name.
                is_final = last_writers[name] is layer and name not in inputs
                unique = name if is_final else b.fresh_name(f"{name}@{layer.name}")
                blobs[name] = b.named(tops[index], unique)
                unread.add(name)
    # A net that silences all its results is read by its blobs' names.
    silenced = {name for layer in layers if layer.type == "Silence" for name in layer.bottom if name in blobs}
    # Caffe sorts its outputs by the bytes of their names.
    names = sorted(unread or silenced, key=lambda name: name.encode(errors="surrogateescape"))
    return [blobs[name] for name in names]


def _attempt(b: Importing, layer: Message, blobs: dict[str, Value], weights: Weights) -> Sequence[Value]:
    origin = origin_of(layer)
    refusals = [(origin, reason) for reason in reasons_to_refuse(layer)]
    # A layer that works in place cannot change the shape.
    types = [blobs[top].type if top in layer.bottom and top in blobs else ANY_TENSOR for top in layer.top]
    add_layer = functools.partial(_add_layer, b, layer, blobs, weights)
    return b.attempt(origin, add_layer, map(blobs.get, layer.bottom), types, refusals)


def _add_layer(b: Builder, layer: Message, blobs: dict[str, Value], weights: Weights) -> Sequence[Value]:
    check_spelling(layer)
    for name in layer.bottom:
        if name not in blobs:
            raise ModelError(f"no earlier layer gives its bottom {quoted(name)}{suggestion(name, blobs)}")
    bottoms = [blobs[name] for name in layer.bottom]
    tops = LAYERS[importer_name(layer)](b, Layer(b, layer, weights), bottoms)
    if len(tops) != len(layer.top):
        raise ModelError(f"it gives {len(tops)} tops, but {len(layer.top)} are named")
    return tops
