"""The types of values."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from nncc import limits
from nncc.errors import ShapeError
from nncc.ir.dims import UNKNOWN, Dim, Shape, describe, either_size, is_static, shapes_differ, spelt, usually

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

BOOL = np.dtype(np.bool)
INT8 = np.dtype(np.int8)
UINT8 = np.dtype(np.uint8)
INT16 = np.dtype(np.int16)
INT32 = np.dtype(np.int32)
INT64 = np.dtype(np.int64)
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
FLOAT16 = np.dtype(np.float16)
FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)

DTYPES: dict[str, DType] = {
    "bool": BOOL,
    "bf16": BFLOAT16,
    **{f"f{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"i{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"i{bits}": np.dtype(getattr(ml_dtypes, f"int{bits}")) for bits in (2, 4)},
    **{f"u{bits}": np.dtype(getattr(ml_dtypes, f"uint{bits}")) for bits in (2, 4)},
}
DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}

SUB_BYTES = {DTYPES[f"{sign}{bits}"]: (bits, DTYPES[f"{sign}8"]) for sign in "iu" for bits in (2, 4)}
"""Each with its bits, and the byte type of its sign. NumPy gives each element a byte. They are only moved and cast."""

MAX_CONTENTS = 64
"""The most elements that a type carries: enough for two pads on each axis of the highest rank."""

_KIND_NAMES = {"f": "floats", "i": "integers", "b": "booleans"}


def kind_of(dtype: DType) -> str:
    """`f` for floats, `i` for integers, `b` for bool. NumPy's own `kind` does not know bfloat16 or int4."""
    return {"b": "b", "i": "i", "u": "i"}.get(dtype.kind) or ("i" if dtype in SUB_BYTES else "f")


def is_half(dtype: DType) -> bool:
    """float16 or bfloat16."""
    return dtype.itemsize == 2 and kind_of(dtype) == "f"


def is_byte(dtype: DType) -> bool:
    return dtype in (INT8, UINT8)


def lowest_finite(dtype: DType) -> Array:
    bounds = ml_dtypes.finfo(dtype) if kind_of(dtype) == "f" else np.iinfo(dtype)
    return np.asarray(bounds.min, dtype)


def exact_array(numbers: float | Sequence[int], dtype: DType) -> Array:
    """Refuses what an integer type cannot hold."""
    if isinstance(numbers, float) and kind_of(dtype) != "f" and not numbers.is_integer():
        raise ShapeError(f"the number {numbers} needs operands that hold floats, not {dtype}")
    try:
        with np.errstate(over="ignore"):
            return np.asarray(numbers, dtype)
    except OverflowError:
        raise ShapeError(f"{numbers} does not fit in {dtype}") from None


@dataclass(frozen=True)
class TensorType:
    """`shape` is None if even the rank is unknown.

    A small tensor may carry its `contents`, flattened, so that the shapes that a model computes can be inferred.
    """

    dtype: DType
    shape: Shape | None
    contents: tuple[Any, ...] | None = field(default=None, compare=False)

    @staticmethod
    def of(array: Array, max_contents: float = MAX_CONTENTS) -> TensorType:
        is_weight = array.ndim > 1 and kind_of(array.dtype) == "f"
        if is_weight or array.size > max_contents or array.dtype in SUB_BYTES:
            return TensorType(array.dtype, array.shape)
        return TensorType(array.dtype, array.shape, tuple(array.ravel().tolist()))

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def sizes(self) -> tuple[int, ...]:
        """The shape, for code that runs after all sizes are known."""
        assert is_static(self.shape)
        return self.shape

    @property
    def nbytes(self) -> int:
        return math.prod(self.sizes) * self.dtype.itemsize

    @property
    def is_small(self) -> bool:
        """Whether it can carry contents."""
        return is_static(self.shape) and math.prod(self.shape) <= MAX_CONTENTS

    @property
    def single(self) -> Any:
        """What is known of the element of a scalar."""
        return self.contents[0] if self.contents else UNKNOWN

    def check_limits(self, role: str) -> None:
        """Refuses a tensor that is too large, before anything of its size is allocated."""
        if self.shape is None:
            return
        limits.RANK.check(len(self.shape), role)
        # NumPy refuses huge sizes even beside a 0, so an empty axis counts as 1.
        fixed = [size for size in self.shape if isinstance(size, int) and size]
        least = math.prod(fixed) * self.dtype.itemsize
        if not limits.TENSOR_BYTES.allows(least):
            limits.TENSOR_BYTES.check(least, f"{role}, of shape {describe(self.shape)},")

    def with_shape(self, shape: Iterable[Dim] | None) -> TensorType:
        return TensorType(self.dtype, None if shape is None else tuple(shape))

    def with_rank(self, rank: int | None) -> TensorType:
        return self.with_shape(None if rank is None else (UNKNOWN,) * rank)

    def shape_of_rank(self, rank: int, role: str = "the input") -> Shape:
        if self.shape is None:
            return (UNKNOWN,) * rank
        if len(self.shape) != rank:
            raise ShapeError(f"{role} must have {rank} axes, but its shape is {describe(self.shape)}")
        return self.shape

    def entries(self, role: str) -> Shape | None:
        """What is known of the numbers in an integer list operand; None if not even their count."""
        self.require("i", role)
        if self.shape is not None and len(self.shape) > 1:
            raise ShapeError(f"{role} must be a list, but its shape is {describe(self.shape)}")
        if self.contents is not None:
            return self.contents
        return (UNKNOWN,) * math.prod(self.sizes) if self.is_small else None

    def numbers(self, role: str) -> tuple[int, ...] | None:
        """The numbers in an integer list operand, if all are known."""
        entries = self.entries(role)
        return entries if is_static(entries) else None

    def require(self, kinds: str, role: str = "the input") -> None:
        if kind_of(self.dtype) not in kinds or self.dtype in SUB_BYTES:
            wanted = " or ".join(_KIND_NAMES[kind] for kind in kinds)
            raise ShapeError(f"{role} must hold {wanted}, not {self.dtype}")

    def __str__(self) -> str:
        sizes = "*" if self.shape is None else ",".join(map(spelt, self.shape))
        return f"{DTYPE_NAMES[self.dtype]}[{sizes}]"


@dataclass(frozen=True)
class SequenceType:
    """A list of tensors, whose shapes may differ."""

    element: TensorType

    def __str__(self) -> str:
        return f"sequence<{self.element}>"


@dataclass(frozen=True)
class OptionalType:
    """A tensor or a sequence, or nothing."""

    element: TensorType | SequenceType

    def __str__(self) -> str:
        return f"optional<{self.element}>"


Type: TypeAlias = TensorType | SequenceType | OptionalType


def contradicts(stated: Type, actual: Type) -> bool:
    """Whether no value can have both types."""
    if isinstance(stated, TensorType) and isinstance(actual, TensorType):
        return stated.dtype != actual.dtype or shapes_differ(stated.shape, actual.shape)
    if isinstance(stated, TensorType) or isinstance(actual, TensorType) or type(stated) is not type(actual):
        return True
    return contradicts(stated.element, actual.element)


def without_contents(type: Type) -> Type:
    return with_sizes(type, lambda size: size)


def either(a: Type, b: Type, merge: Callable[[Dim, Dim], Dim] = either_size) -> Type:
    """The type of a value that has one of two types."""
    if isinstance(a, TensorType) and isinstance(b, TensorType):
        dtype = common_dtype(a, b)
        if a.shape is None or b.shape is None or a.rank != b.rank:
            return TensorType(dtype, None)
        return TensorType(dtype, tuple(map(merge, a.shape, b.shape)))
    if isinstance(a, TensorType) or isinstance(b, TensorType) or type(a) is not type(b):
        raise ShapeError("a value cannot be a tensor, a sequence or an optional by turns")
    element: Any = either(a.element, b.element, merge)
    return type(a)(element)


def with_sizes(type: Type, change: Callable[[Dim], Dim]) -> Type:
    """The type with each size changed, also inside a sequence or an optional."""
    if isinstance(type, TensorType):
        return type.with_shape(type.shape and map(change, type.shape))
    element: Any = with_sizes(type.element, change)
    return replace(type, element=element)


def without_shape(type: Type) -> Type:
    if isinstance(type, TensorType):
        return type.with_shape(None)
    element: Any = without_shape(type.element)
    return replace(type, element=element)


def with_usual_sizes(type: Type) -> Type:
    """The type with none of its formulas exact."""
    return with_sizes(type, lambda size: size if isinstance(size, int) else usually(size))


def replace_axis(shape: Shape, axis: int, *sizes: Dim) -> Shape:
    """The shape with any number of axes in the place of one."""
    axis = normalize_axis(axis, len(shape))
    return shape[:axis] + sizes + shape[axis + 1 :]


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ShapeError(f"axis {axis} is out of range for a tensor with {rank} axes")
    return axis % rank


def normalize_axes(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    normal = tuple(normalize_axis(axis, rank) for axis in axes)
    if len(set(normal)) != len(normal):
        raise ShapeError(f"the axes {list(normal)} name one axis twice")
    return normal


def common_dtype(*operands: TensorType | None) -> DType:
    dtypes = list(dict.fromkeys(operand.dtype for operand in operands if operand is not None))
    if len(dtypes) != 1:
        raise ShapeError(f"the operands must have one element type, but have {' and '.join(map(str, dtypes))}")
    return dtypes[0]
