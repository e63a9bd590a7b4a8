"""Depthwise convolutions and pools."""

import functools
import math

import numpy as np

from nncc.ir.dims import ceil_div
from nncc.ir.layouts import channels_last
from nncc.ir.ops import Pool, Pooling
from nncc.ir.padding import Window
from nncc.ir.types import FLOAT32, Array, lowest_finite
from nncc.native.kernels.formula import Formula
from nncc.native.kernels.space import space_words
from nncc.native.kernels.window import MOST_UNROLLED_TAPS, OuterAxis, WindowArguments, WindowKernel, WindowOperation
from nncc.native.lowering.expression import Expression
from nncc.native.lowering.memo import elements
from nncc.native.lowering.packing import packed_panels
from nncc.native.lowering.schedule import Blocks, Schedule, even_blocks
from nncc.native.plan import Call
from nncc.native.views import View, merged_axes

_PADDING_FLOATS = 64
"""More than the widest vector has."""
_ZEROS = View.of(np.zeros(_PADDING_FLOATS, FLOAT32))
_MINUS_INFINITIES = View.of(np.full(_PADDING_FLOATS, -np.inf, FLOAT32))
_LABELS = {"weigh": "depthwise", "max": "max pool", "add": "average pool"}

_VECTOR_FLOPS_A_CYCLE = 2
"""Roughly. It only decides how many items threads get."""
_SPARE_REGISTERS = 2
"""Beside a tile's totals and a row's weights: for the cell, and for what a maximum or a formula needs."""

# The widths of a tile and their costs, counted in pixels, are measured.
_LEAST_PIXELS = 4
_MOST_PIXELS = 8
_LATENCY_PIXELS = 6  # a narrower tile waits for its own totals, and is no faster
_OVERHEAD_PIXELS = 1.5  # the weights and the cells that each tile loads again


def slide(
    schedule: Schedule,
    operation: WindowOperation,
    x: View,
    window: Window,
    result: Expression,
    weights: View | None = None,
) -> None:
    """`x` is channels-last. Weights are (channels, 1, kernel...)."""
    result = result.mapped(lambda view: view.transposed(channels_last(view.rank)))
    *outer, outputs, channels = result.shape
    lines = math.prod(outer)
    flops = result.destination.size * window.taps * (1 if weights is None else 2)
    blocks = _line_blocks(schedule, lines, flops)

    formula, addresses, details = result.bind_last_axis()
    kernel = _kernel(schedule, formula, operation, x, window, result)
    padding = _MINUS_INFINITIES if operation == "max" else _ZEROS
    # A pool reads no weights, so any address will do.
    packed = padding if weights is None else _packed(schedule, weights)
    line_strides = [view.strides[:-2] for view in result.views]
    arguments = WindowArguments(
        addresses=addresses,
        details=details,
        source=x.address,
        weights=packed.address,
        padding=padding.address,
        space=space_words(merged_axes(outer, line_strides)),
        axes=_outer_axis_words(x, window, result),
        sample_stride=x.strides[0],
        lines=lines,
        block_lines=blocks.length,
        outputs=outputs,
        inputs=x.shape[-1],
        pad=window.filled_pads[-1][0],
        channels=channels,
        tap_count=window.taps,
    )
    schedule.add(_LABELS[operation], blocks.number, [Call(kernel, arguments)], flops)


def _line_blocks(schedule: Schedule, lines: int, flops: int) -> Blocks:
    cycles = flops / schedule.target.lanes / _VECTOR_FLOPS_A_CYCLE
    return even_blocks(lines, lines / schedule.wanted_items(cycles))


def _kernel(
    schedule: Schedule, formula: Formula, operation: WindowOperation, x: View, window: Window, result: Expression
) -> WindowKernel:
    target = schedule.target
    outputs, channels = result.shape[-2:]
    choose_pixels = functools.partial(_best_pixels, target.registers, window.kernel[-1], outputs)
    return WindowKernel(
        formula=formula,
        operation=operation,
        outer_axes=window.rank - 1,
        taps=window.kernel[-1],
        stride=window.strides[-1],
        dilation=window.dilations[-1],
        pixels=schedule.memo.of_layer((schedule.layer, window.kernel), choose_pixels),
        pixel_stride=x.strides[-1],
        output_strides=tuple(view.strides[-2] for view in result.views),
        live_lanes=min(channels, target.lanes),
    )


def _best_pixels(registers: int, taps: int, outputs: int) -> int:
    """Wide tiles share loads between windows, but a last one that moves back repeats work."""

    def cost(pixels: int) -> float:
        return ceil_div(outputs, pixels) * (max(pixels, _LATENCY_PIXELS) + _OVERHEAD_PIXELS)

    free = registers - min(taps, MOST_UNROLLED_TAPS) - _SPARE_REGISTERS
    return min(range(_LEAST_PIXELS, min(free, _MOST_PIXELS) + 1), key=cost)


def _packed(schedule: Schedule, weights: View) -> View:
    taps = weights.transposed((*range(1, weights.rank), 0))

    def pack() -> Array:
        return packed_panels(elements(taps), batch_rank=0, vectors=1, lanes=schedule.target.lanes)

    return schedule.memo.packed(taps, ("taps", schedule.target.lanes), pack)


def _outer_axis_words(x: View, window: Window, result: Expression) -> list[int]:
    """`x` has the samples and the channels before its spatial axes, and `result` only the samples."""
    words: list[int] = []
    for axis, (before, _) in enumerate(window.filled_pads[:-1]):
        words += OuterAxis(
            outputs=result.shape[axis + 1],
            inputs=x.shape[axis + 2],
            input_stride=x.strides[axis + 2],
            taps=window.kernel[axis],
            stride=window.strides[axis],
            dilation=window.dilations[axis],
            pad=before,
        )
    return words


def pooled(op: Pool, inputs: tuple[int, ...], destination: View) -> Expression:
    """What a pool makes of its window's sum or maximum."""
    result = Expression.of_result(destination)
    counts = _cell_counts(op, inputs, destination.shape[2:])
    if op.kind is not Pooling.MAX:
        shares = 1 / np.maximum(counts, 1)
        result.apply("mul", 0, result.load(_floats(shares)))
    elif not counts.all():
        # A window of nothing but padding gives the lowest finite number.
        floors = np.where(counts, -np.inf, lowest_finite(FLOAT32))
        result.apply("at_least", 0, result.load(_floats(floors)))
    return result


def _floats(array: Array) -> View:
    return View.of(array.astype(FLOAT32))


def _cell_counts(op: Pool, inputs: tuple[int, ...], outputs: tuple[int, ...]) -> Array:
    """For each output, how many of its window's cells count."""
    window = op.window
    per_axis = []
    for axis, (before, after) in enumerate(window.filled_pads):
        counted = range(before, before + inputs[axis])
        if op.kind is Pooling.AVERAGE_PADDED:
            counted = range(before + inputs[axis] + after)
        starts = np.arange(outputs[axis]) * window.strides[axis]
        taps = np.arange(window.kernel[axis]) * window.dilations[axis]
        first = np.searchsorted(taps, counted.start - starts)
        end = np.searchsorted(taps, counted.stop - starts)
        per_axis.append(end - first)
    return np.asarray(functools.reduce(np.multiply.outer, per_axis))
