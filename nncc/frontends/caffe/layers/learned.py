"""Layers that multiply by learned matrices, and those that are only their parameters."""

from collections.abc import Sequence
from typing import Any

from nncc.errors import ModelError, UnsupportedError
from nncc.frontends.caffe.layers.registry import Layer, imports
from nncc.frontends.caffe.message import Message
from nncc.frontends.caffe.weights import Parameter, fill, filler_of
from nncc.frontends.shapes import channels_of, linear, ranked_shape
from nncc.ir import compose, ops
from nncc.ir.builder import Builder
from nncc.ir.dims import Shape
from nncc.ir.graph import Value
from nncc.ir.ops import Binary
from nncc.ir.types import INT64, normalize_axis

_DEFAULT_SLOPE = 0.25


def weights_and_bias(layer: Layer, settings: Message, shape: Shape) -> list[Value]:
    weights = Parameter("w", shape, filler_of(settings, "weight_filler"))
    bias = Parameter("b", (settings.num_output,), filler_of(settings, "bias_filler"))
    return layer.parameters(weights, bias if settings.bias_term else None)


@imports("InnerProduct")
def inner_product(b: Builder, layer: Layer, x: Value) -> Value:
    settings = layer.inner_product_param
    axis = normalize_axis(settings.axis, b.rank(x))
    flat = b.apply(ops.Flatten(axis), x)
    depth = ranked_shape(b, flat)[-1]
    if settings.transpose:
        weights, *bias = weights_and_bias(layer, settings, (depth, settings.num_output))
        y = b.apply(ops.MatMul(), flat, weights)
    else:
        weights, *bias = weights_and_bias(layer, settings, (settings.num_output, depth))
        y = linear(b, flat, weights)
    return b.add(y, bias[0]) if bias else y


@imports("Embed")
def embed(b: Builder, layer: Layer, x: Value) -> Value:
    settings = layer.embed_param
    table, *bias = weights_and_bias(layer, settings, (settings.input_dim, settings.num_output))
    y = b.apply(ops.Gather(), table, b.cast(x, INT64))
    return b.add(y, bias[0]) if bias else y


@imports("PReLU")
def prelu(b: Builder, layer: Layer, x: Value) -> Value:
    settings = layer.prelu_param
    shape = () if settings.channel_shared else channels_of(b, x)
    filler = filler_of(settings, "filler", _DEFAULT_SLOPE)
    (slope,) = layer.parameters(Parameter("slope", shape, filler))
    slope = compose.along(b, slope, 1, b.rank(x))
    return b.apply(Binary.PRELU, x, slope)


@imports("Parameter")
def parameter(b: Builder, layer: Layer) -> Sequence[Value]:
    return layer.parameters(Parameter("w", _shape(layer.parameter_param.shape.dim)))


@imports("DummyData")
def dummy_data(b: Builder, layer: Layer) -> list[Value]:
    settings = layer.dummy_data_param
    return [_dummy_top(b, settings, index) for index in range(len(layer.top))]


def _dummy_top(b: Builder, settings: Message, index: int) -> Value:
    if settings.shape:
        dims = _pick(settings.shape, index).dim
    else:
        legacy = (settings.num, settings.channels, settings.height, settings.width)
        dims = [_pick(sizes, index) for sizes in legacy]
    filler = _pick(settings.data_filler, index) if settings.data_filler else None
    array = fill(filler, _shape(dims))
    if array is None:
        raise UnsupportedError("its filler is random; make it an Input layer")
    return b.constant(array)


def _shape(dims: Sequence[int]) -> Shape:
    if min(dims, default=0) < 0:
        raise ModelError(f"the shape {list(dims)} has a negative size")
    return tuple(dims)


def _pick(entries: Sequence[Any], index: int) -> Any:
    if len(entries) != 1 and index >= len(entries):
        raise ModelError("it needs one shape and filler for all its tops, or one for each")
    return entries[index % len(entries)]
