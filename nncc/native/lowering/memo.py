"""What is worked out for a layer once, at the first sizes seen: its algorithm, its tile and its packed weights."""

import weakref
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from nncc.ir.types import Array
from nncc.native.views import View

Kept = TypeVar("Kept")


class Memo:
    def __init__(self) -> None:
        self._by_array: dict[int, dict[Hashable, Any]] = {}
        self._by_layer: dict[Hashable, Any] = {}

    def of_weights(self, weights: View, topic: Hashable, work_out: Callable[[], Kept]) -> Kept:
        """Kept for as long as the weights' array lives."""
        array = weights.buffer.data
        if id(array) not in self._by_array:
            # The link is weak, or an array that outlives the model would keep all its packed weights alive.
            finalizer = weakref.finalize(array, _forget, weakref.ref(self), id(array))
            finalizer.atexit = False
        store = self._by_array.setdefault(id(array), {})
        key = topic, weights.shape, weights.strides, weights.offset, weights.dtype
        return _kept(store, key, work_out)

    def of_layer(self, topic: Hashable, work_out: Callable[[], Kept]) -> Kept:
        return _kept(self._by_layer, topic, work_out)


def elements(constant: View) -> Array:
    """A constant view as an array, without a copy."""
    assert constant.buffer.data is not None
    start = constant.buffer.data.reshape(-1)[constant.offset :]
    strides = [stride * constant.dtype.itemsize for stride in constant.strides]
    return np.lib.stride_tricks.as_strided(start, constant.shape, strides)


def _kept(store: dict[Hashable, Any], key: Hashable, work_out: Callable[[], Kept]) -> Kept:
    if key not in store:
        # Two threads may both work it out, and must then use the same answer.
        store.setdefault(key, work_out())
    kept: Kept = store[key]
    return kept


def _forget(memo: "weakref.ref[Memo]", array_id: int) -> None:
    if alive := memo():
        alive._by_array.pop(array_id, None)
