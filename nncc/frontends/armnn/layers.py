"""Arm NN's layers. An importer takes the builder, the layer, and one argument for each input slot."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from nncc.errors import ModelError, ShapeError, UnsupportedError
from nncc.frontends.armnn import schema, tensors
from nncc.ir import compose, ops
from nncc.ir.builder import Builder
from nncc.ir.dims import describe
from nncc.ir.graph import Value
from nncc.ir.layouts import inverse
from nncc.ir.ops import Binary, PadMode, Pooling, Reduction, Unary
from nncc.ir.padding import Padding, Rounding, Window
from nncc.ir.types import exact_array

LAYERS: dict[str, Callable[[Builder, Any, Sequence[Value]], Value]] = {}
BINARY_LAYERS = {
    "Addition": Binary.ADD,
    "Subtraction": Binary.SUB,
    "Multiplication": Binary.MUL,
    "Division": Binary.DIV,
    "Maximum": Binary.MAX,
    "Minimum": Binary.MIN,
    "Prelu": Binary.PRELU,
}
MOVERS = ("Constant", "DepthToSpace", "Output", "Pad", "Permute", "Reshape", "Slice", "Transpose")
"""These work on the stored integers, and a Pad's value is one too. All others work on the real numbers."""
PAD_MODES = (PadMode.CONSTANT, PadMode.REFLECT, PadMode.SYMMETRIC)
_OPERATIONS = (Binary.ADD, Binary.DIV, Binary.MAX, Binary.MIN, Binary.MUL, Binary.SUB)

Importer = TypeVar("Importer", bound=Callable[..., Value])
Option = TypeVar("Option")


def imports(*kinds: str) -> Callable[[Importer], Importer]:
    """A layer whose descriptor has a layout is imported as channels-first, between transposes if need be."""

    def register(importer: Importer) -> Importer:
        signature = inspect.signature(importer)

        def run(b: Builder, layer: Any, inputs: Sequence[Value]) -> Value:
            try:
                signature.bind(b, layer, *inputs)
            except TypeError:
                raise ModelError(f"it cannot take {len(inputs)} inputs") from None
            if not _is_channels_last(layer):
                return importer(b, layer, *inputs)
            first, *others = inputs
            return compose.in_channels_first(b, first, lambda x: importer(b, layer, x, *others))

        LAYERS.update(dict.fromkeys(kinds, run))
        return importer

    return register


def _choose(name: str, code: int, options: Sequence[Option]) -> Option:
    if not 0 <= code < len(options):
        raise UnsupportedError(f"its {name} {code} is unknown")
    return options[code]


def _is_channels_last(layer: Any) -> bool:
    descriptor = getattr(layer, "descriptor", None)
    code = getattr(descriptor, "layout", schema.NCHW)
    return _choose("layout", code, (schema.NHWC, schema.NCHW)) == schema.NHWC


def _constant(b: Builder, stored: Any, otherwise: Value | None = None) -> Value:
    """Weights lie in their layer, or else arrive on an input slot."""
    if not stored.is_present and otherwise:
        return otherwise
    return tensors.as_real(b, tensors.constant(b, stored), stored.info)


def _window(settings: Any, kernel: Sequence[int], rounding: Rounding = Rounding.FLOOR) -> Window:
    strides = (settings.stride_y, settings.stride_x)
    dilations = (getattr(settings, "dilation_y", 1), getattr(settings, "dilation_x", 1))
    pads = ((settings.top, settings.bottom), (settings.left, settings.right))
    return Window(tuple(kernel), strides, dilations, rounding, Padding.CUSTOM, pads)


@imports("Output", "Quantize", "Dequantize")
def copy(b: Builder, layer: Any, x: Value) -> Value:
    return x


@imports("Constant")
def constant(b: Builder, layer: Any) -> Value:
    return tensors.constant(b, layer.input)


@imports(*BINARY_LAYERS, "ElementwiseBinary")
def binary(b: Builder, layer: Any, x: Value, y: Value) -> Value:
    op = BINARY_LAYERS.get(layer.table_kind)
    if op is None:
        op = _choose("operation", layer.descriptor.operation, _OPERATIONS)
    return b.apply(op, x, y)


@imports("Floor")
def floor(b: Builder, layer: Any, x: Value) -> Value:
    return b.apply(Unary.FLOOR, x)


@imports("Activation")
def activation(b: Builder, layer: Any, x: Value) -> Value:
    first = layer.descriptor.a
    second = layer.descriptor.b
    match name := _choose("function", layer.descriptor.function, schema.ACTIVATIONS):
        case "tanh":
            y = b.apply(Unary.TANH, compose.affine(b, x, second))
            return compose.affine(b, y, first)
        case "linear":
            return compose.affine(b, x, first, second)
        case "bounded":
            return compose.clip(b, x, low=second, high=first)
        case "softplus":
            return compose.softplus(b, x)
        case "leaky":
            return compose.leaky_relu(b, x, first)
        case "square":
            return b.mul(x, x)
        case "elu":
            return compose.elu(b, x, first)
        case "hard_swish":
            return b.mul(x, compose.hard_sigmoid(b, x))
    return b.apply(Unary(name), x)


@imports("Convolution2d", "TransposeConvolution2d", "DepthwiseConvolution2d")
def convolution(b: Builder, layer: Any, x: Value, weights: Value | None = None, bias: Value | None = None) -> Value:
    settings = layer.descriptor
    weights = _constant(b, layer.weights, weights)
    weights.tensor.shape_of_rank(4, "the weights")
    groups = 1
    if layer.table_kind == "DepthwiseConvolution2d":
        (groups,) = b.sizes(x, slice(1, 2))
        weights = _depthwise_weights(b, layer, weights)
    elif settings.layout == schema.NHWC:
        weights = compose.transpose(b, weights, 0, 3, 1, 2)
    window = _window(settings, b.sizes(weights)[2:])
    biases = [_constant(b, layer.biases, bias)] if settings.has_bias else []
    if layer.table_kind == "TransposeConvolution2d":
        weights = compose.transpose(b, weights, 1, 0, 2, 3)
        return b.apply(ops.ConvTranspose(window), x, weights, *biases)
    return b.apply(ops.Conv(window, groups), x, weights, *biases)


def _depthwise_weights(b: Builder, layer: Any, stored: Value) -> Value:
    """In either layout they are stored as [1, H, W, I * M], or in older files as [M, I, H, W]."""
    order = (3, 0, 1, 2) if layer.versions.weights_layout else (1, 0, 2, 3)
    by_channel = compose.transpose(b, stored, *order)
    by_output = b.apply(ops.Flatten(0, 2), by_channel)
    return compose.unsqueeze(b, by_output, 1)


@imports("FullyConnected")
def fully_connected(b: Builder, layer: Any, x: Value, weights: Value | None = None, bias: Value | None = None) -> Value:
    weights = _constant(b, layer.weights, weights)
    order = (1, 0) if layer.descriptor.transposed else (0, 1)
    matrix = compose.transpose(b, weights, *order)
    rows = b.apply(ops.Flatten(1), x)
    y = b.apply(ops.MatMul(), rows, matrix)
    if not layer.descriptor.has_bias:
        return y
    return b.add(y, _constant(b, layer.biases, bias))


@imports("BatchNormalization")
def batch_normalization(b: Builder, layer: Any, x: Value) -> Value:
    stored = (layer.gamma, layer.beta, layer.mean, layer.variance)
    parameters = [_constant(b, parameter) for parameter in stored]
    return b.apply(ops.BatchNorm(layer.descriptor.eps), x, *parameters)


@imports("Normalization")
def normalization(b: Builder, layer: Any, x: Value) -> Value:
    settings = layer.descriptor
    if settings.within or settings.method:
        raise UnsupportedError("only local brightness across channels is supported")
    size = settings.size // 2 * 2 + 1
    # Lrn divides alpha by the size, which Arm NN does not.
    op = ops.Lrn(size, settings.alpha * size, settings.beta, settings.k)
    return b.apply(op, x)


@imports("Pooling2d")
def pooling(b: Builder, layer: Any, x: Value) -> Value:
    settings = layer.descriptor
    # Two strides of 0 ask for one window, at the origin.
    is_global = settings.stride_x == settings.stride_y == 0
    if is_global:
        picture = b.sizes(x, slice(2, 4)) if b.rank(x) == 4 else (1, 1)
        settings.stride_y, settings.stride_x = picture
    rounding = _choose("rounding", settings.rounding, (Rounding.FLOOR, Rounding.CEIL))
    window = _window(settings, (settings.height, settings.width), rounding)
    y = _pooled(b, settings, x, window)
    if is_global:
        return b.apply(ops.Slice(), y, [2, 3], [0, 0], [1, 1])
    axes = zip(window.filled_pads, window.kernel, strict=True)
    if any(max(pads) >= size for pads, size in axes):
        return _beside_wide_pads(b, x, y, window)
    return y


def _pooled(b: Builder, settings: Any, x: Value, window: Window) -> Value:
    average = _choose("padding method", settings.excludes_padding, (Pooling.AVERAGE_PADDED, Pooling.AVERAGE))
    kind = _choose("kind", settings.kind, ("max", "average", "l2"))
    if kind == "l2":
        return compose.l2_pool(b, x, average, window)
    op = ops.Pool(Pooling.MAX if kind == "max" else average, window)
    return b.apply(op, x)


def _beside_wide_pads(b: Builder, x: Value, y: Value, window: Window) -> Value:
    """A window wholly in leading padding gives 0, and a last one that starts in trailing padding is dropped."""
    sizes = b.sizes(x, slice(2, 4))
    counts = b.sizes(y, slice(2, 4))
    for index, count in enumerate(counts):
        axis = index + 2
        before, _ = window.filled_pads[index]
        stride = window.strides[index]
        empty = max((before - window.kernel[index]) // stride + 1, 0)
        last_start = (count - 1) * stride - before
        is_dropped = window.rounding is Rounding.FLOOR and last_start >= sizes[index]
        kept = compose.take(b, y, axis, empty, count - 1 if is_dropped else count)
        y = b.apply(ops.Pad(PadMode.CONSTANT), kept, [axis], [empty], [0])
    return y


@imports("Pad")
def pad(b: Builder, layer: Any, x: Value) -> Value:
    amounts = layer.descriptor.pads.tolist()
    mode = _choose("padding mode", layer.descriptor.mode, PAD_MODES)
    if len(amounts) != 2 * b.rank(x):
        raise ShapeError(f"the pads {amounts} do not fit an input of shape {describe(x.shape)}")
    pairs = list(zip(amounts[::2], amounts[1::2], strict=True))
    fill = [b.constant(exact_array(layer.descriptor.value, x.dtype))] if mode is PadMode.CONSTANT else []
    return compose.pad(b, x, pairs, mode, *fill)


@imports("Reshape")
def reshape(b: Builder, layer: Any, x: Value) -> Value:
    return b.apply(ops.Reshape(), x, layer.descriptor.target.tolist())


@imports("Softmax")
def softmax(b: Builder, layer: Any, x: Value) -> Value:
    scaled = compose.affine(b, x, layer.descriptor.beta)
    return b.apply(ops.Softmax((layer.descriptor.axis,)), scaled)


@imports("Concat")
def concat(b: Builder, layer: Any, first: Value, *others: Value) -> Value:
    """The origins decide where the inputs go, whatever the axis field says."""
    inputs = (first, *others)
    corners = [origin.corner.tolist() for origin in layer.descriptor.origins]
    ranks = set(map(len, corners))
    if len(corners) != len(inputs) or ranks != {b.rank(first)}:
        raise ShapeError(f"the origins {corners} do not fit its {len(inputs)} inputs")
    axis = _joining_axis(corners)
    # Only the order of the origins is used, so that other input sizes work.
    order = sorted(range(len(inputs)), key=corners.__getitem__)
    return b.apply(ops.Concat(axis), *(inputs[index] for index in order))


def _joining_axis(corners: list[list[int]]) -> int:
    axes = {axis for corner in corners for axis, start in enumerate(corner) if start}
    are_distinct = len(set(map(tuple, corners))) == len(corners)
    starts_at_zero = not any(min(corners))
    if len(axes) > 1 or not are_distinct or not starts_at_zero:
        raise UnsupportedError(f"the origins {corners} do not put the inputs side by side along one axis")
    return min(axes, default=0)


@imports("DepthToSpace")
def depth_to_space(b: Builder, layer: Any, x: Value) -> Value:
    return compose.depth_to_space(b, x, layer.descriptor.block)


@imports("Transpose", "Permute")
def transpose(b: Builder, layer: Any, x: Value) -> Value:
    op = ops.Transpose(tuple(layer.descriptor.mappings.tolist()))
    op.infer(x.tensor)  # only a permutation has an inverse
    if layer.table_kind == "Permute":
        op = ops.Transpose(inverse(op.perm))
    return b.apply(op, x)


@imports("Slice")
def slice_(b: Builder, layer: Any, x: Value) -> Value:
    starts = layer.descriptor.begin.tolist()
    sizes = layer.descriptor.size.tolist()
    ends = [start + size for start, size in zip(starts, sizes, strict=False)]
    return b.apply(ops.Slice(), x, range(b.rank(x)), starts, ends)


@imports("Mean")
def mean(b: Builder, layer: Any, x: Value) -> Value:
    axes = layer.descriptor.axes.tolist() or range(b.rank(x))
    keep = bool(layer.descriptor.keep)
    y = compose.reduce(b, Reduction.MEAN, x, axes, keep=keep)
    return compose.unsqueeze(b, y, 0) if y.shape == () else y
