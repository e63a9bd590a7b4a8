"""Winograd's transforms along one axis, which trade most of a small convolution's multiplications for additions.

F(m, r) gives m outputs of an r-tap filter from m + r - 1 products, by evaluating both at that many points.
"""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from nncc.ir.types import Array
from nncc.native.codegen.values import CodeValue
from nncc.native.numbers import Number, ceil_div

Size = TypeVar("Size", bound=Number)

# The points are 0, these with both signs, and infinity. Roots of 2 round five times better than the usual 1 and 2.
POINTS = {4: (1.0,), 6: (math.sqrt(0.5), math.sqrt(2)), 8: (0.5, 1.0, 2.0)}
WHOLE_POINTS = {4: (1.0,), 6: (1.0, 2.0)}
"""For integers, with which nothing is rounded. Transformed bytes then fit in 16 bits."""
_WHOLE_FACTORS = {1: (1, 1), 4: (2, 1), 6: (24, 4)}
"""What makes a filter's transform whole, and the part of it that the row at infinity leaves to the output's."""
_SUM_BITS = 32
_DECIMALS = 12
"""Rounding to these gives back the exact zeros and ones, which need no multiplication, and is far below float32's."""


class Scheme(NamedTuple):
    """F(outputs, taps) along one axis."""

    outputs: int
    taps: int
    is_whole: bool = False
    """Whether it is for integers. Its outputs are then `gain` times too large, and wrap around."""

    @property
    def points(self) -> tuple[float, ...]:
        return (WHOLE_POINTS if self.is_whole else POINTS)[self.cells]

    @property
    def gain(self) -> int:
        return _WHOLE_FACTORS[self.cells][0] if self.is_whole else 1

    @property
    def _deferred_gain(self) -> int:
        return _WHOLE_FACTORS[self.cells][1] if self.is_whole else 1

    @property
    def cells(self) -> int:
        return self.outputs + self.taps - 1

    def filter_matrix(self) -> Array:
        if self.cells == 1:
            return np.ones((1, 1))
        points = _finite_points(self.points)
        rows = []
        for point in points:
            scale = math.prod(point - other for other in points if other != point)
            rows.append(point ** np.arange(self.taps) * self.gain / scale)
        at_infinity = np.eye(self.taps)[-1] * self.gain / self._deferred_gain
        return np.array([*rows, at_infinity])

    def transform_input(self, cells: Sequence[CodeValue]) -> list[CodeValue]:
        if self.cells == 1:
            return list(cells)
        at_zero, *rows, at_infinity = _input_matrix(self.points)
        results = [_weighted(at_zero, cells)]
        # The row of the opposite point differs only in the sign of its odd terms.
        for row in rows[::2]:
            # Taking out the last odd factor leaves a 1 there, which saves a multiplication.
            scale = row[-3]
            even = _weighted(row[::2], cells[::2])
            odd = _weighted(row[1::2] / scale, cells[1::2])
            results += [_plus(even, scale, odd), _plus(even, -scale, odd)]
        return [*results, _weighted(at_infinity, cells)]

    def transform_output(self, products: Sequence[CodeValue]) -> list[CodeValue]:
        if self.cells == 1:
            return list(products)
        at_zero, *paired, at_infinity = products
        opposites = list(zip(paired[::2], paired[1::2], strict=True))
        sums = [positive + negative for positive, negative in opposites]
        differences = [positive - negative for positive, negative in opposites]
        results = []
        for power in range(self.outputs):
            powers = [point**power for point in self.points]
            factors = [power == 0, (power == self.outputs - 1) * self._deferred_gain, *powers]
            pairs = differences if power % 2 else sums
            results.append(_weighted(factors, [at_zero, at_infinity, *pairs]))
        return results


Schemes = tuple[Scheme, Scheme]
"""For the height and the width. A 1-D convolution has a height of 1."""


def exact_bits(schemes: Schemes) -> int:
    """Of a sum of integers. The twos in the gain push the others out of int32."""
    gain = math.prod(scheme.gain for scheme in schemes)
    return _SUM_BITS - ((gain & -gain).bit_length() - 1)


def without_gain(schemes: Schemes, result: CodeValue) -> CodeValue:
    """An odd factor has an inverse among numbers that wrap around."""
    if result.is_float:
        return result
    twos = _SUM_BITS - exact_bits(schemes)
    odd = math.prod(scheme.gain for scheme in schemes) >> twos
    inverse: int = pow(odd, -1, 2**_SUM_BITS)
    return result * inverse >> twos


def _finite_points(positive: Sequence[float]) -> list[float]:
    points = [0.0]
    for point in positive:
        points += [point, -point]
    return points


@functools.cache
def _input_matrix(positive: tuple[float, ...]) -> Array:
    """Each row holds the polynomial whose roots are all the other points, from its constant term on."""
    points = _finite_points(positive)
    rows = []
    for point in points:
        others = [other for other in points if other != point]
        rows.append([*np.poly(others)[::-1], 0])
    at_infinity = np.poly(points)[::-1]
    return np.round(np.array([*rows, at_infinity]), _DECIMALS)


def _weighted(factors: Iterable[float], values: Sequence[CodeValue]) -> CodeValue:
    pairs = zip(factors, values, strict=True)
    terms = [(float(factor), value) for factor, value in pairs if factor]
    # A term with the factor 1 starts the sum for free.
    terms.sort(key=lambda term: term[0] != 1)
    (factor, total), *others = terms
    if factor != 1:
        total *= factor
    for factor, value in others:
        total = _plus(total, factor, value)
    return total


def _plus(total: CodeValue, factor: float, value: CodeValue) -> CodeValue:
    if factor == 1:
        return total + value
    if factor == -1:
        return total - value
    return value.times_plus(factor, total)


def tile_counts(schemes: Schemes, dilations: Sequence[int], sizes: Sequence[Number]) -> list[Number]:
    """Down and across an output of these spatial sizes."""
    axes = zip(schemes, in_two_axes(dilations, 1), in_two_axes(sizes, 1), strict=True)
    return [ceil_div(size, scheme.outputs * dilation) * dilation for scheme, dilation, size in axes]


def in_two_axes(numbers: Sequence[Size], missing: Size) -> tuple[Size, ...]:
    """For the height and the width, of which a 1-D convolution lacks the first."""
    return (missing, *numbers)[-2:]
