"""Activation functions."""

from nncc.frontends.onnx.operators.registry import choose, imports
from nncc.frontends.shapes import lined_up, reshaped_like
from nncc.ir import compose, ops
from nncc.ir.builder import Builder
from nncc.ir.graph import Value
from nncc.ir.ops import Binary, Compare, Unary


@imports("LeakyRelu", in_float32=True)
def leaky_relu(b: Builder, x: Value, *, alpha: float = 0.01) -> Value:
    return compose.leaky_relu(b, x, alpha)


@imports("PRelu", since=7)
def prelu(b: Builder, x: Value, slope: Value) -> Value:
    return b.apply(Binary.PRELU, x, slope)


@imports("PRelu")
def prelu_by_channel(b: Builder, x: Value, slope: Value) -> Value:
    if slope.tensor.rank == 1:
        slope = compose.along(b, slope, 1, b.rank(x))
    return prelu(b, x, slope)


@imports("Elu", in_float32=True)
def elu(b: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return compose.elu(b, x, alpha)


@imports("Selu", since=6, in_float32=True)
def selu(b: Builder, x: Value, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Value:
    return b.mul(compose.elu(b, x, alpha), gamma)


@imports("Selu", in_float32=True)
def selu_with_short_constants(b: Builder, x: Value, *, alpha: float = 1.6732, gamma: float = 1.0507) -> Value:
    return selu(b, x, alpha=alpha, gamma=gamma)


@imports("Celu", since=12, in_float32=True)
def celu(b: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    curve = b.apply(Unary.EXPM1, b.div(x, alpha))
    curve = b.mul(curve, alpha)
    positive = b.apply(Unary.RELU, x)
    return b.add(positive, b.apply(Binary.MIN, curve, 0))


@imports("HardSigmoid", in_float32=True)
def hard_sigmoid(b: Builder, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return compose.hard_sigmoid(b, x, alpha, beta)


@imports("HardSwish", since=14, in_float32=True)
def hard_swish(b: Builder, x: Value) -> Value:
    return b.mul(x, compose.hard_sigmoid(b, x))


@imports("Softplus", in_float32=True)
def softplus(b: Builder, x: Value) -> Value:
    return compose.softplus(b, x)


@imports("Softsign", in_float32=True)
def softsign(b: Builder, x: Value) -> Value:
    return compose.softsign(b, x)


@imports("Mish", since=18, in_float32=True)
def mish(b: Builder, x: Value) -> Value:
    gate = b.apply(Unary.TANH, compose.softplus(b, x))
    return b.mul(x, gate)


@imports("Gelu", since=20)
def gelu(b: Builder, x: Value, *, approximate: str = "none") -> Value:
    with_tanh = choose("approximate", approximate, {"none": False, "tanh": True})
    return b.apply(ops.Gelu(with_tanh), x)


@imports("ThresholdedRelu")
def thresholded_relu(b: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return compose.thresholded_relu(b, x, alpha)


@imports("Clip", since=11)
def clip(b: Builder, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    return compose.clip(b, x, low, high)


@imports("Clip")
def clip_by_attributes(b: Builder, x: Value, *, min: float | None = None, max: float | None = None) -> Value:
    return compose.clip(b, x, min, max)


@imports("Softmax", since=13)
def softmax(b: Builder, x: Value, *, axis: int = -1) -> Value:
    return b.apply(ops.Softmax((axis,)), x)


@imports("LogSoftmax", since=13)
def log_softmax(b: Builder, x: Value, *, axis: int = -1) -> Value:
    return b.apply(ops.Softmax((axis,), log=True), x)


@imports("Softmax")
def softmax_over_trailing_axes(b: Builder, x: Value, *, axis: int = 1) -> Value:
    return b.apply(ops.Softmax(compose.trailing_axes(b, x, axis)), x)


@imports("LogSoftmax")
def log_softmax_over_trailing_axes(b: Builder, x: Value, *, axis: int = 1) -> Value:
    axes = compose.trailing_axes(b, x, axis)
    return b.apply(ops.Softmax(axes, log=True), x)


@imports("Hardmax", since=13)
def hardmax(b: Builder, x: Value, *, axis: int = -1) -> Value:
    places = lined_up(b, compose.indices_of(b, x, axis), axis, b.rank(x))
    best = b.apply(ops.ArgMax(axis), x)
    return b.cast(b.apply(Compare.EQUAL, places, best), x.dtype)


@imports("Hardmax")
def hardmax_over_trailing_axes(b: Builder, x: Value, *, axis: int = 1) -> Value:
    rows = b.apply(ops.Flatten(axis), x)
    return reshaped_like(b, hardmax(b, rows), x)
