"""A strided convolution in terms of those of stride 1, so that Winograd serves it.

A phase is the cells, or the taps, at one offset within the stride. Each phase of the taps meets one of the input.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from nncc.ir import compose, ops
from nncc.ir.dims import Dim, ceil_div, least
from nncc.ir.graph import Node, Value
from nncc.ir.ops import PadMode
from nncc.ir.padding import Window
from nncc.ir.types import FLOAT32, Array
from nncc.native.tracing.draft import Draft, shape_of
from nncc.native.tracing.movement import with_borders
from nncc.native.tracing.primitives import Strided
from nncc.native.tracing.windows import pads_of, typical_shape
from nncc.native.tracing.winograd_choice import direct_cycles, least_cycles, may_transform

# The costs are measured.
_SUMMED_HANDICAP = 1.2
"""Each phase reads the sums of those before it."""
_STACKED_HANDICAP = 1.3
"""The input is copied first."""
_MOST_SUMMED_PHASES = 4
"""Each is a step with kernels of its own."""


def by_phases(b: Draft, op: ops.Conv, node: Node) -> Value | None:
    x, weights, *_ = node.inputs
    window = op.window
    is_plain = x.dtype == FLOAT32 and op.groups == 1 and window.rank <= 2 and window.kernel == window.spans
    is_allowed = b.target.precision == "f32" and not b.target.is_thumb and node.output.name not in b.delicate
    if not is_plain or not is_allowed or weights.data is None or not weights.data.size or max(window.strides) == 1:
        return None
    if any(taps < stride for taps, stride in zip(window.kernel, window.strides, strict=True)):
        return None
    shape = typical_shape(node.output)
    phases = _phases(weights.data, window)
    direct = direct_cycles(b.target, weights.data.shape, shape)
    stacked = _STACKED_HANDICAP * least_cycles(b.target, _stacked_shape(b, weights.data, window), shape)
    summed = _SUMMED_HANDICAP * sum(least_cycles(b.target, taps.shape, shape) for taps in phases.values())
    if len(phases) > _MOST_SUMMED_PHASES:
        summed = math.inf
    if direct <= min(stacked, summed) or not may_transform(weights.data):
        return None
    return _stacked(b, node, window, weights.data) if stacked < summed else _summed(b, node, window, phases)


def _phases(weights: Array, window: Window) -> dict[tuple[int, ...], Array]:
    """By their first taps."""
    firsts = itertools.product(*map(range, window.strides))
    steps = 1, 1, *window.strides
    return {first: weights[tuple(map(slice, (0, 0, *first), weights.shape, steps))] for first in firsts}


def _summed(b: Draft, node: Node, window: Window, phases: dict[tuple[int, ...], Array]) -> Value:
    """One convolution for each phase."""
    x, _, *bias = node.inputs
    padded = with_borders(b, x, PadMode.CONSTANT, pads_of(window, x))
    terms: list[Value] = []
    for first, taps in phases.items():
        kernel = taps.shape[2:]
        shape = *shape_of(x)[:2], *_cell_counts(node, kernel)
        cells = b.emit(Strided((0, 0, *first), (1, 1, *window.strides)), [padded], x.tensor.with_shape(shape))
        term = b.apply(ops.Conv(Window(kernel)), cells, taps.copy(), *(() if terms else bias))
        terms.append(b.add(term, terms[-1]) if terms else term)
    return terms[-1]


def _stacked(b: Draft, node: Node, window: Window, weights: Array) -> Value:
    """One convolution, whose channels are those of all the phases. Zeros fill up the shorter phases' taps."""
    x, _, *bias = node.inputs
    outputs, depth, *kernel = _stacked_shape(b, weights, window)
    channels = depth // math.prod(window.strides)
    taps = np.zeros((*window.strides, outputs, channels, *kernel), FLOAT32)
    for first, phase in _phases(weights, window).items():
        taps[first][tuple(map(slice, phase.shape))] = phase

    samples, _, *sizes = shape_of(x)
    counts = _cell_counts(node, kernel)
    befores = [0, *(before for before, _ in pads_of(window, x))]
    wanted = [channels, *(count * stride for count, stride in zip(counts, window.strides, strict=True))]
    cells = _framed(b, x, befores, wanted)
    split = b.reshaped(cells, [samples, channels, *itertools.chain(*zip(counts, window.strides, strict=True))])
    end = 2 + 2 * len(sizes)
    by_phase = compose.transpose(b, split, 0, *range(3, end, 2), 1, *range(2, end, 2))
    stack = b.reshaped(by_phase, [samples, depth, *counts])
    filters = np.moveaxis(taps, window.rank, 0).reshape(outputs, depth, *kernel)
    return b.apply(ops.Conv(Window(tuple(kernel))), stack, filters, *bias)


def _stacked_shape(b: Draft, weights: Array, window: Window) -> tuple[int, ...]:
    """Of the weights. Zero channels make up a whole vector, which Winograd's transforms need."""
    outputs, channels = weights.shape[:2]
    phases = math.prod(window.strides)
    depth = phases * max(channels, ceil_div(b.target.lanes, phases))
    return outputs, depth, *map(ceil_div, window.kernel, window.strides)


def _cell_counts(node: Node, kernel: Sequence[int]) -> list[Dim]:
    """Along each axis of a phase of the input."""
    return [size + taps - 1 for size, taps in zip(shape_of(node.output)[2:], kernel, strict=True)]


def _framed(b: Draft, x: Value, befores: Sequence[Dim], wanted: Sequence[Dim]) -> Value:
    """Padded, or cut at the end, to these sizes of all axes but the first."""
    samples, *sizes = shape_of(x)
    afters = [whole - before - size for whole, before, size in zip(wanted, befores, sizes, strict=True)]
    borders = tuple((before, after - least(after, 0)) for before, after in zip(befores, afters, strict=True))
    padded = with_borders(b, x, PadMode.CONSTANT, borders)
    return b.part(padded, (0,) * len(shape_of(x)), (samples, *wanted))
