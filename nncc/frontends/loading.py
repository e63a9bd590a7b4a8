"""Hands a model to the frontend of its format, which is imported only then."""

import importlib
import io
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from nncc.errors import InputError, ModelError, located
from nncc.files import FilePath, as_path, read_bytes, read_text
from nncc.frontends.recognition import recognize
from nncc.interpreter import bounded_folding, fold
from nncc.ir.graph import Graph
from nncc.ir.input_shapes import InputShapes
from nncc.passes import infer_shapes


@bounded_folding()
def load_model(source: object, weights: FilePath | None, input_shapes: InputShapes | None) -> Graph:
    if not isinstance(source, str | os.PathLike):
        _refuse_weights(weights, "this model")
        return _load_object(source, input_shapes)
    path = as_path(source)
    format = recognize(path)
    if format in ("caffe", "caffemodel"):
        weights_path = _caffe_weights(path, format, weights)
        return _import("caffe", path, weights=weights_path, input_shapes=input_shapes)
    _refuse_weights(weights, path)
    if format in ("nncc", "text"):
        return _load_object(_read_ir(path, format), input_shapes)
    return _import(format, path, input_shapes=input_shapes)


def _load_object(source: object, input_shapes: InputShapes | None) -> Graph:
    if isinstance(source, Graph):
        return infer_shapes(source, input_shapes) if input_shapes else source
    if type(source).__name__ != "ModelProto":  # by name, so that onnx is not imported just to ask
        raise InputError(f"a model is a path, a Graph or an onnx.ModelProto, not a {type(source).__name__}")
    return _import("onnx", source, input_shapes=input_shapes)


def _import(format: str, source: Any, **options: Any) -> Graph:
    graph: Graph = importlib.import_module(f"nncc.frontends.{format}").load(source, **options)
    return graph


def _read_ir(path: Path, format: str) -> Graph:
    from nncc.ir.archive import read_archive
    from nncc.ir.text.parser import parse

    with located(path):
        if format == "nncc":
            graph = read_archive(io.BytesIO(read_bytes(path)), fold)
        else:
            graph = parse(read_text(path), fold=fold)
    return replace(graph, source=str(path))


def _caffe_weights(path: Path, format: str, weights: FilePath | None) -> Path | None:
    weights_path = None if weights is None else as_path(weights)
    weights_are_text = weights_path is not None and _is_prototxt(weights_path)
    if format == "caffemodel" and weights_are_text:
        raise ModelError(f"{path}: the two files are swapped; give {weights} as the model and this one as --weights")
    if format == "caffemodel":
        raise ModelError(f"{path}: this holds only weights; give the .prototxt as the model and this as --weights")
    if weights_are_text:
        raise ModelError(f"{weights}: this is a prototxt, which holds no weights; --weights takes the .caffemodel")
    return weights_path


def _is_prototxt(path: Path) -> bool:
    return recognize(path, otherwise="caffemodel") == "caffe"


def _refuse_weights(weights: FilePath | None, model: object) -> None:
    if weights is not None:
        raise InputError(f"{model} holds its own weights; --weights is only for a Caffe prototxt")
