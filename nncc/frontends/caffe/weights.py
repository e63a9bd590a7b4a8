"""Gives each layer its parameters: stored, shared with another layer, filled, or placeholders if there is no file."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nncc.errors import ModelError, quoted
from nncc.frontends.caffe.caffemodel import Blob
from nncc.frontends.caffe.message import Message
from nncc.ir.builder import Builder
from nncc.ir.dims import Shape, describe, is_static
from nncc.ir.graph import Graph, Value
from nncc.ir.ops import Placeholder
from nncc.ir.types import FLOAT32, Array, TensorType

_AS_LATIN_1 = {0xDC00 + byte: byte for byte in range(128, 256)}
"""A stored name is the bytes of its prototxt. Those that are no UTF-8 were read as surrogates."""


@dataclass(frozen=True)
class Parameter:
    name: str
    shape: Shape
    filler: Message | None = None
    """Written out in the prototxt, or this layer's own default."""
    has_spare_axes: bool = False
    """Whether it may be stored with axes of size 1 anywhere."""


def filler_of(settings: Message, field: str, default: float | None = None) -> Message | None:
    if settings.has(field):
        filler: Message = settings.given[field]
        return filler
    return None if default is None else Message("Filler", value=default)


def fill(filler: Message | None, shape: Shape) -> Array | None:
    """A filler's values, unless they are random."""
    if not is_static(shape):
        return None
    TensorType(FLOAT32, shape).check_limits("a filled blob")
    if filler is None or filler.type == "constant":
        with np.errstate(over="ignore"):
            return np.full(shape, filler.value if filler else 0, FLOAT32)
    if filler.type != "bilinear" or len(shape) != 4 or shape[2] != shape[3]:
        return None
    return np.broadcast_to(_bilinear_kernel(shape[3]), shape).astype(FLOAT32)


def _bilinear_kernel(width: int) -> Array:
    factor = math.ceil(width / 2)
    # This is the centre in Caffe 1.0. Later versions have another, unless the width is 0 or 1 modulo 4.
    centre = (2 * factor - 1 - factor % 2) / (2 * factor)
    ramp = 1 - np.abs(np.arange(width) / factor - centre)
    return np.outer(ramp, ramp)


class Weights:
    def __init__(self, layers: Sequence[Message], stored: Sequence[tuple[str, list[Blob]]] | None, source: str) -> None:
        self._has_file = stored is not None
        self._source = source
        self._stored = {layer: list(map(_inline_blob, layer.blobs)) for layer in layers if layer.blobs}
        self._shared: dict[str, Blob] = {}
        # Names may repeat, and Caffe gives a stored layer to the first layer of its name.
        first_named = {layer.name.translate(_AS_LATIN_1): layer for layer in reversed(layers)}
        for name, blobs in stored or ():
            if layer := first_named.get(name.translate(_AS_LATIN_1)):
                self._store(layer, blobs)

    def count(self, layer: Message) -> int:
        return len(self._stored.get(layer, ()))

    def take(self, b: Builder, layer: Message, parameters: Sequence[Parameter]) -> list[Value]:
        if any(0 in parameter.shape for parameter in parameters):
            raise ModelError(f"its weights would have shape {describe(parameters[0].shape)}; is num_output missing?")
        specs = layer.param + [Message("Param")] * len(parameters)
        blobs = self._blobs(layer, specs[: len(parameters)])
        arrays = []
        for blob, parameter, spec in zip(blobs, parameters, specs, strict=False):
            if blob is None:
                arrays.append(fill(parameter.filler, parameter.shape))
            else:
                arrays.append(self._fitted(blob, parameter, spec))
        # Caffe would run a layer that the file lacks on zeros or noise. Only a stated, fixed filler means that.
        filler = parameters[0].filler
        is_stated = blobs[0] is not None or filler is not None
        is_known = is_stated and all(array is not None for array in arrays)
        is_final = self._has_file or layer in self._stored or _frozen(filler)
        if not (is_known and is_final):
            arrays = [None] * len(parameters)
        return [
            self._value(b, f"{layer.name}.{parameter.name}", array, parameter.shape)
            for parameter, array in zip(parameters, arrays, strict=True)
        ]

    def check_complete(self, graph: Graph) -> None:
        missing = dict.fromkeys(node.place.name for node in graph.nodes if node.op.lacks_values)
        if missing and self._has_file:
            raise ModelError(
                f"{self._source} holds no weights for the layers {', '.join(map(quoted, missing))};"
                " the layers were renamed, or the weights belong to another net"
            )

    def _store(self, layer: Message, blobs: list[Blob]) -> None:
        self._stored[layer] = blobs
        for spec, blob in zip(layer.param, blobs, strict=False):
            if spec.name:
                self._shared[spec.name] = blob

    def _blobs(self, layer: Message, specs: Sequence[Message]) -> list[Blob | None]:
        """For each parameter, the blob that is shared under its name, or else the layer's own."""
        own: Sequence[Blob | None] = self._stored.get(layer, [None] * len(specs))
        if len(own) != len(specs):
            raise ModelError(f"it needs {len(specs)} blobs, but {self._source} holds {len(own)} for it")
        return [self._shared.get(spec.name, blob) for spec, blob in zip(specs, own, strict=True)]

    def _fitted(self, blob: Blob, parameter: Parameter, spec: Message) -> Array:
        array = blob.shaped(parameter.shape)
        if array is None and parameter.has_spare_axes:
            array = Blob((math.prod(blob.shape),), blob.values, legacy=False).shaped(parameter.shape)
        permissive = spec.name and spec.share_mode == "PERMISSIVE"
        if array is None and permissive and is_static(parameter.shape):
            array = Blob(parameter.shape, blob.values, legacy=False).shaped(parameter.shape)
        if array is None:
            raise ModelError(
                f"it needs weights of shape {describe(parameter.shape)}, but {self._source} holds"
                f" {describe(blob.shape)}; they were saved for other settings or another input size"
            )
        return array

    @staticmethod
    def _value(b: Builder, stem: str, array: Array | None, shape: Shape) -> Value:
        if array is not None:
            return b.constant(array, name=b.fresh_name(stem))
        placeholder = b.apply(Placeholder(TensorType(FLOAT32, shape)))
        return b.named(placeholder, b.fresh_name(stem))


def _frozen(filler: Message | None) -> bool:
    """With no weights file, a constant filler is only where training began. A bilinear one is usually kept."""
    return filler is not None and filler.type == "bilinear"


def _inline_blob(blob: Message) -> Blob:
    values = np.array(blob.double_data or blob.data)
    if blob.has("num", "channels", "height", "width"):
        shape = (blob.num, blob.channels, blob.height, blob.width)
        return Blob(shape, values, legacy=True)
    return Blob(tuple(blob.shape.dim), values, legacy=False)
