"""Ops that read a shape, or give the same elements in the same order another one."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from nncc.errors import ShapeError
from nncc.ir import dims
from nncc.ir.dims import UNKNOWN, Dim, describe, differ, is_static, product
from nncc.ir.op import Op
from nncc.ir.types import INT64, TensorType, Type, normalize_axes


class Reshaping(Op, family=True):
    """Gives the elements of its first operand, in the same order."""


@dataclass(frozen=True)
class Identity(Reshaping):
    """Gives a value a second name."""

    takes_only_tensors = False

    def infer(self, x: Type) -> Type:
        return x


@dataclass(frozen=True)
class Placeholder(Op):
    """A parameter whose values were not given. A graph that has one can be printed and saved, but not run."""

    type: TensorType
    folds = False
    lacks_values = True

    def infer(self) -> TensorType:
        return self.type


@dataclass(frozen=True)
class Shape(Op):
    """The sizes of the axes `start:end`, counted as in a Python slice."""

    start: int = 0
    end: int | None = None

    def infer(self, x: TensorType) -> TensorType:
        if x.shape is None:
            return TensorType(INT64, (UNKNOWN,))
        sizes = x.shape[self.start : self.end]
        return TensorType(INT64, (len(sizes),), sizes)


@dataclass(frozen=True)
class Reshape(Reshaping):
    """One size may be -1, for whatever is left. With `copy_zeros`, a 0 stands for the input's size on that axis."""

    copy_zeros: bool = False
    size_operands = (1,)

    def infer(self, x: TensorType, shape: TensorType) -> TensorType:
        asked = shape.entries("the shape")
        if asked is None:
            return x.with_shape(None)
        problem = f"cannot reshape {describe(x.shape)} to {list(asked)}"
        if asked.count(-1) > 1 or any(isinstance(size, int) and size < -1 for size in asked):
            raise ShapeError(f"{problem}: only one size may be -1, and none may be lower")
        sizes = list(asked)
        for axis in (axis for axis, size in enumerate(asked) if size == 0 and self.copy_zeros):
            if x.shape is not None and axis >= len(x.shape):
                raise ShapeError(f"{problem}: the 0 on axis {axis} has no input size to copy")
            sizes[axis] = UNKNOWN if x.shape is None else x.shape[axis]
        if -1 in sizes:
            sizes[sizes.index(-1)] = _quotient(x.shape, [size for size in sizes if size != -1])
        if x.shape is not None and (-1 in sizes or differ(product(x.shape), product(sizes))):
            raise ShapeError(f"{problem}: the input's {product(x.shape)} elements do not fill that shape exactly")
        return _same_elements(x, sizes)


@dataclass(frozen=True)
class Flatten(Reshaping):
    """Merges the axes `start:end`, counted as in a Python slice, into one. An empty range gives an axis of size 1."""

    start: int = 0
    end: int | None = None

    def infer(self, x: TensorType) -> TensorType:
        if x.shape is None:
            return x.with_rank(self.start + 1 if self.start >= 0 and self.end is None else None)
        rank = len(x.shape)
        start, end, _ = slice(self.start, self.end).indices(rank)
        if start > end or max(abs(self.start), abs(self.end or 0)) > rank:
            raise ShapeError(f"the axes from {self.start} to {self.end} do not fit the shape {describe(x.shape)}")
        return _same_elements(x, (*x.shape[:start], product(x.shape[start:end]), *x.shape[end:]))


@dataclass(frozen=True)
class Squeeze(Reshaping):
    """Removes the listed axes, which have size 1; all such axes if the operand is left out."""

    size_operands = (1,)

    def infer(self, x: TensorType, axes: TensorType | None = None) -> TensorType:
        if axes is None:
            return _same_elements(x, (dim for dim in x.shape if dim != 1)) if is_static(x.shape) else x.with_shape(None)
        listed = axes.numbers("the axes")
        if x.shape is None or listed is None:
            return x.with_shape(None)
        removed = normalize_axes(listed, len(x.shape))
        if any(differ(x.shape[axis], 1) for axis in removed):
            raise ShapeError(f"cannot squeeze the axes {list(listed)} of {describe(x.shape)}: not all have size 1")
        return _same_elements(x, (dim for axis, dim in enumerate(x.shape) if axis not in removed))


@dataclass(frozen=True)
class Unsqueeze(Reshaping):
    """Inserts axes of size 1, at the listed places of the result."""

    size_operands = (1,)

    def infer(self, x: TensorType, axes: TensorType) -> TensorType:
        listed = axes.entries("the axes")
        if x.shape is None or listed is None:
            return x.with_shape(None)
        rank = len(x.shape) + len(listed)
        if not is_static(listed):
            return x.with_rank(rank)
        inserted, kept = normalize_axes(listed, rank), iter(x.shape)
        return _same_elements(x, [1 if axis in inserted else next(kept) for axis in range(rank)])


def _same_elements(x: TensorType, sizes: Iterable[Dim]) -> TensorType:
    shape = tuple(sizes)
    return TensorType(x.dtype, shape, x.contents if len(shape) <= 1 and is_static(shape) else None)


def _quotient(whole: dims.Shape | None, parts: list[Dim]) -> Dim:
    """The size that `parts` leave of `whole`, after equal symbols cancel; -1 if there provably is none."""
    if whole is None or UNKNOWN in parts:
        return UNKNOWN
    symbols = Counter[Dim](dim for dim in whole if not isinstance(dim, int)) & Counter(parts)
    total = product((Counter(whole) - symbols).elements())
    divisor = product((Counter(parts) - symbols).elements())
    if divisor == 0:
        return -1
    return total // divisor
