"""Operators from integers to integers that have no weights. Most are a float operator between two quantisers."""

from collections.abc import Callable

from nncc.errors import ModelError
from nncc.frontends.onnx.operators import activations, windowed
from nncc.frontends.onnx.operators.quantized import dequantize_linear, quantize_linear, scaled
from nncc.frontends.onnx.operators.registry import MICROSOFT, Ints, imports
from nncc.frontends.onnx.operators.windowed import PoolAttributes
from nncc.ir import compose, ops, steps
from nncc.ir.builder import Builder
from nncc.ir.graph import Value
from nncc.ir.ops import Binary, Reduction, Unary

_FIRST_SOFTMAX_ALONG_ONE_AXIS = 13

# Before opset 21, 16-bit integers needed these.
imports("QuantizeLinear", domain=MICROSOFT)(quantize_linear)
imports("DequantizeLinear", domain=MICROSOFT)(dequantize_linear)


def _real(b: Builder, x: Value, scale: Value, zero: Value | None) -> Value:
    return steps.dequantized(b, scaled(b, x, scale, zero))


def _stored(b: Builder, y: Value, scale: Value, zero: Value | None, like: Value) -> Value:
    target = scaled(b, like, scale, zero)
    return b.apply(ops.Quantize(), y, target.scale, target.zero)


def in_layout(b: Builder, x: Value, layer: Callable[[Value], Value], *, channels_last: bool) -> Value:
    return compose.in_channels_first(b, x, layer, b.rank(x)) if channels_last else layer(x)


def _register_binary(name: str, op: Binary) -> None:
    @imports(name, domain=MICROSOFT)
    def binary(
        b: Builder,
        x: Value,
        x_scale: Value,
        x_zero: Value | None,
        y: Value,
        y_scale: Value,
        y_zero: Value | None,
        scale: Value,
        zero: Value | None = None,
    ) -> Value:
        sources = [scaled(b, x, x_scale, x_zero), scaled(b, y, y_scale, y_zero)]
        return steps.quantized(b, ops.Quantized(op), sources, scaled(b, x, scale, zero))


_register_binary("QLinearAdd", Binary.ADD)
_register_binary("QLinearMul", Binary.MUL)


@imports("QLinearSigmoid", domain=MICROSOFT)
def sigmoid(
    b: Builder, x: Value, x_scale: Value, x_zero: Value | None, scale: Value, zero: Value | None = None
) -> Value:
    y = b.apply(Unary.SIGMOID, _real(b, x, x_scale, x_zero))
    return _stored(b, y, scale, zero, like=x)


@imports("QLinearLeakyRelu", domain=MICROSOFT)
def leaky_relu(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value | None = None,
    *,
    alpha: float = 0.01,
) -> Value:
    y = compose.leaky_relu(b, _real(b, x, x_scale, x_zero), alpha)
    return _stored(b, y, scale, zero, like=x)


@imports("QLinearSoftmax", domain=MICROSOFT)
def softmax(
    b: Builder, x: Value, x_scale: Value, x_zero: Value | None, scale: Value, zero: Value, *, opset: int, axis: int = -1
) -> Value:
    layer = activations.softmax if opset >= _FIRST_SOFTMAX_ALONG_ONE_AXIS else activations.softmax_over_trailing_axes
    y = layer(b, _real(b, x, x_scale, x_zero), axis=axis)
    return _stored(b, y, scale, zero, like=x)


@imports("QLinearAveragePool", domain=MICROSOFT)
def average_pool(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value | None = None,
    *,
    attributes: PoolAttributes,
    count_include_pad: bool = False,
    channels_last: bool = False,
) -> Value:
    def layer(x: Value) -> Value:
        return windowed.average_pool(b, x, attributes=attributes, count_include_pad=count_include_pad)

    y = in_layout(b, _real(b, x, x_scale, x_zero), layer, channels_last=channels_last)
    return _stored(b, y, scale, zero, like=x)


@imports("QLinearGlobalAveragePool", domain=MICROSOFT)
def global_average_pool(
    b: Builder, x: Value, x_scale: Value, x_zero: Value, scale: Value, zero: Value, *, channels_last: bool = False
) -> Value:
    real = _real(b, x, x_scale, x_zero)
    y = in_layout(b, real, lambda x: windowed.global_average_pool(b, x), channels_last=channels_last)
    return _stored(b, y, scale, zero, like=x)


@imports("NhwcMaxPool", domain=MICROSOFT)
def channels_last_max_pool(b: Builder, x: Value, *, attributes: PoolAttributes) -> Value:
    op = ops.Pool(ops.Pooling.MAX, attributes.window())
    return in_layout(b, x, lambda x: b.apply(op, x), channels_last=True)


@imports("QLinearReduceMean", domain=MICROSOFT)
def mean(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value | None = None,
    *,
    axes: Ints,
    keepdims: bool,
) -> Value:
    y = compose.reduce(b, Reduction.MEAN, _real(b, x, x_scale, x_zero), axes or range(b.rank(x)), keep=keepdims)
    return _stored(b, y, scale, zero, like=x)


@imports("QLinearConcat", domain=MICROSOFT)
def concat(b: Builder, scale: Value, zero: Value, *parts: Value, axis: int) -> Value:
    if not parts or len(parts) % 3:
        raise ModelError(f"each part needs a tensor, a scale and a zero point, but there are {len(parts)} in all")
    reals = [_real(b, *parts[first : first + 3]) for first in range(0, len(parts), 3)]
    return _stored(b, b.apply(ops.Concat(axis), *reals), scale, zero, like=zero)


@imports("QLinearWhere", domain=MICROSOFT)
def where(
    b: Builder,
    condition: Value,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    y: Value,
    y_scale: Value,
    y_zero: Value,
    scale: Value,
    zero: Value,
) -> Value:
    chosen = compose.where(b, condition, _real(b, x, x_scale, x_zero), _real(b, y, y_scale, y_zero))
    return _stored(b, chosen, scale, zero, like=x)
