"""Memory for generated code."""

import math
from collections.abc import Sequence

import numpy as np

from nncc.ir.types import FLOAT32, INT64, Array, DType
from nncc.native.plan import ALIGNMENT


def address_of(array: Array) -> int:
    return array.ctypes.data


def aligned_empty(shape: Sequence[int], dtype: DType = FLOAT32) -> Array:
    nbytes = math.prod(shape) * dtype.itemsize
    raw = np.empty(nbytes + ALIGNMENT, np.uint8)
    start = -address_of(raw) % ALIGNMENT
    return raw[start : start + nbytes].view(dtype).reshape(shape)


class Arena:
    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes
        self.words = aligned_empty([nbytes // INT64.itemsize], INT64)
        # Short last tiles compute on whatever is there, and stray subnormal numbers would slow them.
        self.words[:] = 0
        self.address = address_of(self.words)


class Arenas:
    """One model's idle arenas: as many as it has had callers at once, each as large as its largest plan."""

    def __init__(self) -> None:
        self._idle: list[Arena] = []

    def take(self, nbytes: int) -> Arena:
        # Another caller could take the last arena between a test and the pop.
        try:
            arena = self._idle.pop()
        except IndexError:
            return Arena(nbytes)
        return arena if arena.nbytes >= nbytes else Arena(nbytes)

    def give_back(self, arena: Arena) -> None:
        self._idle.append(arena)
