"""Composes what Arm NN lacks, or what its version 20.08 silently gets wrong."""

from dataclasses import replace

from nncc.exporters import preparation
from nncc.exporters.preparation import has_constant_settings, numbers
from nncc.ir import compose, ops
from nncc.ir.graph import Node, Value
from nncc.ir.ops import Binary, PadMode, Unary
from nncc.ir.padding import Window
from nncc.passes.driver import Rewriter, rewrite


@rewrite
def equal_ranks(b: Rewriter, op: Binary, node: Node) -> Value | None:
    rank = b.rank(node.output)
    if all(b.rank(value) == rank for value in node.inputs):
        return None
    return b.apply(op, *(compose.unsqueeze(b, value, *range(rank - b.rank(value))) for value in node.inputs))


@rewrite
def recognize_elu(b: Rewriter, op: ops.Select, node: Node) -> Value | None:
    """The only select that has a layer. It is left as max(x, 0) + alpha * expm1(min(x, 0)), which layers can do."""
    condition, negative, x = node.inputs[0].producer, node.inputs[1].producer, node.inputs[2]
    compared = condition.inputs if condition and condition.op is ops.Compare.LESS else ()
    if not compared or compared[0] is not x or compared[1].tensor.contents != (0,):
        return None
    scale = None
    if negative and negative.op is Binary.MUL and negative.inputs[1].data is not None:
        curve, scale = negative.inputs
        negative = curve.producer
    is_curve = negative and negative.op is Unary.EXPM1 and negative.inputs == (x,)
    if not is_curve:
        return None
    curve = b.apply(Unary.EXPM1, b.apply(Binary.MIN, x, 0))
    return b.add(b.apply(Unary.RELU, x), b.mul(curve, scale) if scale else curve)


@rewrite
def two_spatial_axes(b: Rewriter, op: ops.Conv | ops.ConvTranspose | ops.Pool, node: Node) -> Value | None:
    old = op.window
    if old.rank != 1 or getattr(op, "output_padding", None) or getattr(op, "output_shape", None):
        return None
    window = Window(
        (1, *old.kernel), (1, *old.strides), (1, *old.dilations), old.rounding, old.padding, ((0, 0), *old.filled_pads)
    )
    lifted = [compose.unsqueeze(b, value, 2) for value in node.inputs[:2]]
    return compose.squeeze(b, b.apply(replace(op, window=window), *lifted, *node.inputs[2:]), 2)


@rewrite
def one_group(b: Rewriter, op: ops.Conv | ops.ConvTranspose, node: Node) -> Value | None:
    groups = op.groups
    if groups == 1 or (isinstance(op, ops.Conv) and node.inputs[1].tensor.sizes[1] == 1):
        return None
    parts = zip(
        *(compose.split_evenly(b, value, int(index == 0), groups) for index, value in enumerate(node.inputs)),
        strict=True,
    )
    return b.apply(ops.Concat(1), *(b.apply(replace(op, groups=1), *operands) for operands in parts))


@rewrite
def softmax_on_last_axis(b: Rewriter, op: ops.Softmax, node: Node) -> Value | None:
    (x,), axes = node.inputs, op.axes
    if len(axes) != 1 or axes[0] in (-1, b.rank(x) - 1):
        return None
    return compose.move_axis(b, b.apply(replace(op, axes=(-1,)), compose.move_axis(b, x, axes[0], -1)), -1, axes[0])


@rewrite
def maximum_by_pooling(b: Rewriter, op: ops.Reduce, node: Node) -> Value | None:
    x, *axes = node.inputs
    if op != ops.Reduce(ops.Reduction.MAX, True) or b.rank(x) != 4 or [v.tensor.contents for v in axes] != [(2, 3)]:
        return None
    return b.apply(ops.Pool(ops.Pooling.MAX, Window(x.tensor.sizes[2:])), x)


@rewrite
def pad_by_joining(b: Rewriter, op: ops.Pad, node: Node) -> Value | None:
    """Repeated edges, wrapping, and any pad of five axes."""
    x, mode = node.inputs[0], op.mode
    if not has_constant_settings(node):
        return None
    axes, befores, afters = map(numbers, node.inputs[1:4])
    if mode not in (PadMode.EDGE, PadMode.WRAP) and not (mode is PadMode.CONSTANT and b.rank(x) == 5):
        return None
    for axis, before, after in zip(axes, befores, afters, strict=True):
        sizes = x.tensor.sizes

        def cell(index: int, x: Value = x, axis: int = axis, size: int = sizes[axis]) -> Value:
            index = index % size if mode is PadMode.WRAP else min(max(index, 0), size - 1)
            taken = compose.take(b, x, axis, index, index + 1)
            fill = node.inputs[4] if len(node.inputs) > 4 else b.constant(0, x.dtype)
            return b.apply(ops.Broadcast(), fill, taken.tensor.sizes) if mode is PadMode.CONSTANT else taken

        if before or after:
            x = b.apply(
                ops.Concat(axis), *map(cell, range(-before, 0)), x, *map(cell, range(sizes[axis], sizes[axis] + after))
            )
    return x


REWRITES = (
    recognize_elu,
    equal_ranks,
    two_spatial_axes,
    one_group,
    softmax_on_last_axis,
    maximum_by_pooling,
    preparation.crop_by_slicing,
    pad_by_joining,
    preparation.round_pool_down,
)
