"""Reading and writing files, with every failure reported as an `NnccError`."""

import math
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader, BytesIO
from pathlib import Path
from typing import BinaryIO, TypeAlias

from nncc.errors import InputError, NnccError
from nncc.watching import watch

FilePath: TypeAlias = str | os.PathLike[str]
Contents: TypeAlias = bytes | bytearray | memoryview

_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252", "latin_1"]


class InMemory:
    """A file's contents, given in place of its path."""

    suffix = ""

    def __init__(self, contents: Contents) -> None:
        self.contents = bytes(contents)  # weights are views of it, so it must not change

    def __str__(self) -> str:
        return "<bytes>"


Readable: TypeAlias = Path | InMemory


def as_file(given: FilePath | Contents | Readable) -> Readable:
    if isinstance(given, InMemory):
        return given
    return InMemory(given) if isinstance(given, Contents) else as_path(given)


def as_path(path: FilePath) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"a path is needed, not a {type(path).__name__}")
    return Path(os.fsdecode(path))


def read_bytes(path: Readable, limit: int = -1) -> bytes:
    with reading(path) as file:
        return file.read(limit)


def read_range(path: Readable, start: int = 0, length: int | None = None) -> memoryview:
    """Up to `length` bytes, in memory from NumPy, whose large pages make reading weights faster."""
    import numpy as np

    if isinstance(path, InMemory):
        return memoryview(path.contents)[start:][:length]
    with reading(path) as file:
        available = max(os.fstat(file.fileno()).st_size - start, 0)
        size = available if length is None else min(length, available)
        data = np.empty(size, np.uint8).data
        if available:  # a start beyond the end may be too large to seek to
            file.seek(start)
        filled = file.readinto(data)
        return data[:filled].toreadonly()


@contextmanager
def reading(path: Readable) -> Iterator[BufferedReader | BytesIO]:
    if isinstance(path, InMemory):
        yield BytesIO(path.contents)
        return
    try:
        if path.exists() and not path.is_file():
            kind = "a folder" if path.is_dir() else "not an ordinary file"
            raise NnccError(f"{path}: cannot be read: it is {kind}")
        watch(path)
        with path.open("rb") as file:
            yield file
    except (OSError, ValueError) as error:
        raise NnccError(f"{path}: cannot be read: {_reason(error)}") from None


def files_below(root: Path) -> Iterator[Path]:
    """In the order of their names, without hidden ones. Links to folders are followed, but no folder is seen twice."""

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: cannot be listed: {error.strerror}")

    def is_new(folder: Path) -> bool:
        real = folder.resolve()
        has_own_name = real.is_relative_to(top) and not any(part[0] == "." for part in real.relative_to(top).parts)
        if real in seen or (folder.is_symlink() and has_own_name):
            return False
        seen.add(real)
        return True

    top = root.resolve()
    seen = {top}
    for folder, subfolders, names in os.walk(root, onerror=refuse, followlinks=True):
        subfolders[:] = [name for name in _visible(subfolders) if is_new(Path(folder, name))]
        yield from (Path(folder, name) for name in _visible(names))


def _visible(names: list[str]) -> list[str]:
    return sorted(name for name in names if not name.startswith("."))


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise NnccError(f"{path}: cannot be made a folder: {error.strerror}") from None


def read_text(path: Readable) -> str:
    return decode(read_bytes(path))


def decode(data: bytes) -> str:
    """Text as editors save it."""
    from charset_normalizer import from_bytes

    return str(from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False).best())


@contextmanager
def write_whole(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once all of it is on disk."""
    with replacing(path) as draft, draft.open("xb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def replacing(path: Path, suffix: str = "") -> Iterator[Path]:
    """A name in a hidden folder, with this suffix. What is written under it then takes the place of `path`.

    That is a file or a package's folder. Files that are written beside it come to lie beside `path`.
    """
    folder = draft = None
    try:
        target = Path(os.path.realpath(path))
        is_package = suffix == ".mlpackage" and (target / "Manifest.json").is_file()
        if target.exists() and not target.is_file() and not is_package:
            raise NnccError(f"{path}: cannot be written: it is not an ordinary file")
        folder = target.with_name(f".nncc-{os.urandom(6).hex()}")
        folder.mkdir()
        draft = folder / (target.name if target.name.endswith(suffix) else target.name + suffix)
        yield draft
        for companion in set(folder.iterdir()) - {draft}:
            companion.replace(target.with_name(companion.name))
        if draft.is_dir() and target.exists():
            target.rename(folder / f"{draft.name}.old")  # a folder cannot be renamed over another
        elif target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise NnccError(f"{path}: cannot be written: {_reason(error)}") from None
    except NnccError as error:
        if draft is not None:  # the user knows the file by its final name
            message = error.args[0].replace(str(draft), str(path))
            error.args = (message,)
        raise
    finally:
        if folder is not None:
            shutil.rmtree(folder, ignore_errors=True)


def _reason(error: Exception) -> str:
    reason = getattr(error, "strerror", None) or str(error)
    return reason.lower()
