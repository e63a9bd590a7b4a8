"""Composes what Arm NN lacks, or what its version 20.08 silently gets wrong."""

from dataclasses import replace

from nncc.exporters import rewrites as shared
from nncc.exporters.preparation import has_constant_settings
from nncc.ir import compose, ops
from nncc.ir.graph import Node, Value
from nncc.ir.ops import Binary, Compare, PadMode, Unary
from nncc.ir.padding import Window
from nncc.passes.driver import Rewriter, rewrite


@rewrite
def equal_ranks(b: Rewriter, op: Binary, node: Node) -> Value | None:
    """Binary layers broadcast only between tensors of one rank."""
    rank = b.rank(node.output)
    if all(b.rank(value) == rank for value in node.inputs):
        return None
    operands = []
    for value in node.inputs:
        missing_axes = range(rank - b.rank(value))
        operands.append(compose.unsqueeze(b, value, *missing_axes))
    return b.apply(op, *operands)


@rewrite
def recognize_elu(b: Rewriter, op: ops.Select, node: Node) -> Value | None:
    """The only select that has a layer. It is left as max(x, 0) + alpha * expm1(min(x, 0)), which layers can do."""
    condition, negative, x = node.inputs
    curve, alpha = _without_factor(negative)
    if not _tests_if_negative(condition, x) or not _is_expm1(curve, x):
        return None
    negative = b.apply(Unary.EXPM1, b.apply(Binary.MIN, x, 0))
    positive = b.apply(Unary.RELU, x)
    if alpha is not None:
        negative = b.mul(negative, alpha)
    return b.add(positive, negative)


def _without_factor(value: Value) -> tuple[Value, Value | None]:
    match value.producer:
        case Node(op=Binary.MUL, inputs=[scaled, factor]) if factor.data is not None:
            return scaled, factor
    return value, None


def _tests_if_negative(condition: Value, x: Value) -> bool:
    match condition.producer:
        case Node(op=Compare.LESS, inputs=[tested, bound]):
            return tested is x and bound.tensor.contents == (0,)
    return False


def _is_expm1(value: Value, x: Value) -> bool:
    match value.producer:
        case Node(op=Unary.EXPM1, inputs=[operand]):
            return operand is x
    return False


@rewrite
def one_group(b: Rewriter, op: ops.Conv | ops.ConvTranspose, node: Node) -> Value | None:
    """Arm NN has no groups but those of a depthwise convolution."""
    if op.groups == 1:
        return None
    if isinstance(op, ops.Conv) and node.inputs[1].tensor.sizes[1] == 1:
        return None
    return shared.in_one_group(b, op, node)


@rewrite
def softmax_on_last_axis(b: Rewriter, op: ops.Softmax, node: Node) -> Value | None:
    """Arm NN 20.08 takes the last axis, whichever is named."""
    if len(op.axes) != 1:
        return None
    (x,) = node.inputs
    (axis,) = op.axes
    if axis in (-1, b.rank(x) - 1):
        return None
    moved = compose.move_axis(b, x, axis, -1)
    y = b.apply(replace(op, axes=(-1,)), moved)
    return compose.move_axis(b, y, -1, axis)


@rewrite
def maximum_by_pooling(b: Rewriter, op: ops.Reduce, node: Node) -> Value | None:
    x, *axes = node.inputs
    if op.kind is not ops.Reduction.MAX or not op.keep_axes:
        return None
    listed = axes[0].tensor.contents if axes else None
    if b.rank(x) != 4 or listed != (2, 3):
        return None
    whole_picture = Window(x.tensor.sizes[2:])
    return b.apply(ops.Pool(ops.Pooling.MAX, whole_picture), x)


@rewrite
def pad_by_joining(b: Rewriter, op: ops.Pad, node: Node) -> Value | None:
    """Repeated edges and wrapping, which Arm NN lacks, and a constant pad of five axes, which 20.08 gets wrong."""
    x, *settings = node.inputs
    if not has_constant_settings(node) or op.mode in (PadMode.REFLECT, PadMode.SYMMETRIC):
        return None
    if op.mode is PadMode.CONSTANT and b.rank(x) != 5:
        return None
    axes, befores, afters = (value.integers for value in settings[:3])
    fill = settings[3] if len(settings) > 3 else None
    for axis, before, after in zip(axes, befores, afters, strict=True):
        if before or after:
            size = x.tensor.sizes[axis]
            leading = _border(b, op, x, axis, range(-before, 0), fill)
            trailing = _border(b, op, x, axis, range(size, size + after), fill)
            x = b.apply(ops.Concat(axis), *leading, x, *trailing)
    return x


def _border(b: Rewriter, op: ops.Pad, x: Value, axis: int, places: range, fill: Value | None) -> list[Value]:
    """One slice for each place beyond the ends of the axis."""
    size = x.tensor.sizes[axis]
    slices = []
    for place in places:
        nearest = 0 if place < 0 else size - 1
        index = place % size if op.mode is PadMode.WRAP else nearest
        piece = compose.take(b, x, axis, index, index + 1)
        number = fill or b.constant(0, x.dtype)
        if op.mode is PadMode.CONSTANT:
            piece = b.apply(ops.Broadcast(), number, piece.tensor.sizes)
        slices.append(piece)
    return slices


REWRITES = (
    recognize_elu,
    equal_ranks,
    shared.two_spatial_axes,
    one_group,
    softmax_on_last_axis,
    maximum_by_pooling,
    shared.crop_by_slicing,
    pad_by_joining,
    shared.round_pool_down,
)
