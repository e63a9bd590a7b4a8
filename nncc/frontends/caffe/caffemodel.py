"""Reads a `.caffemodel` for its layers' names and blobs alone, without copying the weights.

A binary file does not say which fork wrote it, and forks' field numbers clash, so all else is passed over.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nncc.errors import ModelError, located, quoted
from nncc.frontends.wire import BYTES, VARINT, damaged, fields, varint, varints
from nncc.ir.dims import Shape, describe, shapes_differ
from nncc.ir.types import Array


class _Generation(NamedTuple):
    """The field numbers in one generation of layer message."""

    name: int
    blobs: int


_CURRENT = _Generation(name=1, blobs=7)
_V1 = _Generation(name=4, blobs=6)
_V0 = _Generation(name=1, blobs=50)
_LAYER_FIELDS = {100: _CURRENT, 2: _V1}  # of a net
_V0_FIELD = 1  # of a V1 layer

# The fields of a blob. Only NVIDIA's fork has raw data.
_LEGACY_SIZES = (1, 2, 3, 4)
_DATA = 5
_SHAPE = 7
_DOUBLE_DATA = 8
_RAW_TYPE = 10
_RAW_DATA = 12
_RAW_TYPES = {0: "<f8", 1: "<f4", 2: "<f2"}
_DIM = 1  # of a shape

_Parts = dict[int, list[memoryview]]
"""The bytes of each occurrence of each field."""


@dataclass(frozen=True)
class Blob:
    shape: tuple[int, ...]
    values: Array
    legacy: bool
    """Old files give every blob four axes, with 1s in front."""

    def shaped(self, shape: Shape) -> Array | None:
        """The values as a tensor of this shape, if the blob has it."""
        # Forks disagree on whether a single shared number is a scalar or a list of one.
        may_have_extra_axes = self.legacy or shape == ()
        extra = max(len(self.shape) - len(shape), 0) if may_have_extra_axes else 0
        sizes = self.shape[extra:]
        if self.shape[:extra] != (1,) * extra or shapes_differ(sizes, shape):
            return None
        has_empty_axis = min(self.shape, default=1) < 1
        if has_empty_axis or math.prod(self.shape) != self.values.size:
            raise ModelError(f"a stored blob of shape {describe(self.shape)} holds {self.values.size} values")
        return self.values.astype(np.float32, copy=False).reshape(sizes)


def read_layers(data: memoryview) -> list[tuple[str, list[Blob]]]:
    """Each stored layer's name and blobs, in file order."""
    messages = [(number, body) for number, wire, body in fields(data) if wire == BYTES]
    return [_layer(body, _LAYER_FIELDS[number]) for number, body in messages if number in _LAYER_FIELDS]


def _layer(data: memoryview, generation: _Generation) -> tuple[str, list[Blob]]:
    name = ""
    blobs = []
    for number, wire, body in fields(data):
        if wire != BYTES:
            continue
        if generation is _V1 and number == _V0_FIELD:
            return _layer(body, _V0)
        if number == generation.name:
            name = bytes(body).decode(errors="surrogateescape")
        elif number == generation.blobs:
            with located(f"layer {quoted(name)}"):
                blobs.append(_blob(body))
    return name, blobs


def _blob(data: memoryview) -> Blob:
    parts: _Parts = {}
    is_of_volumes = False
    for number, wire, body in fields(data):
        parts.setdefault(number, []).append(body)
        is_of_volumes |= number == _DATA and wire == VARINT
    if is_of_volumes:  # the first C3D has a fifth size, which moves the data up by one field
        shape = [_number(parts, field) for field in (*_LEGACY_SIZES, _DATA)]
        return Blob(tuple(shape), _values({_DATA: parts.get(_DATA + 1, [])}), legacy=True)
    legacy = any(field in parts for field in _LEGACY_SIZES)
    shape = [_number(parts, field) for field in _LEGACY_SIZES] if legacy else _dims(parts)
    return Blob(tuple(shape), _values(parts), legacy)


def _number(parts: _Parts, field: int) -> int:
    """Of a field that is written several times, the last value counts."""
    if field not in parts:
        return 0
    number, _ = varint(parts[field][-1], 0)
    return number


def _dims(parts: _Parts) -> list[int]:
    dims: list[int] = []
    for shape in parts.get(_SHAPE, []):
        for number, _, body in fields(shape):
            if number == _DIM:
                dims += varints(body)
    return dims


def _values(parts: _Parts) -> Array:
    dtype: str | None
    if _DOUBLE_DATA in parts:
        chunks = parts[_DOUBLE_DATA]
        dtype = "<f8"
    elif _RAW_DATA in parts:
        chunks = parts[_RAW_DATA]
        dtype = _RAW_TYPES.get(_number(parts, _RAW_TYPE))
    else:
        chunks = parts.get(_DATA, [])
        dtype = "<f4"
    # Packed numbers come in one chunk, which joining would copy.
    raw = chunks[0] if len(chunks) == 1 else b"".join(chunks)
    if dtype is None or len(raw) % np.dtype(dtype).itemsize:
        raise damaged()
    return np.frombuffer(raw, dtype)
