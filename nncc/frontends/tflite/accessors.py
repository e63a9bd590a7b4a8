"""Evens out what the accessors of the `tflite` package return."""

import functools
import struct
import sys
from types import SimpleNamespace
from typing import Any

import numpy as np

from nncc.ir.types import Array

# A table's list of offsets starts with its own length and the table's.
_FIRST_ENTRY = 4
_ENTRY_BYTES = 2


def vector(returned: Array | int) -> Array:
    """The accessors give 0 for an absent vector."""
    return np.zeros(0, np.int64) if isinstance(returned, int) else returned


def listed(returned: Array | int) -> list[Any]:
    return [] if isinstance(returned, int) else list(returned.tolist())


def text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="surrogateescape")


@functools.cache
def names_in(enumeration: Any) -> dict[int, str]:
    return {number: name for name, number in vars(enumeration).items() if not name.startswith("_")}


def field_offset(table: Any, field: int) -> int:
    """Within a bare table, by the field's place in the schema. It is 0 if the field is absent."""
    return int(table.Offset(_FIRST_ENTRY + _ENTRY_BYTES * field))


def number_in(table: Any, field: int) -> int:
    """An int32 field of a bare table."""
    offset = field_offset(table, field)
    number: int = struct.unpack_from("<i", table.Bytes, table.Pos + offset)[0] if offset else 0
    return number


def has_newer_fields(accessor: Any, known: int | None = None) -> bool:
    """Whether a table states more than the package's class for it can read, or than `known` fields if it is bare."""
    table = accessor._tab if known is None else accessor
    first_unknown = _FIRST_ENTRY + _ENTRY_BYTES * (_field_count(accessor.__module__) if known is None else known)
    entries = table.Pos - struct.unpack_from("<i", table.Bytes, table.Pos)[0]
    (length,) = struct.unpack_from("<H", table.Bytes, entries)
    return any(table.Bytes[entries + first_unknown : entries + length])


@functools.cache
def _field_count(module: str) -> int:
    """The package states it only to a builder."""
    counts: list[int] = []
    sys.modules[module].Start(SimpleNamespace(StartObject=counts.append))
    return counts[0]
