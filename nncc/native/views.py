"""Where a tensor's elements lie. Transposes, slices and most reshapes are only new views of one buffer."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nncc.ir.types import FLOAT32, Array, DType

FLOAT_BYTES = FLOAT32.itemsize


class Region(enum.Enum):
    SCRATCH = "scratch"  # each thread's own, for the length of one work item
    ARENA = "arena"
    CONSTANT = "constant"
    ARGUMENT = "argument"  # an input or output array of the caller's


@dataclass(eq=False, slots=True)
class Buffer:
    region: Region
    nbytes: int
    place: int = 0
    """An argument's number, or else the offset in bytes within the region."""
    data: Array | None = None


class Address(NamedTuple):
    buffer: Buffer
    offset: int  # in bytes


class View(NamedTuple):
    """The offset and the strides count elements."""

    buffer: Buffer
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0
    dtype: DType = FLOAT32

    @staticmethod
    def dense(buffer: Buffer, shape: Sequence[int], order: Sequence[int] | None = None, dtype: DType = FLOAT32) -> View:
        """`order` lists the axes from the outermost to the innermost."""
        if order is None:
            order = range(len(shape))
        strides = [0] * len(shape)
        stride = 1
        for axis in reversed(order):
            strides[axis] = stride
            stride *= shape[axis]
        return View(buffer, tuple(shape), tuple(strides), 0, dtype)

    @staticmethod
    def of(array: Array) -> View:
        contiguous = array if array.flags.c_contiguous else array.copy()
        buffer = Buffer(Region.CONSTANT, array.nbytes, data=contiguous)
        return View.dense(buffer, array.shape, dtype=array.dtype)

    @property
    def address(self) -> Address:
        return Address(self.buffer, self.offset * self.dtype.itemsize)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_constant(self) -> bool:
        return self.buffer.region is Region.CONSTANT

    @property
    def order(self) -> list[int]:
        """The axes from the outermost to the innermost. Those of size 1, and then the broadcast ones, come first."""

        def inwardness(axis: int) -> tuple[bool, float]:
            distance = abs(self.strides[axis]) or math.inf
            return self.shape[axis] > 1, -distance

        return sorted(range(len(self.shape)), key=inwardness)

    @property
    def is_one_row(self) -> bool:
        """Whether it varies along no axis but the last."""
        outer = zip(self.shape[:-1], self.strides, strict=False)
        return all(size == 1 or stride == 0 for size, stride in outer)

    def is_contiguous_along(self, axis: int) -> bool:
        return self.shape[axis] == 1 or self.strides[axis] == 1

    def same_cells(self, other: View) -> bool:
        if self.address != other.address:
            return False
        axes = zip(self.shape, self.strides, other.strides, strict=True)
        return all(size == 1 or own == others for size, own, others in axes)

    def laid_out(self, shape: Sequence[int], strides: Sequence[int], shift: int = 0) -> View:
        return View(self.buffer, tuple(shape), tuple(strides), self.offset + shift, self.dtype)

    def leading(self, count: int) -> View:
        """The first `count` axes, at the start of all the others."""
        return self.laid_out(self.shape[:count], self.strides[:count])

    def transposed(self, perm: Sequence[int]) -> View:
        shape = [self.shape[axis] for axis in perm]
        strides = [self.strides[axis] for axis in perm]
        return self.laid_out(shape, strides)

    def sliced(self, axis: int, cells: range) -> View:
        """`cells` may reach beyond the view, into the rest of its buffer."""
        shape = list(self.shape)
        strides = list(self.strides)
        shape[axis] = len(cells)
        if len(cells) > 1:
            strides[axis] *= cells.step
        return self.laid_out(shape, strides, cells.start * self.strides[axis])

    def broadcast(self, shape: Sequence[int]) -> View:
        if shape == self.shape:
            return self
        axes = zip(self.shape, self.strides, strict=True)
        strides = [0 if size == 1 else stride for size, stride in axes]
        added = len(shape) - len(strides)
        return self.laid_out(shape, [0] * added + strides)

    def reshaped(self, shape: Sequence[int]) -> View | None:
        """None if axes would have to merge that do not follow each other in memory."""
        runs = merged_axes(self.shape, [self.strides]) or [(1, (1,))]
        remaining, (stride,) = runs.pop()
        strides = []
        for size in reversed(shape):
            if remaining == 1 and size > 1:
                remaining, (stride,) = runs.pop()
            if remaining % size:
                return None
            strides.append(stride)
            remaining //= size
            stride *= size
        return self.laid_out(shape, strides[::-1])

    def split(self, shape: Sequence[int]) -> View:
        """A reshape that only divides axes or adds those of size 1, which is always a view."""
        view = self.reshaped(shape)
        assert view is not None
        return view


def order_ending_in(innermost: int, rank: int) -> list[int]:
    """The other axes keep their order."""
    return sorted(range(rank), key=lambda axis: axis == innermost)


Axis = tuple[int, tuple[int, ...]]
"""A size, and each operand's stride."""


def lone_axis(operands: int) -> Axis:
    """For a kernel that needs an axis where there is none to walk."""
    return 1, (0,) * operands


def merged_axes(shape: Sequence[int], strides: Sequence[Sequence[int]]) -> list[Axis]:
    """The fewest axes that walk all the operands in the same order."""
    axes: list[Axis] = []
    for size, steps in zip(shape, zip(*strides, strict=True), strict=True):
        if size == 1:
            continue
        if axes:
            outer_size, outer_steps = axes[-1]
            if outer_steps == tuple([step * size for step in steps]):
                axes[-1] = outer_size * size, steps
                continue
        axes.append((size, steps))
    return axes
