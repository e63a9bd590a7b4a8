"""Ops that rearrange, repeat or leave out elements by a regular pattern."""

import enum
from dataclasses import dataclass

from nncc.errors import ShapeError
from nncc.ir.dims import UNKNOWN, Dim, Symbol, ceil_div, describe, differ, is_static, sharper
from nncc.ir.graph import Node
from nncc.ir.op import Op
from nncc.ir.types import (
    MAX_CONTENTS,
    TensorType,
    broadcast_shapes,
    common_dtype,
    kind_of,
    normalize_axes,
    normalize_axis,
)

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
        for part in others:
            for axis, dim in enumerate(part.shape_of_rank(rank, "each part")):
                if axis != joined and differ(shape[axis], dim):
                    listed = ", ".join(describe(part.shape) for part in parts)
                    raise ShapeError(f"cannot join {listed} along axis {joined}: they differ on axis {axis}")
                shape[axis] = shape[axis] + dim if axis == joined else sharper(shape[axis], dim)
        if rank == 1 and kind_of(dtype) != "f" and isinstance(shape[0], int) and shape[0] <= MAX_CONTENTS:
            contents = tuple(entry for part in parts for entry in part.contents or (UNKNOWN,) * part.sizes[0])
            return TensorType(dtype, tuple(shape), contents)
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
        bounds = zip(
            _one_per_axis(starts, listed, "starts"),
            _one_per_axis(ends, listed, "ends"),
            (1,) * len(listed) if steps is None else _one_per_axis(steps, listed, "steps"),
            strict=True,
        )
        shape, contents = list(x.shape), x.contents
        for axis, (start, end, step) in zip(normalize_axes(listed, len(shape)), bounds, strict=True):
            if step == 0:
                raise ShapeError(f"the step on axis {axis} is 0")
            size = shape[axis]
            if isinstance(size, int) and isinstance(start, int) and isinstance(end, int) and isinstance(step, int):
                taken = self.indices(size, start, end, step)
                shape[axis], contents = len(taken), contents and tuple(contents[index] for index in taken)
            else:
                shape[axis], contents = _free_length(size, start, end, step), None
        return TensorType(x.dtype, tuple(shape), contents)

    @staticmethod
    def spans(node: Node) -> list[range]:
        """The indices that a Slice takes on every axis, where its input's sizes and its bounds are known."""
        sizes = node.inputs[0].tensor.sizes
        axes, starts, ends, *steps = (value.integers for value in node.inputs[1:])
        spans = [range(size) for size in sizes]
        for axis, start, end, step in zip(axes, starts, ends, steps[0] if steps else [1] * len(axes), strict=True):
            spans[axis] = Slice.indices(sizes[axis], start, end, step)
        return spans

    @staticmethod
    def indices(size: int, start: int, end: int, step: int) -> range:
        # Unlike in Python, a backward slice that starts before the first element starts at it.
        return range(size)[max(start, -size) : end : step]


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
        amounts = zip(_one_per_axis(before, listed, "pads"), _one_per_axis(after, listed, "pads"), strict=True)
        for axis, (first, last) in zip(normalize_axes(listed, len(shape)), amounts, strict=True):
            size = shape[axis]
            if isinstance(size, int) and isinstance(first, int) and isinstance(last, int):
                self._check(axis, size, first, last)
            shape[axis] = size + first + last
        return x.with_shape(shape)

    @staticmethod
    def amounts(node: Node) -> list[tuple[int, int]] | None:
        """A Pad's (before, after) for every axis, if they and the rank are known."""
        x, *lists = node.inputs[:4]
        if x.shape is None or any(value.data is None for value in lists):
            return None
        amounts = [(0, 0)] * len(x.shape)
        for axis, before, after in zip(*(value.integers for value in lists), strict=True):
            amounts[axis] = before, after
        return amounts

    def _check(self, axis: int, size: int, before: int, after: int) -> None:
        if size + before + after < 0:
            raise ShapeError(f"pads ({before}, {after}) crop more than the {size} cells of axis {axis}")
        left, widest = max(0, size + min(before, 0) + min(after, 0)), max(before, after)
        if self.mode is PadMode.CONSTANT or widest <= 0:
            return
        most = {PadMode.REFLECT: left - 1, PadMode.SYMMETRIC: left}.get(self.mode, widest if left else 0)
        if widest > most:
            raise ShapeError(
                f"{self.mode.value} padding can add at most {max(most, 0)} cells to the {left} of axis {axis},"
                f" but the pads are ({before}, {after})"
            )


@dataclass(frozen=True)
class Broadcast(Op):
    """Broadcasts the input together with a tensor of the given shape."""

    size_operands = (1,)

    def infer(self, x: TensorType, shape: TensorType) -> TensorType:
        sizes = shape.entries("the shape")
        if sizes is not None and any(isinstance(size, int) and size < 0 for size in sizes):
            raise ShapeError(f"the shape {list(sizes)} has a negative size")
        return x.with_shape(broadcast_shapes(x.shape, sizes))


@dataclass(frozen=True)
class Tile(Op):
    """Repeats the whole input, a given number of times along each axis."""

    size_operands = (1,)

    def infer(self, x: TensorType, repeats: TensorType) -> TensorType:
        if x.shape is None:
            return x.with_shape(None)
        counts = _one_per_axis(repeats, tuple(range(len(x.shape))), "repeats")
        if any(isinstance(count, int) and count < 0 for count in counts):
            raise ShapeError(f"the repeats {list(counts)} must not be negative")
        return x.with_shape(size * count for size, count in zip(x.shape, counts, strict=True))


def _one_per_axis(operand: TensorType, axes: tuple[int, ...], role: str) -> tuple[Dim, ...]:
    entries = operand.entries(f"the {role}")
    if entries is None:
        return (UNKNOWN,) * len(axes)
    if len(entries) != len(axes):
        raise ShapeError(f"the {role} {list(entries)} must have one entry for each of the axes {list(axes)}")
    return entries


def _free_length(size: Dim, start: Dim, end: Dim, step: Dim) -> Dim:
    """The length of a slice of a free size, where clamping cannot change it."""
    to_the_end = end == size or (isinstance(end, int) and end >= 2**31 - 1)
    if isinstance(size, Symbol) and start == 0 and to_the_end and is_static(steps := (step,)) and steps[0] > 0:
        return ceil_div(size, steps[0])
    return UNKNOWN
