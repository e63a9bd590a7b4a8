"""Puts machine code where it can run. It is never freed: a worker may still be spinning in it."""

import ctypes
import mmap
import os
import sys
from collections.abc import Sequence
from ctypes import c_int, c_long, c_size_t, c_void_p
from typing import NoReturn

from nncc.errors import UnsupportedError
from nncc.execution.image import Code
from nncc.execution.table import aligned

_addresses: dict[str, int] = {}


def link(codes: Sequence[Code]) -> list[int]:
    """The address of each. Models that have a kernel in common share it."""
    contents = bytearray()
    offsets = {}
    for code in codes:
        if code.name not in _addresses and code.name not in offsets:
            offsets[code.name] = aligned(len(contents), code.alignment)
            contents += bytes(offsets[code.name] - len(contents)) + code.contents
    if offsets:
        # A copy, since the cache may lie on a disk from which nothing may be executed.
        start = _executable_copy(bytes(contents))
        _addresses.update({name: start + offset for name, offset in offsets.items()})
    return [_addresses[code.name] for code in codes]


def _refuse(reason: str) -> NoReturn:
    raise UnsupportedError(
        f"this system gives no memory in which generated code may run ({reason.lower().rstrip('.')});"
        ' use --backend interpreter (backend="interpreter" in Python)'
    )


if sys.platform == "win32":
    _RESERVE_AND_COMMIT, _WRITABLE, _EXECUTABLE = 0x3000, 0x04, 0x20

    def _executable_copy(contents: bytes) -> int:
        system = ctypes.WinDLL("kernel32", use_last_error=True)
        system.VirtualAlloc.restype = system.GetCurrentProcess.restype = c_void_p
        size = c_size_t(len(contents))
        start = c_void_p(system.VirtualAlloc(None, size, _RESERVE_AND_COMMIT, _WRITABLE))
        if start.value is None:
            raise MemoryError
        ctypes.memmove(start, contents, len(contents))
        if not system.VirtualProtect(start, size, _EXECUTABLE, ctypes.byref(c_int())):
            _refuse(ctypes.FormatError(ctypes.get_last_error()))
        system.FlushInstructionCache(c_void_p(system.GetCurrentProcess()), start, size)
        return start.value

else:

    def _executable_copy(contents: bytes) -> int:
        """The memory is never writable and executable at once, which some systems forbid."""
        system = ctypes.CDLL(None, use_errno=True)
        system.mmap.restype = c_void_p
        size = c_size_t(len(contents))
        writable, private = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        start = c_void_p(system.mmap(None, size, writable, private, -1, c_long(0)))
        if start.value is None or start.value == c_void_p(-1).value:
            raise MemoryError
        ctypes.memmove(start, contents, len(contents))
        if system.mprotect(start, size, mmap.PROT_READ | mmap.PROT_EXEC):
            reason = os.strerror(ctypes.get_errno())
            system.munmap(start, size)
            _refuse(reason)
        if sys.platform == "darwin":  # Linux does this by itself when a page first becomes executable
            system.sys_icache_invalidate(start, size)
        return start.value
