"""A model's inputs and outputs, as ONNX Runtime spells them."""

from typing import Any, NamedTuple

import numpy as np

from nncc.description import DeclaredShape, Description
from nncc.runtime.header import FREE, Port

_RESPELT = {"float32": "float", "float64": "double", "sequence": "seq"}
"""The other names are ONNX Runtime's too."""


class NodeArg(NamedTuple):
    name: str
    type: str
    shape: DeclaredShape


def node_arg(port: Port, description: Description) -> NodeArg:
    shape = [] if port.containers else _shape(port.sizes, description.declared_shapes.get(port.name, []))
    return NodeArg(port.name, type_name(port.dtype, port.containers), shape)


def type_name(dtype: np.dtype[Any], containers: tuple[str, ...] = ()) -> str:
    words = [_RESPELT.get(word, word) for word in (*containers, "tensor", dtype.name)]
    return "(".join(words) + ")" * (len(words) - 1)


def _shape(sizes: tuple[int, ...] | None, declared: DeclaredShape) -> DeclaredShape:
    """A size that is known wins, and then the file's word for it. An unknown rank has no axes."""
    if sizes is None:
        return list(declared)
    words = declared if len(declared) == len(sizes) else [None] * len(sizes)
    return [word if size == FREE else size for size, word in zip(sizes, words, strict=True)]
