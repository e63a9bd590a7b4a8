"""Rules for the ops that read between cells."""

import itertools
import math
from typing import TypeAlias

import numpy as np

from nncc import limits
from nncc.errors import InputError
from nncc.interpreter.indexing import checked
from nncc.interpreter.reductions import extremes
from nncc.interpreter.rules import computes, result_shape, widened
from nncc.ir.ops import Border, GridSample, Interpolation, Resize, RoiAlign, RoiPool
from nncc.ir.resampling import cubic, resize_taps
from nncc.ir.types import Array, kind_of

Tap: TypeAlias = tuple[Array, Array]
"""Along one axis: a cell for each sample to read, and its weight."""

_GRID_CUBIC_COEFFICIENT = -0.75
"""ONNX's GridSample, unlike its Resize, has no attribute for it."""

_BYTES_PER_SAMPLE = 64
"""A rough allowance for the weights and the terms of a sample's four corners."""


@computes(Resize)
@widened
def resize(op: Resize, x: Array, target: Array, region: Array | None = None) -> Array:
    tables = resize_taps(op, x.shape, target, region)
    y = x
    for taps in tables:
        if op.interpolation is Interpolation.NEAREST:
            y = np.take(y, taps.cells[:, 0], taps.axis)
        else:
            y = _weighted_sum(y, taps.axis, taps.cells, taps.weights)
    for taps in tables:
        np.moveaxis(y, taps.axis, 0)[taps.outside] = op.outside_value
    if kind_of(x.dtype) == "i" and y.dtype != x.dtype:
        lowest, highest = extremes(x.dtype)
        return np.asarray(np.clip(np.rint(y), lowest, highest))
    return y


def _weighted_sum(x: Array, axis: int, cells: Array, weights: Array) -> Array:
    """`cells` and `weights` have a row for each cell of the result, and a column for each term of its sum."""
    along_axis = (-1,) + (1,) * (x.ndim - 1 - axis)
    columns = zip(cells.T, weights.T, strict=True)
    terms = (np.take(x, cell, axis) * weight.reshape(along_axis) for cell, weight in columns)
    return np.asarray(sum(terms))


@computes(GridSample)
@widened
def grid_sample(op: GridSample, x: Array, grid: Array) -> Array:
    positions = np.moveaxis(grid, -1, 0)[::-1]  # a grid lists the last axis first
    sizes = x.shape[2:]
    per_axis = [_grid_taps(op, positions[axis], size) for axis, size in enumerate(sizes)]
    along_batch = (-1,) + (1,) * len(sizes)
    samples = np.arange(len(x)).reshape(along_batch)
    pixels = np.moveaxis(x, 1, -1)
    total = np.zeros(())
    for taps in itertools.product(*per_axis):
        cells, weights = zip(*taps, strict=True)
        weight = np.prod(weights, 0)[..., None]
        term = pixels[(samples, *cells)] * weight
        # A cell without weight must not count even if it is infinite or NaN.
        total = total + np.where(weight == 0, 0, term)
    return np.moveaxis(total, -1, 1)


def _grid_taps(op: GridSample, positions: Array, size: int) -> list[Tap]:
    low, high = (0.0, size - 1.0) if op.align_corners else (-0.5, size - 0.5)
    places = low + (positions + 1) / 2 * (high - low)
    if op.border is Border.REFLECTION:
        places = _reflected(places, low, high)
    taps = []
    for cell, weight in _taps_around(places, op.interpolation):
        if op.border is Border.ZEROS:
            weight = weight * ((cell >= 0) & (cell < size))
        elif op.border is Border.REFLECTION:
            cell = _reflected(cell, low, high)
        cell = np.clip(np.nan_to_num(cell), 0, size - 1)
        taps.append((cell.astype(np.intp), weight))
    return taps


def _taps_around(places: Array, interpolation: Interpolation) -> list[Tap]:
    if interpolation is Interpolation.NEAREST:
        return [(np.rint(places), np.ones_like(places))]
    below = np.floor(places)
    if interpolation is Interpolation.LINEAR:
        cells = [below, below + 1]
        return [(cell, 1 - np.abs(cell - places)) for cell in cells]
    cells = [below - 1, below, below + 1, below + 2]
    return [(cell, cubic(cell - places, _GRID_CUBIC_COEFFICIENT)) for cell in cells]


def _reflected(places: Array, low: float, high: float) -> Array:
    span = high - low
    if not span:
        return np.zeros_like(places)
    phase = np.mod(places - low, 2 * span)
    return np.asarray(high - np.abs(phase - span))


@computes(RoiPool)
@widened
def roi_pool(op: RoiPool, x: Array, regions: Array) -> Array:
    y = np.zeros(result_shape(op, x, regions), x.dtype)
    scaled = _finite(regions)[:, 1:] * np.float32(op.scale)
    corners = np.trunc(scaled + np.copysign(0.5, scaled)).tolist()  # halves go away from zero
    for index, owner in enumerate(checked(regions[:, 0], len(x))):
        x1, y1, x2, y2 = corners[index]
        rows = _bins(y1, y2, op.bins[0])
        columns = _bins(x1, x2, op.bins[1])
        for i, j in np.ndindex(op.bins):
            cells = x[owner, :, rows[i], columns[j]]
            if cells.size:  # an empty bin gives 0
                y[index, :, i, j] = cells.max((1, 2))
    return y


def _bins(first: float, last: float, count: int) -> list[slice]:
    cells = max(last - first + 1, 1)
    length = np.float32(cells) / np.float32(count)
    bins = []
    for number in range(count):
        start = int(first) + math.floor(number * length)
        end = int(first) + math.ceil((number + 1) * length)
        bins.append(slice(max(start, 0), max(end, 0)))
    return bins


@computes(RoiAlign)
@widened
def roi_align(op: RoiAlign, x: Array, regions: Array, owners: Array) -> Array:
    y = np.zeros(result_shape(op, x, regions, owners), x.dtype)
    height, width = x.shape[2:]
    corners = _finite(regions) * op.scale - 0.5 * op.half_pixel
    owned = zip(checked(owners, len(x)), corners, strict=True)
    for index, (owner, (x1, y1, x2, y2)) in enumerate(owned):
        rows = _bin_taps(op, y1, y2, op.bins[0], height)
        columns = _bin_taps(op, x1, x2, op.bins[1], width)
        terms = _corner_terms(x[owner], rows, columns)
        if not terms.size:
            continue
        if op.maximum:
            y[index] = terms.max((0, 3, 5))
        else:
            y[index] = terms.sum(0).mean((2, 4))
    return y


def _corner_terms(image: Array, rows: list[Tap], columns: list[Tap]) -> Array:
    """Axes: corner, channel, bin row, sample row, bin column, sample column."""
    terms = []
    for (row, row_weight), (column, column_weight) in itertools.product(rows, columns):
        cells = image[:, row[:, :, None, None], column]
        terms.append(cells * np.multiply.outer(row_weight, column_weight))
    return np.array(terms)


def _bin_taps(op: RoiAlign, start: float, end: float, bins: int, size: int) -> list[Tap]:
    """The cell below each sample and the one above, in arrays with a row for each bin."""
    extent = end - start if op.half_pixel else max(end - start, 1)
    length = extent / bins
    count = op.samples or max(math.ceil(length), 0)
    limits.TENSOR_BYTES.check(_BYTES_PER_SAMPLE * (bins * count) ** 2, "sampling one region")
    within_bin = (np.arange(count) + 0.5) / count
    places = start + (np.arange(bins)[:, None] + within_bin) * length
    inside = (places >= -1) & (places <= size)
    places = np.clip(places, 0, size - 1)
    below = places.astype(np.intp)
    above = np.minimum(below + 1, size - 1)
    return [(below, inside * (1 - places + below)), (above, inside * (places - below))]


def _finite(regions: Array) -> Array:
    if not np.isfinite(regions).all():
        raise InputError("a region's corners are not finite numbers")
    return regions
