"""Rules for convolutions and pools: one step for each cell of the kernel, over all windows at once."""

import functools
import itertools
import math
from collections.abc import Iterator
from types import EllipsisType
from typing import TypeAlias

import numpy as np

from nncc.interpreter.reductions import extremes, matrix_product
from nncc.interpreter.rules import along_channels, computes, result_shape, widen, widened
from nncc.ir.dims import ceil_div
from nncc.ir.ops import Conv, ConvTranspose, Pool, PoolArgMax, Pooling
from nncc.ir.padding import Window
from nncc.ir.types import Array, lowest_finite

Index: TypeAlias = tuple[EllipsisType | int | slice, ...]
Sizes: TypeAlias = tuple[int, ...]


@computes(Conv)
@widened
def conv(op: Conv, x: Array, weights: Array, bias: Array | None = None) -> Array:
    y = np.zeros(result_shape(op, x, weights), x.dtype)
    matrices = _grouped(weights, op.groups)
    for tap, windows, cells in _taps(op.window, y.shape, x.shape):
        y[windows] += _mix_channels(matrices[tap], x[cells])
    return _biased(y, bias)


@computes(ConvTranspose)
@widened
def conv_transpose(op: ConvTranspose, x: Array, weights: Array, bias: Array | None = None) -> Array:
    y = np.zeros(result_shape(op, x, weights), x.dtype)
    matrices = _grouped(weights, op.groups).swapaxes(1, 2)
    for tap, windows, cells in _taps(op.window, x.shape, y.shape):
        y[cells] += _mix_channels(matrices[tap], x[windows])
    return _biased(y, bias)


@computes(Pool)
def pool(op: Pool, x: Array) -> Array:
    shape = result_shape(op, x)
    wide = widen(x)
    counts = _cell_counts(op.window, shape, x.shape, with_padding=op.kind is Pooling.AVERAGE_PADDED)
    taps = _taps(op.window, shape, x.shape)
    if op.kind is Pooling.MAX:
        lowest, _ = extremes(wide.dtype)
        y = np.full(shape, lowest, wide.dtype)
        for _, windows, cells in taps:
            y[windows] = np.maximum(y[windows], wide[cells])
        return np.where(counts > 0, y, lowest_finite(x.dtype))
    sums = np.zeros(shape, np.float64)
    for _, windows, cells in taps:
        sums[windows] += wide[cells]
    return np.asarray(sums / np.maximum(counts, 1))


@computes(PoolArgMax)
@widened
def pool_arg_max(op: PoolArgMax, x: Array) -> Array:
    shape = result_shape(op, x)
    plane = x.shape[2:]
    places = np.arange(math.prod(plane)).reshape(plane)
    best = np.zeros(shape, x.dtype)
    found = np.full(shape, -1)
    for _, windows, cells in _taps(op.window, shape, x.shape):
        new, old = x[cells], best[windows]
        first_nan = np.isnan(new) & ~np.isnan(old)
        better = (found[windows] < 0) | (new > old) | first_nan
        best[windows] = np.where(better, new, old)
        found[windows] = np.where(better, places[cells], found[windows])
    return found


def _taps(window: Window, windows_shape: Sizes, cells_shape: Sizes) -> Iterator[tuple[Index, Index, Index]]:
    """Each cell of the kernel, with the windows in which it meets a real cell, and those real cells."""
    counts, sizes = windows_shape[2:], cells_shape[2:]
    per_axis = [_axis_taps(window, axis, counts[axis], sizes[axis]) for axis in range(window.rank)]
    for combination in itertools.product(*per_axis):
        tap, windows, cells = zip(*combination, strict=True)
        yield (..., *tap), (..., *windows), (..., *cells)


def _axis_taps(window: Window, axis: int, count: int, size: int) -> Iterator[tuple[int, slice, slice]]:
    stride, dilation = window.strides[axis], window.dilations[axis]
    before, _ = window.filled_pads[axis]
    # Taps that lie in the padding in every window are not visited: a kernel may be far larger than the input.
    last_start = (count - 1) * stride - before
    first_tap = max(0, ceil_div(-last_start, dilation))
    end_tap = min(window.kernel[axis], ceil_div(size + before, dilation))
    for tap in range(first_tap, end_tap):
        offset = tap * dilation - before  # window `i` reads cell `i * stride + offset`
        first = max(0, ceil_div(-offset, stride))
        end = min(count, ceil_div(size - offset, stride))
        if first < end:
            cells = slice(first * stride + offset, (end - 1) * stride + offset + 1, stride)
            yield tap, slice(first, end), cells


def _cell_counts(window: Window, windows_shape: Sizes, cells_shape: Sizes, *, with_padding: bool) -> Array:
    """How many real cells, or real and padding cells, each window has."""
    counts, sizes = windows_shape[2:], cells_shape[2:]
    per_axis = []
    for axis, (before, after) in enumerate(window.filled_pads):
        starts = np.arange(counts[axis]) * window.strides[axis] - before
        low, high = (-before, sizes[axis] + after) if with_padding else (0, sizes[axis])
        first = _taps_within(window, axis, low - starts)
        end = _taps_within(window, axis, high - starts)
        per_axis.append(end - first)
    return np.asarray(functools.reduce(np.multiply.outer, per_axis))


def _taps_within(window: Window, axis: int, distances: Array) -> Array:
    """How many taps lie less than each distance after their window's start."""
    rounded_up = -(-distances // window.dilations[axis])
    return np.asarray(np.clip(rounded_up, 0, window.kernel[axis]))


def _grouped(weights: Array, groups: int) -> Array:
    return weights.reshape(groups, len(weights) // groups, *weights.shape[1:])


def _mix_channels(matrices: Array, x: Array) -> Array:
    """Multiplies each group of channels, at every place, by its (outputs, inputs) matrix."""
    groups, outputs, inputs = matrices.shape
    batch, _, *plane = x.shape
    columns = x.reshape(batch, groups, inputs, math.prod(plane))
    mixed = matrices * columns if inputs == 1 else matrix_product(np.ascontiguousarray(matrices), columns)
    return mixed.reshape(batch, groups * outputs, *plane)


def _biased(y: Array, bias: Array | None) -> Array:
    return y if bias is None else y + along_channels(bias, y)
