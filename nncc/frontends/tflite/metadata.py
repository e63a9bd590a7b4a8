"""The labels and the normalisation that a file's metadata states. No number of the model depends on them."""

import io
import struct
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

from flatbuffers import number_types
from flatbuffers.table import Table

from nncc import limits
from nncc.files import decode
from nncc.frontends.tflite.accessors import field_offset, text
from nncc.hints import Hint
from nncc.watching import warn

# The places of fields in their tables.
_SUBGRAPHS = 3
_INPUTS, _OUTPUTS = 2, 3
_PROCESS_UNITS, _FILES = 4, 6
_UNIT_KIND, _UNIT_OPTIONS = 0, 1
_MEAN, _STD = 0, 1
_FILE_NAME, _FILE_KIND = 0, 2

_NORMALIZATION = 1
_KINDS_OF_LABELS = (2, 3)
"""Of the places along an axis, and of a tensor's values."""
_DAMAGE = (
    struct.error,
    TypeError,
    ValueError,
    KeyError,
    OSError,
    EOFError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
)


def hints(metadata: bytes, file: memoryview, inputs: Sequence[str], outputs: Sequence[str]) -> dict[str, str]:
    """The label files are in a zip archive at the file's end."""
    normalizations, labels = {}, {}
    try:
        root = Table(metadata, struct.unpack_from("<I", metadata)[0])
        for graph in [*_tables(root, _SUBGRAPHS)][:1]:
            for name, tensor in zip(inputs, _tables(graph, _INPUTS), strict=False):
                if found := _normalization(tensor):
                    normalizations[name] = found
            for name, tensor in zip(outputs, _tables(graph, _OUTPUTS), strict=False):
                if lines := _labels(tensor, file):
                    labels[name] = lines
    except _DAMAGE:
        warn("the model's metadata is damaged, so its labels and its normalisation are not used")
        return {}
    return Hint.NORMALIZATION.stated(normalizations) | Hint.LABELS.stated(labels)


def _normalization(tensor: Any) -> list[list[float]] | None:
    for unit in _tables(tensor, _PROCESS_UNITS):
        if _byte(unit, _UNIT_KIND) == _NORMALIZATION:
            options = Table(unit.Bytes, unit.Indirect(unit.Pos + field_offset(unit, _UNIT_OPTIONS)))
            offsets = (field_offset(options, field) for field in (_MEAN, _STD))
            return [options.GetVectorAsNumpy(number_types.Float32Flags, offset).tolist() for offset in offsets]
    return None


def _labels(tensor: Any, file: memoryview) -> list[str] | None:
    """Those of the first file. Others are translations."""
    for entry in _tables(tensor, _FILES):
        if _byte(entry, _FILE_KIND) in _KINDS_OF_LABELS:
            with zipfile.ZipFile(io.BytesIO(file)) as archive:
                member = archive.getinfo(text(entry.String(entry.Pos + field_offset(entry, _FILE_NAME))))
                limits.UNPACKED_BYTES.check(member.file_size, "unpacking its labels")
                return [line.strip() for line in decode(archive.read(member)).rstrip().splitlines()]
    return None


def _tables(table: Any, field: int) -> Iterator[Any]:
    offset = field_offset(table, field)
    for index in range(table.VectorLen(offset) if offset else 0):
        yield Table(table.Bytes, table.Indirect(table.Vector(offset) + 4 * index))


def _byte(table: Any, field: int) -> int:
    offset = field_offset(table, field)
    return int(table.Get(number_types.Uint8Flags, table.Pos + offset)) if offset else 0
