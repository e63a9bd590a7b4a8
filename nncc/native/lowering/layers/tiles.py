"""Chooses the register tile of a matrix product."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from nncc.ir.dims import ceil_div
from nncc.native.kernels.dots import FLOATS, Dot
from nncc.native.numbers import Number, typical
from nncc.native.target import MULTIPLY_ADDS_A_CYCLE, Target

_LOAD_CYCLES = 0.65
"""Measured: a little fewer than the two loads a cycle that a core can issue."""
_LATENCY_CYCLES = 4.25
"""A sum can be added to again after four cycles. The quarter is measured."""
_WEIGHT_VECTOR_CYCLES = 0.15
"""Measured. It favours the narrower of two equal tiles, which reads the weights fewer times."""
_INTEGER_ROW_CYCLES = 0.25
"""Measured. Sums of words are short, so finding each row and packing its bytes count, and favour the wider tile."""

_LEAST_ROWS = 2
"""One row costs as much as two."""
_MANY_ROWS = 240
"""Free sizes get the tile for at least so many rows. Most tiles' heights divide it."""
_MOST_ROWS = 8
"""Beyond these, the rows' pointers no longer fit in the general registers."""
_MOST_VECTORS = 5
"""The widest tile of two rows that fits in 16 registers."""


class RegisterTile(NamedTuple):
    rows: int
    vectors: int

    def registers(self, dot: Dot) -> int:
        """For the sums, a row of weights, and one element of the left matrix."""
        return self.rows * self.vectors + self.vectors + 1 + dot.spare_registers

    def cycles(self, dot: Dot) -> float:
        """For one step along the depth, which the slowest of the arithmetic, the loads and the latency decides."""
        arithmetic = self.rows * self.vectors * dot.instructions / MULTIPLY_ADDS_A_CYCLE
        loads = (self.rows + self.vectors) * _LOAD_CYCLES
        weights = self.vectors * (_WEIGHT_VECTOR_CYCLES * dot.instructions + dot.widening / MULTIPLY_ADDS_A_CYCLE)
        rows = _INTEGER_ROW_CYCLES * self.rows if dot.count > 1 else 0
        return max(arithmetic, loads, _LATENCY_CYCLES) + weights + rows


def best_tile(target: Target, rows: Number, columns: Number, dot: Dot = FLOATS) -> RegisterTile:
    def usual(size: Number) -> int:
        return size if isinstance(size, int) else max(typical(size), _MANY_ROWS)

    return _best_tile(target, usual(rows), usual(columns), dot)


@functools.lru_cache(4096)
def _best_tile(target: Target, rows: int, columns: int, dot: Dot) -> RegisterTile:
    def cycles(tile: RegisterTile) -> float:
        tiles = ceil_div(rows, tile.rows) * ceil_div(columns, tile.vectors * target.lanes)
        return tiles * tile.cycles(dot)

    return min(_fitting_tiles(target, dot), key=cycles)


def _fitting_tiles(target: Target, dot: Dot) -> Iterator[RegisterTile]:
    for vectors in range(1, _MOST_VECTORS + 1):
        for rows in range(_LEAST_ROWS, _MOST_ROWS + 1):
            tile = RegisterTile(rows, vectors)
            if tile.registers(dot) <= target.registers:
                yield tile
