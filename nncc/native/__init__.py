"""The native back end: vector code for a processor, generated through LLVM.

`lowering` turns a graph into a plan of kernel calls, `kernels` generate their code with `codegen`, and `execution`
runs the plan in this process.
"""

import importlib
from typing import TYPE_CHECKING, Any

from nncc.native.lowering.support import supports
from nncc.native.plan import StepTime

if TYPE_CHECKING:
    from nncc.native.compiler import Compiler

__all__ = ["Compiler", "StepTime", "supports"]


def __getattr__(name: str) -> Any:
    """`Compiler` brings in LLVM and every kernel, which a command that compiles nothing should not wait for."""
    if name != "Compiler":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module("nncc.native.compiler").Compiler
