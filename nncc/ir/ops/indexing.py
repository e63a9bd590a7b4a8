"""Ops that read or write the elements that other tensors point at. Negative indices count from the end."""

import enum
import math
from dataclasses import dataclass

from nncc.errors import ShapeError
from nncc.ir.dims import UNKNOWN, Dim, at_most, ceil_div, describe, equal, most, product
from nncc.ir.guards import require, require_equal
from nncc.ir.op import Op
from nncc.ir.ratios import whole_number
from nncc.ir.types import INT64, TensorType, common_dtype, normalize_axis, replace_axis


@dataclass(frozen=True)
class Gather(Op):
    """NumPy's `take`: the axes of the indices replace one axis of the input."""

    axis: int = 0

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        indices.require("i", "the indices")
        if x.shape is None or indices.shape is None:
            return x.with_shape(None)
        return x.with_shape(replace_axis(x.shape, self.axis, *indices.shape))


@dataclass(frozen=True)
class GatherElements(Op):
    """Each index replaces its own position on one axis."""

    axis: int = 0

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        _check_element_indices(x, indices, self.axis)
        return x.with_shape(indices.shape)


@dataclass(frozen=True)
class GatherNd(Op):
    """The last axis of the indices holds positions on the input's leading axes, after those that both share."""

    batch_axes: int = 0

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        indices.require("i", "the indices")
        if x.shape is None or indices.shape is None:
            return x.with_shape(None)
        shared = self.batch_axes

        def problem() -> str:
            return f"{describe(x.shape)} and the indices {describe(indices.shape)} do not share {shared} axes"

        require(0 <= shared < len(indices.shape), problem)
        require_equal(x.shape[:shared], indices.shape[:shared], problem)
        depth = indices.shape[-1]
        if not isinstance(depth, int):
            return x.with_shape(None)
        if not 0 < depth <= len(x.shape) - shared:
            raise ShapeError(f"positions of {depth} numbers do not fit an input of shape {describe(x.shape)}")
        return x.with_shape(indices.shape[:-1] + x.shape[shared + depth :])


class Update(enum.Enum):
    """How a scattered element meets the one that is already there."""

    REPLACE = "replace"
    ADD = "add"
    MUL = "mul"
    MAX = "max"
    MIN = "min"


@dataclass(frozen=True)
class ScatterElements(Op):
    """Writes where `GatherElements` reads."""

    axis: int = 0
    update: Update = Update.REPLACE

    def infer(self, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        _check_updates(GatherElements(self.axis).infer(x, indices), updates)
        return x.with_shape(x.shape)


@dataclass(frozen=True)
class ScatterNd(Op):
    """Writes where `GatherNd` reads."""

    update: Update = Update.REPLACE

    def infer(self, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        _check_updates(GatherNd().infer(x, indices), updates)
        return x.with_shape(x.shape)


@dataclass(frozen=True)
class Range(Op):
    """`start, start + step, ...`, stopping before `end`."""

    size_operands = (0, 1, 2)

    def infer(self, start: TensorType, end: TensorType, step: TensorType) -> TensorType:
        dtype = common_dtype(start, end, step)
        start.require("fi")
        for bound in (start, end, step):
            _require_single(bound)
        bounds = start.single, end.single, step.single
        if all(isinstance(number, int | float) for number in bounds):
            return TensorType(dtype, (_fixed_count(*bounds),))
        count = _free_count(*map(whole_number, bounds))
        return TensorType(dtype, (count,))


@dataclass(frozen=True)
class NonZero(Op):
    """The positions of the elements that are not zero: one row per axis, one column per element."""

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(INT64, (UNKNOWN if x.rank is None else x.rank, UNKNOWN))


def check_index(index: int, size: int) -> None:
    if not -size <= index < size:
        raise ShapeError(f"index {index} is out of range for an axis of size {size}")


def _require_single(bound: TensorType) -> None:
    count = UNKNOWN if bound.shape is None else product(bound.shape)
    require(equal(count, 1), lambda: f"a range's bounds are single numbers, but one has shape {describe(bound.shape)}")


def _fixed_count(first: float, last: float, stride: float) -> int:
    if stride == 0 or not math.isfinite((last - first) / stride):
        raise ShapeError(f"the range from {first} to {last} in steps of {stride} has no end")
    # Large integers would be rounded by a true division.
    steps = -((first - last) // stride) if isinstance(stride, int) else (last - first) / stride
    return max(math.ceil(steps), 0)


def _free_count(first: Dim, last: Dim, stride: Dim) -> Dim:
    if not isinstance(stride, int) or stride == 0:
        return UNKNOWN
    distance = last - first if stride > 0 else first - last
    return most(ceil_div(distance, abs(stride)), 0)


def _check_element_indices(x: TensorType, indices: TensorType, axis: int) -> None:
    def problem() -> str:
        return f"the indices {describe(indices.shape)} are larger than the input {describe(x.shape)}"

    indices.require("i", "the indices")
    if x.shape is None:
        return
    indexed = normalize_axis(axis, len(x.shape))
    counts = indices.shape_of_rank(len(x.shape), "the indices")
    for other, size in enumerate(x.shape):
        if other != indexed:
            require(at_most(counts[other], size), problem)


def _check_updates(needed: TensorType, updates: TensorType) -> None:
    def problem() -> str:
        return f"the indices need updates of shape {describe(needed.shape)}, not {describe(updates.shape)}"

    common_dtype(needed, updates)
    require_equal(needed.shape, updates.shape, problem)
