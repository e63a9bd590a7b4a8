"""Builds the graph of a net: finds its inputs and outputs, and wires its blobs."""

from collections.abc import Iterator, Sequence

from nncc.errors import ModelError, located, quoted, refuse_layers, suggestion
from nncc.files import Readable, read_range, read_text
from nncc.frontends.caffe.caffemodel import read_layers
from nncc.frontends.caffe.layers import LAYERS, Layer
from nncc.frontends.caffe.legacy import current_layers
from nncc.frontends.caffe.message import Message
from nncc.frontends.caffe.phases import for_inference, is_included, origin_of
from nncc.frontends.caffe.prototxt import parse_net
from nncc.frontends.caffe.weights import Weights
from nncc.frontends.inputs import InputShapes, declare_inputs
from nncc.frontends.shapes import declared_shape
from nncc.interpreter import fold
from nncc.ir.builder import Builder
from nncc.ir.graph import Graph, Origin, Value
from nncc.ir.types import FLOAT32, TensorType, Type

_PYTHON_LAYER = (
    "a Python layer is code of its author's, which nncc cannot run; remove it and do its work outside the net"
)


def load(path: Readable, *, weights: Readable | None = None, input_shapes: InputShapes | None = None) -> Graph:
    with located(path):
        net = parse_net(read_text(path), str(path))
        layers = [layer for layer in current_layers(net) if is_included(layer, net.state)]
        layers = for_inference(layers, str(path))
        refuse_layers(_unknown_layers(layers))
    with located(weights):
        stored = None if weights is None else read_layers(read_range(weights))
    with located(path):
        b = Builder(fold, (top for layer in layers for top in layer.top))
        inputs = declare_inputs(b, _declared_inputs(net, layers), input_shapes)
        parameters = Weights(layers, stored, str(weights or path))
        computing = [layer for layer in layers if layer.type != "Input"]
        outputs = _wire(b, inputs, computing, parameters)
        parameters.check_complete()
        return b.finish(outputs, str(path))


def _unknown_layers(layers: list[Message]) -> Iterator[tuple[Origin, str]]:
    for layer in layers:
        if layer.type == "Python":
            yield origin_of(layer), _PYTHON_LAYER
        elif layer.type not in LAYERS and layer.type != "Input":
            yield origin_of(layer), f"unknown layer type{suggestion(layer.type, LAYERS)}"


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
    if (dims and net.input_shape) or len(dims) % 4:
        raise ModelError("each input needs either one input_shape or four input_dim")
    fours = [dims[start : start + 4] for start in range(0, len(dims), 4)]
    yield net.input, fours or [shape.dim for shape in net.input_shape]
    for layer in layers:
        if layer.type == "Input":
            shapes = [shape.dim for shape in layer.input_param.shape]
            yield layer.top, shapes * len(layer.top) if len(shapes) == 1 else shapes


def _wire(b: Builder, inputs: dict[str, Value], layers: Sequence[Message], weights: Weights) -> list[Value]:
    """Adds the layers, and gives the tops that nothing reads."""
    if not layers and not inputs:
        raise ModelError("it has no layers, so it is not the prototxt of a net")
    blobs = dict(inputs)
    unread = set(inputs)
    last_writers = {top: layer for layer in layers for top in layer.top}
    for layer in layers:
        with b.layer(origin_of(layer)):
            tops = _add_layer(b, layer, blobs, weights)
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
    # Caffe sorts its outputs by the bytes of their names.
    names = sorted(unread, key=lambda name: name.encode(errors="surrogateescape"))
    return [blobs[name] for name in names]


def _add_layer(b: Builder, layer: Message, blobs: dict[str, Value], weights: Weights) -> Sequence[Value]:
    for name in layer.bottom:
        if name not in blobs:
            raise ModelError(f"no earlier layer gives its bottom {quoted(name)}{suggestion(name, blobs)}")
    bottoms = [blobs[name] for name in layer.bottom]
    tops = LAYERS[layer.type](b, Layer(b, layer, weights), bottoms)
    if len(tops) != len(layer.top):
        raise ModelError(f"it gives {len(tops)} tops, but {len(layer.top)} are named")
    return tops
