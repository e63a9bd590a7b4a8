"""Rules for sequences, which are lists, and optionals, which are their content or None."""

import numpy as np

from nncc.errors import InputError, ShapeError
from nncc.interpreter.rules import Datum, computes, integers, single
from nncc.ir import ops
from nncc.ir.dims import describe
from nncc.ir.ops.indexing import check_index
from nncc.ir.types import Array, SequenceType, normalize_axis


@computes(ops.Empty)
def empty(op: ops.Empty) -> Datum:
    return [] if isinstance(op.type, SequenceType) else None


@computes(ops.SequenceInsert)
def insert(op: ops.SequenceInsert, sequence: list[Array], item: Array, position: Array | None = None) -> list[Array]:
    if position is None or single(position, "the position") == len(sequence):
        return [*sequence, item]
    index = _index(position, sequence)
    return [*sequence[:index], item, *sequence[index:]]


@computes(ops.SequenceErase)
def erase(op: ops.SequenceErase, sequence: list[Array], position: Array) -> list[Array]:
    index = _index(position, sequence)
    return sequence[:index] + sequence[index + 1 :]


@computes(ops.SequenceAt)
def at(op: ops.SequenceAt, sequence: list[Array], position: Array) -> Array:
    return sequence[_index(position, sequence)]


@computes(ops.SequenceLength)
def length(op: ops.SequenceLength, sequence: list[Array]) -> Array:
    return np.array(len(sequence), np.int64)


@computes(ops.SequenceJoin)
def join(op: ops.SequenceJoin, sequence: list[Array]) -> Array:
    combine = np.stack if op.stack else np.concatenate
    try:
        return combine(sequence, op.axis)
    except ValueError:
        shapes = ", ".join(describe(item.shape) for item in sequence) or "an empty sequence"
        raise ShapeError(f"cannot join {shapes} along axis {op.axis}") from None


@computes(ops.SequenceSplit)
def split(op: ops.SequenceSplit, x: Array, lengths: Array | None = None) -> list[Array]:
    axis = normalize_axis(op.axis, x.ndim)
    size = x.shape[axis]
    if lengths is None:
        return [np.asarray(np.take(x, index, axis)) for index in range(size)]
    if lengths.ndim == 0 and lengths > 0:
        length = int(lengths)
        return np.split(x, range(length, size, length), axis)
    if lengths.ndim != 1 or lengths.sum() != size or (lengths < 0).any():
        raise ShapeError(f"the lengths {integers(lengths)} do not add up to the {size} cells of axis {axis}")
    return np.split(x, np.cumsum(lengths)[:-1], axis)


@computes(ops.OptionalOf)
def optional_of(op: ops.OptionalOf, content: Datum) -> Datum:
    return content


@computes(ops.OptionalHas)
def optional_has(op: ops.OptionalHas, optional: Datum) -> Array:
    return np.array(optional is not None)


@computes(ops.OptionalGet)
def optional_get(op: ops.OptionalGet, optional: Datum) -> Datum:
    if optional is None:
        raise InputError("the optional value holds nothing")
    return optional


def _index(position: Array, sequence: list[Array]) -> int:
    index = single(position, "the position")
    check_index(index, len(sequence))
    return index % len(sequence)
