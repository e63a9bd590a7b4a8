"""Ops that rank elements or boxes, or walk along an axis in order."""

from dataclasses import dataclass

from nncc.errors import ShapeError
from nncc.ir.dims import UNKNOWN, at_least, at_most, describe
from nncc.ir.guards import require, require_equal
from nncc.ir.op import Op
from nncc.ir.types import INT64, TensorType, normalize_axis, replace_axis


@dataclass(frozen=True)
class TopK(Op):
    """The k largest or smallest elements along an axis, best first, and their indices. Of equals the first wins."""

    axis: int
    smallest: bool = False
    size_operands = (1,)

    def infer(self, x: TensorType, k: TensorType) -> tuple[TensorType, TensorType]:
        x.require("fi")
        entries = k.entries("k") or (UNKNOWN,)
        if x.shape is None:
            return x.with_shape(None), TensorType(INT64, None)
        axis = normalize_axis(self.axis, len(x.shape))
        size = x.shape[axis]
        count = entries[0]

        def problem() -> str:
            return f"cannot take the top {describe(entries)} of the {size} elements on axis {axis}"

        require(len(entries) == 1 and at_least(count, 0), problem)
        require(at_most(count, size), problem)
        shape = replace_axis(x.shape, axis, count)
        return x.with_shape(shape), TensorType(INT64, shape)


@dataclass(frozen=True)
class ArgMax(Op):
    """The index of the largest or smallest element along an axis, which stays, with size 1."""

    axis: int
    smallest: bool = False
    last_of_equals: bool = False

    def infer(self, x: TensorType) -> TensorType:
        x.require("fi")
        if x.shape is None:
            return TensorType(INT64, None)
        axis = normalize_axis(self.axis, len(x.shape))
        has_cells = at_least(x.shape[axis], 1)
        require(has_cells, lambda: f"axis {axis} of {describe(x.shape)} is empty, so none of its elements is the best")
        return TensorType(INT64, replace_axis(x.shape, axis, 1))


@dataclass(frozen=True)
class Cumulative(Op):
    """Running sums or products along an axis. An `exclusive` one leaves each element out of its own result."""

    product: bool = False
    exclusive: bool = False
    reverse: bool = False
    size_operands = (1,)

    def infer(self, x: TensorType, axis: TensorType) -> TensorType:
        x.require("fi")
        axes = axis.numbers("the axis")
        if axes is not None and len(axes) != 1:
            raise ShapeError(f"one axis is needed, not {list(axes)}")
        if axes is not None and x.rank is not None:
            normalize_axis(axes[0], x.rank)
        return x.with_shape(x.shape)


@dataclass(frozen=True)
class Unique(Op):
    """The distinct slices along an axis, where each first occurs, which of them each slice is, and their counts."""

    axis: int
    sort: bool = True

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        counted = TensorType(INT64, (UNKNOWN,))
        if x.shape is None:
            return x.with_shape(None), counted, counted, counted
        axis = normalize_axis(self.axis, len(x.shape))
        distinct = x.with_shape(replace_axis(x.shape, axis, UNKNOWN))
        return distinct, counted, TensorType(INT64, (x.shape[axis],)), counted


@dataclass(frozen=True)
class NonMaxSuppression(Op):
    """Rows (sample, class, box): per class, the best boxes above a score that overlap no better one too much.

    A box is two opposite corners or, if `centred`, its centre and its sizes.
    """

    centred: bool = False

    def infer(
        self, boxes: TensorType, scores: TensorType, most: TensorType, overlap: TensorType, least_score: TensorType
    ) -> TensorType:
        boxes.require("f", "the boxes")
        scores.require("f", "the scores")
        most.require("i", "the number of boxes")
        for limit in (most, overlap, least_score):
            limit.shape_of_rank(0, "each threshold")
        samples, count, corners = boxes.shape_of_rank(3, "the boxes")
        scored_samples, _, scored = scores.shape_of_rank(3, "the scores")

        def problem() -> str:
            return f"the boxes {describe(boxes.shape)} do not fit the scores {describe(scores.shape)}"

        require_equal((samples, count, corners), (scored_samples, scored, 4), problem)
        return TensorType(INT64, (UNKNOWN, 3))
