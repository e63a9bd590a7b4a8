"""Convolutions with so few outputs that most lanes would idle. Their taps become a pointwise product's columns."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from nncc.ir import compose, ops
from nncc.ir.dims import Dim, ceil_div
from nncc.ir.graph import Node, Value
from nncc.ir.ops import PadMode
from nncc.ir.padding import Window
from nncc.ir.types import FLOAT32, Array
from nncc.native.target import FINISH_DEPTH, MULTIPLY_ADDS_A_CYCLE
from nncc.native.tracing.draft import Draft, shape_of
from nncc.native.tracing.movement import with_borders

# The costs are measured.
_TERM_CYCLES = 1
"""For storing one tap's share of one output, and adding it to the others."""
_LEAST_GAIN = 1.4
_MOST_TAPS = 25
"""Each is an operand of one formula."""


def convolution(b: Draft, op: ops.Conv, node: Node) -> Value | None:
    """Each tap's share is made for every cell, and the shares are then shifted and added."""
    x, weights, *bias = node.inputs
    window = op.window
    if not _applies(op, node) or weights.data is None or max(window.strides) > 1 or window.fixed_pads is None:
        return None
    outputs, depth = weights.data.shape[:2]
    direct = window.taps * depth * ceil_div(outputs, b.target.lanes) / MULTIPLY_ADDS_A_CYCLE
    product = (depth + FINISH_DEPTH) * ceil_div(window.taps * outputs, b.target.lanes) / MULTIPLY_ADDS_A_CYCLE
    if window.taps > _MOST_TAPS or _LEAST_GAIN * (product + _TERM_CYCLES * window.taps * outputs) > direct:
        return None
    if not np.isfinite(weights.data).all():  # they turn the padding's zeros into NaN
        return None
    shares = _pointwise(b, x, weights.data.transpose(*range(2, weights.data.ndim), 0, 1))
    shares = with_borders(b, shares, PadMode.CONSTANT, window.fixed_pads)
    cells = itertools.product(
        *(range(0, span, step) for span, step in zip(window.spans, window.dilations, strict=True))
    )
    terms = [b.part(shares, (0, tap * outputs, *cell), shape_of(node.output)) for tap, cell in enumerate(cells)]
    return _with_bias(b, functools.reduce(b.add, terms), bias)


def transposed_convolution(b: Draft, op: ops.ConvTranspose, node: Node) -> Value | None:
    """Where windows neither overlap nor leave gaps, each tap's share is a cell of the result."""
    x, weights, *bias = node.inputs
    window = op.window
    if not _applies(op, node) or weights.data is None or not window.kernel == window.spans == window.strides:
        return None
    outputs = weights.data.shape[1]
    if 2 * outputs > b.target.lanes or any(op.output_padding or ()) or not window.is_unpadded:
        return None
    samples, _, *sizes = shape_of(x)
    shares = _pointwise(b, x, weights.data.transpose(*range(2, weights.data.ndim), 1, 0))
    split: list[Dim] = [samples, *window.kernel, outputs, *sizes]
    by_axis = (axis for tap in range(1, window.rank + 1) for axis in (tap + window.rank + 1, tap))
    cells = compose.transpose(b, b.reshaped(shares, split), 0, window.rank + 1, *by_axis)
    return _with_bias(b, b.reshaped(cells, shape_of(node.output)), bias)


def _applies(op: ops.Conv | ops.ConvTranspose, node: Node) -> bool:
    x, weights, *_ = node.inputs
    has_weights = weights.data is not None and weights.data.size > 0
    return x.dtype == FLOAT32 and has_weights and op.groups == 1 and op.window.taps > 1


def _pointwise(b: Draft, x: Value, columns: Array) -> Value:
    """The last axis of `columns` is the depth."""
    point = (1,) * (columns.ndim - 2)
    return b.apply(ops.Conv(Window(point)), x, columns.reshape(-1, columns.shape[-1], *point).copy())


def _with_bias(b: Draft, y: Value, bias: Sequence[Value]) -> Value:
    _, channels, *sizes = shape_of(y)
    return b.add(y, b.reshaped(bias[0], [channels, *[1] * len(sizes)])) if bias else y
