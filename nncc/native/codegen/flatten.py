"""Links an ELF object of one function by itself: its sections side by side, with their references filled in.

The code then reaches its constants wherever it is put. LLVM's own linker would cost every start the time to load LLVM.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from nncc.errors import UnsupportedError
from nncc.execution.table import aligned

PAGE = 4096
"""What aarch64's ADRP counts in, so that its code must start on such a boundary."""

_PROGRAM_BITS, _RELOCATIONS = 1, 4
_ALLOCATED, _EXECUTABLE = 2, 4

_SECTION_TABLE = struct.Struct("<40xQ12xH")
_SECTION = struct.Struct("<4xIQ8xQQIIQ8x")
_SYMBOL = struct.Struct("<6xHQ8x")
_RELOCATION = struct.Struct("<QIIq")
_INSTRUCTION = struct.Struct("<I")

# The kinds of relocation, by their numbers in the x86-64 and the aarch64 ABI.
_DISTANCES = (2, 4, 261)
_PAGE_DISTANCE = 275
_SCALES_OF_PAGE_OFFSETS = {277: 1, 278: 1, 284: 2, 285: 4, 286: 8, 299: 16}


class _Section(NamedTuple):
    type: int
    flags: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int

    def contents(self, elf: bytes) -> bytes:
        return elf[self.offset : self.offset + self.size]


def flatten(elf: bytes) -> bytes:
    """The code, which starts with the function."""
    table, count = _SECTION_TABLE.unpack_from(elf)
    sections = [_Section(*_SECTION.unpack_from(elf, table + number * _SECTION.size)) for number in range(count)]
    loaded = [number for number, section in enumerate(sections) if _is_loaded(section)]
    loaded.sort(key=lambda number: not sections[number].flags & _EXECUTABLE)
    code = bytearray()
    starts = {}
    for number in loaded:
        starts[number] = aligned(len(code), max(sections[number].alignment, 1))
        code += bytes(starts[number] - len(code)) + sections[number].contents(elf)
    for kind, place, target in _references(elf, sections, starts):
        (word,) = _INSTRUCTION.unpack_from(code, place)
        _INSTRUCTION.pack_into(code, place, word | _field(kind, place, target))
    return bytes(code)


def _is_loaded(section: _Section) -> bool:
    return section.type == _PROGRAM_BITS and bool(section.flags & _ALLOCATED)


def _references(elf: bytes, sections: list[_Section], starts: dict[int, int]) -> Iterator[tuple[int, int, int]]:
    """The kind of each, where it stands, and where it points."""
    for section in sections:
        if section.type != _RELOCATIONS or section.info not in starts:
            continue
        symbols = list(_SYMBOL.iter_unpack(sections[section.link].contents(elf)))
        for offset, kind, symbol, addend in _RELOCATION.iter_unpack(section.contents(elf)):
            home, value = symbols[symbol]
            if home not in starts:
                raise _unsupported("calls a library")
            yield kind, starts[section.info] + offset, starts[home] + value + addend


def _field(kind: int, place: int, target: int) -> int:
    """The bits that a reference adds to the four bytes where it stands."""
    if kind in _DISTANCES:
        return (target - place) % 2**32
    if kind == _PAGE_DISTANCE:
        high, low = divmod((target // PAGE - place // PAGE) % 2**21, 4)
        return low << 29 | high << 5
    if kind in _SCALES_OF_PAGE_OFFSETS:
        return target % PAGE // _SCALES_OF_PAGE_OFFSETS[kind] << 10
    raise _unsupported(f"has a relocation of kind {kind}")


def _unsupported(reason: str) -> UnsupportedError:
    return UnsupportedError(f"the code that LLVM made for this processor {reason}; use --backend interpreter")
