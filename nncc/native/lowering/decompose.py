"""Spells out the ops that have no kernel of their own, and gives direct convolutions a padded input."""

import functools
from collections.abc import Callable
from dataclasses import replace

from nncc.ir import compose, ops
from nncc.ir.builder import Builder
from nncc.ir.graph import Graph, Node, Value
from nncc.ir.ops import Binary, Compare, PadMode, Reduction, Unary
from nncc.ir.padding import Padding, Pads, Window
from nncc.ir.types import FLOAT32
from nncc.native.lowering.convolutions import transposed_margins

IsDirect = Callable[[ops.Conv, Node], bool]
"""Whether a convolution will run as a plain matrix product, the only kernel that has no borders of its own."""


def decompose(graph: Graph, is_direct: IsDirect) -> list[Node]:
    """The nodes give the graph's own values, though those still point at their old producers."""
    b = Builder()
    for node in graph.nodes:
        b.origin = node.place
        if _spelt_out(b, node, is_direct) is None:
            b.nodes.append(node)
        else:
            b.nodes[-1] = replace(b.nodes[-1], outputs=node.outputs)
    return b.nodes


def _spelt_out(b: Builder, node: Node, is_direct: IsDirect) -> Value | None:
    """The result of the last node added, or None if the node stays as it is."""
    x = node.inputs[0]
    match op := node.op:
        case ops.Conv(window) if is_direct(op, node):
            unpadded = replace(window, padding=Padding.VALID, pads=((0, 0),) * window.rank)
            return _with_padded_input(b, op, node, window.filled_pads, unpadded)
        case ops.ConvTranspose(window):
            outputs = node.output.tensor.sizes[2:]
            margins, cropping = transposed_margins(window, x.tensor.sizes[2:], outputs)
            return _with_padded_input(b, op, node, margins, cropping)
        case ops.Softmax(axes, log=True):
            return _log_softmax(b, x, axes)
        case ops.Softmax():
            return compose.softmax(b, op, x)
        case ops.BatchNorm():
            return _batch_norm(b, op, *node.inputs)
        case ops.Lrn():
            return _lrn(b, op, x)
        case ops.Pool(kind, window) if _is_global(window, x):
            reduction = Reduction.MAX if kind is ops.Pooling.MAX else Reduction.MEAN
            return compose.reduce(b, reduction, x, range(2, window.rank + 2))
    return None


def _with_padded_input(
    b: Builder, op: ops.Conv | ops.ConvTranspose, node: Node, margins: Pads, window: Window
) -> Value | None:
    """The Pad is rarely a pass of its own: the layer before writes straight into its middle."""
    if _are_zero(margins):
        return None
    x, *parameters = node.inputs
    padded = compose.pad(b, x, margins, PadMode.CONSTANT)
    op = replace(op, window=window)
    b.nodes.append(Node(op, (padded, *parameters), node.outputs, node.place))
    return node.output


def _log_softmax(b: Builder, x: Value, axes: tuple[int, ...]) -> Value:
    """One largest term, which is 1, is kept out of the sum, so that a tiny rest is not lost beside it."""
    shifted = b.sub(x, compose.reduce(b, Reduction.MAX, x, axes))

    def is_largest() -> Value:
        # Each sum has a comparison of its own, because only a node with one reading group is fused.
        return b.apply(Compare.EQUAL, shifted, 0)

    smaller = compose.where(b, is_largest(), 0, b.apply(Unary.EXP, shifted))
    rest = compose.reduce(b, Reduction.SUM, smaller, axes)
    ones = compose.reduce(b, Reduction.SUM, b.cast(is_largest(), FLOAT32), axes)
    sum_less_one = b.add(rest, b.sub(ones, 1))
    return b.sub(shifted, b.apply(Unary.LOG1P, sum_less_one))


def _batch_norm(b: Builder, op: ops.BatchNorm, x: Value, *parameters: Value) -> Value:
    shape = (-1,) + (1,) * (b.rank(x) - 2)
    arrays = [value.data for value in parameters if value.data is not None]
    if len(arrays) == len(parameters):
        affine = op.as_affine(*arrays)
        scale, shift = (b.constant(array.reshape(shape), FLOAT32) for array in affine)
        return b.add(b.mul(x, scale), shift)
    gain, shift, mean, variance = (b.apply(ops.Reshape(), value, shape) for value in parameters)
    centred = b.sub(x, mean)
    deviation = b.apply(Unary.SQRT, b.add(variance, op.epsilon))
    scale = b.div(gain, deviation)
    return b.add(b.mul(centred, scale), shift)


def _lrn(b: Builder, op: ops.Lrn, x: Value) -> Value:
    channels = x.tensor.sizes[1]
    before = (op.size - 1) // 2
    after = op.size // 2
    squares = b.mul(x, x)
    padded = b.apply(ops.Pad(PadMode.CONSTANT), squares, [1], [before], [after])
    neighbours = (compose.take(b, padded, 1, start, start + channels) for start in range(op.size))
    total = functools.reduce(b.add, neighbours)
    base = compose.affine(b, total, op.alpha / op.size, op.bias)
    return b.mul(x, b.apply(Binary.POW, base, -op.beta))


def _is_global(window: Window, x: Value) -> bool:
    return window.spans == window.kernel == x.tensor.sizes[2:] and _are_zero(window.filled_pads)


def _are_zero(pads: Pads) -> bool:
    return not any(map(any, pads))
