"""Composes what ONNX lacks, or what its runtimes do not agree on."""

from dataclasses import replace

import numpy as np

from nncc.exporters import rewrites as shared
from nncc.exporters.onnx import quantized
from nncc.exporters.onnx.windows import is_safe_for_auto_pad
from nncc.ir import compose, ops
from nncc.ir.dims import Shape
from nncc.ir.graph import Node, Value
from nncc.ir.layouts import inverse
from nncc.ir.ops import Binary, PadMode, Pooling, Unary
from nncc.ir.padding import Padding
from nncc.ir.types import BOOL, FLOAT16, FLOAT32, FLOAT64, INT32, INT64, is_byte, kind_of, lowest_finite, normalize_axes
from nncc.passes.driver import Rewriter, rewrite

_LONGEST_SHIFT = 31
_FIXED_POINT_ONE = 2**31


@rewrite
def symmetric_pad(b: Rewriter, op: ops.Pad, node: Node) -> Value | None:
    if op.mode is not PadMode.SYMMETRIC:
        return None
    return shared.pad_by_gathering(b, op, node)


@rewrite
def windows_in_floats(b: Rewriter, op: ops.Conv | ops.ConvTranspose | ops.Pool, node: Node) -> Value | None:
    """Exact while the sums stay below 2**24. ONNX has a maximum of bytes, and no other window on integers."""
    if kind_of(node.output.dtype) != "i" or (isinstance(op, ops.Pool) and is_byte(node.output.dtype)):
        return None
    floats = [b.cast(value, FLOAT32) for value in node.inputs]
    rounded = b.apply(Unary.ROUND, b.apply(op, *floats))
    return b.cast(rounded, node.output.dtype)


@rewrite
def computed_same_pads(b: Rewriter, op: ops.Conv | ops.Pool, node: Node) -> Value | None:
    window = op.window
    if is_safe_for_auto_pad(window):
        return None
    x, *parameters = node.inputs
    sizes = b.apply(ops.Shape(2), x)
    total = compose.same_total(b, sizes, window.strides, window.spans)
    odd_cell_first = int(window.padding is Padding.SAME_LOWER)
    before = b.div(b.add(total, odd_cell_first), 2)
    pooling = op.kind if isinstance(op, ops.Pool) else None
    fill = [lowest_finite(x.dtype)] if pooling is Pooling.MAX else []
    valid = replace(op, window=replace(window, padding=Padding.VALID))
    pad = ops.Pad(PadMode.CONSTANT)
    axes = range(2, window.rank + 2)

    def slide(source: Value) -> Value:
        after = b.sub(total, before)
        padded = b.apply(pad, source, axes, before, after, *fill)
        return b.apply(valid, padded, *parameters)

    y = slide(x)
    if pooling is not Pooling.AVERAGE:
        return y
    # The pad's zeros have counted in the average. The same pool of ones gives the share of the real cells.
    ones = compose.filled(b, x, 1, 1, 1, sizes)
    return b.div(y, slide(ones))


@rewrite
def flatten_by_reshaping(b: Rewriter, op: ops.Flatten, node: Node) -> Value | None:
    """ONNX's Flatten always gives a matrix."""
    (x,) = node.inputs
    if op.start == 1 and op.end in (None, x.tensor.rank):
        return None
    product = ops.Reduce(ops.Reduction.PRODUCT, keep_axes=True)
    merged_sizes = b.apply(ops.Shape(op.start, op.end), x)
    merged = b.apply(product, merged_sizes)
    sizes = [b.apply(ops.Shape(0, op.start), x), merged]
    if op.end is not None:
        sizes.append(b.apply(ops.Shape(op.end), x))
    return compose.reshape(b, x, *sizes)


@rewrite
def resize_last_axes(b: Rewriter, op: ops.Resize, node: Node) -> Value | None:
    """ONNX Runtime interpolates along the last axes only, and linearly along those of a channels-last picture."""
    x, *settings = node.inputs
    rank = x.tensor.rank
    if rank is None or op.interpolation is ops.Interpolation.NEAREST:
        return None
    listed = normalize_axes(op.axes, rank)
    perm = (*(axis for axis in range(rank) if axis not in listed), *listed)
    is_channels_last = rank == 4 and listed == (1, 2) and op.interpolation is ops.Interpolation.LINEAR
    if is_channels_last or perm == tuple(range(rank)):
        return None
    y = b.apply(replace(op, axes=tuple(range(rank - len(listed), rank))), compose.transpose(b, x, *perm), *settings)
    return compose.transpose(b, y, *inverse(perm))


@rewrite
def resize_all_axes(b: Rewriter, op: ops.Resize, node: Node) -> Value | None:
    """ONNX Runtime's optimiser breaks a Resize that lists its axes."""
    x, target, *region = node.inputs
    rank = x.tensor.rank
    if rank is None or region or op.aspect is not ops.Aspect.STRETCH:
        return None
    all_axes = tuple(range(rank))
    if op.axes == all_axes:
        return None
    if kind_of(target.dtype) == "f":
        unchanged = b.constant([1] * rank, target.dtype)
    else:
        unchanged = b.apply(ops.Shape(), x)
        target = b.cast(target, INT64)
    whole = b.apply(ops.ScatterElements(), unchanged, op.axes, target)
    return b.apply(replace(op, axes=all_axes), x, whole)


@rewrite
def prelu_by_selecting(b: Rewriter, op: Binary, node: Node) -> Value | None:
    """ONNX's PRelu broadcasts the slope to the input, but not the input to the slope. Its kernels lack most types."""
    x, slope = node.inputs
    if op is not Binary.PRELU or (_never_stretches(slope.shape, x.shape) and x.dtype in (FLOAT16, FLOAT32)):
        return None
    is_negative = compose.less(b, x, 0)
    return compose.where(b, is_negative, b.mul(x, slope), x)


def _never_stretches(slope: Shape | None, x: Shape | None) -> bool:
    """Whatever the free sizes turn out to be: any of them may be 1, even where it looks equal to the slope's."""
    if slope == ():
        return True
    if slope is None or x is None or len(slope) > len(x):
        return False
    for slope_size, size in zip(reversed(slope), reversed(x), strict=False):
        may_be_one = not isinstance(size, int) or size == 1
        if may_be_one and slope_size != 1:
            return False
    return True


@rewrite
def relu_of_integers(b: Rewriter, op: Unary, node: Node) -> Value | None:
    is_of_integers = op is Unary.RELU and kind_of(node.output.dtype) == "i"
    return b.apply(Binary.MAX, *node.inputs, 0) if is_of_integers else None


@rewrite
def non_zero_of_bools(b: Rewriter, op: ops.NonZero, node: Node) -> Value | None:
    (x,) = node.inputs
    return None if x.dtype == BOOL else b.apply(op, b.cast(x, BOOL))


@rewrite
def modulo_of_floats(b: Rewriter, op: Binary, node: Node) -> Value | None:
    """Before opset 28 there is only the remainder, which has the dividend's sign."""
    if op is not Binary.MOD or kind_of(node.output.dtype) != "f":
        return None
    x, divisor = node.inputs
    remainder = b.apply(Binary.REM, x, divisor)
    has_other_sign = compose.less(b, b.mul(b.apply(Unary.SIGN, remainder), b.apply(Unary.SIGN, divisor)), 0)
    return compose.where(b, has_other_sign, b.add(remainder, divisor), remainder)


@rewrite
def shift_without_sign(b: Rewriter, op: Binary, node: Node) -> Value | None:
    """Before opset 28, BitShift takes no signed type. A negative number is shifted right as its complement."""
    dtype = node.output.dtype
    if op not in (Binary.SHIFT_LEFT, Binary.SHIFT_RIGHT) or dtype.kind != "i":
        return None
    x, count = node.inputs
    unsigned = np.dtype(f"u{dtype.itemsize}")
    count = b.cast(count, unsigned)
    longest = 8 * dtype.itemsize - 1
    within = b.apply(Binary.MIN, count, longest)
    if op is Binary.SHIFT_LEFT:
        return compose.where(
            b, compose.less(b, longest, count), 0, b.cast(b.apply(op, b.cast(x, unsigned), within), dtype)
        )
    sign = b.sub(0, b.cast(compose.less(b, x, 0), dtype))
    shifted = b.apply(op, b.cast(b.apply(Binary.XOR, x, sign), unsigned), within)
    return b.apply(Binary.XOR, b.cast(shifted, dtype), sign)


@rewrite
def pad_all_axes(b: Rewriter, op: ops.Pad, node: Node) -> Value | None:
    """Only from opset 18 on does a Pad list its axes."""
    x, axes, before, after, *fill = node.inputs
    rank = x.tensor.rank
    if rank is None or axes.data is None or op.amounts(node) is not None or axes.integers == list(range(rank)):
        return None
    zeros = b.constant([0] * rank, INT64)
    listed = compose.reshape(b, axes, -1)
    sides = (
        b.apply(ops.ScatterElements(), zeros, listed, compose.reshape(b, b.cast(side, INT64), -1))
        for side in (before, after)
    )
    return b.apply(op, x, range(rank), *sides, *fill)


@rewrite
def requantize(b: Rewriter, op: ops.Requantize, node: Node) -> Value | None:
    x, multiplier, shift = (b.cast(value, INT64) for value in node.inputs)
    right_shift = b.sub(0, shift)
    factor = _power_of_two(b, shift)
    divisor = _power_of_two(b, right_shift)
    product = b.mul(b.mul(x, factor), multiplier)
    high = _divide_halves_up(b, product, _FIXED_POINT_ONE)
    return b.cast(_divide_halves_away(b, high, divisor), INT32)


def _power_of_two(b: Rewriter, shift: Value) -> Value:
    """1 for a negative shift."""
    exponent = compose.clip(b, shift, 0, _LONGEST_SHIFT)
    power = b.apply(Binary.POW, 2, b.cast(exponent, FLOAT64))
    return b.cast(power, INT64)


def _divide_halves_up(b: Rewriter, x: Value, divisor: int) -> Value:
    nudged = b.add(x, divisor // 2)
    # Division rounds toward zero. With the remainder taken off first, it rounds down.
    remainder = b.apply(Binary.MOD, nudged, divisor)
    return b.div(b.sub(nudged, remainder), divisor)


def _divide_halves_away(b: Rewriter, x: Value, divisor: Value) -> Value:
    half = b.div(divisor, 2)
    is_negative = compose.less(b, x, 0)
    lowered = b.sub(x, half)
    raised = b.add(x, half)
    return b.div(compose.where(b, is_negative, lowered, raised), divisor)


REWRITES = (
    *quantized.REWRITES,
    symmetric_pad,
    pad_all_axes,
    resize_last_axes,
    resize_all_axes,
    relu_of_integers,
    non_zero_of_bools,
    modulo_of_floats,
    shift_without_sign,
    shared.lrn_by_pooling,
    windows_in_floats,
    computed_same_pads,
    flatten_by_reshaping,
    prelu_by_selecting,
    requantize,
    shared.round_pool_down,
    shared.softmax_over_one_axis,
    shared.spell_out_near_zero_forms,
)
