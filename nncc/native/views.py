"""Where a tensor's elements lie. Transposes, slices and most reshapes are only new views of one buffer."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nncc.execution.table import CONSTANT_BASE, ZERO_BASE
from nncc.ir.types import FLOAT32, Array, DType
from nncc.native.numbers import Number, product, typical

FLOAT_BYTES = FLOAT32.itemsize


class Region(enum.Enum):
    SCRATCH = "scratch"  # each thread's own, for the length of one work item
    ARENA = "arena"
    CONSTANT = "constant"
    ARGUMENT = "argument"  # an input or output array of the caller's
    GROWING = "growing"  # memory of its own, for what a branch or a loop gives a size
    HOST = "host"  # a result of the interpreter's
    NOWHERE = "nowhere"  # no memory: an element is its own offset


@dataclass(eq=False, slots=True)
class Buffer:
    """It lies `place` bytes behind one of a call's bases."""

    region: Region
    nbytes: Number
    base: int = 0
    place: Number = 0
    data: Array | None = None
    grows: bool = False
    """Whether it is a stream's cache, which has room to spare, and mostly holds its past already."""


class Address(NamedTuple):
    buffer: Buffer
    offset: Number  # in bytes


class Cells(NamedTuple):
    """Along one axis."""

    start: Number
    number: Number
    step: int = 1


class View(NamedTuple):
    """The offset and the strides count elements."""

    buffer: Buffer
    shape: tuple[Number, ...]
    strides: tuple[Number, ...]
    offset: Number = 0
    dtype: DType = FLOAT32

    @staticmethod
    def dense(
        buffer: Buffer, shape: Sequence[Number], order: Sequence[int] | None = None, dtype: DType = FLOAT32
    ) -> View:
        """`order` lists the axes from the outermost to the innermost."""
        if order is None:
            order = range(len(shape))
        strides: list[Number] = [0] * len(shape)
        stride: Number = 1
        for axis in reversed(order):
            strides[axis] = stride
            stride *= shape[axis]
        return View(buffer, tuple(shape), tuple(strides), 0, dtype)

    @staticmethod
    def of(array: Array) -> View:
        contiguous = array if array.flags.c_contiguous else array.copy()
        buffer = Buffer(Region.CONSTANT, array.nbytes, CONSTANT_BASE, data=contiguous)
        return View.dense(buffer, array.shape, dtype=array.dtype)

    @staticmethod
    def counting(shape: Sequence[Number], start: Number = 0) -> View:
        """The whole numbers from `start` on, which only a formula can read."""
        nowhere = Buffer(Region.NOWHERE, 0, ZERO_BASE)
        return View.dense(nowhere, shape, dtype=np.dtype(np.uint8))._replace(offset=start)

    @property
    def address(self) -> Address:
        return Address(self.buffer, self.offset * self.dtype.itemsize)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Number:
        return product(self.shape)

    @property
    def is_constant(self) -> bool:
        """Whether it shows the same elements at every call."""
        layout = self.offset, *self.shape, *self.strides
        return self.buffer.region is Region.CONSTANT and all(isinstance(number, int) for number in layout)

    @property
    def order(self) -> list[int]:
        """The axes from the outermost to the innermost. Those of size 1, and then the broadcast ones, come first."""

        def inwardness(axis: int) -> tuple[bool, float, bool]:
            distance = abs(typical(self.strides[axis])) or math.inf
            # An axis that typically has size 1 then has the stride of the one outside it.
            return self.shape[axis] != 1, -distance, typical(self.shape[axis]) == 1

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

    def laid_out(self, shape: Sequence[Number], strides: Sequence[Number], shift: Number = 0) -> View:
        return View(self.buffer, tuple(shape), tuple(strides), self.offset + shift, self.dtype)

    def leading(self, count: int) -> View:
        """The first `count` axes, at the start of all the others."""
        return self.laid_out(self.shape[:count], self.strides[:count])

    def transposed(self, perm: Sequence[int]) -> View:
        shape = [self.shape[axis] for axis in perm]
        strides = [self.strides[axis] for axis in perm]
        return self.laid_out(shape, strides)

    def sliced(self, axis: int, cells: Cells) -> View:
        """`cells` may reach beyond the view, into the rest of its buffer."""
        shape = list(self.shape)
        strides = list(self.strides)
        shape[axis] = cells.number
        if cells.number != 1:
            strides[axis] *= cells.step
        return self.laid_out(shape, strides, cells.start * self.strides[axis])

    def divided(self, axis: int, parts: int) -> View:
        """An axis as two: so many equal parts, and the cells of each."""
        shape = list(self.shape)
        strides = list(self.strides)
        length = shape[axis] // parts
        shape[axis : axis + 1] = parts, length
        strides.insert(axis, strides[axis] * length)
        return self.laid_out(shape, strides)

    def broadcast(self, shape: Sequence[Number]) -> View:
        """A size other than a plain 1 is taken to be equal to the new one, however that is spelt."""
        if shape == self.shape:
            return self
        axes = zip(self.shape, self.strides, strict=True)
        strides = [0 if size == 1 else stride for size, stride in axes]
        added: list[Number] = [0] * (len(shape) - len(strides))
        return self.laid_out(shape, added + strides)

    def reshaped(self, shape: Sequence[Number]) -> View | None:
        """None if axes would have to merge that are not known to follow each other in memory."""
        runs = merged_axes(self.shape, [self.strides]) or [(1, (1,))]
        length, (stride,) = runs.pop()
        taken: Number = 1
        strides = []
        for size in reversed(shape):
            if runs and taken == length and size != 1:
                length, (stride,) = runs.pop()
                taken = 1
            strides.append(stride * taken)
            taken *= size
        is_empty = 0 in shape or 0 in self.shape
        return None if runs and not is_empty else self.laid_out(shape, strides[::-1])

    def with_ones(self, shape: Sequence[Number]) -> View:
        """A reshape that only adds or removes axes of size 1."""
        strides = iter([stride for size, stride in zip(self.shape, self.strides, strict=True) if size != 1])
        return self.laid_out(shape, [0 if size == 1 else next(strides) for size in shape])


def order_ending_in(innermost: int, rank: int) -> list[int]:
    """The other axes keep their order."""
    return sorted(range(rank), key=lambda axis: axis == innermost)


Axis = tuple[Number, tuple[Number, ...]]
"""A size, and each operand's stride."""


def lone_axis(operands: int) -> Axis:
    """For a kernel that needs an axis where there is none to walk."""
    return 1, (0,) * operands


def merged_axes(shape: Sequence[Number], strides: Sequence[Sequence[Number]]) -> list[Axis]:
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


def shared_axes(views: Sequence[View], order: Sequence[int]) -> list[Axis]:
    """The fewest axes that walk views of one shape along the listed axes."""
    shape = [views[0].shape[axis] for axis in order]
    strides = [[view.strides[axis] for axis in order] for view in views]
    return merged_axes(shape, strides)


def cells_of(axes: Sequence[Axis]) -> Number:
    return product(size for size, _ in axes)
