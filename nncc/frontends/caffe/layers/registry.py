"""The table of layer types. An importer takes the builder, the layer, and one argument for each bottom."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from nncc.errors import ModelError
from nncc.frontends.caffe.message import Message
from nncc.frontends.caffe.weights import Parameter, Weights
from nncc.ir.builder import Builder
from nncc.ir.graph import Value


class Layer:
    """A layer's fields, as attributes, and its parameters."""

    def __init__(self, builder: Builder, message: Message, weights: Weights) -> None:
        self._builder = builder
        self._message = message
        self._weights = weights

    def __getattr__(self, name: str) -> Any:
        return getattr(self._message, name)

    @property
    def stored_blobs(self) -> int:
        return self._weights.count(self._message)

    def parameters(self, *parameters: Parameter | None) -> list[Value]:
        wanted = [parameter for parameter in parameters if parameter]
        return self._weights.take(self._builder, self._message, wanted) if wanted else []


LAYERS: dict[str, Callable[[Builder, Layer, Sequence[Value]], Sequence[Value]]] = {}

Importer = TypeVar("Importer", bound=Callable[..., Value | Sequence[Value]])


def importer_name(layer: Message) -> str:
    """A Python layer goes by its class."""
    settings = layer.python_param
    return f"Python {settings.module}.{settings.layer}" if layer.type == "Python" else str(layer.type)


def imports(*types: str) -> Callable[[Importer], Importer]:
    def register(importer: Importer) -> Importer:
        signature = inspect.signature(importer)

        def run(b: Builder, layer: Layer, bottoms: Sequence[Value]) -> Sequence[Value]:
            try:
                signature.bind(b, layer, *bottoms)
            except TypeError:
                raise ModelError(f"it cannot take {len(bottoms)} bottoms") from None
            tops = importer(b, layer, *bottoms)
            return [tops] if isinstance(tops, Value) else tops

        LAYERS.update(dict.fromkeys(types, run))
        return importer

    return register
