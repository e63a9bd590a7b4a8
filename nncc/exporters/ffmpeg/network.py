"""Collects FFmpeg's layers, and knows in which of their operands each value lies."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nncc.frontends.ffmpeg import schema
from nncc.frontends.ffmpeg.schema import FIELDS, Activation, Border, Kind, Layer
from nncc.ir.graph import Value
from nncc.ir.layouts import channels_last
from nncc.ir.ops import Binary
from nncc.ir.padding import Pads
from nncc.ir.types import Array

INPUT = 0
"""The operand that holds the frame. Operand n is the result of the n-th layer."""

CHANNELS_LAST = (0, 1, 2, 3)
"""The layout of a value whose axes are already in FFmpeg's order."""
CHANNELS_FIRST = channels_last(4)
"""The layout of a value whose axes are in the order of the IR's windows."""


@dataclass(frozen=True)
class Stored:
    """A value as an operand of the file."""

    operand: int
    layout: tuple[int, ...]
    """The value's axes that are the operand's batch, height, width and channels."""
    clamped: Pads | None = None
    """An edge pad, which only the convolution after it can make."""


@dataclass(frozen=True)
class Shuffled:
    """A value on the way through a chain of reshapes and transposes, which no operand holds."""

    root: Value
    cells: Array
    """For each of the value's elements, its flat index in the root."""


class Network:
    def __init__(self) -> None:
        self.layers: list[Layer] = []
        self.stored: dict[Value, Stored] = {}
        self.shuffled: dict[Value, Shuffled] = {}
        self._shared = {INPUT}
        """The operands that a reader may not change to suit itself."""

    def add(self, kind: Kind, sources: Sequence[int | float], *fields: int, arrays: Sequence[Array] = ()) -> int:
        """Gives the operand that holds the result. The fields are in the order of `FIELDS`."""
        output = len(self.layers) + 1
        named = dict(zip(FIELDS[kind], fields, strict=True))
        layer = Layer(kind, named, list(sources), output, list(arrays))
        self.layers.append(layer)
        return output

    def binary(self, op: Binary, *sides: int | float) -> int:
        """An int is an operand, and a float a number."""
        return self.add(Kind.BINARY, sides, schema.BINARY.index(op))

    def convolve(
        self, operand: int, weights: Array, bias: Array | None = None, dilation: int = 1, border: Border = Border.VALID
    ) -> int:
        outputs, kernel, _, inputs = weights.shape
        fields = dilation, border, Activation.NONE, inputs, outputs, kernel, bias is not None
        arrays = [weights] if bias is None else [weights, bias]
        return self.add(Kind.CONV, [operand], *fields, arrays=arrays)

    def mix_channels(self, operand: int, matrix: Array, bias: Array | None = None) -> int:
        weights = matrix[:, np.newaxis, np.newaxis]
        return self.convolve(operand, weights, bias)

    def share(self, value: Value) -> None:
        """Notes that a value has several readers. In a chain, they all read the operand of its root."""
        if value in self.shuffled:
            value = self.shuffled[value].root
        if value in self.stored:
            self._shared.add(self.stored[value].operand)

    def private_conv(self, operand: int) -> Layer | None:
        """The convolution that gives this operand, if it has one reader, which may therefore change it."""
        if operand in self._shared:
            return None
        layer = self.layers[operand - 1]
        return layer if layer.kind is Kind.CONV else None
