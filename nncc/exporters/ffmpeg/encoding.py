"""The bytes of a file: the header, the layers, the operands, and the counts of both."""

import struct
from collections.abc import Iterator

import numpy as np

from nncc.errors import UnsupportedError, quoted
from nncc.exporters.ffmpeg.network import INPUT
from nncc.exporters.ffmpeg.translation import Translation
from nncc.frontends.ffmpeg.schema import FIELDS, FLOAT32_CODE, MAGIC, Kind, Layer, Role
from nncc.ir.graph import Value

_VERSION = (1, 23)
_LONGEST_NAME = 127
_LONGEST_STEM = 16
"""How many characters of the input's name begin a made-up name: few enough that it is never too long."""
_FREE = -1


def encoded(translation: Translation, frame: Value) -> bytes:
    """`frame` is the graph's input, with its free sizes still free."""
    layers = translation.net.layers
    operand_count = len(layers) + 1
    parts = [MAGIC, _integers(*_VERSION)]
    for layer in layers:
        parts += _layer(layer)
    for index in range(operand_count):
        parts.append(_operand(translation, frame, index))
    parts.append(_integers(len(layers), operand_count))
    return b"".join(parts)


def _layer(layer: Layer) -> Iterator[bytes]:
    fields = [layer.fields[name] for name in FIELDS[layer.kind]]
    yield _integers(layer.kind, *fields)
    for array in layer.arrays:
        yield np.asarray(array, "<f4").tobytes()
    for source in layer.sources:
        is_number = isinstance(source, float)
        if layer.kind is Kind.BINARY:
            yield _integers(is_number)
        yield struct.pack("<f" if is_number else "<i", source)
    yield _integers(layer.output)


def _operand(translation: Translation, frame: Value, index: int) -> bytes:
    # FFmpeg reads the sizes of the input alone.
    dims = [_FREE] * 4
    if index == INPUT:
        role, name = Role.INPUT, frame.name
        dims = _frame_dims(frame, translation.layout)
    elif index in translation.outputs:
        role, name = Role.OUTPUT, translation.outputs[index]
    else:
        role, name = Role.INTERMEDIATE, ""
    name = name or f"{frame.name[:_LONGEST_STEM]}.operand{index}"
    return _integers(index) + _name(name) + _integers(role, FLOAT32_CODE, *dims)


def _frame_dims(frame: Value, layout: tuple[int, ...]) -> list[int]:
    shape = frame.tensor.shape_of_rank(4)
    sizes = [shape[axis] for axis in layout[1:]]
    return [1] + [size if isinstance(size, int) else _FREE for size in sizes]


def _name(name: str) -> bytes:
    data = name.encode(errors="surrogateescape")
    if len(data) > _LONGEST_NAME:
        raise UnsupportedError(f"the name {quoted(name)} is longer than FFmpeg's {_LONGEST_NAME} bytes")
    return _integers(len(data)) + data


def _integers(*numbers: int) -> bytes:
    return struct.pack(f"<{len(numbers)}i", *numbers)
