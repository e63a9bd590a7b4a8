"""Builds the graph of a `.model` file. Its tensors are channels-last."""

import functools

from nncc.errors import ModelError, ShapeError, UnsupportedError, located, quoted
from nncc.files import Readable, read_range
from nncc.frontends.ffmpeg import schema
from nncc.frontends.ffmpeg.reader import read
from nncc.frontends.ffmpeg.schema import Activation, Border, Kind, Layer, Operand, Role
from nncc.frontends.importing import ANY_TENSOR, Choices, Importing
from nncc.frontends.shapes import declared_shape
from nncc.ir import compose, ops
from nncc.ir.builder import Builder
from nncc.ir.dims import describe, shapes_differ
from nncc.ir.graph import Graph, Origin, Value
from nncc.ir.names import Names
from nncc.ir.ops import Binary, Unary
from nncc.ir.padding import Padding, Window
from nncc.ir.types import FLOAT32, TensorType


def load(path: Readable, choices: Choices) -> Graph:
    with located(path):
        layers, operands = read(read_range(path))
        # Names may repeat, and in this order the graph's ends choose first.
        ordered = sorted(operands, key=lambda index: (operands[index].role, index))
        namer = Names()
        names = {index: namer.fresh(operands[index].name) for index in ordered}
        sources = [index for index in ordered if operands[index].role == Role.INPUT]
        sinks = [index for index in ordered if operands[index].role == Role.OUTPUT]
        b = Importing(choices, names.values())
        declared = {names[index]: _input_type(operands[index]) for index in sources}
        inputs = b.declare_inputs(declared)
        values = {index: inputs[names[index]] for index in sources}

        def value_of(source: int | float) -> Value:
            if isinstance(source, float):
                return b.constant(source, FLOAT32)
            if source not in values:
                raise ModelError(f"operand {source} is read, but no earlier layer gives it")
            return values[source]

        for layer in layers:
            if layer.output not in operands or layer.output in values:
                raise ModelError(f"operand {layer.output} is written twice, or is not in the file's list")
            name = names[layer.output]
            origin = Origin(name, layer.kind.name.lower())
            with b.layer(origin):
                values_read = list(map(value_of, layer.sources))
                (y,) = b.attempt(origin, functools.partial(_layer, b, layer, *values_read), values_read, [ANY_TENSOR])
                values[layer.output] = b.named(y, name)
        return b.graph([value_of(index) for index in sinks], str(path))


def _input_type(operand: Operand) -> TensorType:
    if operand.type_code != schema.FLOAT32_CODE:
        name = quoted(operand.name)
        raise UnsupportedError(f"input {name} has data type {operand.type_code}; only float32 is supported")
    return TensorType(FLOAT32, declared_shape(operand.name, operand.dims))


def _layer(b: Builder, layer: Layer, x: Value, other: Value | None = None) -> Value:
    fields = layer.fields
    match layer.kind:
        case Kind.CONV | Kind.DENSE:
            return compose.in_channels_first(b, x, functools.partial(_conv, b, layer))
        case Kind.DEPTH_TO_SPACE:
            block = fields["block"]
            return compose.in_channels_first(b, x, lambda x: compose.depth_to_space(b, x, block))
        case Kind.MIRROR_PAD:
            pads = [(fields[f"{axis}_before"], fields[f"{axis}_after"]) for axis in "nhwc"]
            return compose.pad(b, x, pads, schema.PAD_MODES[fields["mode"]])
        case Kind.MAXIMUM:
            return b.apply(Binary.MAX, x, layer.arrays[0])
        case Kind.UNARY:
            op = schema.UNARY[fields["op"]]
            return compose.round_half_away(b, x) if op is Unary.ROUND else b.apply(op, x)
        case Kind.AVERAGE_POOL:
            return compose.in_channels_first(b, x, functools.partial(_average_pool, b, layer))
    assert other is not None
    return _binary(b, schema.BINARY[fields["op"]], x, other)


def _conv(b: Builder, layer: Layer, x: Value) -> Value:
    """A dense layer is a convolution with a kernel of 1."""
    kernel = layer.fields.get("kernel", 1)
    dilation = layer.fields.get("dilation", 1)
    border = layer.fields.get("border", Border.VALID)
    pads = schema.conv_pads(border, kernel, dilation)
    if border == Border.CLAMP:
        x = compose.pad(b, x, [pads, pads], ops.PadMode.EDGE)
        pads = (0, 0)
    padding = _padding(border, kernel, dilation, pads)
    window = Window((kernel, kernel), dilations=(dilation, dilation), padding=padding, pads=(pads, pads))
    weights, *bias = layer.arrays
    weights = weights.transpose(0, 3, 1, 2).copy()
    y = b.apply(ops.Conv(window), x, weights, *bias)
    activation = Activation(layer.fields["activation"])
    if activation is Activation.LEAKY_RELU:
        return compose.leaky_relu(b, y, schema.LEAKY_SLOPE)
    return y if activation is Activation.NONE else b.apply(schema.ACTIVATIONS[activation], y)


def _padding(border: int, kernel: int, dilation: int, pads: tuple[int, int]) -> Padding:
    if border == Border.SAME and kernel % 2:
        return Padding.SAME
    # An even kernel has a whole dilation more in front, which is Same padding only if that is one cell.
    if border == Border.SAME and dilation == 1:
        return Padding.SAME_LOWER
    return Padding.CUSTOM if any(pads) else Padding.VALID


def _average_pool(b: Builder, layer: Layer, x: Value) -> Value:
    kernel = layer.fields["kernel"]
    stride = layer.fields["stride"]
    padding = Padding.VALID if layer.fields["border"] == Border.VALID else Padding.SAME
    window = Window((kernel, kernel), (stride, stride), padding=padding)
    return b.apply(ops.Pool(ops.Pooling.AVERAGE, window), x)


def _binary(b: Builder, op: Binary, x: Value, y: Value) -> Value:
    scalar_count = [x.shape, y.shape].count(())
    if scalar_count == 2 or (scalar_count == 0 and shapes_differ(x.shape, y.shape)):
        shapes = f"{describe(x.shape)} and {describe(y.shape)}"
        raise ShapeError(f"it needs two tensors of one shape, or one and a number, not {shapes}")
    if op is Binary.REM:  # FFmpeg's floormod cuts both sides to whole numbers
        x = b.sub(x, b.apply(Binary.REM, x, 1))
        y = b.sub(y, b.apply(Binary.REM, y, 1))
    return b.apply(op, x, y)
