"""Composes what TFLite lacks from what it has. All sizes are fixed."""

import functools
import math
from collections.abc import Callable

import numpy as np

from nncc.exporters import rewrites as shared
from nncc.exporters.geometry import exact_pads, is_dilated, is_padded, without_dilation
from nncc.exporters.tflite.windows import resizing_options
from nncc.interpreter import evaluate
from nncc.interpreter.stored import computed, is_stored
from nncc.ir import compose, ops, steps
from nncc.ir.expansions import expansion
from nncc.ir.graph import Node, Value
from nncc.ir.ops import Binary, Compare, PadMode, Pooling, Reduction, Unary
from nncc.ir.resampling import resize_taps
from nncc.ir.types import FLOAT32, INT32, INT64, is_byte, kind_of, lowest_finite, normalize_axis
from nncc.passes.driver import Rewriter, rewrite

_MOST_TAPS = 256
_SURELY_SQUARED = 2.0**32
"""Its square is finite, and adding 1 to it changes nothing."""

# Abramowitz and Stegun's 7.1.26, whose error is below 1.5e-7.
_ERF_SLOPE = 0.3275911
_ERF_TERMS = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)


@rewrite
def between_quantizers(b: Rewriter, op: ops.Quantized, node: Node) -> Value | None:
    """The writer finds the integer kernels in this form."""
    return steps.through_reals(b, op, node.inputs)


@rewrite
def unusual_quantizer(b: Rewriter, op: ops.Quantize | ops.Dequantize, node: Node) -> Value | None:
    """An activation has bytes, and one constant scale."""
    _, scale, zero = node.inputs
    is_usual = scale.number and zero.number is not None and is_byte(zero.dtype) and scale.dtype == FLOAT32
    return None if is_usual or is_stored(node.output) else expansion(b, op, node.inputs)[0]


def _erf(b: Rewriter, x: Value) -> Value:
    t = b.div(1, compose.affine(b, b.apply(Unary.ABS, x), _ERF_SLOPE, 1))
    series = functools.reduce(lambda total, term: b.mul(b.add(total, term), t), _ERF_TERMS[1:], b.mul(t, _ERF_TERMS[0]))
    tail = b.mul(series, b.apply(Unary.EXP, b.mul(b.mul(x, x), -1)))
    return b.mul(b.apply(Unary.SIGN, x), b.sub(1, tail))


def _root_of_product(b: Rewriter, x: Value, sign: int) -> Value:
    """Of `sign * (x - 1) * (x + 1)`, which is exact near 1."""
    return b.apply(Unary.SQRT, b.mul(compose.affine(b, x, sign, -sign), b.add(x, 1)))


def _inverse_sinh(b: Rewriter, x: Value) -> Value:
    size = b.apply(Unary.ABS, x)
    bounded = b.apply(Binary.MIN, size, _SURELY_SQUARED)
    root = b.apply(Unary.SQRT, b.add(b.mul(bounded, bounded), 1))
    excess = b.mul(size, b.div(bounded, b.add(root, 1)))
    return b.mul(b.apply(Unary.SIGN, x), b.apply(Unary.LOG1P, b.add(size, excess)))


_COMPOSED: dict[Unary, Callable[[Rewriter, Value], Value]] = {
    Unary.ERF: _erf,
    Unary.TAN: lambda b, x: b.div(b.apply(Unary.SIN, x), b.apply(Unary.COS, x)),
    Unary.ASIN: lambda b, x: b.apply(Unary.ATAN, b.div(x, b.apply(Unary.ABS, _root_of_product(b, x, -1)))),
    Unary.ACOS: lambda b, x: b.mul(b.apply(Unary.ATAN, b.apply(Unary.SQRT, b.div(b.sub(1, x), b.add(x, 1)))), 2),
    Unary.COSH: lambda b, x: b.mul(b.add(b.apply(Unary.EXP, x), b.apply(Unary.EXP, b.mul(x, -1))), 0.5),
    Unary.SINH: lambda b, x: b.mul(b.apply(Unary.TANH, x), b.apply(Unary.COSH, x)),
    Unary.ASINH: _inverse_sinh,
    Unary.ACOSH: lambda b, x: b.apply(Unary.LOG, b.add(x, _root_of_product(b, x, 1))),
    Unary.ATANH: lambda b, x: b.mul(b.apply(Unary.LOG1P, b.div(b.mul(x, 2), b.sub(1, x))), 0.5),
}


@rewrite
def composed_functions(b: Rewriter, op: Unary, node: Node) -> Value | None:
    return _COMPOSED[op](b, *node.inputs) if op in _COMPOSED else None


@rewrite
def remainder_by_modulo(b: Rewriter, op: Binary, node: Node) -> Value | None:
    if op is not Binary.REM:
        return None
    x, divisor = node.inputs
    sizes = (b.apply(Binary.MAX, value, b.sub(0, value)) for value in (x, divisor))
    remainder = b.apply(Binary.MOD, *sizes)
    return compose.where(b, compose.less(b, x, 0), b.sub(0, remainder), remainder)


@rewrite
def small_integers_as_int32(b: Rewriter, op: Unary | Binary | Compare, node: Node) -> Value | None:
    """TFLite takes narrower ones to have a scale."""
    dtype = node.inputs[0].dtype
    if kind_of(dtype) != "i" or dtype.itemsize >= INT32.itemsize or op in (Binary.SHIFT_LEFT, Binary.SHIFT_RIGHT):
        return None
    return b.cast(b.apply(op, *(b.cast(value, INT32) for value in node.inputs)), node.output.dtype)


@rewrite
def prelu_by_selecting(b: Rewriter, op: Binary, node: Node) -> Value | None:
    if op is not Binary.PRELU or (node.inputs[0].shape == node.output.shape and b.rank(node.output) <= 4):
        return None
    x, slope = node.inputs
    return compose.where(b, compose.less(b, x, 0), b.mul(x, slope), x)


@rewrite
def matrices_for_vectors(b: Rewriter, op: ops.MatMul, node: Node) -> Value | None:
    left, right = node.inputs
    if min(b.rank(left), b.rank(right)) > 1:
        return None
    left = compose.unsqueeze(b, left, 0) if b.rank(left) == 1 else left
    right = compose.unsqueeze(b, right, 1) if b.rank(right) == 1 else right
    return b.apply(ops.Reshape(), b.apply(op, left, right), node.output.tensor.sizes)


@rewrite
def without_groups(b: Rewriter, op: ops.Conv | ops.ConvTranspose, node: Node) -> Value | None:
    has_groups = isinstance(op, ops.Conv) and op.window.rank <= 2
    return None if op.groups == 1 or has_groups else shared.in_one_group(b, op, node)


@rewrite
def transposed_window_without_gaps(b: Rewriter, op: ops.ConvTranspose, node: Node) -> Value | None:
    """It has no dilation, and an output that its input cannot reach is cut from a longer one. Zero taps give both."""
    x, weights, *bias = node.inputs
    if not is_stored(weights) or not (
        is_dilated(op.window) or (op.window.rank == 1 and (op.output_padding or op.output_shape))
    ):
        return None
    spread, window = without_dilation(op, computed(weights))
    return b.apply(ops.ConvTranspose(window, op.groups), x, spread, *bias)


@rewrite
def global_pool_by_reducing(b: Rewriter, op: ops.Pool, node: Node) -> Value | None:
    """MEAN may give its bytes a scale of their own."""
    (x,) = node.inputs
    is_global = op.window.kernel == op.window.spans == x.tensor.sizes[2:] and not is_padded(op.window.filled_pads)
    if op.kind is Pooling.MAX or not is_global or math.prod(node.output.tensor.sizes[2:]) != 1:
        return None
    return compose.reduce(b, Reduction.MEAN, x, range(2, b.rank(x)))


@rewrite
def pool_by_slicing(b: Rewriter, op: ops.Pool, node: Node) -> Value | None:
    """For a dilated window, or one over a volume: an axis at a time, and a slice for each tap."""
    (x,) = node.inputs
    window = op.window
    if (window.rank <= 2 and not is_dilated(window)) or sum(window.kernel) > _MOST_TAPS:
        return None
    sizes, counts = x.tensor.sizes[2:], node.output.tensor.sizes[2:]
    is_maximum = op.kind is Pooling.MAX

    def slide(source: Value) -> Value:
        fill = [b.constant(lowest_finite(x.dtype))] if is_maximum else []
        y = compose.pad(b, source, exact_pads(window, sizes, counts), PadMode.CONSTANT, *fill)
        for axis, (span, dilation, stride) in enumerate(
            zip(window.spans, window.dilations, window.strides, strict=True)
        ):
            length = (counts[axis] - 1) * stride + 1
            taps = [
                b.apply(ops.Slice(), y, [axis + 2], [tap], [tap + length], [stride]) for tap in range(0, span, dilation)
            ]
            y = functools.reduce(functools.partial(b.apply, Binary.MAX if is_maximum else Binary.ADD), taps)
        return y

    if is_maximum:
        return slide(x)
    ones = np.ones((1, 1, *sizes), x.dtype)
    real_cells = b.apply(Binary.MAX, slide(b.constant(ones)), 1)
    return b.mul(slide(x), b.div(evaluate(op, [ones])[0], real_cells))


@rewrite
def resize_by_gathering(b: Rewriter, op: ops.Resize, node: Node) -> Value | None:
    y, *settings = node.inputs
    if resizing_options(op, node) is not None:
        return None
    if not all(map(is_stored, settings)) or not shared.can_be_gathered(op, y):
        return None
    all_taps = resize_taps(op, y.tensor.sizes, *map(computed, settings))
    y = shared.gathered(b, op, y, all_taps)
    for taps in (taps for taps in all_taps if taps.outside.any()):
        y = compose.where(b, compose.along(b, b.constant(taps.outside), taps.axis, b.rank(y)), op.outside_value, y)
    return y


@rewrite
def other_pads_by_gathering(b: Rewriter, op: ops.Pad, node: Node) -> Value | None:
    return shared.pad_by_gathering(b, op, node) if op.mode in (PadMode.EDGE, PadMode.WRAP) else None


@rewrite
def gather_elements_by_places(b: Rewriter, op: ops.GatherElements, node: Node) -> Value | None:
    x, indices = node.inputs
    grid = np.moveaxis(np.indices(indices.tensor.sizes), 0, -1)
    is_chosen = np.arange(b.rank(x)) == normalize_axis(op.axis, b.rank(x))
    places = compose.where(b, b.constant(is_chosen), compose.unsqueeze(b, b.cast(indices, INT64), -1), grid)
    return b.apply(ops.GatherNd(), x, places)


REWRITES = (
    between_quantizers,
    unusual_quantizer,
    composed_functions,
    remainder_by_modulo,
    small_integers_as_int32,
    prelu_by_selecting,
    matrices_for_vectors,
    shared.two_spatial_axes,
    without_groups,
    transposed_window_without_gaps,
    global_pool_by_reducing,
    pool_by_slicing,
    resize_by_gathering,
    shared.crop_by_slicing,
    other_pads_by_gathering,
    gather_elements_by_places,
    shared.lrn_by_pooling,
    shared.softmax_over_one_axis,
    shared.spell_out_near_zero_forms,
)
