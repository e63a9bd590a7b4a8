"""Pools, and convolutions that are depthwise or have narrow groups."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nncc.ir.layouts import channels_last
from nncc.ir.padding import Window
from nncc.ir.types import DTYPE_NAMES, DTYPES, Array
from nncc.native.codegen.lanes import VARIES
from nncc.native.kernels.dots import FLOATS, Dot, depthwise_dot
from nncc.native.kernels.formula import ELEMENTS
from nncc.native.kernels.reduction import neutral
from nncc.native.kernels.space import space_words
from nncc.native.kernels.window import MOST_UNROLLED_TAPS, OuterAxis, WindowArguments, WindowKernel, WindowOperation
from nncc.native.lowering.expression import Expression
from nncc.native.lowering.layers.packing import in_words, packed_panels
from nncc.native.lowering.memo import elements
from nncc.native.lowering.schedule import Schedule, even_blocks
from nncc.native.numbers import Number, ceil_div, less, product, typical
from nncc.native.plan import Call
from nncc.native.tracing.primitives import Slide
from nncc.native.views import Cells, View, merged_axes

_BLOCK_BYTES = 512
"""Measured. Of each cell, so that a window's rows are still in the first-level cache when the next line reads them."""
_PADDING_CELLS = 64
"""More than the widest vector has."""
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
    schedule: Schedule, op: Slide, x: View, pads: Sequence[Number], result: Expression, weights: View | None = None
) -> None:
    """`x` is channels-last, and `pads` has those before each spatial axis. Weights are (channels, group, kernel...)."""
    target = schedule.target
    if op.window.rank > 1 and (op.window.kernel[-1], x.shape[-1], result.shape[-1], pads[-1]) == (1, 1, 1, 0):
        # Tiles lie along the last axis, which is of no use if it has one cell.
        op = replace(op, window=Window(op.window.kernel[:-1], op.window.strides[:-1], op.window.dilations[:-1]))
        shorter = result.mapped(lambda view: view.leading(view.rank - 1))
        return slide(schedule, op, x.leading(x.rank - 1), pads[:-1], shorter, weights)
    group = 1 if weights is None else typical(weights.shape[1])
    flops = result.destination.size * op.window.taps * (1 if weights is None else 2 * group)
    dot = FLOATS if weights is None else depthwise_dot(target, x.dtype, weights.buffer.data)
    stack_stride = x.strides[2 + op.stacked_axis] * op.window.dilations[op.stacked_axis]
    window, x = _in_stacks(op, x)
    result = result.mapped(lambda view: view.transposed(channels_last(view.rank)))
    *outer, outputs, channels = result.shape
    lines = product(outer)
    cycles = flops // (target.lanes * _VECTOR_FLOPS_A_CYCLE)
    blocks = even_blocks(lines, lines // schedule.wanted_items(cycles))

    formula, addresses, details = result.bind_last_axis()
    pixel_strides = [*(view.strides[-2] for view in result.views), x.strides[-1]]
    kernel = WindowKernel(
        formula=formula,
        operation=op.operation,
        outer_axes=window.rank - 1,
        taps=window.kernel[-1],
        stride=window.strides[-1],
        dilation=window.dilations[-1],
        pixels=_best_pixels(target.registers, window.kernel[-1], max(typical(outputs), 1)),
        pixel_strides=tuple(stride if isinstance(stride, int) else None for stride in pixel_strides),
        live_lanes=min(channels, target.lanes) if isinstance(channels, int) else VARIES,
        margin=window.spans[-1] // 2 if dot is FLOATS else 0,
        dtype=DTYPE_NAMES[x.dtype],
        dot=dot,
        stack=op.stack,
        group=group,
    )
    padding = _padding(op.operation, kernel.dtype)
    # A pool reads no weights, so any address will do.
    packed = padding if weights is None else _packed(schedule, weights, op, dot)
    line_strides = [view.strides[:-2] for view in result.views]
    arguments = WindowArguments(
        addresses=addresses,
        details=details,
        source=x.address,
        weights=packed.address,
        padding=padding.address,
        space=space_words(merged_axes(outer, line_strides)),
        axes=_outer_axis_words(x, window, pads, result),
        sample_stride=x.strides[0],
        pixel_strides=pixel_strides,
        lines=lines,
        block_lines=blocks.length,
        outputs=outputs,
        inputs=x.shape[-1],
        pad=pads[-1],
        channels=channels,
        block_channels=even_blocks(channels, _BLOCK_BYTES // x.dtype.itemsize, target.lanes).length,
        tap_count=window.taps * group,
        stack_stride=stack_stride,
    )
    label = "narrow groups" if group > 1 else _LABELS[op.operation]
    schedule.add(label, Call(kernel, arguments, blocks.number * less(0, outputs)), cycles, flops)
    return None


def _in_stacks(op: Slide, x: View) -> tuple[Window, View]:
    """The window with one tap for each stack, and the cells at which a stack can start."""
    axis = op.stacked_axis
    kernel, dilations = list(op.window.kernel), list(op.window.dilations)
    starts = x.shape[2 + axis] - (op.stack - 1) * dilations[axis]
    kernel[axis] //= op.stack
    dilations[axis] *= op.stack
    return Window(tuple(kernel), op.window.strides, tuple(dilations)), x.sliced(2 + axis, Cells(0, starts))


@functools.cache
def _padding(operation: WindowOperation, dtype: str) -> View:
    fill = neutral("max" if operation == "max" else "add", ELEMENTS[dtype])
    return View.of(np.full(_PADDING_CELLS, fill, DTYPES[dtype]))


def _best_pixels(registers: int, taps: int, outputs: int) -> int:
    """Wide tiles share loads between windows, but a last one that moves back repeats work."""

    def cost(pixels: int) -> float:
        return ceil_div(outputs, pixels) * (max(pixels, _LATENCY_PIXELS) + _OVERHEAD_PIXELS)

    free = registers - min(taps, MOST_UNROLLED_TAPS) - _SPARE_REGISTERS
    return min(range(_LEAST_PIXELS, min(free, _MOST_PIXELS) + 1), key=cost, default=_LEAST_PIXELS)


def _packed(schedule: Schedule, weights: View, op: Slide, dot: Dot) -> View:
    """The taps of a stack come last, and so make one word."""
    axis = 2 + op.stacked_axis
    stacks = weights.divided(axis, op.window.kernel[op.stacked_axis] // op.stack)
    others = [other for other in range(2, stacks.rank) if other != axis + 1]
    taps = stacks.transposed((*others, 1, axis + 1, 0))

    def pack() -> Array:
        words = in_words(elements(taps), 0, dot, run=op.stack)
        return packed_panels(words, batch_rank=0, vectors=1, lanes=schedule.target.lanes)

    return schedule.memo.packed(taps, ("taps", schedule.target.lanes, dot.right, dot.count), pack)


def _outer_axis_words(x: View, window: Window, pads: Sequence[Number], result: Expression) -> list[Number]:
    """`x` has the samples and the channels before its spatial axes, and `result` only the samples."""
    words: list[Number] = []
    for axis, before in enumerate(pads[:-1]):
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
