"""Where the known elements of a small tensor go."""

from collections.abc import Sequence

import numpy as np

from nncc.ir import ops
from nncc.ir.dims import is_static
from nncc.ir.op import Op
from nncc.ir.ops.indexing import check_index
from nncc.ir.slicing import slice_indices
from nncc.ir.types import Array


def moved(op: Op, shape: tuple[int, ...], operands: Sequence[Array]) -> Array | None:
    """The elements of a result of this shape, or None if the op does not just move them in a known way."""
    x, *others = operands
    match op:
        case ops.Reshaping():
            return x
        case ops.Transpose(perm):
            return x.transpose(perm)
        case ops.Concat(axis):
            return np.concatenate(operands, axis)
        case ops.Broadcast():
            return np.broadcast_to(x, shape)
        case ops.Slice() if _are_numbers(others):
            return _sliced(x, *(operand.ravel().tolist() for operand in others))
        case ops.Tile() if _are_numbers(others):
            return np.tile(x, others[0].ravel().tolist())
        case ops.Gather(axis) if _are_numbers(others):
            indices = _checked(others[0], x.shape[axis])
            return np.asarray(x.take(indices, axis), object)
        case ops.ScatterElements(_, ops.Update.REPLACE) | ops.ScatterNd(ops.Update.REPLACE):
            return _scattered(x, *others)
    return None


def _are_numbers(operands: Sequence[Array]) -> bool:
    return all(is_static(tuple(operand.flat)) for operand in operands)


def _checked(indices: Array, size: int) -> Array:
    for index in indices.flat:
        check_index(index, size)
    return indices.astype(np.intp)


def _sliced(x: Array, axes: list[int], starts: list[int], ends: list[int], steps: list[int] | None = None) -> Array:
    steps = steps or [1] * len(axes)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        taken = slice_indices(x.shape[axis], start, end, step)
        x = x.take(np.array(taken, np.intp), axis)
    return x


def _scattered(vector: Array, indices: Array, updates: Array) -> Array | None:
    if vector.ndim != 1 or not _are_numbers([indices]):
        return None
    result = vector.copy()
    result[_checked(indices.ravel(), len(vector))] = updates.ravel()
    return result
