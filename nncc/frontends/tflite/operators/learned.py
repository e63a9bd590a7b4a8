"""Convolutions and matrix products. Each is written once: on floats, or on integers less their zero points."""

import struct
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nncc.errors import ModelError, ShapeError, UnsupportedError
from nncc.frontends.tflite import quantization
from nncc.frontends.tflite.operators.pictures import padding_of
from nncc.frontends.tflite.operators.registry import imports
from nncc.frontends.tflite.quantization import Activation
from nncc.frontends.tflite.reader import Operator
from nncc.ir import compose, ops
from nncc.ir.builder import Builder
from nncc.ir.dims import describe
from nncc.ir.graph import Value
from nncc.ir.padding import Padding, Window
from nncc.ir.types import INT32, INT64

Product = Callable[[Builder, Value, Value, Operator], Value]
"""A layer without its bias, from the input and the weights."""

_MEDIAPIPE_OPTIONS = struct.Struct("<3i")


def _register(kind: str, product: Product) -> None:
    def on_reals(b: Builder, x: Value, weights: Value, bias: Value | None = None, *, operator: Operator) -> Value:
        y = product(b, x, weights, operator)
        return b.add(y, bias) if bias else y

    def on_integers(b: Builder, x: Value, weights: Value, bias: Value | None = None, *, operator: Operator) -> Value:
        return _in_integers(b, product, operator, x, weights, bias)

    imports(kind, on_integers=on_integers)(on_reals)


def _in_integers(
    b: Builder, product: Product, operator: Operator, x: Value, weights: Value, bias: Value | None
) -> Value:
    source, stored, *_ = operator.inputs
    result = operator.outputs[0]
    x = quantization.centred(b, x, source)
    weights = quantization.centred(b, weights, stored)
    sums = product(b, x, weights, operator)
    weight_scales = quantization.parameters(stored).scales.astype(np.float64)
    sum_scales = weight_scales * quantization.scale_of(source)
    if bias:  # it has the scale of the sums
        sums = b.add(sums, b.cast(bias, INT32))
    steps = quantization.rescaled(b, sums, sum_scales / quantization.scale_of(result))
    activation = operator.options.get("fused_activation_function", Activation.NONE)
    return quantization.stored(b, steps, result, activation)


def _window(operator: Operator, kernel: tuple[int, ...]) -> Window:
    axes = "dhw"[-len(kernel) :]
    options = operator.options
    strides = tuple(options.get(f"stride_{axis}", 0) for axis in axes)
    dilations = tuple(options.get(f"dilation_{axis}_factor", 1) for axis in axes)
    return Window(kernel, strides, dilations, padding=padding_of(options.get("padding", 0)))


def _weight_sizes(b: Builder, weights: Value, rank: int) -> tuple[int, ...]:
    weights.tensor.shape_of_rank(rank, "the weights")
    if 0 in b.sizes(weights):
        raise ShapeError(f"the weights {describe(weights.shape)} are empty")
    return b.sizes(weights)


def _channels(x: Value, otherwise: int) -> int:
    channels = x.tensor.shape_of_rank(4)[3]
    return channels if isinstance(channels, int) else otherwise


def _convolved(b: Builder, op: ops.Conv, x: Value, weights: Value, weight_order: tuple[int, ...]) -> Value:
    """`weight_order` brings the weights to (outputs, inputs, kernel...)."""

    def convolve(x: Value) -> Value:
        return b.apply(op, x, compose.transpose(b, weights, *weight_order))

    return compose.in_channels_first(b, x, convolve, rank=len(weight_order))


def conv(b: Builder, x: Value, weights: Value, operator: Operator) -> Value:
    _, height, width, depth = _weight_sizes(b, weights, 4)
    window = _window(operator, (height, width))
    groups = max(_channels(x, depth) // depth, 1)
    return _convolved(b, ops.Conv(window, groups), x, weights, (0, 3, 1, 2))


def depthwise_conv(b: Builder, x: Value, weights: Value, operator: Operator) -> Value:
    _, height, width, outputs = _weight_sizes(b, weights, 4)
    window = _window(operator, (height, width))
    multiplier = max(operator.options.get("depth_multiplier", 1), 1)
    op = ops.Conv(window, groups=_channels(x, outputs // multiplier))
    return _convolved(b, op, x, weights, (3, 0, 1, 2))


def conv_3d(b: Builder, x: Value, weights: Value, operator: Operator) -> Value:
    kernel = _weight_sizes(b, weights, 5)[:3]
    op = ops.Conv(_window(operator, kernel))
    return _convolved(b, op, x, weights, (4, 3, 0, 1, 2))


def fully_connected(b: Builder, x: Value, weights: Value, operator: Operator) -> Value:
    if operator.options.get("weights_format", 0):
        raise UnsupportedError("shuffled weights are not supported")
    _, depth = _weight_sizes(b, weights, 2)
    if not operator.options.get("keep_num_dims"):
        x = b.apply(ops.Reshape(), x, [-1, depth])
    matrix = compose.transpose(b, weights, 1, 0)
    return b.apply(ops.MatMul(), x, matrix)


_register("CONV_2D", conv)
_register("DEPTHWISE_CONV_2D", depthwise_conv)
_register("CONV_3D", conv_3d)
_register("FULLY_CONNECTED", fully_connected)


def _scattered(b: Builder, x: Value, weights: Value, window: Window) -> Value:
    weights = compose.transpose(b, weights, 3, 0, 1, 2)
    return b.apply(ops.ConvTranspose(window), x, weights)


def _transposed_product(shape: Value) -> Product:
    def product(b: Builder, x: Value, weights: Value, operator: Operator) -> Value:
        window = _window(operator, _weight_sizes(b, weights, 4)[1:3])
        sizes = compose.take(b, b.cast(shape, INT64), 0, 1, 3)
        return compose.in_channels_first(b, x, lambda x: _cropped(b, x, weights, window, sizes))

    return product


def _cropped(b: Builder, x: Value, weights: Value, window: Window, sizes: Value) -> Value:
    """The start loses half of what a convolution of the output would pad. The end is cut or filled with zeros."""
    full = _reach(b, window, b.apply(ops.Shape(2), x))
    rounded_up = b.add(sizes, [stride - 1 for stride in window.strides])
    windows = b.div(rounded_up, window.strides)
    total = b.sub(_reach(b, window, windows), sizes)
    half = b.div(b.apply(ops.Binary.MAX, total, 0), 2)
    before = b.mul(half, 1 if window.padding.is_same else 0)
    after = b.sub(b.sub(full, sizes), before)
    if before.data is not None and after.data is not None and min(after.integers) >= 0:
        b.pinned = True
        pads = tuple(zip(before.integers, after.integers, strict=True))
        return _scattered(b, x, weights, replace(window, padding=Padding.CUSTOM, pads=pads))
    whole = _scattered(b, x, weights, replace(window, padding=Padding.VALID))
    amounts = [b.sub(0, crop) for crop in (before, after)]
    return b.apply(ops.Pad(ops.PadMode.CONSTANT), whole, [2, 3], *amounts)


def _reach(b: Builder, window: Window, counts: Value) -> Value:
    """How many cells this many windows cover."""
    last_start = b.mul(b.sub(counts, 1), window.strides)
    return b.add(last_start, window.kernel)


def integer_transpose_conv(
    b: Builder, shape: Value, weights: Value, x: Value, bias: Value | None = None, *, operator: Operator
) -> Value:
    reordered = replace(operator, inputs=[operator.inputs[2], operator.inputs[1]])
    return _in_integers(b, _transposed_product(shape), reordered, x, weights, bias)


@imports("TRANSPOSE_CONV", on_integers=integer_transpose_conv)
def transpose_conv(
    b: Builder, shape: Value, weights: Value, x: Value, bias: Value | None = None, *, operator: Operator
) -> Value:
    y = _transposed_product(shape)(b, x, weights, operator)
    return b.add(y, bias) if bias else y


@imports("CUSTOM Convolution2DTransposeBias")
def mediapipe_transpose_conv(b: Builder, x: Value, weights: Value, bias: Value, *, operator: Operator) -> Value:
    if len(operator.custom_options) < _MEDIAPIPE_OPTIONS.size:
        raise ModelError("its options must hold a padding and two strides")
    code, across, down = _MEDIAPIPE_OPTIONS.unpack_from(operator.custom_options)
    kernel = _weight_sizes(b, weights, 4)[1:3]
    padding = padding_of(code - 1)  # these options count the paddings from 1
    window = Window(kernel, (down, across), padding=padding)
    y = compose.in_channels_first(b, x, lambda x: _scattered(b, x, weights, window))
    return b.add(y, bias)


@imports("BATCH_MATMUL")
def batch_matmul(b: Builder, x: Value, y: Value, *, adj_x: bool = False, adj_y: bool = False) -> Value:
    if adj_x:
        x = compose.move_axis(b, x, -1, -2)
    if adj_y:
        y = compose.move_axis(b, y, -1, -2)
    return b.apply(ops.MatMul(), x, y)
