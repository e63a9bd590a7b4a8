"""The cache's folder. A file in it appears by a rename, is checked whenever it is opened, and is never changed.

A damaged, full or read-only cache costs only time: no fault of its own comes out of this module.
"""

import functools
import mmap
import os
import re
import stat
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import NamedTuple

import xxhash

from nncc import limits

_OWN_FILE = re.compile(r"(k|[a-z]+-)[0-9a-f]{32}(-[0-9a-f]{32})?(\.[0-9a-f]{12})?")
"""The folder may be the user's choice, and hold other things. Release 0.1.0 named its kernels with a bare k."""

_DIGEST_BYTES = 16
_CHECKED_AT_ONCE = 256 << 10
"""Bytes that stay in the second-level cache between being read and being hashed."""
_WRITTEN_AT_ONCE = 2 << 20
"""Whole huge pages, which some file systems then keep as such, and map with one fault."""
_UNSURVEYED_BYTES = 8 << 20
"""How much a process may add before it looks at the whole folder again."""
_ABANDONED_SECONDS = 3600
"""No draft takes so long, so its writer was killed."""

_room: dict[tuple[Path, int], int] = {}


class Opened(NamedTuple):
    contents: mmap.mmap
    """With the digest at its end."""
    nbytes: int
    digest: bytes


class Listed(NamedTuple):
    last_use: float
    name: str
    nbytes: int


def folder() -> Path:
    if chosen := os.environ.get("NNCC_CACHE_DIR"):
        return Path(chosen)
    import platformdirs

    return platformdirs.user_cache_path("nncc", appauthor=False)


def is_on() -> bool:
    # For a user without a home, the default folder is an error, or a "~" that would be made where the program runs.
    with suppress(RuntimeError):
        has_folder = folder().parts[:1] != ("~",)
        return limits.CACHE_BYTES.value > 0 and has_folder and _sources_digest() is not None
    return False


def key_of(*facts: object) -> str:
    """For a file's name. Any change to nncc's own sources changes it, so that no edit or upgrade meets stale code."""
    return xxhash.xxh3_128_hexdigest(ascii((_sources_digest(), facts)).encode())


@functools.cache
def _sources_digest() -> str | None:
    """None in a frozen program, which has no sources to tell its version by."""
    package = Path(__file__).parents[1]
    if not Path(__file__).is_file():
        return None
    digest = xxhash.xxh3_128()
    for parent, folders, names in os.walk(package):
        folders[:] = sorted(set(folders) - {"__pycache__"})
        for name in sorted(names):
            with suppress(OSError), FileIO(f"{parent}/{name}") as file:
                digest.update(file.readall())
    return digest.hexdigest()


def remembered(name: str, work_out: Callable[[], bytes]) -> bytes:
    if opened := open_file(name):
        with opened.contents:
            return opened.contents[: opened.nbytes]
    contents = work_out()
    write_file(name, [memoryview(contents)], len(contents))
    return contents


def open_file(name: str) -> Opened | None:
    """None unless the file is whole, and no other user can have written it."""
    if not is_on():
        return None
    path = folder() / name
    with suppress(OSError, ValueError), FileIO(path, opener=_without_waiting) as file:
        facts = os.fstat(file.fileno())
        nbytes = facts.st_size - _DIGEST_BYTES
        if not _is_private(facts) or nbytes < 0:
            return None
        digest = _digest_of_file(name, file, nbytes)
        if file.read(_DIGEST_BYTES) != digest:
            return None
        with suppress(OSError):
            os.utime(path)  # marks it as recently used
        return Opened(mmap.mmap(file.fileno(), facts.st_size, access=mmap.ACCESS_READ), nbytes, digest)
    return None


def _without_waiting(path: str, flags: int) -> int:
    """A pipe in the file's place must not hang the process."""
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))


def _is_private(facts: os.stat_result) -> bool:
    if not hasattr(os, "geteuid"):
        return True  # on Windows, the user's own folder sees to that
    is_open_to_others = facts.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return stat.S_ISREG(facts.st_mode) and facts.st_uid == os.geteuid() and not is_open_to_others


def _digest_of_file(name: str, file: FileIO, nbytes: int) -> bytes:
    """Read, not mapped, so that weights which no run touches cost no memory."""
    digest = xxhash.xxh3_128(name.encode())
    buffer = memoryview(bytearray(min(nbytes, _CHECKED_AT_ONCE)))
    while count := file.readinto(buffer[:nbytes]):
        digest.update(buffer[:count])
        nbytes -= count
    return digest.digest()


def write_file(name: str, parts: Iterable[memoryview], nbytes: int, needs: Collection[str] = ()) -> None:
    """Does nothing if there is no room for `nbytes` beside the files that this one `needs`."""
    if not is_on():
        return
    draft = folder() / f"{name}.{os.urandom(6).hex()}"
    try:
        folder().mkdir(0o700, parents=True, exist_ok=True)
        if _make_room(nbytes + _DIGEST_BYTES, needs):
            _write_draft(draft, name, parts)
            # Another process may have been quicker. Its file stays, so that both map the same pages.
            if open_file(name) is None:
                draft.replace(folder() / name)
    except (OSError, ValueError):
        pass
    finally:
        remove(draft.name)


def _write_draft(draft: Path, name: str, parts: Iterable[memoryview]) -> None:
    digest = xxhash.xxh3_128(name.encode())
    with open(draft, "xb", opener=functools.partial(os.open, mode=0o600)) as file:
        for block in _in_blocks(parts):
            digest.update(block)
            file.write(block)
        file.write(digest.digest())


def _in_blocks(parts: Iterable[memoryview]) -> Iterator[memoryview]:
    """The same bytes, in blocks of one size. Each is valid until the next is asked for."""
    block = memoryview(mmap.mmap(-1, _WRITTEN_AT_ONCE))
    filled = 0
    for part in parts:
        while part:
            count = min(len(part), len(block) - filled)
            block[filled : filled + count] = part[:count]
            filled += count
            part = part[count:]
            if filled == len(block):
                yield block
                filled = 0
    yield block[:filled]


def _make_room(nbytes: int, needs: Collection[str]) -> bool:
    """Removes the files that were used longest ago, as far as that helps."""
    bound = limits.CACHE_BYTES.value
    place = folder(), bound
    if _room.get(place, 0) < nbytes:
        files = sorted(listing())
        if nbytes + sum(file.nbytes for file in files if file.name in needs) > bound:
            return False
        room = bound - sum(file.nbytes for file in files)
        for file in files:
            if (room < nbytes or _is_abandoned(file)) and file.name not in needs and remove(file.name):
                room += file.nbytes
        _room[place] = min(room, nbytes + _UNSURVEYED_BYTES)
    _room[place] -= nbytes
    return _room[place] >= 0


def _is_abandoned(file: Listed) -> bool:
    return "." in file.name and time.time() - file.last_use > _ABANDONED_SECONDS


def listing(prefix: str = "") -> list[Listed]:
    files = []
    with suppress(OSError, ValueError), os.scandir(folder()) as found:
        for file in found:
            if file.name.startswith(prefix) and _OWN_FILE.fullmatch(file.name):
                with suppress(OSError):  # another process has removed it
                    facts = file.stat(follow_symlinks=False)
                    files.append(Listed(facts.st_mtime, file.name, facts.st_size))
    return files


def remove(name: str) -> bool:
    """A process that has the file mapped keeps its contents. Windows refuses instead."""
    try:
        (folder() / name).unlink()
    except (OSError, ValueError):
        return False
    return True
