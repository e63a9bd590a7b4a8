"""Convolutions and matrix products. Each is written once: for floats, and for integers."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from nncc.errors import ModelError, ShapeError, UnsupportedError
from nncc.frontends.tflite import quantization
from nncc.frontends.tflite.operators.pictures import padding_of
from nncc.frontends.tflite.operators.registry import imports
from nncc.frontends.tflite.reader import Operator
from nncc.ir import compose, ops
from nncc.ir.builder import Builder
from nncc.ir.dims import describe
from nncc.ir.graph import Value
from nncc.ir.op import Op
from nncc.ir.padding import Padding, Window
from nncc.ir.types import INT64

_MEDIAPIPE_OPTIONS = struct.Struct("<3i")


class Arithmetic(NamedTuple):
    multiply: Callable[[Op, Value, Value], Value]
    """Applies a product to the input and the weights, both in the IR's layout."""
    fill: Sequence[Value] = ()
    """What pads the input, unless that is 0."""


Product = Callable[[Builder, Arithmetic, Value, Value, Operator], Value]
"""A layer, from the input and the weights."""


def _register(kind: str, product: Product) -> None:
    def on_reals(b: Builder, x: Value, weights: Value, bias: Value | None = None, *, operator: Operator) -> Value:
        return _in_floats(b, product, operator, x, weights, bias)

    def on_integers(b: Builder, x: Value, weights: Value, bias: Value | None = None, *, operator: Operator) -> Value:
        return _in_integers(b, product, operator, x, weights, bias)

    imports(kind, on_integers=on_integers)(on_reals)


def _in_floats(b: Builder, product: Product, operator: Operator, x: Value, weights: Value, bias: Value | None) -> Value:
    y = product(b, Arithmetic(b.apply), x, weights, operator)
    return b.add(y, bias) if bias else y


def _in_integers(
    b: Builder, product: Product, operator: Operator, x: Value, weights: Value, bias: Value | None
) -> Value:
    """The bias has the scale of the sums, whatever the file says."""
    source = quantization.with_one_scale(b, x, operator.inputs[0])
    stored = quantization.scaled(b, weights, operator.inputs[1])

    def multiply(op: Op, x: Value, weights: Value) -> Value:
        sources = [source._replace(tensor=x), stored._replace(tensor=weights)]
        return quantization.in_integers(b, op, sources, operator.outputs[0], bias)

    return product(b, Arithmetic(multiply, [source.zero]), x, weights, operator)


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


def _convolved(
    b: Builder, arithmetic: Arithmetic, op: ops.Conv, x: Value, weights: Value, weight_order: tuple[int, ...]
) -> Value:
    """`weight_order` brings the weights to (outputs, inputs, kernel...)."""

    def convolve(x: Value) -> Value:
        return arithmetic.multiply(op, x, compose.transpose(b, weights, *weight_order))

    return compose.in_channels_first(b, x, convolve, rank=len(weight_order))


def conv(b: Builder, arithmetic: Arithmetic, x: Value, weights: Value, operator: Operator) -> Value:
    _, height, width, depth = _weight_sizes(b, weights, 4)
    window = _window(operator, (height, width))
    groups = max(_channels(x, depth) // depth, 1)
    return _convolved(b, arithmetic, ops.Conv(window, groups), x, weights, (0, 3, 1, 2))


def depthwise_conv(b: Builder, arithmetic: Arithmetic, x: Value, weights: Value, operator: Operator) -> Value:
    _, height, width, outputs = _weight_sizes(b, weights, 4)
    window = _window(operator, (height, width))
    multiplier = max(operator.options.get("depth_multiplier", 1), 1)
    op = ops.Conv(window, groups=_channels(x, outputs // multiplier))
    return _convolved(b, arithmetic, op, x, weights, (3, 0, 1, 2))


def conv_3d(b: Builder, arithmetic: Arithmetic, x: Value, weights: Value, operator: Operator) -> Value:
    kernel = _weight_sizes(b, weights, 5)[:3]
    op = ops.Conv(_window(operator, kernel))
    return _convolved(b, arithmetic, op, x, weights, (4, 3, 0, 1, 2))


def fully_connected(b: Builder, arithmetic: Arithmetic, x: Value, weights: Value, operator: Operator) -> Value:
    if operator.options.get("weights_format", 0):
        raise UnsupportedError("shuffled weights are not supported")
    _, depth = _weight_sizes(b, weights, 2)
    if not operator.options.get("keep_num_dims"):
        x = b.apply(ops.Reshape(), x, [-1, depth])
    matrix = compose.transpose(b, weights, 1, 0)
    return arithmetic.multiply(ops.MatMul(), x, matrix)


_register("CONV_2D", conv)
_register("DEPTHWISE_CONV_2D", depthwise_conv)
_register("CONV_3D", conv_3d)
_register("FULLY_CONNECTED", fully_connected)


def _scattered(b: Builder, arithmetic: Arithmetic, x: Value, weights: Value, window: Window) -> Value:
    """Weights are (outputs, kernel..., inputs) for pictures, and (kernel..., outputs, inputs) for volumes."""
    weights = compose.transpose(b, weights, *((3, 0, 1, 2) if window.rank == 2 else (4, 3, 0, 1, 2)))
    return arithmetic.multiply(ops.ConvTranspose(window), x, weights)


def _transposed_product(shape: Value) -> Product:
    def product(b: Builder, arithmetic: Arithmetic, x: Value, weights: Value, operator: Operator) -> Value:
        is_volume = operator.kind == "CONV_3D_TRANSPOSE"
        kernel = _weight_sizes(b, weights, 5)[:3] if is_volume else _weight_sizes(b, weights, 4)[1:3]
        window = _window(operator, kernel)
        sizes = compose.take(b, b.cast(shape, INT64), 0, 1, 1 + window.rank)
        return compose.in_channels_first(
            b, x, lambda x: _cropped(b, arithmetic, x, weights, window, sizes), rank=window.rank + 2
        )

    return product


def _cropped(b: Builder, arithmetic: Arithmetic, x: Value, weights: Value, window: Window, sizes: Value) -> Value:
    """The start loses half of what a convolution of the output would pad. The end is cut, or holds only the bias."""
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
        return _scattered(b, arithmetic, x, weights, replace(window, padding=Padding.CUSTOM, pads=pads))
    # Integers get their bias inside the product, so the input is lengthened, and not the result.
    axes = range(2, 2 + window.rank)
    pad = ops.Pad(ops.PadMode.CONSTANT)
    missing = b.apply(ops.Binary.MAX, b.sub(0, after), 0)
    longer = b.apply(pad, x, axes, [0] * window.rank, missing, *arithmetic.fill)
    whole = _scattered(b, arithmetic, longer, weights, replace(window, padding=Padding.VALID))
    return b.apply(ops.Slice(), whole, axes, before, b.add(before, sizes))


def _reach(b: Builder, window: Window, counts: Value) -> Value:
    """How many cells this many windows cover."""
    last_start = b.mul(b.sub(counts, 1), window.strides)
    return b.add(last_start, window.spans)


def integer_transpose_conv(
    b: Builder, shape: Value, weights: Value, x: Value, bias: Value | None = None, *, operator: Operator
) -> Value:
    reordered = replace(operator, inputs=[operator.inputs[2], operator.inputs[1]])
    return _in_integers(b, _transposed_product(shape), reordered, x, weights, bias)


@imports("CONV_3D_TRANSPOSE")
@imports("TRANSPOSE_CONV", on_integers=integer_transpose_conv)
def transpose_conv(
    b: Builder, shape: Value, weights: Value, x: Value, bias: Value | None = None, *, operator: Operator
) -> Value:
    return _in_floats(b, _transposed_product(shape), operator, x, weights, bias)


@imports("CUSTOM Convolution2DTransposeBias")
def mediapipe_transpose_conv(b: Builder, x: Value, weights: Value, bias: Value, *, operator: Operator) -> Value:
    if len(operator.custom_options) < _MEDIAPIPE_OPTIONS.size:
        raise ModelError("its options must hold a padding and two strides")
    code, across, down = _MEDIAPIPE_OPTIONS.unpack_from(operator.custom_options)
    kernel = _weight_sizes(b, weights, 4)[1:3]
    padding = padding_of(code - 1)  # these options count the paddings from 1
    window = Window(kernel, (down, across), padding=padding)
    y = compose.in_channels_first(b, x, lambda x: _scattered(b, Arithmetic(b.apply), x, weights, window))
    return b.add(y, bias)


@imports("BATCH_MATMUL")
def batch_matmul(b: Builder, x: Value, y: Value, *, adj_x: bool = False, adj_y: bool = False) -> Value:
    if adj_x:
        x = compose.move_axis(b, x, -1, -2)
    if adj_y:
        y = compose.move_axis(b, y, -1, -2)
    return b.apply(ops.MatMul(), x, y)
