"""Depthwise convolutions and pools."""

import functools
import math

import numpy as np

from nncc.ir.layouts import channels_last
from nncc.ir.ops import Pool, Pooling
from nncc.ir.padding import Window
from nncc.ir.types import FLOAT32, Array, lowest_finite
from nncc.native.kernels import window as kernels
from nncc.native.kernels.space import space_words
from nncc.native.lowering.expression import Expression
from nncc.native.lowering.memo import elements
from nncc.native.lowering.packing import packed_panels
from nncc.native.lowering.schedule import Schedule, even_blocks
from nncc.native.plan import Call
from nncc.native.views import View, merged_axes

_PADDING = {"max": View.of(np.full(64, -np.inf, FLOAT32)), "add": View.of(np.zeros(64, FLOAT32))}
_LABELS = {"weigh": "depthwise", "max": "max pool", "add": "average pool"}


def slide(
    schedule: Schedule, operation: str, x: View, window: Window, result: Expression, weights: View | None = None
) -> None:
    """`x` is channels-last. Weights are (channels, 1, kernel...)."""
    target, padding = schedule.target, _PADDING["max" if operation == "max" else "add"]
    result = result.mapped(lambda view: view.transposed(channels_last(len(view.shape))))
    *outer, outputs, channels = result.shape
    lines, pads = math.prod(outer), window.filled_pads
    packed = padding
    if weights is not None:
        taps = weights.transposed((*range(1, len(weights.shape)), 0))
        packed = schedule.memo.of_weights(
            taps, "taps", lambda: View.of(packed_panels(elements(taps), 0, 1, target.lanes))
        )
    axes = [
        kernels.OuterAxis(
            outer[axis + 1],
            x.shape[axis + 2],
            x.strides[axis + 2],
            window.kernel[axis],
            window.strides[axis],
            window.dilations[axis],
            pads[axis][0],
        )
        for axis in range(window.rank - 1)
    ]
    pixels = schedule.memo.of_layer(
        (schedule.layer, window.kernel), lambda: _best_pixels(target.registers, window, outputs)
    )
    formula, addresses, details = result.bind_last_axis()
    last = window.kernel[-1], window.strides[-1], window.dilations[-1]
    strides = x.strides[-1], tuple(view.strides[-2] for view in result.views)
    kernel = kernels.WindowKernel(formula, operation, len(axes), *last, pixels, *strides, min(channels, target.lanes))
    flops = result.views[0].size * window.taps * (2 if weights else 1)
    block_lines, items = even_blocks(lines, lines / schedule.wanted_items(flops / target.lanes / 2))
    arguments = kernels.WindowKernel.Arguments(
        addresses,
        details,
        x.address,
        packed.address,
        padding.address,
        space_words(merged_axes(outer, [view.strides[:-2] for view in result.views])),
        [word for axis in axes for word in axis],
        x.strides[0],
        lines,
        block_lines,
        outputs,
        x.shape[-1],
        pads[-1][0],
        channels,
        window.taps,
    )
    schedule.add(_LABELS[operation], items, [Call(kernel, arguments)], flops)


def _best_pixels(registers: int, window: Window, outputs: int) -> int:
    """Wide tiles share loads between windows, but a last one that moves back repeats work."""
    most = min(registers - min(window.kernel[-1], kernels.MOST_UNROLLED_TAPS) - 2, 8)
    return min(range(4, most + 1), key=lambda pixels: -(-outputs // pixels) * (max(pixels, 6) + 1.5))


def pooled(op: Pool, inputs: tuple[int, ...], destination: View) -> Expression:
    """What a pool makes of its window's sum or maximum."""
    result = Expression.of_result(destination)
    counts = _cell_counts(op, inputs, destination.shape[2:])
    if op.kind is not Pooling.MAX:
        result.apply("mul", 0, result.load(View.of((1 / np.maximum(counts, 1)).astype(FLOAT32))))
    elif not counts.all():
        result.apply(
            "at_least", 0, result.load(View.of(np.where(counts, -np.inf, lowest_finite(FLOAT32)).astype(FLOAT32)))
        )
    return result


def _cell_counts(op: Pool, inputs: tuple[int, ...], outputs: tuple[int, ...]) -> Array:
    window, per_axis = op.window, []
    for axis, (before, after) in enumerate(window.filled_pads):
        low, high = (
            (0, inputs[axis] + before + after) if op.kind is Pooling.AVERAGE_PADDED else (before, before + inputs[axis])
        )
        starts, taps = (
            np.arange(outputs[axis]) * window.strides[axis],
            np.arange(window.kernel[axis]) * window.dilations[axis],
        )
        per_axis.append(np.searchsorted(taps, high - starts) - np.searchsorted(taps, low - starts))
    return np.asarray(functools.reduce(np.multiply.outer, per_axis))
