"""The native back end: vector code for a processor, generated through LLVM.

`lowering` turns a graph into a `plan` of kernel calls, `kernels` generate their code with `codegen`, and `assemble`
makes an image of both, which `nncc.execution` runs.
"""

from nncc.native.compiler import Compiler
from nncc.native.lowering.support import supports

__all__ = ["Compiler", "supports"]
