"""The `.nncc` file: a zip of a format version, the graph's text, its description, and large constants as `.npy`."""

import functools
import io
import json
import math
import tokenize
import zipfile
import zlib
from dataclasses import replace
from typing import BinaryIO

import numpy as np

from nncc import limits
from nncc.description import Description, no_description
from nncc.errors import DamagedError, UnsupportedError, quoted
from nncc.ir.builder import Fold
from nncc.ir.graph import Graph
from nncc.ir.text.parser import parse
from nncc.ir.text.printer import format_graph
from nncc.ir.types import DTYPES, SUB_BYTES, Array

FORMAT_VERSIONS = ("1", "2")
"""A file has the first that knows all its ops, so that earlier releases open what they can."""
VERSION_ENTRY = "nncc-format"
GRAPH_ENTRY = "graph.txt"
DESCRIPTION_ENTRY = "description.json"
"""Optional, and in no version: a release that does not know it reads the rest."""

_VERSION_OF_SUB_BYTES = 2
_LONGEST_VERSION = 20
"""How much of a damaged version entry a message shows."""

# `.npy` lacks these types, so their bits are stored as the only field of a record.
_RECORDS = {dtype: np.dtype([(dtype.name, f"<u{dtype.itemsize}")]) for dtype in (DTYPES["bf16"], *SUB_BYTES)}
_RECORDED = {record: dtype for dtype, record in _RECORDS.items()}


def write_archive(graph: Graph, file: BinaryIO) -> None:
    arrays: dict[int, tuple[int, Array]] = {}

    def store(array: Array) -> int:
        number, _ = arrays.setdefault(id(array), (len(arrays), array))
        return number

    text = format_graph(graph, store)
    version = max((node.op.format_version for node in graph.all_nodes()), default=1)
    if any(value.dtype in SUB_BYTES for value in graph.all_values()):
        version = max(version, _VERSION_OF_SUB_BYTES)
    with zipfile.ZipFile(file, "w") as archive:
        # A bare ZipInfo has a fixed date, so one graph always gives the same bytes.
        archive.writestr(zipfile.ZipInfo(VERSION_ENTRY), f"{version}\n")
        archive.writestr(zipfile.ZipInfo(GRAPH_ENTRY), text + "\n", zipfile.ZIP_DEFLATED)
        if graph.description != no_description():
            description = json.dumps(graph.description._asdict())
            archive.writestr(zipfile.ZipInfo(DESCRIPTION_ENTRY), description, zipfile.ZIP_DEFLATED)
        for number, array in arrays.values():
            stored = np.ascontiguousarray(array.view(_RECORDS.get(array.dtype, array.dtype)))
            with archive.open(zipfile.ZipInfo(_constant_entry(number)), "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, stored, (1, 0), allow_pickle=False)


def read_archive(file: BinaryIO, fold: Fold | None = None) -> Graph:
    try:
        archive = zipfile.ZipFile(file)
    except (zipfile.BadZipFile, ValueError, NotImplementedError, OSError) as error:
        raise _damaged(error) from None
    with archive:
        limits.UNPACKED_BYTES.check(sum(entry.file_size for entry in archive.infolist()), "unpacking the file")
        version = _read(archive, VERSION_ENTRY).decode(errors="replace").strip()
        if version not in FORMAT_VERSIONS:
            shown = quoted(version[:_LONGEST_VERSION])
            known = " and ".join(FORMAT_VERSIONS)
            raise UnsupportedError(f"its format version is {shown}, but this nncc reads {known}; upgrade nncc")
        fetch = functools.cache(lambda number: _array(_read(archive, _constant_entry(number))))
        graph = parse(_read(archive, GRAPH_ENTRY).decode(errors="replace"), fetch, fold)
        if DESCRIPTION_ENTRY not in archive.namelist():
            return graph
        return replace(graph, description=_description(_read(archive, DESCRIPTION_ENTRY)))


def _description(text: bytes) -> Description:
    try:
        description = Description(**json.loads(text))
    except (ValueError, TypeError, RecursionError) as error:
        raise _damaged(error) from None
    if not description.is_well_formed:
        raise _damaged(f"a field of {DESCRIPTION_ENTRY} has the wrong type")
    return description


def _constant_entry(number: int) -> str:
    return f"constants/{number}.npy"


def _read(archive: zipfile.ZipFile, name: str) -> bytes:
    try:
        with archive.open(name) as entry:
            return entry.read(archive.getinfo(name).file_size + 1)
    except KeyError:
        raise _damaged(f"it has no entry {name}") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OSError) as error:
        raise _damaged(error) from None


def _array(data: bytes) -> Array:
    stream = io.BytesIO(data)
    try:
        np.lib.format.read_magic(stream)
        shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(stream)
        array = np.frombuffer(data, dtype, math.prod(shape), stream.tell())
        array = array.reshape(shape, order="F" if fortran_order else "C")
    except (ValueError, TypeError, OverflowError, SyntaxError, tokenize.TokenError) as error:
        raise _damaged(error) from None
    return array.view(_RECORDED.get(dtype, dtype))


def _damaged(reason: object) -> DamagedError:
    return DamagedError(f"the file is damaged or cut short ({reason}); save or download it again")
