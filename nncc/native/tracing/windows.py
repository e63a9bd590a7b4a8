"""Convolutions and pools: which kernel runs each, and what that needs around its input."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

from nncc.ir import compose, ops
from nncc.ir.dims import Dim, all_of, at_least, at_most
from nncc.ir.graph import Node, Value
from nncc.ir.guards import typical
from nncc.ir.ops import Binary, PadMode, Pooling, Reduction
from nncc.ir.padding import FreePads, Padding, Window
from nncc.ir.types import FLOAT32, Array, TensorType, lowest_finite
from nncc.native.kernels.dots import FLOATS
from nncc.native.phases import transposed_margins
from nncc.native.tracing import bfloat16
from nncc.native.tracing.draft import Draft, NoKernelError, insist, shape_of
from nncc.native.tracing.indexing import positions
from nncc.native.tracing.movement import with_borders
from nncc.native.tracing.primitives import Slide, Winograd
from nncc.native.tracing.support import is_global
from nncc.native.tracing.winograd_choice import choose_for_floats


def convolution(b: Draft, op: ops.Conv, node: Node) -> Value:
    """Only the plain matrix product has no borders of its own. The layer before mostly writes straight into them."""
    x, weights, *_ = node.inputs
    result = node.output.tensor
    pads_of(op.window, x)
    if weights.data is not None and x.dtype == FLOAT32:
        if is_depthwise(op, weights.data) or _has_narrow_groups(op, weights.data, b.target.lanes):
            return b.emit(Slide("weigh", op.window), node.inputs, result)
        is_delicate = node.output.name in b.delicate
        schemes, dot = choose_for_floats(
            b.target, op, weights.data, typical_shape(node.output), is_delicate=is_delicate
        )
        x = x if dot is FLOATS or not weights.data.size else bfloat16.rounded(b, x)
        if schemes:
            return b.emit(Winograd(op.window, schemes, op.groups), [x, *node.inputs[1:]], result)
    return after_borders(b, op, [x, *node.inputs[1:]], result)


def typical_shape(value: Value) -> list[int]:
    return [max(typical(size), 1) for size in shape_of(value)]


def is_depthwise(op: ops.Conv, weights: Array) -> bool:
    return op.groups > 1 and weights.shape[:2] == (op.groups, 1)


def _has_narrow_groups(op: ops.Conv, weights: Array, lanes: int) -> bool:
    """A product for each would be one vector wide at most, and so wait for its loads."""
    outputs, group = weights.shape[:2]
    return op.groups > 1 and outputs == op.groups * group and group > 0 and lanes % group == 0


def after_borders(
    b: Draft, op: ops.Conv, operands: Sequence[Value], result: TensorType, fill: Sequence[Value] = ()
) -> Value:
    x, *parameters = operands
    padded = with_borders(b, x, PadMode.CONSTANT, pads_of(op.window, x), fill)
    return b.emit(op.with_window(unpadded(op.window)), [padded, *parameters], result)


def unpadded(window: Window) -> Window:
    return replace(window, padding=Padding.VALID, pads=((0, 0),) * window.rank)


def transposed_convolution(b: Draft, op: ops.ConvTranspose, operands: Sequence[Value], result: TensorType) -> Value:
    x, *parameters = operands
    pads_of(op.window, x)
    margins, cropping = transposed_margins(op.window, op.output_padding or (0,) * op.window.rank)
    padded = with_borders(b, x, PadMode.CONSTANT, margins)
    return b.emit(op.with_window(cropping), [padded, *parameters], result)


def pool(b: Draft, op: ops.Pool, node: Node) -> Value:
    (x,) = node.inputs
    window = op.window
    is_max = op.kind is Pooling.MAX
    if is_global(op, node):
        return compose.reduce(b, Reduction.MAX if is_max else Reduction.MEAN, x, range(2, window.rank + 2))
    geometry = zip(range(window.rank), shape_of(x)[2:], shape_of(node.output)[2:], pads_of(window, x), strict=True)
    axes = [_PoolAxis(op, *numbers) for numbers in geometry]
    totals = b.emit(Slide("max" if is_max else "add", window), [x], node.output.tensor)
    if is_max and (x.dtype != FLOAT32 or all(axis.always_has_cells for axis in axes)):
        return totals
    counts = functools.reduce(b.mul, (axis.counts(b) for axis in axes))
    if not is_max:
        return b.div(totals, b.apply(Binary.MAX, counts, 1))
    # A window of nothing but padding gives the lowest finite number.
    floors = compose.where(b, compose.less(b, 0, counts), -math.inf, lowest_finite(FLOAT32))
    return b.apply(Binary.MAX, totals, floors)


def pads_of(window: Window, x: Value) -> FreePads:
    """Also makes sure that there is an input to pad."""
    for size in shape_of(x)[1:]:
        insist(at_least(size, 1))
    if window.pads is None:
        raise NoKernelError
    return window.pads


class _PoolAxis:
    def __init__(self, op: ops.Pool, axis: int, inputs: Dim, outputs: Dim, pads: tuple[Dim, Dim]) -> None:
        window = op.window
        self._taps = window.kernel[axis]
        self._stride = window.strides[axis]
        self._dilation = window.dilations[axis]
        self._span = window.spans[axis]
        self._shape = (outputs,) + (1,) * (window.rank - axis - 1)
        self._last_start = (outputs - 1) * self._stride
        before, after = pads
        # The cells that count, in the padded input.
        self._first, self._end = before, before + inputs
        if op.kind is Pooling.AVERAGE_PADDED:
            self._first, self._end = 0, before + inputs + after

    @property
    def always_has_cells(self) -> bool:
        meet = all_of(at_most(self._first, self._span - 1), at_most(self._last_start, self._end - 1))
        return self._is_always_full or (self._dilation == 1 and meet is True)

    @property
    def _is_always_full(self) -> bool:
        return self._first == 0 and at_most(self._last_start + self._span, self._end) is True

    def counts(self, b: Draft) -> Value:
        """For each output, how many of its window's taps count."""
        if self._is_always_full:
            return b.constant(self._taps, FLOAT32)
        starts = b.mul(positions(b, self._shape[0]), self._stride)

        def taps_before(edge: Dim) -> Value:
            distance = b.sub(b.size(edge + self._dilation - 1), starts)
            return compose.clip(b, b.div(distance, self._dilation), 0, self._taps)

        counts = b.sub(taps_before(self._end), taps_before(self._first))
        return b.reshaped(b.cast(counts, FLOAT32), self._shape)
