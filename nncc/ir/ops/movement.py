"""Ops that rearrange, repeat or leave out elements by a regular pattern."""

import enum
from dataclasses import dataclass

from nncc.errors import ShapeError
from nncc.ir.broadcasting import broadcast_shapes
from nncc.ir.dims import UNKNOWN, Dim, any_of, at_least, at_most, describe, equal, least, most, sharper
from nncc.ir.graph import Node
from nncc.ir.guards import require
from nncc.ir.op import Op
from nncc.ir.slicing import slice_indices, slice_length
from nncc.ir.types import TensorType, common_dtype, normalize_axes, normalize_axis

END = 2**63 - 1
"""A slice bound beyond every size."""


@dataclass(frozen=True)
class Transpose(Op):
    """Output axis i is input axis perm[i]."""

    perm: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        if sorted(self.perm) != list(range(len(self.perm))):
            raise ShapeError(f"perm {list(self.perm)} must name each axis once")
        shape = x.shape_of_rank(len(self.perm), f"the input of a transpose by {list(self.perm)}")
        return x.with_shape(shape[axis] for axis in self.perm)


@dataclass(frozen=True)
class Concat(Op):
    axis: int

    def infer(self, first: TensorType, *others: TensorType) -> TensorType:
        parts = (first, *others)
        dtype = common_dtype(*parts)
        rank = next((part.rank for part in parts if part.rank is not None), None)
        if rank is None:
            return TensorType(dtype, None)
        joined = normalize_axis(self.axis, rank)
        shape = list(first.shape_of_rank(rank))

        def merged(axis: int, size: Dim) -> Dim:
            def problem() -> str:
                listed = ", ".join(describe(part.shape) for part in parts)
                return f"cannot join {listed} along axis {joined}: they differ on axis {axis}"

            if axis == joined:
                return shape[axis] + size
            require(equal(shape[axis], size), problem)
            return sharper(shape[axis], size)

        for part in others:
            shape = list(map(merged, range(rank), part.shape_of_rank(rank, "each part")))
        return TensorType(dtype, tuple(shape))


@dataclass(frozen=True)
class Slice(Op):
    """Takes `start:end:step` on each listed axis. Negative bounds count from the end, and all are clamped."""

    size_operands = (1, 2, 3, 4)

    def infer(
        self, x: TensorType, axes: TensorType, starts: TensorType, ends: TensorType, steps: TensorType | None = None
    ) -> TensorType:
        listed = axes.numbers("the axes")
        if x.shape is None or listed is None:
            return x.with_rank(x.rank)
        firsts = _one_per_axis(starts, listed, "starts")
        lasts = _one_per_axis(ends, listed, "ends")
        strides = (1,) * len(listed) if steps is None else _one_per_axis(steps, listed, "steps")
        shape = list(x.shape)
        sliced = normalize_axes(listed, len(shape))
        for axis, start, end, step in zip(sliced, firsts, lasts, strides, strict=True):
            if step == 0:
                raise ShapeError(f"the step on axis {axis} is 0")
            shape[axis] = slice_length(shape[axis], start, end, step)
        return x.with_shape(shape)

    @staticmethod
    def spans(node: Node) -> list[range]:
        """The indices that a Slice takes on every axis, where its input's sizes and its bounds are known."""
        sizes = node.inputs[0].tensor.sizes
        axes, starts, ends, *given_steps = (value.integers for value in node.inputs[1:])
        steps = given_steps[0] if given_steps else [1] * len(axes)
        spans = [range(size) for size in sizes]
        for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
            spans[axis] = slice_indices(sizes[axis], start, end, step)
        return spans


class PadMode(enum.Enum):
    CONSTANT = "constant"  # v v | a b c | v v
    REFLECT = "reflect"  # c b | a b c | b a
    SYMMETRIC = "symmetric"  # b a | a b c | c b
    EDGE = "edge"  # a a | a b c | c c
    WRAP = "wrap"  # b c | a b c | a b


@dataclass(frozen=True)
class Pad(Op):
    """Adds cells before and after each listed axis. A negative amount crops, and crops come first."""

    mode: PadMode
    size_operands = (1, 2, 3)

    def infer(
        self, x: TensorType, axes: TensorType, before: TensorType, after: TensorType, value: TensorType | None = None
    ) -> TensorType:
        common_dtype(x, value)
        if value is not None:
            value.shape_of_rank(0, "the padding value")
        listed = axes.numbers("the axes")
        if x.shape is None or listed is None:
            return x.with_rank(x.rank)
        shape = list(x.shape)
        firsts = _one_per_axis(before, listed, "pads")
        lasts = _one_per_axis(after, listed, "pads")
        padded = normalize_axes(listed, len(shape))
        for axis, first, last in zip(padded, firsts, lasts, strict=True):
            self._check(axis, shape[axis], first, last)
            shape[axis] += first + last
        return x.with_shape(shape)

    @staticmethod
    def amounts(node: Node) -> list[tuple[int, int]] | None:
        """A Pad's (before, after) for every axis, if they and the rank are known."""
        x, *lists = node.inputs[:4]
        if x.shape is None or any(value.data is None for value in lists):
            return None
        amounts = [(0, 0)] * len(x.shape)
        axes, befores, afters = (value.integers for value in lists)
        for axis, before, after in zip(axes, befores, afters, strict=True):
            amounts[axis] = before, after
        return amounts

    def _check(self, axis: int, size: Dim, before: Dim, after: Dim) -> None:
        padded = size + before + after
        require(at_least(padded, 0), lambda: f"pads ({before}, {after}) crop more than the {size} cells of axis {axis}")
        if self.mode is PadMode.CONSTANT:
            return
        left = most(size + least(before, 0) + least(after, 0), 0)
        widest = most(before, after)
        # A mirror can show each cell once, and the other modes need one cell to repeat.
        room = {PadMode.REFLECT: left - 1, PadMode.SYMMETRIC: left}.get(self.mode)
        has_cells = at_least(left, 1) if room is None else at_most(widest, room)

        def problem() -> str:
            allowed = 0 if room is None else most(room, 0)
            return (
                f"{self.mode.value} padding can add at most {allowed} cells to the {left} of axis {axis},"
                f" but the pads are ({before}, {after})"
            )

        require(any_of(at_most(widest, 0), has_cells), problem)


@dataclass(frozen=True)
class Broadcast(Op):
    """Broadcasts the input together with a tensor of the given shape."""

    size_operands = (1,)

    def infer(self, x: TensorType, shape: TensorType) -> TensorType:
        sizes = shape.entries("the shape")
        for size in sizes or ():
            require(at_least(size, 0), lambda: f"the shape {list(sizes or ())} has a negative size")
        return x.with_shape(broadcast_shapes(x.shape, sizes))


@dataclass(frozen=True)
class Tile(Op):
    """Repeats the whole input, a given number of times along each axis."""

    size_operands = (1,)

    def infer(self, x: TensorType, repeats: TensorType) -> TensorType:
        if x.shape is None:
            return x.with_shape(None)
        counts = _one_per_axis(repeats, tuple(range(len(x.shape))), "repeats")
        for count in counts:
            require(at_least(count, 0), lambda: f"the repeats {list(counts)} must not be negative")
        return x.with_shape(size * count for size, count in zip(x.shape, counts, strict=True))


def _one_per_axis(operand: TensorType, axes: tuple[int, ...], role: str) -> tuple[Dim, ...]:
    entries = operand.entries(f"the {role}")
    if entries is None:
        return (UNKNOWN,) * len(axes)
    if len(entries) != len(axes):
        raise ShapeError(f"the {role} {list(entries)} must have one entry for each of the axes {list(axes)}")
    return entries
