"""Sizes that a model has cast to floats, on their way back to whole numbers."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from nncc.ir.dims import UNKNOWN, Dim, all_of, at_least, at_most, ceil_div, divides, exactly, usually
from nncc.ir.guards import provided
from nncc.ir.types import FLOAT32, DType

_LARGEST_NUMERATOR = 1 << 22
"""Up to here float32 tells every ratio from the whole numbers beside it."""

_LARGEST_DENOMINATOR = 1 << 10
"""Enough for a constant that was written with three decimals."""


@dataclass(frozen=True)
class Ratio:
    """A float that rounds up and down as `numerator / denominator` does."""

    numerator: Dim
    denominator: int = 1

    @staticmethod
    def of(number: float, dtype: DType) -> Ratio:
        """The fraction that a constant such as 0.7 was meant as."""
        if not math.isfinite(number):
            return Ratio(UNKNOWN)
        meant = Fraction(number).limit_denominator(_LARGEST_DENOMINATOR)
        error = abs(Fraction(number) - meant)
        spacing = abs(meant) * Fraction(float(np.finfo(dtype).eps))
        # A product that should be whole is then still rounded to that whole number.
        if error <= spacing / 4:
            return Ratio(meant.numerator, meant.denominator)
        return Ratio(usually(meant.numerator) if error <= spacing else UNKNOWN, meant.denominator)

    @property
    def is_unrounded(self) -> bool:
        """Whether the float holds the ratio itself, so that more arithmetic adds no error."""
        return self.denominator.bit_count() == 1

    @property
    def _is_constant(self) -> bool:
        return isinstance(exactly(self.numerator), int)

    def combined(self, other: Ratio, combine: Callable[[Dim, Dim], Dim]) -> Ratio:
        """For a sum, a difference, a minimum or a maximum, which need a common denominator."""
        if not (self.is_unrounded and other.is_unrounded):
            return Ratio(UNKNOWN)
        denominator = max(self.denominator, other.denominator)
        first = self.numerator * (denominator // self.denominator)
        second = other.numerator * (denominator // other.denominator)
        # Large terms may cancel, and the result then no longer shows that they were rounded.
        return Ratio(combine(_if_small(first), _if_small(second)), denominator)

    def times(self, other: Ratio) -> Ratio:
        """One factor may be a constant such as 0.7, whose error `of` has looked at."""
        factor, scale = (other, self) if self._is_constant else (self, other)
        is_scale_sure = scale._is_constant or scale.is_unrounded
        if not (factor.is_unrounded and is_scale_sure):
            return Ratio(UNKNOWN)
        return factor._scaled(scale.numerator, scale.denominator)

    def over(self, other: Ratio) -> Ratio:
        divisor = other.numerator
        if not (self.is_unrounded and other.is_unrounded) or at_least(exactly(divisor), 1) is False:
            return Ratio(UNKNOWN)
        dividend = self.numerator * other.denominator
        # A division that leaves nothing over is not rounded. Window attention counts its windows so.
        if divides(exactly(divisor), exactly(dividend)) is True:
            quotient = provided(at_least(divisor, 1), _if_small(dividend) // divisor)
            return Ratio(quotient, self.denominator)
        if not isinstance(divisor, int):
            return Ratio(UNKNOWN)
        return self._scaled(other.denominator, divisor)

    def _scaled(self, factor: Dim, divisor: int) -> Ratio:
        denominator = self.denominator * divisor
        if denominator > _LARGEST_NUMERATOR:
            return Ratio(UNKNOWN)
        return Ratio(self.numerator * factor, denominator)

    def rounded_down(self) -> Dim:
        return _if_small(self.numerator) // self.denominator

    def rounded_up(self) -> Dim:
        return ceil_div(_if_small(self.numerator), self.denominator)


def _if_small(numerator: Dim) -> Dim:
    is_small = all_of(at_least(numerator, -_LARGEST_NUMERATOR), at_most(numerator, _LARGEST_NUMERATOR))
    return provided(is_small, numerator)


def whole_number(element: Dim | Ratio | float) -> Dim:
    """An element of a tensor's contents as a size, if it is a whole number."""
    if isinstance(element, float):
        return int(element) if element.is_integer() else UNKNOWN
    if isinstance(element, Ratio):
        return element.rounded_down() if element.denominator == 1 else UNKNOWN
    return element


def scaled_size(size: Dim, scale: Dim | Ratio | float) -> Dim:
    """`size * scale`, rounded down."""
    if not isinstance(scale, float) or scale.is_integer():
        return size * whole_number(scale)
    if isinstance(size, int):
        # In float32, as the scale was: 10 * 0.7 is then 7.
        return int(np.float32(size) * np.float32(scale))
    meant = Ratio.of(float(np.float32(scale)), FLOAT32)
    return Ratio(size).times(meant).rounded_down()
