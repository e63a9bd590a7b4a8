"""Comparing, merging and describing sizes and whole shapes."""

from collections.abc import Iterable
from typing import TypeAlias, TypeGuard

from nncc.ir.dims.bounds import least, most
from nncc.ir.dims.conditions import equal
from nncc.ir.dims.formulas import UNKNOWN, Dim, exactly, is_exact, usually

Shape: TypeAlias = tuple[Dim, ...]
_ONLY_INT = frozenset([int])


def is_static(shape: Shape | None) -> TypeGuard[tuple[int, ...]]:
    return shape is not None and _ONLY_INT.issuperset(map(type, shape))


def differ(a: Dim, b: Dim) -> bool:
    """Whether two sizes provably differ."""
    return equal(a, b) is False


def shapes_differ(a: Shape | None, b: Shape | None) -> bool:
    if a is None or b is None:
        return False
    return len(a) != len(b) or any(map(differ, a, b))


def has_fixed_sizes(array_shape: tuple[int, ...], shape: Shape | None) -> bool:
    """Whether an array has the rank and the fixed sizes of a shape."""
    if shape is None:
        return True
    if len(array_shape) != len(shape):
        return False
    pairs = zip(array_shape, shape, strict=True)
    return all(size == fixed for size, fixed in pairs if isinstance(fixed, int))


def sharper(a: Dim, b: Dim) -> Dim:
    """The more informative of two descriptions of one size."""
    return max(a, b, key=_sharpness)


def _sharpness(size: Dim) -> tuple[bool, ...]:
    return isinstance(size, int), is_exact(size), size is not UNKNOWN


def either_size(a: Dim, b: Dim) -> Dim:
    """What is known of a size that is one of two."""
    if a == b:
        return a
    return usually(a) if exactly(a) == exactly(b) else UNKNOWN


def is_positive(size: Dim) -> Dim:
    """1 or 0, as a formula."""
    return least(most(size, 0), 1)


def chosen(flag: Dim, a: Dim, b: Dim) -> Dim:
    """`a` where the flag is 1, and `b` where it is 0."""
    usual_flag = exactly(flag)
    if isinstance(usual_flag, int):
        picked = a if usual_flag else b
        return picked if is_exact(flag) or a == b else usually(picked)
    common = either_size(a, b)
    return b + flag * (a - b) if common is UNKNOWN else common


def describe(shape: Iterable[Dim] | None) -> str:
    """A shape as messages spell it: 1x3x224x224."""
    if shape is None:
        return "any shape"
    sizes = tuple(shape)
    # Beside a name or a formula, a bare x would be read as part of it.
    is_plain = all(isinstance(size, int) or size is UNKNOWN for size in sizes)
    return ("x" if is_plain else " x ").join(map(str, sizes)) or "()"
