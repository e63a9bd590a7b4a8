"""Python objects in the cache, with their arrays mapped from the file instead of read.

An entry is its large arrays, its small ones, its parts as pickles, and where each part lies. An array that an open
entry already holds is only referred to. Unpickling is as safe as the machine code beside it: the cache gives only
files of the user's own.
"""

from __future__ import annotations

import io
import mmap
import pickle
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xxhash

from nncc.execution import cache
from nncc.execution.image import Array
from nncc.execution.table import aligned

_CONTENTS_PLACE = struct.Struct("<Q")
_WORTH_AN_ENTRY = 4 << 20
"""Bytes that take longer to write than one more file takes to open, many times over."""
_LEAST_LARGE_BYTES = 16 << 10
"""Touching a small array maps megabytes around it, so those must not be weights that no run reads."""


class GoneError(Exception):
    """An entry that another refers to has been removed or replaced."""


class _Place(NamedTuple):
    """Where an array lies. With no entry's name, it is the entry that speaks.

    An offset below 0 then counts from the first part.
    """

    entry: str
    digest: bytes
    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]


class Shelf:
    """The entries that one model has open. They stay valid whatever becomes of their files."""

    def __init__(self) -> None:
        self._files: dict[str, cache.Opened] = {}
        self._arrays: dict[_Place, Array] = {}
        self._places: dict[int, _Place] = {}
        self._written_ahead: dict[int, tuple[_Place, Array]] = {}

    def open(self, name: str) -> bool:
        if name not in self._files and (opened := cache.open_file(name)):
            self._files[name] = opened
        return name in self._files

    def discard(self, name: str) -> None:
        """For an entry that is out of date, and of which no array is in use."""
        self._files.pop(name, None)
        cache.remove(name)

    def digest(self, name: str) -> bytes:
        return self._files[name].digest

    def holds(self, array: Array) -> bool:
        return id(array) in self._places

    def read(self, name: str, part: str) -> Any:
        """Raises `GoneError` if the part refers to what is no longer there."""
        contents, nbytes, digest = self._files[name]
        end = nbytes - _CONTENTS_PLACE.size
        (start,) = _CONTENTS_PLACE.unpack_from(contents, end)
        spans = pickle.loads(contents[start:end])
        first, last = spans[part]
        arrays_end, _ = min(spans.values())

        def array_at(place: _Place) -> Array:
            offset = place.offset + arrays_end * (place.offset < 0)
            return self._array(place if place.entry else place._replace(entry=name, digest=digest, offset=offset))

        return _Reader(contents[first:last], array_at).load()

    def write(self, name: str, **parts: Any) -> bool:
        """Whether an entry of that name is open afterwards. It may be one that another process has just written."""
        written, self._written_ahead = self._written_ahead, {}
        return self._write(name, self._places | {key: place for key, (place, _) in written.items()}, parts)

    def write_ahead(self, prefix: str, arrays: Sequence[Array]) -> None:
        """Takes the slow part off the next `write`. The entry is named for its contents, so any of that name serves."""
        new = [array for array in arrays if not self.holds(array) and id(array) not in self._written_ahead]
        if sum(array.nbytes for array in new) < _WORTH_AN_ENTRY:
            return
        facts = [(array.dtype, array.shape, xxhash.xxh3_128_digest(_bytes_of(array))) for array in new]
        name = prefix + cache.key_of(facts)
        if self.open(name) or self._write(name, {}, {"arrays": new}):
            for array, mapped in zip(new, self.read(name, "arrays"), strict=True):
                self._written_ahead[id(array)] = self._places[id(mapped)], array

    def _write(self, name: str, known: Mapping[int, _Place], parts: Mapping[str, Any]) -> bool:
        draft = _Draft(known)
        pickles = {part: draft.pickled(contents) for part, contents in parts.items()}
        draft.add_small_arrays()
        spans = {part: (draft.add(pickled), draft.nbytes) for part, pickled in pickles.items()}
        draft.add(_CONTENTS_PLACE.pack(draft.add(pickle.dumps(spans))))
        cache.write_file(name, draft.pieces, draft.nbytes, draft.needs)
        return self.open(name)

    def let_go_of_pages(self) -> None:
        """They count as this process's memory until then. What is needed again is mapped again."""
        if hasattr(mmap, "MADV_DONTNEED"):
            for opened in self._files.values():
                opened.contents.madvise(mmap.MADV_DONTNEED)

    def _array(self, place: _Place) -> Array:
        """One place always gives one object, by whose identity its packed forms are found."""
        if place not in self._arrays:
            if not self.open(place.entry) or self._files[place.entry].digest != place.digest:
                raise GoneError
            array = np.ndarray(place.shape, place.dtype, self._files[place.entry].contents, place.offset)
            self._places[id(self._arrays.setdefault(place, array))] = place
        return self._arrays[place]


def _bytes_of(array: Array) -> memoryview:
    return array.ravel().view(np.uint8).data


class _Draft:
    """The pieces of an entry. Arrays are not copied."""

    def __init__(self, known: Mapping[int, _Place]) -> None:
        self.pieces: list[memoryview] = []
        self.nbytes = 0
        self.needs: set[str] = set()
        self._known = known
        self._own: dict[int, tuple[_Place, Array]] = {}
        self._small: list[Array] = []
        self._small_bytes = 0

    def add(self, piece: bytes | memoryview) -> int:
        """Gives where it starts."""
        self.pieces.append(memoryview(piece))
        self.nbytes += len(piece)
        return self.nbytes - len(piece)

    def add_small_arrays(self) -> None:
        for array in reversed(self._small):
            self._add_array(array)
        self._align()

    def pickled(self, contents: Any) -> bytes:
        file = io.BytesIO()
        _Writer(file, self._place_of).dump(contents)
        return file.getvalue()

    def _place_of(self, array: Array) -> _Place:
        if place := self._known.get(id(array)):
            self.needs.add(place.entry)
            return place
        if id(array) not in self._own:
            offset = self._set_aside(array) if 0 < array.nbytes < _LEAST_LARGE_BYTES else self._add_array(array)
            # The array is kept, so that its identity cannot pass to another.
            self._own[id(array)] = _Place("", b"", offset, array.dtype, array.shape), array
        return self._own[id(array)][0]

    def _set_aside(self, array: Array) -> int:
        self._small.append(array)
        self._small_bytes += aligned(array.nbytes)
        return -self._small_bytes

    def _add_array(self, array: Array) -> int:
        self._align()
        return self.add(_bytes_of(array))

    def _align(self) -> None:
        self.add(bytes(aligned(self.nbytes) - self.nbytes))


class _Writer(pickle.Pickler):
    def __init__(self, file: io.BytesIO, place_of: Callable[[Array], _Place]) -> None:
        self._place_of = place_of
        super().__init__(file, pickle.HIGHEST_PROTOCOL)

    def persistent_id(self, item: object) -> _Place | None:
        return self._place_of(item) if isinstance(item, np.ndarray) else None


class _Reader(pickle.Unpickler):
    def __init__(self, pickled: bytes, array_at: Callable[[_Place], Array]) -> None:
        super().__init__(io.BytesIO(pickled))
        self._array_at = array_at

    def persistent_load(self, place: _Place) -> Array:
        return self._array_at(place)
