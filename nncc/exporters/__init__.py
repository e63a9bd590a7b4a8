"""Writes graphs in other formats. What a format cannot express is refused, with all such layers in one message."""

import importlib
from pathlib import Path

from nncc.errors import InputError, located, quoted
from nncc.files import write_whole
from nncc.ir.archive import write_archive
from nncc.ir.graph import Graph
from nncc.passes.variables import without_variables

EXPORTERS = {
    ".onnx": "onnx",
    ".tflite": "tflite",
    ".model": "ffmpeg",
    ".armnn": "armnn",
    ".mlpackage": "coreml",
    ".mlmodel": "coreml",
}


def export(graph: Graph, path: Path, opset: int | None = None) -> None:
    suffix = check_suffix(path)
    if opset is not None and suffix != ".onnx":
        raise InputError(f"only an .onnx file has an opset, not {suffix}")
    if suffix == ".nncc":
        with write_whole(path) as file:
            write_archive(graph, file)
        return
    with located(graph.source):
        exporter = importlib.import_module(f"nncc.exporters.{EXPORTERS[suffix]}")
        exporter.save(without_variables(graph, f"a {suffix} file"), path, *([] if opset is None else [opset]))


def check_suffix(path: Path) -> str:
    suffix = path.suffix.lower()
    if suffix not in (".nncc", *EXPORTERS):
        raise InputError(f"{path}: cannot write {quoted(path.suffix)} files; use .nncc, {', '.join(EXPORTERS)}")
    return suffix
