"""Reads a model file and builds its graph."""

from pathlib import Path

from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, ValueInfoProto

from nncc.description import DeclaredShape, Description
from nncc.errors import ModelError, located, quoted
from nncc.files import Readable, read_range
from nncc.frontends import wire
from nncc.frontends.importing import Choices, Importing
from nncc.frontends.onnx.library import Library
from nncc.frontends.onnx.main_scope import MainScope
from nncc.frontends.onnx.scope import defined_names, initializer_names
from nncc.frontends.onnx.tensors import Tensors, text, type_of
from nncc.ir.graph import Graph
from nncc.ir.types import Type

# The numbers of the fields that lead from a model to the bytes of a weight.
_GRAPH = 7
_INITIALIZER = 5
_RAW_DATA = 9

_LARGE_BYTES = 1 << 16
"""A message up to this size is left whole to the protobuf library, which copies it."""


def load(source: Readable | ModelProto, choices: Choices) -> Graph:
    file = source if isinstance(source, Readable) else None
    with located(file):
        model, held_back = _read(source) if isinstance(source, Readable) else (source, {})
        if not model.HasField("graph"):
            raise ModelError("it holds no graph, so it is not a whole ONNX model")
        library = Library(model, Tensors(file if isinstance(file, Path) else None, held_back))
        b = Importing(choices, defined_names(model.graph))
        inputs = b.declare_inputs(_declared_inputs(model.graph))
        results = MainScope(b, library, inputs).run_graph(model.graph)
        names = [text(value.name) for value in model.graph.output]
        outputs = dict(zip(names, results, strict=True))
        b.forget_unneeded_refusals(outputs.values())
        return b.graph(outputs, str(file or ""), _description(model))


def _description(model: ModelProto) -> Description:
    graph = model.graph
    constants = initializer_names(graph)
    inputs = [value for value in graph.input if text(value.name) not in constants]
    return Description(
        metadata={text(entry.key): text(entry.value) for entry in model.metadata_props},
        declared_shapes={text(value.name): _declared_shape(value) for value in (*graph.output, *inputs)},
        producer=text(model.producer_name),
        domain=text(model.domain),
        version=model.model_version if model.HasField("model_version") else None,
        notes=text(model.doc_string),
        graph_name=text(graph.name),
        graph_notes=text(graph.doc_string),
    )


def _declared_shape(value: ValueInfoProto) -> DeclaredShape:
    return [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else text(dim.dim_param) or None
        for dim in value.type.tensor_type.shape.dim
    ]


def _declared_inputs(graph: GraphProto) -> dict[str, Type]:
    """Older files list their initializers among the inputs too. Those count as constants."""
    constants = initializer_names(graph)
    declared = {}
    for value in graph.input:
        name = text(value.name)
        if name in constants:
            continue
        with located(f"input {quoted(name)}"):
            if not name or name in declared:
                raise ModelError("its name is empty or declared twice")
            declared[name] = type_of(value.type, name)
    return declared


def _read(path: Readable) -> tuple[ModelProto, dict[int, memoryview]]:
    """The model without its large weights, and those by their place among the initializers."""
    held_back: dict[int, memoryview] = {}
    count = 0

    def slimmed(data: memoryview, route: tuple[int, ...]) -> bytes:
        nonlocal count
        parts = []
        for number, kind, body in wire.fields(data):
            if kind != wire.BYTES or number != route[0]:
                parts.append(wire.encoded(number, kind, body))
            elif number == _RAW_DATA:
                held_back[count - 1] = body
            else:
                if number == _INITIALIZER:
                    count += 1
                kept = slimmed(body, route[1:]) if len(body) > _LARGE_BYTES else body
                parts.append(wire.encoded(number, kind, kept))
        return b"".join(parts)

    try:
        slim = slimmed(read_range(path), (_GRAPH, _INITIALIZER, _RAW_DATA))
        return ModelProto.FromString(slim), held_back
    except (DecodeError, UnicodeDecodeError):
        raise wire.damaged() from None
