"""Layers that combine bottoms, or the elements of one."""

import functools

from nncc.errors import ModelError, ShapeError
from nncc.frontends.caffe.layers.registry import Layer, imports
from nncc.frontends.caffe.message import Message
from nncc.frontends.caffe.weights import Parameter, filler_of
from nncc.frontends.shapes import ranked_shape
from nncc.ir import compose, ops
from nncc.ir.builder import Builder
from nncc.ir.dims import Shape, describe, shapes_differ
from nncc.ir.graph import Value
from nncc.ir.ops import Binary, Reduction, Unary
from nncc.ir.types import FLOAT32, normalize_axis

_OPERATIONS = {"PROD": Binary.MUL, "SUM": Binary.ADD, "MAX": Binary.MAX}
_ALL_REMAINING = -1


@imports("Eltwise")
def eltwise(b: Builder, layer: Layer, first: Value, second: Value, *others: Value) -> Value:
    operation = layer.eltwise_param.operation
    factors = layer.eltwise_param.coeff
    terms = [first, second, *others]
    if any(shapes_differ(first.shape, term.shape) for term in terms):
        shapes = ", ".join(describe(term.shape) for term in terms)
        raise ShapeError(f"its bottoms must have one shape, but have {shapes}")
    if factors and (len(factors) != len(terms) or operation == "PROD"):
        raise ModelError(f"coeff is for a SUM, one for each of the {len(terms)} bottoms; it has {len(factors)}")
    if factors and operation == "SUM":
        pairs = zip(terms, factors, strict=True)
        terms = [compose.affine(b, term, factor) for term, factor in pairs]
    return functools.reduce(functools.partial(b.apply, _OPERATIONS[operation]), terms)


@imports("Axpy")
def axpy(b: Builder, layer: Layer, gate: Value, x: Value, y: Value) -> Value:
    gate = compose.along(b, gate, 0, b.rank(x))
    return b.add(b.mul(gate, x), y)


@imports("Scale")
def scale(b: Builder, layer: Layer, x: Value, gain: Value | None = None) -> Value:
    settings = layer.scale_param
    axis, shape = _span(b, settings, x, gain)
    learned = layer.parameters(
        None if gain else Parameter("gain", shape, filler_of(settings, "filler", 1)),
        Parameter("b", shape, filler_of(settings, "bias_filler")) if settings.bias_term else None,
    )
    rank = b.rank(x)
    gain = gain or learned[0]
    y = b.mul(x, compose.along(b, gain, axis, rank))
    if not settings.bias_term:
        return y
    return b.add(y, compose.along(b, learned[-1], axis, rank))


@imports("Bias")
def bias(b: Builder, layer: Layer, x: Value, shift: Value | None = None) -> Value:
    settings = layer.bias_param
    axis, shape = _span(b, settings, x, shift)
    if shift is None:
        (shift,) = layer.parameters(Parameter("b", shape, filler_of(settings, "filler")))
    shift = compose.along(b, shift, axis, b.rank(x))
    return b.add(x, shift)


def _span(b: Builder, settings: Message, x: Value, given: Value | None) -> tuple[int, Shape]:
    """The first axis of `x` that a gain or bias lines up with, and the shape that it has."""
    shape = ranked_shape(b, x)
    count = b.rank(given) if given else settings.num_axes
    axis = normalize_axis(settings.axis, len(shape)) if count else len(shape)
    end = len(shape) if count == _ALL_REMAINING else axis + count
    if not axis <= end <= len(shape):
        raise ShapeError(f"{count} axes from axis {axis} do not fit the bottom's shape {describe(shape)}")
    spanned = shape[axis:end]
    if given and shapes_differ(given.shape, spanned):
        second = describe(given.shape)
        raise ShapeError(f"the second bottom, {second}, must match {describe(shape)} from axis {axis} on")
    return axis, spanned


@imports("Reduction")
def reduction(b: Builder, layer: Layer, x: Value) -> Value:
    settings = layer.reduction_param
    rank = b.rank(x)
    axes = range(normalize_axis(settings.axis, rank), rank)
    if settings.operation == "ASUM":
        x = b.apply(Unary.ABS, x)
    elif settings.operation == "SUMSQ":
        x = b.mul(x, x)
    kind = Reduction.MEAN if settings.operation == "MEAN" else Reduction.SUM
    y = compose.reduce(b, kind, x, axes, keep=False)
    return compose.affine(b, y, settings.coeff)


@imports("ArgMax")
def arg_max(b: Builder, layer: Layer, x: Value) -> Value:
    settings = layer.argmax_param
    rank = b.rank(x)
    if settings.has("axis"):
        values, indices = _best(b, x, normalize_axis(settings.axis, rank), settings.top_k)
        return values if settings.out_max_val else indices
    # Without an axis, each sample gives a row of indices, and with out_max_val a row of values below it.
    scores = compose.unsqueeze(b, b.apply(ops.Flatten(1), x), 1)
    values, indices = _best(b, scores, 2, settings.top_k)
    rows = b.apply(ops.Concat(1), indices, values) if settings.out_max_val else indices
    return compose.unsqueeze(b, rows, *range(3, rank))


def _best(b: Builder, scores: Value, axis: int, count: int) -> tuple[Value, Value]:
    """The largest scores, and their indices as floats."""
    # Of equal scores Caffe takes the last, and TopK the first.
    flipped = compose.flip(b, scores, axis)
    values, places = b.apply_many(ops.TopK(axis), flipped, [count])
    last = b.sub(compose.size(b, scores, axis), 1)
    return values, b.cast(b.sub(last, places), FLOAT32)
