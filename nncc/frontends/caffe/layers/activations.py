"""Layers that apply one function to each element."""

import math
import re

from nncc.errors import ModelError
from nncc.frontends.caffe.layers.registry import Layer, imports
from nncc.frontends.caffe.message import Message
from nncc.ir import compose, ops
from nncc.ir.builder import Builder
from nncc.ir.graph import Value
from nncc.ir.ops import Binary, Unary
from nncc.ir.types import FLOAT32

_PLAIN = {"Sigmoid": Unary.SIGMOID, "TanH": Unary.TANH, "AbsVal": Unary.ABS}
_BASE_E = -1


@imports("ReLU")
def relu(b: Builder, layer: Layer, x: Value) -> Value:
    return compose.leaky_relu(b, x, layer.relu_param.negative_slope)


@imports("ReLU6")
def relu6(b: Builder, layer: Layer, x: Value) -> Value:
    return compose.clip(b, x, 0, 6)


@imports("Clip")
def clip(b: Builder, layer: Layer, x: Value) -> Value:
    if not (layer.clip_param.has("min") and layer.clip_param.has("max")):
        raise ModelError("clip_param needs both min and max")
    return compose.clip(b, x, layer.clip_param.min, layer.clip_param.max)


@imports(*_PLAIN)
def plain(b: Builder, layer: Layer, x: Value) -> Value:
    return b.apply(_PLAIN[layer.type], x)


@imports("BNLL")
def bnll(b: Builder, layer: Layer, x: Value) -> Value:
    return compose.softplus(b, x)


@imports("ELU")
def elu(b: Builder, layer: Layer, x: Value) -> Value:
    return compose.elu(b, x, layer.elu_param.alpha)


@imports("Swish")
def swish(b: Builder, layer: Layer, x: Value) -> Value:
    scaled = compose.affine(b, x, layer.swish_param.beta)
    return b.mul(x, b.apply(Unary.SIGMOID, scaled))


@imports("Mish")
def mish(b: Builder, layer: Layer, x: Value) -> Value:
    return b.mul(x, b.apply(Unary.TANH, compose.softplus(b, x)))


@imports("Threshold")
def threshold(b: Builder, layer: Layer, x: Value) -> Value:
    return b.cast(compose.less(b, layer.threshold_param.threshold, x), FLOAT32)


@imports("Power")
def power(b: Builder, layer: Layer, x: Value) -> Value:
    settings = layer.power_param
    x = compose.affine(b, x, settings.scale, settings.shift)
    return x if settings.power == 1 else b.apply(Binary.POW, x, settings.power)


@imports("Exp")
def exp(b: Builder, layer: Layer, x: Value) -> Value:
    settings = layer.exp_param
    factor = _log_of_base(settings)
    exponent = compose.affine(b, x, settings.scale * factor, settings.shift * factor)
    return b.apply(Unary.EXP, exponent)


@imports("Log")
def log(b: Builder, layer: Layer, x: Value) -> Value:
    settings = layer.log_param
    x = compose.affine(b, x, settings.scale, settings.shift)
    natural = b.apply(Unary.LOG, x)
    return natural if settings.base == _BASE_E else b.div(natural, _log_of_base(settings))


@imports("Dropout")
def dropout(b: Builder, layer: Layer, x: Value) -> Value:
    settings = layer.dropout_param
    if settings.sample_weights_test:  # Bayesian SegNet goes on dropping
        if not 0 <= settings.dropout_ratio < 1:
            raise ModelError(f"dropout_ratio {settings.dropout_ratio} must be from 0 to below 1")
        draws = b.apply(ops.Random(normal=False), b.apply(ops.Shape(), x))
        kept = compose.affine(b, x, 1 / (1 - settings.dropout_ratio))
        return compose.where(b, compose.less(b, draws, settings.dropout_ratio), 0, kept)
    # Faster R-CNN's fork can put off the scaling until the test phase.
    return x if settings.scale_train else compose.affine(b, x, 1 - settings.dropout_ratio)


@imports("Python spatial_dropout.SpatialDropoutLayer")
def spatial_dropout(b: Builder, layer: Layer, x: Value) -> Value:
    """ENet's, which divides by the share that it keeps even where it drops nothing."""
    text = layer.python_param.param_str
    share = re.search(r"""\bp['"]\s*:\s*['"]?(0?\.\d+)['"]?\s*[,}]""", text)
    if share is None or "TEST" not in text or float(share[1]) == 1:
        raise ModelError("its param_str needs the phase TEST, and a p between 0 and 1")
    return compose.affine(b, x, 1 / (1 - float(share[1])))


def _log_of_base(settings: Message) -> float:
    if settings.base == _BASE_E:
        return 1.0
    if not settings.base > 0:
        raise ModelError(f"base {settings.base} must be above 0, or -1 for e")
    return math.log(settings.base)
