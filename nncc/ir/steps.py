"""Pieces of quantised arithmetic that expansions, rewrites and importers share."""

import math
from collections.abc import Sequence

import numpy as np

from nncc.ir import compose, ops
from nncc.ir.builder import Builder
from nncc.ir.dims import is_static
from nncc.ir.graph import Value
from nncc.ir.op import Op
from nncc.ir.ops import Scaled
from nncc.ir.ops.quantized import COLUMN_AXES
from nncc.ir.types import FLOAT32, INT16, INT32, INT64, Array, DType, normalize_axis

WIDEST_STEP = 255
"""Between an 8-bit integer and its zero point."""


def dequantized(b: Builder, source: Scaled[Value]) -> Value:
    is_plain = source.scale.shape == source.zero.shape == ()
    op = ops.Dequantize() if is_plain else ops.Dequantize(source.axis, source.block)
    return b.apply(op, source.tensor, source.scale, source.zero)


def quantized(
    b: Builder, op: ops.Quantized, sources: Sequence[Scaled[Value]], target: Scaled[Value], bias: Value | None = None
) -> Value:
    operands = [value for source in sources for value in (source.tensor, source.scale, source.zero)]
    return b.apply(op, *operands, target.scale, target.zero, *filter(None, [bias]))


def centred(b: Builder, x: Value, zero: Value, dtype: DType | None = None) -> Value:
    """The integers less their zero point, in a type that holds any difference."""
    dtype = dtype or (INT32 if x.dtype.itemsize < INT32.itemsize else INT64)
    wide = b.cast(x, dtype)
    return wide if is_zero(zero) else b.sub(wide, b.cast(zero, dtype))


def is_zero(value: Value) -> bool:
    return value.data is not None and not value.data.any()


def lined_up(b: Builder, scaled: Scaled[Value]) -> tuple[Value, Value]:
    """The scale and the zero point, in shapes that broadcast against their tensor."""
    tensor, scale, zero, axis, block = scaled
    return along(b, scale, tensor, axis, block), along(b, zero, tensor, axis, block)


def along(b: Builder, parameter: Value, tensor: Value, axis: int | None, block: int = 0) -> Value:
    if axis is None or parameter.shape == ():
        return parameter
    if block:
        cells = compose.positions(b, compose.size(b, tensor, axis))
        return b.apply(ops.Gather(axis), parameter, b.div(cells, block))
    later_axes = -axis - 1 if axis < 0 else b.rank(tensor) - axis - 1
    return compose.unsqueeze(b, parameter, *range(-later_axes, 0))


def per_column(b: Builder, product: Op, parameter: Value) -> Value:
    """What the weights have for each column, in a shape that broadcasts against the product's result."""
    if parameter.shape == ():
        return parameter
    return _along_results(b, product, _for_all_groups(b, product, parameter))


def _for_all_groups(b: Builder, product: Op, parameter: Value) -> Value:
    """The weights of a transposed convolution have the columns of one group."""
    if isinstance(product, ops.ConvTranspose) and product.groups > 1 and parameter.shape != ():
        return b.apply(ops.Tile(), parameter, [product.groups])
    return parameter


def _along_results(b: Builder, product: Op, vector: Value) -> Value:
    spatial_axes = product.window.rank if isinstance(product, ops.Windowed) else 0
    return compose.unsqueeze(b, vector, *range(-spatial_axes, 0))


def with_bias(b: Builder, op: Op, operands: Sequence[Value], bias: Value | None = None) -> Value:
    if bias and isinstance(op, ops.Windowed):
        return b.apply(op, *operands, bias)
    result = b.apply(op, *operands)
    return b.add(result, bias) if bias else result


def integer_product(b: Builder, product: Op, sources: Sequence[Scaled[Value]], bias: Value | None) -> Value:
    x, weights = sources
    return b.apply(ops.IntegerProduct(product), x.tensor, x.zero, weights.tensor, weights.zero, *filter(None, [bias]))


def real_product(
    b: Builder, product: Op, sources: Sequence[Scaled[Value]], bias: Value | None, unit: Value | None = None
) -> Value:
    """Summed in integers, and then scaled to real numbers, or to steps of `unit`. The bias is as for `Quantized`."""

    def in_units(real: Value) -> Value:
        return b.div(real, unit) if unit else real

    x, weights = sources
    if bias and may_wrap(product, weights, bias):
        bias = _real_bias(b, product, sources, bias)
    whole_bias = bias if bias and bias.dtype == INT32 else None
    sums = b.cast(integer_product(b, product, sources, whole_bias), FLOAT32)
    factors = in_units(b.mul(x.scale, weights.scale))
    result = b.mul(sums, per_column(b, product, factors))
    if bias is None or whole_bias:
        return result
    return b.add(result, _along_results(b, product, in_units(bias)))


def real_result(b: Builder, op: ops.Quantized, operands: Sequence[Value]) -> Value:
    """What a `Quantized` gives before it rounds, computed in floats."""
    sources = op.sources(operands)
    reals = [dequantized(b, source) for source in sources]
    bias = op.bias(operands)
    return (
        reals[0]
        if op.op == ops.Identity()
        else with_bias(b, op.op, reals, bias and _real_bias(b, op.op, sources, bias))
    )


def _real_bias(b: Builder, product: Op, sources: Sequence[Scaled[Value]], bias: Value) -> Value:
    if bias.dtype != INT32:
        return bias
    x, weights = sources
    scale = _for_all_groups(b, product, b.mul(x.scale, weights.scale))
    return dequantized(b, Scaled(bias, scale, b.constant(0, INT32), axis=0))


def through_reals(b: Builder, op: ops.Quantized, operands: Sequence[Value]) -> Value:
    """A `Quantized` as its op between `Dequantize` and `Quantize`. Only a tie may round the other way."""
    _, scale, zero, *_ = op.target(operands)
    return b.apply(ops.Quantize(rounding=op.rounding), real_result(b, op, operands), scale, zero)


def centred_weights(product: Op, weights: Array, zero: Array) -> Array:
    """Eight-bit weights less their zero points; the same array if those are 0."""
    if not zero.any():
        return weights
    later_axes = weights.ndim - 1 - normalize_axis(COLUMN_AXES[type(product)], weights.ndim)
    return np.asarray(weights.astype(INT16) - zero.reshape(-1, *[1] * later_axes))


def may_wrap(product: Op, weights: Scaled[Value], bias: Value | None) -> bool:
    """Whether the constants of a product allow an input whose sums, with the bias, do not fit in int32."""
    room = np.iinfo(INT32).max
    if bias and bias.data is not None and bias.dtype == INT32:
        room -= int(np.abs(bias.data.astype(INT64)).max(initial=0))
    shape = weights.tensor.shape
    if not is_static(shape):
        return False
    summed = summed_axes(product, len(shape))
    if math.prod(shape[axis] for axis in summed) * WIDEST_STEP**2 <= room:
        return False
    if weights.tensor.data is None or weights.zero.data is None:
        return True
    sizes = np.abs(centred_weights(product, weights.tensor.data, weights.zero.data), dtype=INT16)
    return int(sizes.sum(summed, INT64).max(initial=0)) * WIDEST_STEP > room


def summed_axes(product: Op, rank: int) -> tuple[int, ...]:
    """Those of a product's weights."""
    if isinstance(product, ops.MatMul):
        return (max(rank - 2, 0),)
    return tuple(axis for axis in range(rank) if axis != COLUMN_AXES[type(product)])
