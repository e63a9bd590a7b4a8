"""What is worked out for a layer once, at the first sizes seen: its algorithm, its tile and its packed weights."""

import functools
import weakref
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from nncc.ir.types import Array
from nncc.native.views import View

Kept = TypeVar("Kept")


class Notes(NamedTuple):
    """A memo's contents, to be kept for another process."""

    of_weights: list[tuple[Array, dict[Hashable, Any]]]
    of_layers: dict[Hashable, Any]


class Memo:
    def __init__(self) -> None:
        self._by_array: dict[int, tuple[weakref.ref[Array], dict[Hashable, Any]]] = {}
        self._by_layer: dict[Hashable, Any] = {}
        self._spare: dict[tuple[int, Hashable], tuple[View, Array]] = {}

    def of_weights(self, weights: View, topic: Hashable, work_out: Callable[[], Kept]) -> Kept:
        """Kept for as long as the weights' array lives."""
        assert weights.buffer.data is not None
        return _kept(self._store_of(weights.buffer.data), _key(weights, topic), work_out)

    def packed(self, weights: View, layout: Hashable, pack: Callable[[], Array]) -> View:
        """`layout` says all that the packing depends on, so that any plan's packed weights can serve."""
        spare = self._spare.get((id(weights.buffer.data), _key(weights, layout)))
        return self.of_weights(weights, layout, lambda: spare[0] if spare else View.of(pack()))

    def of_layer(self, topic: Hashable, work_out: Callable[[], Kept]) -> Kept:
        return _kept(self._by_layer, topic, work_out)

    def notes(self, is_lasting: Callable[[Array], bool]) -> Notes:
        alive = ((reference(), store) for reference, store in list(self._by_array.values()))
        lasting = [(array, store) for array, store in alive if array is not None and is_lasting(array)]
        return Notes(lasting, self._by_layer)

    def adopt(self, notes: Notes) -> None:
        """Goes on with the choices and the packed weights of an earlier memo."""
        self._by_layer.update(notes.of_layers)
        for array, store in notes.of_weights:
            self._store_of(array).update(store)

    def borrow(self, notes: Notes) -> None:
        """Takes only the packed weights, for where its own choices turn out the same."""
        for array, store in notes.of_weights:
            packed = {key: kept for key, kept in store.items() if isinstance(kept, View)}
            self._spare.update({(id(array), key): (view, array) for key, view in packed.items()})

    def _store_of(self, array: Array) -> dict[Hashable, Any]:
        if id(array) not in self._by_array:
            # The links are weak, or an array that outlives the model would keep all its packed weights alive.
            forget = functools.partial(_forget, weakref.ref(self), id(array))
            self._by_array[id(array)] = weakref.ref(array, forget), {}
        return self._by_array[id(array)][1]


def elements(constant: View) -> Array:
    """A constant view as an array, without a copy."""
    assert constant.buffer.data is not None
    start = constant.buffer.data.reshape(-1)[constant.offset :]
    strides = [stride * constant.dtype.itemsize for stride in constant.strides]
    return np.lib.stride_tricks.as_strided(start, constant.shape, strides)


def _key(weights: View, topic: Hashable) -> Hashable:
    return topic, weights.shape, weights.strides, weights.offset, weights.dtype


def _kept(store: dict[Hashable, Any], key: Hashable, work_out: Callable[[], Kept]) -> Kept:
    if key not in store:
        store[key] = work_out()
    kept: Kept = store[key]
    return kept


def _forget(memo: "weakref.ref[Memo]", array_id: int, array: object) -> None:
    if alive := memo():
        alive._by_array.pop(array_id, None)
