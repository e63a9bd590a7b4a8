"""nncc, a neural-network compiler. Everything public is listed here, and imported when it is first used."""

import importlib
from typing import TYPE_CHECKING, Any

from nncc.errors import InputError, ModelError, NnccError, NnccWarning, ShapeError, UnsupportedError

if TYPE_CHECKING:
    from nncc.api import compile, load, save
    from nncc.ir.graph import Graph
    from nncc.jobs.building import build
    from nncc.jobs.conversion import convert
    from nncc.jobs.folders import run_folder
    from nncc.jobs.quantizing import quantize
    from nncc.jobs.questions import diff, inspect
    from nncc.runtime import Model

__version__ = "0.2.0"
__all__ = [
    "Graph",
    "InputError",
    "Model",
    "ModelError",
    "NnccError",
    "NnccWarning",
    "ShapeError",
    "UnsupportedError",
    "build",
    "compile",
    "convert",
    "diff",
    "inspect",
    "load",
    "quantize",
    "run_folder",
    "save",
]

_HOMES = {
    "Graph": "ir.graph",
    "Model": "runtime",
    "build": "jobs.building",
    "compile": "api",
    "convert": "jobs.conversion",
    "diff": "jobs.questions",
    "inspect": "jobs.questions",
    "load": "api",
    "quantize": "jobs.quantizing",
    "run_folder": "jobs.folders",
    "save": "api",
}


def __getattr__(name: str) -> Any:
    if name in ("onnx_backend", "onnxruntime"):
        return importlib.import_module(f"nncc.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'nncc' has no attribute {name!r}")
    return getattr(importlib.import_module(f"nncc.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
