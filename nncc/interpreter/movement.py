"""Rules for the ops that rearrange elements."""

import numpy as np

from nncc.errors import ShapeError
from nncc.interpreter.rules import computes, integers, result_shape
from nncc.ir.ops import Append, Broadcast, Concat, Pad, PadMode, Slice, Tile, Transpose
from nncc.ir.slicing import slice_indices
from nncc.ir.types import Array


@computes(Transpose)
def transpose(op: Transpose, x: Array) -> Array:
    return x.transpose(op.perm)


@computes(Concat)
def concat(op: Concat, *parts: Array) -> Array:
    return np.concatenate(parts, op.axis)


@computes(Slice)
def strided_slice(op: Slice, x: Array, axes: Array, starts: Array, ends: Array, steps: Array | None = None) -> Array:
    strides = [1] * axes.size if steps is None else integers(steps)
    index = [slice(None)] * x.ndim
    bounds = zip(integers(starts), integers(ends), strides, strict=True)
    for axis, (start, end, step) in zip(integers(axes), bounds, strict=True):
        cells = slice_indices(x.shape[axis], start, end, step)
        index[axis] = _as_slice(cells)
    return x[tuple(index)]


def _as_slice(cells: range) -> slice:
    if not cells:
        return slice(0)
    # Going backwards through cell 0, a range stops at -1, which to a slice means the last cell.
    stop = cells.stop if cells.stop >= 0 else None
    return slice(cells.start, stop, cells.step)


@computes(Pad)
def pad(op: Pad, x: Array, axes: Array, before: Array, after: Array, value: Array | None = None) -> Array:
    kept = [slice(None)] * x.ndim
    widths = [(0, 0)] * x.ndim
    for axis, first, last in zip(integers(axes), integers(before), integers(after), strict=True):
        end = x.shape[axis] + min(last, 0)
        kept[axis] = slice(max(-first, 0), max(end, 0))
        widths[axis] = (max(first, 0), max(last, 0))
    cropped = x[tuple(kept)]
    if op.mode is not PadMode.CONSTANT and cropped.size and x.ndim:
        return np.asarray(np.pad(cropped, widths, op.mode.value))
    shape = result_shape(op, x, axes, before, after)
    result = np.full(shape, 0 if value is None else value, x.dtype)
    if cropped.size:
        places = zip(widths, cropped.shape, strict=True)
        inner = tuple(slice(first, first + size) for (first, _), size in places)
        result[inner] = cropped
    return result


@computes(Broadcast)
def broadcast(op: Broadcast, x: Array, shape: Array) -> Array:
    return np.broadcast_to(x, result_shape(op, x, shape))


@computes(Tile)
def tile(op: Tile, x: Array, repeats: Array) -> Array:
    return np.tile(x, integers(repeats))


@computes(Append)
def append(op: Append, past: Array, new: Array, starts: Array, length: Array) -> Array:
    result = np.zeros(result_shape(op, past, new, starts, length), past.dtype)
    cache, past, new = (np.moveaxis(array, op.axis, 1) for array in (result, past, new))
    count = new.shape[1]
    for sample, start in enumerate(starts.tolist()):
        if not 0 <= start <= min(past.shape[1], length - count):
            sizes = f"after a past of {past.shape[1]}, in a cache of {length}"
            raise ShapeError(f"{count} new positions cannot start at {start}, {sizes}")
        cache[sample, :start] = past[sample, :start]
        cache[sample, start : start + count] = new[sample]
    return result
