"""The file of a folder's rows, and which pictures it holds already."""

import json
import os
from pathlib import Path, PurePath
from typing import Any, BinaryIO

from nncc.errors import InputError, NnccError
from nncc.files import FilePath, as_path

_ROW_START = b'{"path": "'
_RESULT_KEYS = {"top", "outputs", "boxes", "classes", "picture"}


class RowFile:
    """Opened at the first row, so that a run that fails at once leaves an earlier file as it was."""

    def __init__(self, output: FilePath | BinaryIO, *, resume: bool) -> None:
        self._path = None if hasattr(output, "write") else as_path(output)
        self._file: Any = None if self._path else output
        self._whole_bytes = 0
        self._done: set[tuple[str, ...]] = set()
        if resume and self._path and self._path.exists():
            self._read(self._path)

    def holds(self, path: Path, root: Path) -> bool:
        """A row's path was relative to some working folder, so it is an end of the picture's whole path."""
        below = path.relative_to(root).parts
        spellings = [Path(os.path.abspath(root)).parts, root.resolve().parts, _named_parts(root)]  # noqa: PTH100
        return any((*parts[start:], *below) in self._done for parts in spellings for start in range(len(parts) + 1))

    def write(self, row: str) -> None:
        try:
            if self._file is None and self._path:
                self._file = self._path.open("ab" if self._whole_bytes else "wb", buffering=0)
                self._file.truncate(self._whole_bytes)
            data = memoryview(f"{row}\n".encode())
            while data:  # an unbuffered file may take only a part
                written = self._file.write(data)
                data = data[written:]
        except OSError as error:
            if self._path is None:
                raise
            raise NnccError(f"{self._path}: cannot be written: {error.strerror}; --resume goes on from there") from None

    def close(self) -> None:
        if self._path and self._file:
            self._file.close()

    def _read(self, path: Path) -> None:
        """A last line that a crash cut short is not counted, and will be overwritten."""
        try:
            with path.open("rb") as file:
                for number, line in enumerate(file, 1):
                    picture = _picture_of(line)
                    if picture is None and line.strip() and not _is_cut_short(line):
                        raise InputError(f"{path}: cannot be resumed: line {number} is not a row that nncc wrote")
                    if line.endswith(b"\n"):
                        self._whole_bytes += len(line)
                        self._done.update(_spellings(picture) if picture else ())
        except OSError as error:
            raise InputError(f"{path}: cannot be resumed: {error.strerror}") from None


def _picture_of(line: bytes) -> Path | None:
    try:
        row = json.loads(line)
        return None if _RESULT_KEYS.isdisjoint(row) else Path(row["path"])
    except (ValueError, TypeError, KeyError, RecursionError):
        return None


def _is_cut_short(line: bytes) -> bool:
    start = line.rstrip(b"\0")[: len(_ROW_START)]  # a power cut can leave zeros
    return (
        _ROW_START.startswith(start) and not line.endswith(b"\n") and line.count(b"{") != line.count(b"}") + (not start)
    )


def _spellings(picture: Path) -> list[tuple[str, ...]]:
    return [_named_parts(picture), *[(*picture.parent.resolve().parts, picture.name)] * picture.is_absolute()]


def _named_parts(path: PurePath) -> tuple[str, ...]:
    return tuple(part for part in PurePath(os.path.normpath(path)).parts if part != os.pardir)
