"""Reads the flatbuffer into plain objects, by the schema's tables."""

import struct
from types import SimpleNamespace
from typing import Any

import numpy as np
from flatbuffers.table import Table

from nncc.frontends.armnn.schema import TABLES, UNIONS
from nncc.frontends.wire import damaged

_OFFSET_BYTES = 4
# A vtable holds two sizes and then an entry for each slot, all of two bytes.
_FIRST_ENTRY = 4
_ENTRY_BYTES = 2


def read(data: memoryview) -> Any:
    try:
        return _Reader(data).table("Graph", Table(data, 0).Indirect(0))
    except (struct.error, TypeError, ValueError, IndexError, OverflowError):
        raise damaged() from None


class _Reader:
    def __init__(self, data: memoryview) -> None:
        self._data = data
        # Offsets may share tables, so a small file could otherwise stand for a vast number of them.
        self._tables_left = len(data) // _OFFSET_BYTES

    def table(self, kind: str, position: int | None) -> Any:
        """An absent table has all its defaults, and `is_present` false."""
        table = None
        if position is not None:
            self._tables_left -= 1
            if self._tables_left < 0:
                raise damaged()
            table = Table(self._data, position)
        fields = SimpleNamespace(table_kind=kind, is_present=table is not None)
        for number, (name, type, default) in enumerate(TABLES[kind]):
            offset = table.Offset(_FIRST_ENTRY + _ENTRY_BYTES * number) if table else 0
            held = UNIONS[kind].get(fields.tag, "Unknown") if type == "*" else type
            value = self._field(table, offset, held) if offset else self._absent(held, default)
            setattr(fields, name, value)
        return fields

    def _field(self, table: Any, offset: int, type: str) -> Any:
        position = table.Pos + offset
        if type in TABLES:
            return self.table(type, table.Indirect(position))
        if type.startswith("["):
            start = table.Vector(offset)
            return self._vector(table, type[1:-1], start, table.VectorLen(offset))
        if type == "str":
            return table.String(position).decode(errors="surrogateescape")
        if type == "pair":
            return struct.unpack_from("<2I", self._data, position)
        return struct.unpack_from(f"<{type}", self._data, position)[0]

    def _absent(self, type: str, default: int) -> Any:
        if type in TABLES:
            return self.table(type, None)
        if type.startswith("["):
            return self._vector(None, type[1:-1], 0, 0)
        if type == "str":
            return ""
        return None if type == "pair" else default

    def _vector(self, table: Any, item: str, start: int, count: int) -> Any:
        if item not in TABLES:
            return np.frombuffer(self._data, f"<{item}", count, start)
        places = range(start, start + count * _OFFSET_BYTES, _OFFSET_BYTES)
        return [self.table(item, table.Indirect(place)) for place in places]
