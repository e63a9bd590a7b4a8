"""Ops that read a shape, or give the same elements in the same order another one."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from nncc.errors import ShapeError
from nncc.ir import dims
from nncc.ir.dims import UNKNOWN, Dim, at_least, describe, divides, equal, is_exact, is_static, product, usually
from nncc.ir.guards import assume, require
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
        count = UNKNOWN if x.shape is None else len(x.shape[self.start : self.end])
        return TensorType(INT64, (count,))


@dataclass(frozen=True)
class Reshape(Reshaping):
    """One size may be -1, for whatever is left. With `copy_zeros`, a 0 stands for the input's size on that axis."""

    copy_zeros: bool = False
    size_operands = (1,)

    def infer(self, x: TensorType, shape: TensorType) -> TensorType:
        asked = shape.entries("the shape")
        if asked is None:
            return x.with_shape(None)

        def problem(reason: str) -> str:
            return f"cannot reshape {describe(x.shape)} to {list(asked)}: {reason}"

        def misfit() -> str:
            return problem(f"the input's {product(x.shape or ())} elements do not fill that shape exactly")

        def too_low() -> str:
            return problem("only one size may be -1, and none may be lower")

        for entry in asked:
            require(at_least(entry, -1), too_low)
        sizes = [self._meaning(entry, axis, x.shape) for axis, entry in enumerate(asked)]
        require(sizes.count(-1) <= 1, too_low)
        copied = [axis for axis, size in enumerate(sizes) if size == 0 and self.copy_zeros]
        own = x.shape_of_rank(len(sizes) + 1) if x.shape is None else x.shape
        for axis in copied:
            if axis >= len(own):
                raise ShapeError(problem(f"the 0 on axis {axis} has no input size to copy"))
            sizes[axis] = own[axis]
        if -1 in sizes:
            sizes[sizes.index(-1)] = _open_size(own, sizes, copied, misfit)
        else:
            require(equal(product(own), product(sizes)), misfit)
        return x.with_shape(sizes)

    def _meaning(self, entry: Dim, axis: int, shape: dims.Shape | None) -> Dim:
        """A formula means itself only above the numbers that have a special meaning. Else, which of those it is."""
        is_own_size = shape is not None and (entry,) == shape[axis : axis + 1]
        if isinstance(entry, int) or is_own_size:
            return entry
        is_plain = assume(at_least(entry, int(self.copy_zeros)))
        if is_plain is None:
            return usually(entry)
        if is_plain:
            return entry
        is_zero = assume(at_least(entry, 0))
        return UNKNOWN if is_zero is None else int(is_zero) - 1


@dataclass(frozen=True)
class Flatten(Reshaping):
    """Merges the axes `start:end`, counted as in a Python slice, into one. An empty range gives an axis of size 1."""

    start: int = 0
    end: int | None = None

    def infer(self, x: TensorType) -> TensorType:
        if x.shape is None:
            is_rank_known = self.start >= 0 and self.end is None
            return x.with_rank(self.start + 1 if is_rank_known else None)
        rank = len(x.shape)
        start, end, _ = slice(self.start, self.end).indices(rank)
        furthest = max(abs(self.start), abs(self.end or 0))
        if start > end or furthest > rank:
            raise ShapeError(f"the axes from {self.start} to {self.end} do not fit the shape {describe(x.shape)}")
        shape = list(x.shape)
        shape[start:end] = [product(shape[start:end])]
        return x.with_shape(shape)


@dataclass(frozen=True)
class Squeeze(Reshaping):
    """Removes the listed axes, which have size 1; all such axes if the operand is left out."""

    size_operands = (1,)

    def infer(self, x: TensorType, axes: TensorType | None = None) -> TensorType:
        if axes is None:
            return x.with_shape(x.shape and _without_ones(x.shape))
        listed = axes.numbers("the axes")
        if x.shape is None or listed is None:
            return x.with_shape(None)
        removed = normalize_axes(listed, len(x.shape))

        def problem() -> str:
            return f"cannot squeeze the axes {list(listed)} of {describe(x.shape)}: not all have size 1"

        for axis in removed:
            require(equal(x.shape[axis], 1), problem)
        return x.with_shape(size for axis, size in enumerate(x.shape) if axis not in removed)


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
        inserted = normalize_axes(listed, rank)
        kept = iter(x.shape)
        return x.with_shape([1 if axis in inserted else next(kept) for axis in range(rank)])


def _without_ones(shape: dims.Shape) -> dims.Shape | None:
    are_ones = [assume(equal(size, 1)) for size in shape]
    if None in are_ones:
        return None
    return tuple(size for size, is_one in zip(shape, are_ones, strict=True) if not is_one)


def _open_size(own: dims.Shape, sizes: list[Dim], copied: list[int], misfit: Callable[[], str]) -> Dim:
    """What the -1 among the new sizes stands for."""
    given = {axis: size for axis, size in enumerate(sizes) if size != -1}
    for size in given.values():
        require(at_least(size, 1), misfit)
    # A copied size cancels, however little is known of it.
    whole = [size for axis, size in enumerate(own) if axis not in copied]
    parts = [size for axis, size in given.items() if axis not in copied]
    return _left_over(whole, parts, misfit)


def _left_over(whole: list[Dim], parts: list[Dim], misfit: Callable[[], str]) -> Dim:
    """The size that `parts` leave of `whole`."""
    if UNKNOWN in parts:
        return UNKNOWN
    # Equal sizes cancel before they are multiplied out, which keeps the formula small.
    common = Counter(whole) & Counter(parts)
    total = product((Counter(whole) - common).elements())
    divisor = product((Counter(parts) - common).elements())
    require(divides(divisor, total), misfit)
    left = total // divisor
    # Two sizes that are only usually what they say need not have been equal.
    return left if is_exact(*common) else usually(left)
