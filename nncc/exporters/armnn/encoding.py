"""Writes the flatbuffer, by the schema's tables."""

from typing import Any

import flatbuffers
import numpy as np

from nncc.exporters.armnn.network import Fields
from nncc.frontends.armnn.schema import TABLES, UNIONS

_SCALARS = {"b": "Int8", "B": "Uint8", "i": "Int32", "I": "Uint32", "f": "Float32"}
_WORD = 4
"""The size and the alignment, in bytes, of an offset and of each half of a pair."""


def encoded(graph: Fields) -> bytearray:
    builder = flatbuffers.Builder()
    # Not all of the schema's defaults are the 0 that the builder is told of, so no field may be left out.
    builder.ForceDefaults(True)
    builder.Finish(_table(builder, "Graph", graph), b"ARMN")
    output: bytearray = builder.Output()
    return output


def _table(builder: Any, kind: str, fields: Fields) -> int:
    slots = TABLES[kind]
    given = {number: slot for number, slot in enumerate(slots) if slot.name in fields}
    # What a table points to must be finished before the table is begun.
    offsets = {}
    for number, slot in given.items():
        type = UNIONS[kind][fields["tag"]] if slot.type == "*" else slot.type
        if type not in _SCALARS and type != "pair":
            offsets[number] = _child(builder, type, fields[slot.name])
    builder.StartObject(len(slots))
    for number, slot in given.items():
        if number in offsets:
            builder.PrependUOffsetTRelativeSlot(number, offsets[number], 0)
        else:
            _prepend_inline(builder, number, slot.type, fields[slot.name])
    return int(builder.EndObject())


def _prepend_inline(builder: Any, number: int, type: str, value: Any) -> None:
    if type == "pair":
        first, second = value
        builder.Prep(_WORD, 2 * _WORD)
        builder.PrependUint32(second)
        builder.PrependUint32(first)
        builder.PrependStructSlot(number, builder.Offset(), 0)
    else:
        prepend = getattr(builder, f"Prepend{_SCALARS[type]}Slot")
        prepend(number, value, 0)


def _child(builder: Any, type: str, value: Any) -> int:
    if type == "str":
        return int(builder.CreateString(value, errors="surrogateescape"))
    if type in TABLES:
        return _table(builder, type, value)
    return _vector(builder, type.strip("[]"), value)


def _vector(builder: Any, item_type: str, items: Any) -> int:
    if item_type not in TABLES:
        return int(builder.CreateNumpyVector(np.asarray(items, f"<{item_type}")))
    offsets = [_table(builder, item_type, item) for item in items]
    builder.StartVector(_WORD, len(offsets), _WORD)
    for offset in reversed(offsets):
        builder.PrependUOffsetTRelative(offset)
    return int(builder.EndVector())
