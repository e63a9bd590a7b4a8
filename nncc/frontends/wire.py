"""Protobuf's wire format, for reaching weights without the copies that the protobuf library makes."""

from collections.abc import Iterator

from nncc.errors import DamagedError

VARINT = 0
FIXED64 = 1
BYTES = 2
FIXED32 = 5
_WIDTHS = {FIXED64: 8, FIXED32: 4}

# A tag holds the field's number above its wire type.
_TYPE_BITS = 3
_TYPE_MASK = 0b111

# A varint has seven bits in each byte, the lowest first. The eighth says that more follow.
_DIGIT_BITS = 7
_DIGIT_MASK = 0x7F
_MORE = 0x80
_LONGEST_VARINT = 10


def fields(data: memoryview) -> Iterator[tuple[int, int, memoryview]]:
    """Each field's number, wire type and bytes."""
    position = 0
    while position < len(data):
        tag, start = varint(data, position)
        number = tag >> _TYPE_BITS
        wire = tag & _TYPE_MASK
        if wire == VARINT:
            position = varint(data, start)[1]
        elif wire == BYTES:
            length, start = varint(data, start)
            position = start + length
        elif wire in _WIDTHS:
            position = start + _WIDTHS[wire]
        else:
            raise damaged()
        if position > len(data) or number == 0:
            raise damaged()
        yield number, wire, data[start:position]


def encoded(number: int, wire: int, body: bytes | memoryview) -> bytes:
    tag = _varint_bytes(number << _TYPE_BITS | wire)
    length = _varint_bytes(len(body)) if wire == BYTES else b""
    return tag + length + body


def varints(data: memoryview) -> Iterator[int]:
    position = 0
    while position < len(data):
        number, position = varint(data, position)
        yield number


def varint(data: memoryview, start: int) -> tuple[int, int]:
    """The number at `start`, and where it ends."""
    number = 0
    for count, byte in enumerate(data[start : start + _LONGEST_VARINT]):
        number |= (byte & _DIGIT_MASK) << (_DIGIT_BITS * count)
        if byte < _MORE:
            return number, start + count + 1
    raise damaged()


def damaged() -> DamagedError:
    return DamagedError("the file is cut short or damaged; download or copy it again")


def _varint_bytes(number: int) -> bytes:
    digits = []
    while number >= _MORE:
        digits.append((number & _DIGIT_MASK) | _MORE)
        number >>= _DIGIT_BITS
    digits.append(number)
    return bytes(digits)
