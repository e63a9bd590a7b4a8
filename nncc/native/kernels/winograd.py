"""Winograd's transforms, which trade most of a small convolution's multiplications for additions.

F(m, r) gives m outputs of an r-tap filter from m + r - 1 products, by evaluating both at that many points.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nncc.ir.types import Array
from nncc.native.codegen.function import Function
from nncc.native.codegen.kernel import Kernel, read_arguments
from nncc.native.codegen.lanes import Lanes, vector_start
from nncc.native.codegen.values import CodeValue
from nncc.native.kernels.formula import Formula
from nncc.native.kernels.operands import Operands
from nncc.native.views import Address

# The points are 0, these with both signs, and infinity. Roots of 2 round five times better than the usual 1 and 2.
_POINTS = {4: (1.0,), 6: (math.sqrt(0.5), math.sqrt(2)), 8: (0.5, 1.0, 2.0)}


class Scheme(NamedTuple):
    """F(outputs, taps) along one axis."""

    outputs: int
    taps: int

    @property
    def cells(self) -> int:
        return self.outputs + self.taps - 1

    def filter_matrix(self) -> Array:
        if self.cells == 1:
            return np.ones((1, 1))
        points = _points(self.cells)
        rows = [
            point ** np.arange(self.taps) / math.prod(point - other for other in points if other != point)
            for point in points
        ]
        return np.array([*rows, np.eye(self.taps)[-1]])

    def transform_input(self, cells: Sequence[CodeValue]) -> list[CodeValue]:
        if self.cells == 1:
            return list(cells)
        rows = _input_matrix(self.cells)
        results = [_weighted(rows[0], cells)]
        for row in rows[1:-1:2]:
            # The row of the opposite point differs only in the sign of its odd terms.
            even, odd = _weighted(row[::2], cells[::2]), _weighted(row[1::2] / row[-3], cells[1::2])
            results += [_plus(even, sign * row[-3], odd) for sign in (1, -1)]
        return [*results, _weighted(rows[-1], cells)]

    def transform_output(self, products: Sequence[CodeValue]) -> list[CodeValue]:
        if self.cells == 1:
            return list(products)
        pairs = list(zip(products[1:-1:2], products[2:-1:2], strict=True))
        by_parity = [a + b for a, b in pairs], [a - b for a, b in pairs]
        return [
            _weighted(
                [power == 0, power == self.outputs - 1, *(point**power for point in _POINTS[self.cells])],
                [products[0], products[-1], *by_parity[power % 2]],
            )
            for power in range(self.outputs)
        ]


def _points(cells: int) -> list[float]:
    return [0.0, *(sign * point for point in _POINTS[cells] for sign in (1, -1))]


@functools.cache
def _input_matrix(cells: int) -> Array:
    """Each row holds the polynomial whose roots are all the other points."""
    points = _points(cells)
    rows = [[*np.poly([other for other in points if other != point])[::-1], 0] for point in points]
    return np.round(np.array([*rows, np.poly(points)[::-1]]), 12)


def _weighted(factors: Any, values: Sequence[CodeValue]) -> CodeValue:
    terms = [(float(factor), value) for factor, value in zip(factors, values, strict=True) if factor]
    (factor, total), *others = sorted(terms, key=lambda term: term[0] != 1)
    total = total if factor == 1 else total * factor
    for factor, value in others:
        total = _plus(total, factor, value)
    return total


def _plus(total: CodeValue, factor: float, value: CodeValue) -> CodeValue:
    return total + value if factor == 1 else total - value if factor == -1 else value.times_plus(factor, total)


class Tiling(NamedTuple):
    """One axis of a picture, as run-time words. The cells of a tile lie `dilation` apart."""

    tiles: int
    dilation: int
    pad: int
    size: int


class TransformArguments(NamedTuple):
    addresses: list[Address]
    details: list[int]
    strides: list[int]
    """For each operand: between samples, rows and columns."""
    tilings: list[int]
    tiles: int
    block_tiles: int
    channels: int
    transformed: Address
    """Position by position, a matrix of tiles by channels."""
    position_stride: int
    block_stride: int
    zeros: Address


def _tiles(a: Any, schemes: tuple[Scheme, Scheme], item: CodeValue, counts: Sequence[int]) -> Iterator[tuple[Any, ...]]:
    """The block's tiles: each one's transformed place, its sample, and its rows and columns, inside or not."""
    axes: list[Any] = [Tiling(*(a.tilings[4 * axis + field] for field in range(4))) for axis in range(2)]
    first = item * a.block_tiles
    for index in item.f.range((a.tiles - first).at_most(a.block_tiles)):
        rest, places = first + index, []
        for axis, scheme, count in reversed(list(zip(axes, schemes, counts, strict=True))):
            rest, number = divmod(rest, axis.tiles)
            group, phase = divmod(number, axis.dilation)
            start = group * axis.dilation * scheme.outputs + phase - axis.pad
            places.append(
                [(place := start + axis.dilation * cell, place.is_index_of(axis.size)) for cell in range(count)]
            )
        yield a.transformed + (item * a.block_stride + index * a.channels), rest, *places[::-1]


@dataclass(frozen=True)
class WinogradInput(Kernel):
    schemes: tuple[Scheme, Scheme]

    def emit(self, f: Function, item: CodeValue) -> None:
        a, (down, across) = read_arguments(f, TransformArguments), self.schemes
        source, strides = a.addresses[0], [a.strides[axis] for axis in range(3)]
        for transformed, sample, rows, columns in _tiles(a, self.schemes, item, (down.cells, across.cells)):
            lines = [(source + (sample * strides[0] + y * strides[1]), is_inside) for y, is_inside in rows]
            cells = [
                [a.zeros.unless(row_in & column_in, line + x * strides[2]) for line, row_in in lines]
                for x, column_in in columns
            ]
            for start in f.range(0, a.channels, f.lanes):
                channel = vector_start(start, a.channels)
                halfway = [
                    down.transform_input([(cell + channel).load(f.vector) for cell in column]) for column in cells
                ]
                destination = transformed + channel
                for row in zip(*halfway, strict=True):
                    for result in across.transform_input(row):
                        destination.store(result)
                        destination += a.position_stride


@dataclass(frozen=True)
class WinogradOutput(Kernel):
    schemes: tuple[Scheme, Scheme]
    formula: Formula

    def emit(self, f: Function, item: CodeValue) -> None:
        a, (down, across) = read_arguments(f, TransformArguments), self.schemes
        operands = Operands(f, self.formula, a.addresses, a.details)
        strides = [[a.strides[3 * operand + axis] for axis in range(3)] for operand in range(len(operands))]
        for transformed, sample, rows, columns in _tiles(a, self.schemes, item, (down.outputs, across.outputs)):
            for start in f.range(0, a.channels, f.lanes):
                channel = vector_start(start, a.channels)
                source, halfway = transformed + channel, []
                for _ in range(down.cells):
                    products = []
                    for _ in range(across.cells):
                        products.append(source.load(f.vector))
                        source += a.position_stride
                    halfway.append(across.transform_output(products))
                for (x, column_in), column in zip(columns, zip(*halfway, strict=True), strict=True):
                    with f.when(column_in):
                        for (y, row_in), result in zip(rows, down.transform_output(column), strict=True):
                            with f.when(row_in):
                                row = operands.row([sample * n + y * h + x * w for n, h, w in strides])
                                row.finish(channel, Lanes.full(f), result)
