"""Packed weights, which all the variants of a model share."""

import functools
import weakref
from collections.abc import Callable, Hashable
from typing import Any, TypeAlias

import numpy as np

from nncc.ir.types import Array
from nncc.native.views import View

Packings: TypeAlias = dict[Hashable, Array]
Notes: TypeAlias = list[tuple[Array, Packings]]
"""A memo's contents, to be kept for another process."""

_BYTES_AT_ONCE = 8 << 20


class Memo:
    def __init__(self) -> None:
        self._by_array: dict[int, tuple[weakref.ref[Array], Packings]] = {}
        self.let_go_of_sources: Callable[[], None] = lambda: None
        """Is called now and then, so that mapped weights and their packed forms are not all in memory at once."""
        self._packed_bytes = 0

    def packed(self, weights: View, layout: Hashable, pack: Callable[[], Array]) -> View:
        """`layout` says all that the packing depends on. The result is kept for as long as the weights' array lives."""
        assert weights.buffer.data is not None
        packings = self._packings_of(weights.buffer.data)
        key = layout, weights.shape, weights.strides, weights.offset, weights.dtype
        if key not in packings:
            packings[key] = pack()
            self._packed_bytes += packings[key].nbytes
            if self._packed_bytes > _BYTES_AT_ONCE:
                self._packed_bytes = 0
                self.let_go_of_sources()
        return View.of(packings[key])

    def notes(self, is_lasting: Callable[[Array], bool]) -> Notes:
        alive = ((reference(), packings) for reference, packings in list(self._by_array.values()))
        return [(array, packings) for array, packings in alive if array is not None and is_lasting(array)]

    def adopt(self, notes: Notes) -> None:
        for array, packings in notes:
            self._packings_of(array).update(packings)

    def _packings_of(self, array: Array) -> Packings:
        if id(array) not in self._by_array:
            # The links are weak, or an array that outlives the model would keep all its packed weights alive.
            forget = functools.partial(_forget, weakref.ref(self), id(array))
            self._by_array[id(array)] = weakref.ref(array, forget), {}
        return self._by_array[id(array)][1]


def elements(constant: View) -> Array:
    """A constant view as an array, without a copy."""
    assert constant.is_constant and constant.buffer.data is not None
    layout: Any = constant
    start = constant.buffer.data.reshape(-1)[layout.offset :]
    strides = [stride * constant.dtype.itemsize for stride in layout.strides]
    array: Array = np.lib.stride_tricks.as_strided(start, layout.shape, strides)
    return array


def _forget(memo: "weakref.ref[Memo]", array_id: int, array: object) -> None:
    if alive := memo():
        alive._by_array.pop(array_id, None)
