"""Rules for the ops that take indices, each of which is checked."""

import numpy as np

from nncc.interpreter.rules import computes, result_shape, widened
from nncc.ir.ops import Gather, GatherElements, GatherNd, NonZero, Range, ScatterElements, ScatterNd, Update
from nncc.ir.ops.indexing import check_index
from nncc.ir.types import Array

_COMBINE: dict[Update, np.ufunc] = {
    Update.ADD: np.add,
    Update.MUL: np.multiply,
    Update.MAX: np.maximum,
    Update.MIN: np.minimum,
}


def checked(indices: Array, size: int) -> Array:
    if indices.size:
        check_index(int(indices.min()), size)
        check_index(int(indices.max()), size)
    return indices.astype(np.intp, copy=False)


@computes(Gather)
def gather(op: Gather, x: Array, indices: Array) -> Array:
    indices = checked(indices, x.shape[op.axis])
    return np.asarray(np.take(x, indices, op.axis))


@computes(GatherElements)
def gather_elements(op: GatherElements, x: Array, indices: Array) -> Array:
    return x[_element_positions(x, indices, op.axis)]


@computes(GatherNd)
def gather_nd(op: GatherNd, x: Array, indices: Array) -> Array:
    return x[_leading_positions(x, indices, op.batch_axes)]


@computes(ScatterElements)
def scatter_elements(op: ScatterElements, x: Array, indices: Array, updates: Array) -> Array:
    return _updated(x, _element_positions(x, indices, op.axis), updates, op.update)


@computes(ScatterNd)
def scatter_nd(op: ScatterNd, x: Array, indices: Array, updates: Array) -> Array:
    return _updated(x, _leading_positions(x, indices, 0), updates, op.update)


@computes(Range)
@widened
def arange(op: Range, start: Array, end: Array, step: Array) -> Array:
    (count,) = result_shape(op, start, end, step)
    return start.reshape(()) + np.arange(count) * step.reshape(())


@computes(NonZero)
def non_zero(op: NonZero, x: Array) -> Array:
    return np.argwhere(x).T


def _element_positions(x: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    positions: list[Array] = list(np.indices(indices.shape, sparse=True))
    positions[axis] = checked(indices, x.shape[axis])
    return tuple(positions)


def _leading_positions(x: Array, indices: Array, shared: int) -> tuple[Array, ...]:
    """The first `shared` axes of `x` go along with those of `indices`, whose last axis lists places on the next."""
    every_place = np.indices(indices.shape[:-1], sparse=True)
    positions: list[Array] = list(every_place[:shared])
    for axis in range(indices.shape[-1]):
        positions.append(checked(indices[..., axis], x.shape[shared + axis]))
    return tuple(positions)


def _updated(x: Array, positions: tuple[Array, ...], updates: Array, update: Update) -> Array:
    result = x.copy()
    if update is Update.REPLACE:
        result[positions] = updates
    else:
        _COMBINE[update].at(result, positions, updates)
    return result
