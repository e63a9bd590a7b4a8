"""`load`, `compile` and `save`. Each imports its work only when it is needed, so a start from the cache is light."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from nncc.errors import InputError, located
from nncc.files import FilePath, as_path
from nncc.runtime import Model
from nncc.runtime.blueprint import Request

if TYPE_CHECKING:
    from nncc.ir.graph import Graph
    from nncc.ir.input_shapes import InputShapes

Source: TypeAlias = FilePath | Any
"""A model's path, a `Graph`, or an `onnx.ModelProto`."""


def load(source: Source, *, weights: FilePath | None = None, input_shapes: InputShapes | None = None) -> Graph:
    """Imports a model and infers its shapes and pads. `input_shapes` overrides even the sizes that it fixes."""
    from nncc.frontends.loading import load_model

    return load_model(source, weights, input_shapes)


def compile(
    source: Source,
    *,
    weights: FilePath | None = None,
    input_shapes: InputShapes | None = None,
    outputs: Sequence[str] | None = None,
    backend: str = "native",
    threads: int | None = None,
    optimize: bool = True,
    precision: str = "f32",
) -> Model:
    """A model that is ready to run. `outputs` names any values of the source model."""
    if isinstance(outputs, str):
        outputs = [outputs]
    names = None if outputs is None else list(outputs)

    def chosen_part() -> Graph:
        from nncc.passes.dead_code import select_outputs

        graph = load(source, weights=weights, input_shapes=input_shapes)
        with located(graph.source):
            return graph if names is None else select_outputs(graph, names)

    if not isinstance(source, str | os.PathLike):
        return Model(chosen_part(), backend, threads, optimize, precision)
    paths = [as_path(path) for path in (source, weights) if path is not None]
    return Model(Request(chosen_part, paths, options=(input_shapes, names)), backend, threads, optimize, precision)


def save(graph: Graph, path: FilePath, *, opset: int | None = None) -> None:
    """Writes the graph, whole or not at all, in the format that the suffix names."""
    from nncc.exporters import export
    from nncc.ir.graph import Graph

    if not isinstance(graph, Graph):
        raise InputError(f"save takes a graph from nncc.load, not a {type(graph).__name__}")
    export(graph, as_path(path), opset)
