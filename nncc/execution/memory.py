"""Memory for generated code."""

import ctypes
import math
import mmap
from collections import deque
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nncc.execution.image import Array
from nncc.execution.table import ALIGNMENT, aligned

_ALWAYS_KEPT_BYTES = 16 << 20
_REMEMBERED_CALLS = 8
_MOST_SPARE = 4
"""How many times larger than what calls need a workspace may be."""
_MAPPED_BYTES = range(64 << 10, 4 << 20)
"""The heap would not give arrays of these sizes back to the system. NumPy has huge pages for larger ones."""
_DATA_OFFSET = object.__basicsize__
"""NumPy's C API has the address of an array's elements as its first field."""
_word_at = ctypes.c_size_t.from_address


def address_of(array: Array) -> int:
    """Five times as fast as `array.ctypes.data`."""
    return _word_at(id(array) + _DATA_OFFSET).value


def array_at(address: int, shape: Sequence[int], strides: Sequence[int], dtype: np.dtype[Any]) -> Array:
    """A read-only view of memory that the caller keeps alive."""
    if 0 in shape:
        return np.empty(shape, dtype)
    layout = {"shape": tuple(shape), "strides": tuple(strides), "typestr": f"|V{dtype.itemsize}"}
    memory = SimpleNamespace(__array_interface__=layout | {"data": (address, True), "version": 3})
    return np.asarray(memory).view(dtype)


def aligned_empty(shape: Sequence[int], dtype: DTypeLike = np.float32) -> Array:
    nbytes = math.prod(shape) * np.dtype(dtype).itemsize
    if nbytes in _MAPPED_BYTES:
        return np.ndarray(shape, dtype, mmap.mmap(-1, nbytes, access=mmap.ACCESS_COPY))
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


class Workspace:
    """The memory of one call: an arena for each base that asks for one."""

    def __init__(self) -> None:
        self.nbytes = 0
        self.needs: dict[int, int] = {}
        self._arenas: dict[int, Arena] = {}

    def provide(self, base: int, nbytes: int) -> Arena:
        """What this call has already put there is kept."""
        arena = self._arenas.get(base)
        if arena is None or arena.nbytes < nbytes:
            arena = self._grow(base, nbytes)
        self.needs[base] = nbytes
        return arena

    def _grow(self, base: int, nbytes: int) -> Arena:
        """What grows once mostly grows again. Spare pages cost nothing until they are touched."""
        old = self._arenas.get(base)
        new = self._arenas[base] = Arena(aligned(nbytes if old is None else nbytes + nbytes // 2))
        self.nbytes += new.nbytes - (old.nbytes if old else 0)
        if old and base in self.needs:
            new.words[: len(old.words)] = old.words
        return new


class Workspaces:
    """One model's idle workspaces: as many as it has had callers at once."""

    def __init__(self) -> None:
        self._idle: list[Workspace] = []
        self._recent_needs: deque[int] = deque([0, 0], _REMEMBERED_CALLS)

    def take(self) -> Workspace:
        try:
            return self._idle.pop()
        except IndexError:
            return Workspace()

    @property
    def are_small(self) -> bool:
        """Whether the last call's memory could be held twice over."""
        return self._recent_needs[-1] <= _ALWAYS_KEPT_BYTES // 4

    def give_back(self, workspace: Workspace) -> None:
        """Lets go of a large one, unless at least two recent calls have needed a good share of it."""
        if workspace.needs:
            self._recent_needs.append(sum(workspace.needs.values()))
            workspace.needs.clear()
        if workspace.nbytes <= _ALWAYS_KEPT_BYTES or workspace.nbytes <= _MOST_SPARE * sorted(self._recent_needs)[-2]:
            self._idle.append(workspace)
