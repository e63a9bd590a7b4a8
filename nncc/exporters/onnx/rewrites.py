"""Composes what ONNX lacks, or what its runtimes do not agree on."""

from dataclasses import replace

from nncc.exporters import preparation
from nncc.ir import compose, ops
from nncc.ir.dims import is_static
from nncc.ir.graph import Node, Value
from nncc.ir.ops import Binary, PadMode, Pooling, Unary
from nncc.ir.padding import Padding
from nncc.ir.types import FLOAT32, FLOAT64, INT32, INT64, kind_of, lowest_finite
from nncc.passes.driver import Rewriter, rewrite


@rewrite
def symmetric_pad(b: Rewriter, op: ops.Pad, node: Node) -> Value | None:
    return preparation.pad_by_gathering(b, node) if op == ops.Pad(PadMode.SYMMETRIC) else None


@rewrite
def windows_in_floats(b: Rewriter, op: ops.Conv | ops.ConvTranspose | ops.Pool, node: Node) -> Value | None:
    """Exact while the sums stay below 2**24, as those of 8-bit models do in practice."""
    if kind_of(node.output.dtype) != "i":
        return None
    y = b.apply(op, *(b.cast(value, FLOAT32) for value in node.inputs))
    return b.cast(b.apply(Unary.ROUND, y), node.output.dtype)


@rewrite
def computed_same_pads(b: Rewriter, op: ops.Conv | ops.Pool, node: Node) -> Value | None:
    """ONNX Runtime gets auto_pad wrong with a dilation, or a stride longer than the window."""
    window, (x, *parameters) = op.window, node.inputs
    is_safe = window.spans == window.kernel and all(map(int.__le__, window.strides, window.spans))
    if window.fixed_pads is not None or is_safe:
        return None
    sizes = b.apply(ops.Shape(2), x)
    reach = b.add(b.mul(b.div(b.sub(sizes, 1), window.strides), window.strides), window.spans)
    total = b.apply(Binary.MAX, b.sub(reach, sizes), 0)
    before = b.div(b.add(total, int(window.padding is Padding.SAME_LOWER)), 2)
    kind, valid = getattr(op, "kind", None), replace(op, window=replace(window, padding=Padding.VALID))
    fill = [lowest_finite(x.dtype)] if kind is Pooling.MAX else []

    def slide(x: Value) -> Value:
        padded = b.apply(ops.Pad(PadMode.CONSTANT), x, range(2, window.rank + 2), before, b.sub(total, before), *fill)
        return b.apply(valid, padded, *parameters)

    return b.div(slide(x), slide(compose.filled(b, x, 1, 1, 1, sizes))) if kind is Pooling.AVERAGE else slide(x)


@rewrite
def flatten_by_reshaping(b: Rewriter, op: ops.Flatten, node: Node) -> Value | None:
    (x,), start, end = node.inputs, op.start, op.end
    if start == 1 and end in (None, x.tensor.rank):
        return None
    merged = b.apply(ops.Reduce(ops.Reduction.PRODUCT, keep_axes=True), b.apply(ops.Shape(start, end), x))
    return compose.reshape(
        b, x, b.apply(ops.Shape(0, start), x), merged, *([] if end is None else [b.apply(ops.Shape(end), x)])
    )


@rewrite
def resize_all_axes(b: Rewriter, op: ops.Resize, node: Node) -> Value | None:
    """ONNX Runtime's optimiser breaks a Resize that lists its axes."""
    (x, target, *region), rank = node.inputs, node.inputs[0].tensor.rank
    if rank is None or region or op.axes == tuple(range(rank)) or op.aspect is not ops.Aspect.STRETCH:
        return None
    unchanged = b.constant([1] * rank, target.dtype) if kind_of(target.dtype) == "f" else b.apply(ops.Shape(), x)
    whole = b.apply(ops.ScatterElements(), unchanged, op.axes, b.cast(target, unchanged.dtype))
    return b.apply(replace(op, axes=tuple(range(rank))), x, whole)


@rewrite
def prelu_by_selecting(b: Rewriter, op: Binary, node: Node) -> Value | None:
    x, slope = node.inputs
    if op is not Binary.PRELU or (x.shape is not None and x.shape == node.output.shape) or slope.shape == ():
        return None
    if is_static(slope.shape) and x.shape and len(slope.shape) <= len(x.shape):
        pairs = zip(reversed(slope.shape), reversed(x.shape), strict=False)
        if all(size in (1, other) for size, other in pairs):
            return None
    return compose.where(b, compose.less(b, x, 0), b.mul(x, slope), x)


@rewrite
def requantize(b: Rewriter, op: ops.Requantize, node: Node) -> Value | None:
    x, multiplier, shift = (b.cast(value, INT64) for value in node.inputs)
    left, right = (
        b.cast(b.apply(Binary.POW, 2, b.cast(compose.clip(b, amount, 0, 31), FLOAT64)), INT64)
        for amount in (shift, b.sub(0, shift))
    )
    product = b.add(b.mul(b.mul(x, left), multiplier), 2**30)
    high = b.div(b.sub(product, b.apply(Binary.MOD, product, 2**31)), 2**31)
    half = b.div(right, 2)
    return b.cast(b.div(compose.where(b, compose.less(b, high, 0), b.sub(high, half), b.add(high, half)), right), INT32)


REWRITES = (
    symmetric_pad,
    resize_all_axes,
    windows_in_floats,
    computed_same_pads,
    flatten_by_reshaping,
    prelu_by_selecting,
    requantize,
    preparation.round_pool_down,
    preparation.softmax_over_one_axis,
    preparation.spell_out_near_zero_forms,
)
