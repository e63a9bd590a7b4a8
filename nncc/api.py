"""`load`, `compile` and `save`. Each imports its work only when it is needed, so a start from the cache is light."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from nncc.errors import InputError
from nncc.files import Contents, FilePath, Readable, as_file, as_path
from nncc.runtime import Model
from nncc.runtime.blueprint import Request

if TYPE_CHECKING:
    from nncc.ir.graph import Graph
    from nncc.ir.input_shapes import InputShapes

Source: TypeAlias = FilePath | Any
"""A model's path or bytes, a `Graph`, or an `onnx.ModelProto`."""


def load(
    source: Source,
    *,
    weights: FilePath | Contents | None = None,
    input_shapes: InputShapes | None = None,
    outputs: Sequence[str] | None = None,
    signature: str | None = None,
) -> Graph:
    """Imports a model and infers its shapes and pads. `input_shapes` overrides even the sizes that it fixes.

    `outputs` names any of its values, and cuts it there before anything is refused.
    """
    return load_with(source, weights, input_shapes, outputs, signature, keeps_gaps=False)


def load_with(
    source: Source,
    weights: FilePath | Contents | Readable | None,
    input_shapes: InputShapes | None,
    outputs: Sequence[str] | None,
    signature: str | None,
    *,
    keeps_gaps: bool,
) -> Graph:
    from nncc.frontends.importing import Choices
    from nncc.frontends.loading import load_model

    return load_model(*_files(source, weights), Choices(input_shapes, _listed(outputs), signature, keeps_gaps))


def compile(
    source: Source,
    *,
    weights: FilePath | Contents | None = None,
    input_shapes: InputShapes | None = None,
    outputs: Sequence[str] | None = None,
    backend: str = "native",
    threads: int | None = None,
    optimize: bool = True,
    precision: str = "f32",
    signature: str | None = None,
) -> Model:
    """A model that is ready to run."""
    model, weights_file = _files(source, weights)
    options = input_shapes, _listed(outputs), signature
    loader = functools.partial(load_with, model, weights_file, *options, keeps_gaps=False)
    if not isinstance(model, Readable):
        return Model(loader(), backend, threads, optimize, precision)
    files = [model] if weights_file is None else [model, weights_file]
    return Model(Request(loader, files, options), backend, threads, optimize, precision)


def save(graph: Graph, path: FilePath, *, opset: int | None = None, layout: str | None = None) -> None:
    """Writes the graph, whole or not at all, in the format that the suffix names."""
    from nncc.exporters import export
    from nncc.exporters.channels import in_layout
    from nncc.ir.graph import Graph

    if not isinstance(graph, Graph):
        raise InputError(f"save takes a graph from nncc.load, not a {type(graph).__name__}")
    export(in_layout(graph, layout), as_path(path), opset)


def _files(source: Source, weights: FilePath | Contents | Readable | None) -> tuple[object, Readable | None]:
    """A source that is no file stays as it is."""
    model = as_file(source) if isinstance(source, str | os.PathLike | Contents) else source
    return model, None if weights is None else as_file(weights)


def _listed(names: Sequence[str] | None) -> list[str] | None:
    if names is None:
        return None
    return [names] if isinstance(names, str) else list(names)
