"""Reads the layers and the operands of a file, in whichever layout it has."""

import math

import numpy as np

from nncc.errors import ModelError, NnccError, UnsupportedError, located
from nncc.frontends.ffmpeg import schema
from nncc.frontends.ffmpeg.schema import FIELDS, MAGIC, Activation, Border, Kind, Layer, Operand, Role
from nncc.frontends.wire import damaged
from nncc.ir.types import Array

# The fields that each older layout's convolution lacks, with what they then mean.
_BEFORE_VERSION_1 = {"has_bias": 1}
_IN_2018 = {"has_bias": 1, "dilation": 1, "border": Border.CLAMP}

_CODE_COUNTS = {
    "border": len(Border),
    "activation": len(Activation),
    "mode": len(schema.PAD_MODES),
    "has_bias": 2,
}
_NUMBER_BYTES = 4
_FOOTER_BYTES = 2 * _NUMBER_BYTES  # the counts of layers and of operands
_FREE = -1


class _Cursor:
    def __init__(self, data: memoryview) -> None:
        self.rest = data

    def take(self, count: int) -> memoryview:
        if not 0 <= count <= len(self.rest):
            raise damaged()
        taken = self.rest[:count]
        self.rest = self.rest[count:]
        return taken

    def integer(self) -> int:
        return int.from_bytes(self.take(_NUMBER_BYTES), "little", signed=True)

    def floats(self, *shape: int) -> Array:
        raw = self.take(_NUMBER_BYTES * math.prod(shape))
        return np.frombuffer(raw, "<f4").reshape(shape)

    def finish(self) -> None:
        if self.rest:
            raise damaged()


def read(data: memoryview) -> tuple[list[Layer], dict[int, Operand]]:
    if data[: len(MAGIC)] != MAGIC:
        return _headerless(data)
    cursor = _Cursor(data[len(MAGIC) : -_FOOTER_BYTES])
    footer = _Cursor(data[-_FOOTER_BYTES:])
    version = cursor.integer()
    cursor.integer()  # the minor version
    if version not in (0, 1):
        raise UnsupportedError(f"its format version is {version}, but only versions 0 and 1 exist")
    layers = []
    for number in range(footer.integer()):
        with located(f"layer {number}"):
            layer = _layer(cursor, {} if version else _BEFORE_VERSION_1)
        if layer.kind is not Kind.BINARY:  # whose sources are among its fields
            layer.sources = [cursor.integer()]
        layer.output = cursor.integer()
        layers.append(layer)
    operands = {}
    for _ in range(footer.integer()):
        index = cursor.integer()
        operands[index] = _operand(cursor)
    cursor.finish()
    return layers, operands


def _layer(cursor: _Cursor, implied: dict[str, int]) -> Layer:
    code = cursor.integer()
    if code not in FIELDS:
        raise UnsupportedError(f"its type {code} is unknown; the types go from 1 to {len(FIELDS)}")
    kind = Kind(code)
    fields = {}
    for name in FIELDS[kind]:
        is_implied = kind is Kind.CONV and name in implied
        fields[name] = implied[name] if is_implied else cursor.integer()
    for name, number in fields.items():
        if not _is_in_range(kind, name, number):
            raise ModelError(f"its {name} is {number}, which is out of range")
    layer = Layer(kind, fields)
    if kind in (Kind.CONV, Kind.DENSE):
        layer.arrays = _weights_and_bias(cursor, fields)
    elif kind is Kind.MAXIMUM:
        layer.arrays = [cursor.floats()]
    elif kind is Kind.BINARY:
        layer.sources = [_side(cursor), _side(cursor)]
    return layer


def _is_in_range(kind: Kind, name: str, number: int) -> bool:
    if name == "op":
        return 0 <= number < len(schema.BINARY if kind is Kind.BINARY else schema.UNARY)
    if name in _CODE_COUNTS:
        return 0 <= number < _CODE_COUNTS[name]
    return number >= (0 if kind is Kind.MIRROR_PAD else 1)


def _weights_and_bias(cursor: _Cursor, fields: dict[str, int]) -> list[Array]:
    kernel = fields.get("kernel", 1)
    arrays = [cursor.floats(fields["outputs"], kernel, kernel, fields["inputs"])]
    if fields["has_bias"]:
        arrays.append(cursor.floats(fields["outputs"]))
    return arrays


def _side(cursor: _Cursor) -> int | float:
    is_scalar = cursor.integer()
    return float(cursor.floats()) if is_scalar else cursor.integer()


def _operand(cursor: _Cursor) -> Operand:
    length = cursor.integer()
    name = bytes(cursor.take(length)).decode(errors="surrogateescape")
    role = cursor.integer()
    type_code = cursor.integer()
    dims = tuple(cursor.integer() for _ in range(4))
    return Operand(name, role, dims, type_code)


def _headerless(data: memoryview) -> tuple[list[Layer], dict[int, Operand]]:
    """Nothing names the layout, so the one that adds up to the file's size is taken."""
    for implied in (_BEFORE_VERSION_1, _IN_2018):
        try:
            cursor = _Cursor(data)
            layers = [_layer(cursor, implied) for _ in range(cursor.integer())]
            cursor.finish()
        except NnccError:
            continue
        # The later kinds came after the header.
        if layers and all(layer.kind <= Kind.MIRROR_PAD for layer in layers):
            return layers, _chain(layers)
    raise ModelError("it has no FFmpeg header, and fits neither headerless layout; it is damaged, or not FFmpeg's")


def _chain(layers: list[Layer]) -> dict[int, Operand]:
    """Connects the layers in a row from x to y, and gives the operands between them."""
    dims = (1, _FREE, _FREE, _input_channels(layers))
    operands = {0: Operand("x", Role.INPUT, dims)}
    for index, layer in enumerate(layers):
        layer.sources = [index]
        layer.output = index + 1
        operands[layer.output] = Operand(f"layer{index}", Role.INTERMEDIATE, ())
    operands[len(layers)] = Operand("y", Role.OUTPUT, ())
    return operands


def _input_channels(layers: list[Layer]) -> int:
    """Worked back from the first convolution."""
    channels = _FREE
    for layer in reversed(layers):
        fields = layer.fields
        if layer.kind is Kind.CONV:
            channels = fields["inputs"]
        elif channels > 0 and layer.kind is Kind.DEPTH_TO_SPACE:
            channels *= fields["block"] ** 2
        elif channels > 0:
            channels -= fields["c_before"] + fields["c_after"]
    return channels
