"""Hands a model to the frontend of its format, which is imported only then."""

import importlib
import io
from dataclasses import replace
from typing import Any

from nncc.errors import InputError, ModelError, located
from nncc.files import Readable, read_bytes, read_text
from nncc.frontends.recognition import recognize
from nncc.interpreter import bounded_folding, fold
from nncc.ir.graph import Graph
from nncc.ir.input_shapes import InputShapes
from nncc.passes import infer_shapes


@bounded_folding()
def load_model(source: object, weights: Readable | None, input_shapes: InputShapes | None) -> Graph:
    if not isinstance(source, Readable):
        _refuse_weights(weights, "this model")
        return _load_object(source, input_shapes)
    format = recognize(source)
    if format in ("caffe", "caffemodel"):
        _check_caffe_pair(source, format, weights)
        return _import("caffe", source, weights=weights, input_shapes=input_shapes)
    _refuse_weights(weights, source)
    if format in ("nncc", "text"):
        return _load_object(_read_ir(source, format), input_shapes)
    return _import(format, source, input_shapes=input_shapes)


def _load_object(source: object, input_shapes: InputShapes | None) -> Graph:
    if isinstance(source, Graph):
        return infer_shapes(source, input_shapes) if input_shapes else source
    if type(source).__name__ != "ModelProto":  # by name, so that onnx is not imported just to ask
        raise InputError(f"a model is a path, bytes, a Graph or an onnx.ModelProto, not a {type(source).__name__}")
    return _import("onnx", source, input_shapes=input_shapes)


def _import(format: str, source: Any, **options: Any) -> Graph:
    graph: Graph = importlib.import_module(f"nncc.frontends.{format}").load(source, **options)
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


def _refuse_weights(weights: Readable | None, model: object) -> None:
    if weights is not None:
        raise InputError(f"{model} holds its own weights; --weights is only for a Caffe prototxt")
