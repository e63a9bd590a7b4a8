"""Memory for generated code."""

import math
from collections import deque
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from nncc.execution.image import Array
from nncc.execution.table import ALIGNMENT

_ALWAYS_KEPT_BYTES = 16 << 20
_REMEMBERED_CALLS = 8


def address_of(array: Array) -> int:
    return array.ctypes.data


def aligned_empty(shape: Sequence[int], dtype: DTypeLike = np.float32) -> Array:
    nbytes = math.prod(shape) * np.dtype(dtype).itemsize
    return _aligned(np.empty(nbytes + ALIGNMENT, np.uint8), nbytes).view(dtype).reshape(shape)


def aligned_zeros(nbytes: int) -> Array:
    return _aligned(np.zeros(nbytes + ALIGNMENT, np.uint8), nbytes)


def _aligned(raw: Array, nbytes: int) -> Array:
    start = -address_of(raw) % ALIGNMENT
    return raw[start : start + nbytes]


class Arena:
    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes
        # Short last tiles compute on whatever is there, and stray subnormal numbers would slow them.
        self.words = aligned_zeros(nbytes).view(np.int64)
        self.address = address_of(self.words)


class Arenas:
    """One model's idle arenas: as many as it has had callers at once."""

    def __init__(self) -> None:
        self._idle: list[Arena] = []
        self._need = 0
        self._recent_needs: deque[int] = deque([0, 0], _REMEMBERED_CALLS)
        self._largest = 0

    def take(self, nbytes: int) -> Arena:
        self._need = max(self._need, nbytes)
        try:
            arena = self._idle.pop()
        except IndexError:
            return Arena(nbytes)
        return arena if arena.nbytes >= nbytes else Arena(nbytes)

    def give_back(self, arena: Arena) -> None:
        self._largest = max(self._largest, arena.nbytes)
        self._idle.append(arena)

    def end_call(self) -> None:
        """Lets go of a large arena, unless at least two recent calls have needed half of it."""
        self._recent_needs.append(self._need)
        self._need = 0
        if self._largest <= _ALWAYS_KEPT_BYTES:
            return
        second_largest = sorted(self._recent_needs)[-2]
        if self._largest > 2 * second_largest:
            self._largest = 0
            self._idle.clear()
