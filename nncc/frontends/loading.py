"""Hands a model to the frontend of its format, which is imported only then."""

import importlib
import io
from dataclasses import replace

from nncc.errors import InputError, ModelError, located
from nncc.files import Readable, read_bytes, read_text
from nncc.frontends.importing import Choices
from nncc.frontends.recognition import recognize
from nncc.interpreter import bounded_folding, fold
from nncc.ir.graph import Graph
from nncc.passes import infer_shapes
from nncc.passes.dead_code import select_outputs


@bounded_folding()
def load_model(source: object, weights: Readable | None, choices: Choices) -> Graph:
    format = recognize(source) if isinstance(source, Readable) else _format_of_object(source)
    model = source if isinstance(source, Readable) else "this model"
    if choices.signature is not None and format != "tflite":
        raise InputError(f"{model} has no signatures; --signature is only for a TFLite file")
    if isinstance(source, Readable) and format in ("caffe", "caffemodel"):
        _check_caffe_pair(source, format, weights)
        return _import("caffe", source, choices, weights)
    if weights is not None:
        raise InputError(f"{model} holds its own weights; --weights is only for a Caffe prototxt")
    if isinstance(source, Readable) and format in ("nncc", "text"):
        source = _read_ir(source, format)
    return _as_chosen(source, choices) if isinstance(source, Graph) else _import(format, source, choices)


def _format_of_object(source: object) -> str:
    if isinstance(source, Graph):
        return "nncc"
    if type(source).__name__ != "ModelProto":  # by name, so that onnx is not imported just to ask
        raise InputError(f"a model is a path, bytes, a Graph or an onnx.ModelProto, not a {type(source).__name__}")
    return "onnx"


def _as_chosen(graph: Graph, choices: Choices) -> Graph:
    if choices.outputs is not None:
        with located(graph.source):
            graph = select_outputs(graph, choices.outputs)
    return infer_shapes(graph, choices.input_shapes) if choices.input_shapes else graph


def _import(format: str, *arguments: object) -> Graph:
    graph: Graph = importlib.import_module(f"nncc.frontends.{format}").load(*arguments)
    return graph


def _read_ir(path: Readable, format: str) -> Graph:
    from nncc.ir.archive import read_archive
    from nncc.ir.text.parser import parse

    with located(path):
        if format == "nncc":
            graph = read_archive(io.BytesIO(read_bytes(path)), fold)
        else:
            graph = parse(read_text(path), fold=fold)
    return replace(graph, source=str(path))


def _check_caffe_pair(path: Readable, format: str, weights: Readable | None) -> None:
    weights_are_text = weights is not None and _is_prototxt(weights)
    if format == "caffemodel" and weights_are_text:
        raise ModelError(f"{path}: the two files are swapped; give {weights} as the model and this one as --weights")
    if format == "caffemodel":
        raise ModelError(f"{path}: this holds only weights; give the .prototxt as the model and this as --weights")
    if weights_are_text:
        raise ModelError(f"{weights}: this is a prototxt, which holds no weights; --weights takes the .caffemodel")


def _is_prototxt(path: Readable) -> bool:
    return recognize(path, otherwise="caffemodel") == "caffe"
