"""Quantised ops: integer products for the target's dot instruction, and roundings as terms of a formula."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nncc.ir import compose, ops, steps
from nncc.ir.dims import ceil_div
from nncc.ir.graph import Node, Value
from nncc.ir.op import Op
from nncc.ir.ops import Binary, PadMode
from nncc.ir.types import DTYPES, FLOAT32, FLOAT64, INT16, INT32, Array, is_byte, kind_of
from nncc.native.kernels.dots import Dot, depthwise_dot, dot_for
from nncc.native.tracing import windows
from nncc.native.tracing.draft import Draft, NoKernelError, shape_of
from nncc.native.tracing.movement import with_borders, with_plain_ones
from nncc.native.tracing.primitives import Rounded, Slide, Tabled, Winograd
from nncc.native.tracing.support import has_layer
from nncc.native.tracing.winograd_choice import choose_for_integers

_SURELY_FITS = 2.0**30
"""In int32, also with a zero point."""
_BOUNDED_BY: dict[Op, Callable[[list[float]], float]] = {Binary.ADD: sum, Binary.SUB: sum, Binary.MUL: math.prod}
_FURTHEST_LOOK = 6
_LONGEST_SHIFT = 31
_EXACT_IN_FLOAT32 = 2**24


def quantize(b: Draft, op: ops.Quantize, node: Node) -> Value | None:
    """Declines the types that the expansion serves."""
    x = node.inputs[0]
    if x.dtype != FLOAT32 or node.output.dtype.itemsize > 2:
        return None
    scale, zero = steps.lined_up(b, op.target(node.inputs))
    real_steps = x if scale.number == 1 else b.div(x, scale)
    if op.rounding is not ops.StepRounding.EVEN:
        real_steps = compose.round_half_away(b, real_steps)
    if not _largest(real_steps) < _SURELY_FITS:
        limits = [b.constant(limit, FLOAT32) for limit in (-_SURELY_FITS, _SURELY_FITS)]
        real_steps = b.emit(Rounded.HELD, [real_steps, *limits], real_steps.tensor)
    whole = b.emit(Rounded.NEAREST, [real_steps], replace(node.output.tensor, dtype=INT32))
    moved = whole if steps.is_zero(zero) else b.add(whole, b.cast(zero, INT32))
    bounds = np.iinfo(zero.dtype)
    return b.cast(compose.clip(b, moved, bounds.min, bounds.max), zero.dtype)


def _largest(x: Value, steps_left: int = _FURTHEST_LOOK) -> float:
    """A bound on the size of what is computed from integers and constants. Otherwise it is infinite, or NaN."""
    if x.data is not None:
        return float(np.abs(x.data.astype(FLOAT64)).max(initial=0))
    node = x.producer
    own = 2.0 ** (8 * x.dtype.itemsize) if kind_of(x.dtype) == "i" else math.inf
    may_wrap = x.dtype.kind == "u"  # a small negative number becomes a large one
    if node is None or may_wrap or not steps_left or not (node.op in _BOUNDED_BY or isinstance(node.op, ops.Cast)):
        return own
    return min(_BOUNDED_BY.get(node.op, sum)([_largest(value, steps_left - 1) for value in node.inputs]), own)


def requantize(b: Draft, node: Node) -> Value:
    x, multiplier, shift = node.inputs
    # The one product that int32 cannot hold is that of its lowest number with itself.
    if multiplier.data is None or shift.data is None or multiplier.data.min(initial=0) == np.iinfo(INT32).min:
        raise NoKernelError
    if result := _in_32_bits(b, x, multiplier, shift):
        return result
    left = np.clip(shift.data, 0, _LONGEST_SHIFT)
    right = -np.clip(shift.data, -_LONGEST_SHIFT, 0)
    if left.any():
        x = b.apply(Binary.SHIFT_LEFT, x, np.asarray(left))
    halves = (1 << right.astype(np.int64)) // 2
    settings = [b.constant(numbers, INT32) for numbers in (right, halves)]
    x = with_plain_ones(b, x, shape_of(node.output))
    is_unsigned = _is_never_negative(x) and multiplier.data.min(initial=0) >= 0 and right.all()
    op = Rounded.UNSIGNED_PRODUCT if is_unsigned else Rounded.FIXED_PRODUCT
    return b.emit(op, [x, multiplier, *settings], node.output.tensor)


def _in_32_bits(b: Draft, x: Value, multiplier: Value, shift: Value) -> Value | None:
    """A term of a fixed-point sum is a byte times a power of two, and two short products are cheaper than one long."""
    node = x.producer
    if node is None or node.op is not Binary.MUL or multiplier.shape != () or shift.shape != ():
        return None
    small, power = node.inputs
    fraction, exponent = math.frexp(power.number or 0)
    dropped = _LONGEST_SHIFT + 1 - exponent
    (right,) = (-bits for bits in shift.integers)
    fits = _largest(small) * 2 ** max(exponent, dropped) <= _SURELY_FITS
    if fraction != 0.5 or not fits or not 0 <= right < _LONGEST_SHIFT:
        return None
    high, low = divmod(multiplier.integers[0], 2**dropped)
    result = b.mul(small, high)
    if low:
        rest = b.add(b.mul(small, low), 2**dropped // 2)
        result = b.add(result, b.apply(Binary.SHIFT_RIGHT, rest, dropped))
    if not right:
        return result
    minus_one_if_negative = b.apply(Binary.SHIFT_RIGHT, result, _LONGEST_SHIFT)
    return b.apply(Binary.SHIFT_RIGHT, b.add(b.add(result, 2**right // 2), minus_one_if_negative), right)


def _is_never_negative(x: Value) -> bool:
    return x.producer is not None and x.producer.op is Binary.MAX and x.producer.inputs[1].number == 0


def tabled(b: Draft, node: Node, index: Value) -> Value:
    return b.emit(Tabled(), [index, node.inputs[0]], node.output.tensor)


def integer_product(b: Draft, op: ops.IntegerProduct, node: Node) -> Value | None:
    """Declines weights that are no constant matrix, which the expansion multiplies in int32."""
    x, zero, stored, w_zero, *given_bias = node.inputs
    product = op.op
    if stored.data is None or w_zero.data is None or (product == ops.MatMul() and stored.data.ndim != 2):
        return None
    if not stored.data.size or not has_layer(product, node):
        return None
    weights = steps.centred_weights(product, stored.data, w_zero.data)
    bias = next(iter(given_bias), None)
    dot = dot_for(b.target, x.dtype, weights)
    is_depthwise = isinstance(product, ops.Conv) and windows.is_depthwise(product, weights)
    if is_depthwise and b.target.keeps_narrow and is_byte(x.dtype):
        dot = depthwise_dot(b.target, x.dtype, weights)
    elif is_depthwise and dot.count < 4 and _is_exact_in_floats(weights):
        return _in_floats(b, product, steps.centred(b, x, zero), weights, bias)
    if isinstance(product, ops.Conv) and (result := _by_winograd(b, node, product, dot, weights, bias)):
        return result
    # Each phase of a transposed convolution has taps of its own, and so would need a bias of its own.
    if dot.left == "i16" or (isinstance(product, ops.ConvTranspose) and not steps.is_zero(zero)):
        x, zero = steps.centred(b, x, zero, INT16), b.constant(0, INT16)
    elif DTYPES[dot.left] != x.dtype:
        return None
    bias = _less_zero_point(b, product, bias, zero, weights)
    type = node.output.tensor
    match product:
        case ops.Conv() if is_depthwise and is_byte(DTYPES[dot.left]):
            return _depthwise(b, node, product, dot, x, zero, weights, bias)
        case ops.Conv():
            return windows.after_borders(b, product, [x, b.constant(weights), *filter(None, [bias])], type, [zero])
        case ops.ConvTranspose():
            return windows.transposed_convolution(b, product, [x, b.constant(weights), *filter(None, [bias])], type)
    sums = b.emit(product, [x, b.constant(weights)], type)
    return b.add(sums, bias) if bias else sums


def _less_zero_point(b: Draft, product: Op, bias: Value | None, zero: Value, weights: Array) -> Value | None:
    """`sum((x - zero) * w)` is `sum(x * w) - zero * sum(w)`, if padding holds the zero point."""
    if steps.is_zero(zero):
        return bias
    totals = weights.sum(steps.summed_axes(product, weights.ndim), INT32)
    surplus = b.mul(b.cast(zero, INT32), totals)
    return b.sub(bias or 0, surplus)


def _is_exact_in_floats(weights: Array) -> bool:
    return math.prod(weights.shape[1:]) * steps.WIDEST_STEP**2 <= _EXACT_IN_FLOAT32


def _in_floats(b: Draft, op: Op, centred: Value, weights: Array, bias: Value | None) -> Value:
    """A float multiply-add is one instruction, where fewer than four integer products to a lane take two."""
    sums = b.apply(op, b.cast(centred, FLOAT32), weights.astype(FLOAT32))
    whole = b.emit(Rounded.EXACT, [sums], replace(sums.tensor, dtype=INT32))
    return b.add(whole, steps.along(b, bias, whole, axis=1)) if bias else whole


def _by_winograd(b: Draft, node: Node, op: ops.Conv, dot: Dot, weights: Array, bias: Value | None) -> Value | None:
    schemes = choose_for_integers(b.target, op, weights, windows.typical_shape(node.output), dot)
    if schemes is None:
        return None
    x, zero, *_ = node.inputs
    padded = with_borders(b, x, PadMode.CONSTANT, windows.pads_of(op.window, x), [zero])
    operands = [padded, b.constant(weights), *filter(None, [_less_zero_point(b, op, bias, zero, weights)])]
    return b.emit(Winograd(windows.unpadded(op.window), schemes, op.groups), operands, node.output.tensor)


def _depthwise(
    b: Draft, node: Node, op: ops.Conv, dot: Dot, x: Value, zero: Value, weights: Array, bias: Value | None
) -> Value:
    """The taps of one axis are stacked into words. Weights of 0 fill the last stack, over more padding."""
    window = op.window
    axis = Slide("weigh", window).stacked_axis
    taps = window.kernel[axis]
    stacks = ceil_div(taps, dot.count)
    stack = ceil_div(taps, stacks)
    added = [stacks * stack - taps if place == axis else 0 for place in range(window.rank)]
    weights = np.pad(weights, [(0, 0), (0, 0), *((0, more) for more in added)]) if any(added) else weights
    geometry = zip(windows.pads_of(window, x), added, window.dilations, strict=True)
    pads = tuple((before, after + more * dilation) for (before, after), more, dilation in geometry)
    padded = with_borders(b, x, PadMode.CONSTANT, pads, [zero])
    slide = Slide("weigh", replace(windows.unpadded(window), kernel=weights.shape[2:]), stack)
    return b.emit(slide, [padded, b.constant(weights), *filter(None, [bias])], node.output.tensor)
