"""Gives the addresses of generated functions, compiling each once for a user and linking it once for a process."""

import functools
import hashlib
import os
import secrets
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import llvmlite

from nncc.native.codegen import llvm
from nncc.native.codegen.function import Function, module_text
from nncc.native.target import Target


class Generator(Protocol):
    """Hashable, and with a repr that says all that its code depends on."""

    def function(self, name: str, target: Target) -> Function: ...


_CHECKSUM_BYTES = hashlib.sha256().digest_size

_addresses: dict[Target, dict[Generator, int]] = {}
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    # A child must not inherit LLVM in the middle of another thread's work.
    os.register_at_fork(
        before=_lock.acquire,
        after_in_parent=_lock.release,
        after_in_child=_lock._at_fork_reinit,  # type: ignore[attr-defined]
    )


def missing(generators: Iterable[Generator], target: Target) -> set[Generator]:
    known = _addresses.setdefault(target, {})
    return {generator for generator in set(generators) if generator not in known}


def load(generators: Iterable[Generator], target: Target) -> list[int]:
    wanted = list(generators)
    known = _addresses.setdefault(target, {})
    with _lock:
        new = {_name(generator, target): generator for generator in missing(wanted, target)}
        if new:
            objects = {name: _object_code(name, new[name], target) for name in new}
            for name, address in llvm.link(objects).items():
                known[new[name]] = address
    return [known[generator] for generator in wanted]


def cache_folder() -> Path:
    if chosen := os.environ.get("NNCC_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nncc"


def _name(generator: Generator, target: Target) -> str:
    description = f"{generator!r} {target!r} {_version()}"
    return "k" + hashlib.sha256(description.encode()).hexdigest()[:32]


@functools.cache
def _version() -> str:
    """Changes with any source file of the back end, so that no edit or upgrade can meet stale code."""
    files = sorted(Path(__file__).parent.parent.rglob("*.py"))
    source = b"".join(map(Path.read_bytes, files))
    return hashlib.sha256(source).hexdigest() + str(llvmlite.__version__)


def _object_code(name: str, generator: Generator, target: Target) -> bytes:
    """A damaged, full or read-only cache costs only time."""
    # Path.home raises a RuntimeError for a user who has no home.
    with suppress(OSError, RuntimeError):
        if cached := _read_entry(name):
            return cached
    code = _compile(name, generator, target)
    with suppress(OSError, RuntimeError):
        _write_entry(name, code)
    return code


def _compile(name: str, generator: Generator, target: Target) -> bytes:
    function = generator.function(name, target)
    return llvm.compile_object(module_text([function]), target)


def _read_entry(name: str) -> bytes | None:
    entry = (cache_folder() / name).read_bytes()
    code = entry[_CHECKSUM_BYTES:]
    return code if entry.startswith(_checksum(name, code)) else None


def _write_entry(name: str, code: bytes) -> None:
    """The entry appears by a rename, so that another process never reads half of it."""
    folder = cache_folder()
    folder.mkdir(0o700, parents=True, exist_ok=True)
    draft = folder / f"{name}.{secrets.token_hex(6)}"
    try:
        draft.write_bytes(_checksum(name, code) + code)
        draft.replace(folder / name)
    finally:
        draft.unlink(missing_ok=True)


def _checksum(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()
