"""What a compiled model depends on: the files that were read for it, and the warnings that it gave."""

import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

import xxhash

from nncc.errors import NnccWarning

_SECOND = 10**9
_TICK = _SECOND // 50
"""Twice the longest step of the clock that Linux stamps files with."""
_COARSE_TICK = 2 * _SECOND
"""That of FAT, and enough for the other file systems that count whole seconds."""


class Stamp(NamedTuple):
    """Differs once a file has been changed or replaced."""

    device: int
    inode: int
    size: int
    written: int
    changed: int
    """A program can set the time of writing back, but not this one."""
    digest: bytes
    """On Windows alone, where `changed` is when the file was made."""


class Watched(NamedTuple):
    stamps: dict[str, Stamp | None]
    """By path. None for a file that could change again without showing it."""
    warnings: list[str]

    def is_current(self) -> bool:
        return all(stamp is not None and stamp == _stamp(path) for path, stamp in self.stamps.items())


_watched: ContextVar[Watched | None] = ContextVar("watched", default=None)


@contextmanager
def watching() -> Iterator[Watched]:
    watched = Watched({}, [])
    token = _watched.set(watched)
    try:
        yield watched
    finally:
        _watched.reset(token)


def watch(path: Path) -> None:
    """Call it before the file is read. Links on the way are followed anew each time that the stamp is checked."""
    watched = _watched.get()
    if watched is not None and (name := str(path.absolute())) not in watched.stamps:
        stamp = _stamp(name)
        watched.stamps[name] = stamp if stamp and _settles(stamp.changed) else None


def warn(message: str) -> None:
    """Warns of something in a model, now and whenever that model comes from the cache."""
    if watched := _watched.get():
        watched.warnings.append(message)
    warnings.warn(message, NnccWarning, stacklevel=3)


def _stamp(path: str) -> Stamp | None:
    try:
        facts = Path(path).stat()
        digest = _digest(path) if sys.platform == "win32" else b""
    except (OSError, ValueError):
        return None
    return Stamp(facts.st_dev, facts.st_ino, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns, digest)


def _digest(path: str) -> bytes:
    digest = xxhash.xxh3_128()
    with Path(path).open("rb") as file:
        while block := file.read(1 << 18):
            digest.update(block)
    return digest.digest()


def _settles(changed: int) -> bool:
    """Two changes within one tick of the clock get one time. Waits for a short tick to end; a long one is no use."""
    age = time.time_ns() - changed
    if changed % _SECOND == 0:
        return age > _COARSE_TICK
    time.sleep(min(max(_TICK - age, 0), _TICK) / _SECOND)
    return True
