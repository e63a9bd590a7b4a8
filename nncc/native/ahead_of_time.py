"""An object file for one plan: the walker, the kernels and the table that the JIT would run."""

import itertools
import re
import shutil
import tempfile
from collections.abc import Sequence
from typing import BinaryIO

from nncc.errors import InputError, UnsupportedError, quoted
from nncc.execution import table as layout
from nncc.execution.image import Table
from nncc.ir.graph import Graph
from nncc.ir.types import Array
from nncc.native.assemble import encode
from nncc.native.c_header import header_text
from nncc.native.codegen import llvm
from nncc.native.codegen.function import Function, module_text
from nncc.native.codegen.values import WORD, CodeValue, Pointer
from nncc.native.lowering.graph import lower
from nncc.native.lowering.memo import Memo
from nncc.native.target import Target
from nncc.native.walker import Walker

_LARGEST_WEIGHTS = 2**31 - 2**24
"""The small code model reaches 2 GiB, of which this leaves 16 MiB to the rest of the program."""

_MARK = b"The weights of a model built by nncc follow.".ljust(layout.ALIGNMENT)
"""As text for LLVM, the weights would take many times their size. So it is given zeros, behind this mark."""


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise InputError(f"the name {quoted(name)} must be a C identifier, such as net")


def write_object(graph: Graph, name: str, target: Target, file: BinaryIO) -> str:
    """Gives the header's text. Only `NAME_run` is exported, so models link side by side."""
    with tempfile.TemporaryFile() as weights:
        # The packed weights wait on disk, while LLVM holds two copies of the object.
        text, arena_bytes = _module(graph, name, target, weights)
        contents = llvm.compile_object(text, target)
        start = contents.index(_MARK) + len(_MARK)
        end = start + weights.tell()
        file.write(contents[:start])
        weights.seek(0)
        shutil.copyfileobj(weights, file)
        file.write(contents[end:])
    return header_text(graph, name, target, arena_bytes)


def _module(graph: Graph, name: str, target: Target, weights: BinaryIO) -> tuple[str, int]:
    """LLVM's text, and the bytes of memory that a call needs."""
    table, kernels = encode(lower(graph, target, threads=1, memo=Memo()))
    starts = _write_weights(table.constants, weights)
    functions = [kernel.function(f"nncc.kernel{number}", target) for number, kernel in enumerate(kernels)]
    walker = Walker().function("nncc.walk", target)
    entry = _entry(f"{name}_run", len(graph.inputs) + len(graph.outputs), table, walker)
    zeros = f"[{weights.tell()} x i8]"
    mark = f"[{len(_MARK)} x i8]"
    data = [
        _array("table", WORD, table.placed(starts).tolist()),
        _array("kernels", "ptr", [f'@"{function.name}"' for function in functions]),
        _constant("weights", f"{{{mark}, {zeros}}}", f'{{{mark} c"{_MARK.decode()}", {zeros} zeroinitializer}}'),
    ]
    return "\n".join([*data, module_text(entry, walker, *functions)]), table.arena_bytes + table.scratch_bytes


def _write_weights(constants: Sequence[Array], file: BinaryIO) -> list[int]:
    """Gives where each starts, counted from the mark."""
    sizes = [layout.aligned(constant.nbytes) for constant in constants]
    if sum(sizes) > _LARGEST_WEIGHTS:
        raise UnsupportedError("its weights are more than the 2 GiB that an ordinary program can link")
    for constant, size in zip(constants, sizes, strict=True):
        file.write(constant.data)
        file.write(bytes(size - constant.nbytes))
    return list(itertools.accumulate(sizes, initial=len(_MARK)))


def _entry(symbol: str, arrays: int, table: Table, walker: Function) -> Function:
    """The exported function, which gives the walker a job for the calling thread alone."""
    array_names = [f"array{number}" for number in range(arrays)]
    f = Function(symbol, dict.fromkeys([*array_names, "arena"], "ptr"), walker.target, "i32")
    arena = f.pointer("arena")
    job: dict[int, CodeValue | Pointer] = {
        layout.TABLE: Pointer(f, WORD, "@table"),
        layout.KERNELS: Pointer(f, "ptr", "@kernels"),
        layout.FIRST_STEP: f.word(0),
        layout.END_STEP: f.word(table.steps),
        layout.THREADS: f.word(1),
        layout.SCRATCH: arena.to("i8") + table.arena_bytes,
        layout.SCRATCH_BYTES: f.word(table.scratch_bytes),
        layout.BASES + layout.SCRATCH_BASE: f.word(0),
        layout.BASES + layout.ARENA_BASE: arena,
        layout.BASES + layout.CONSTANT_BASE: Pointer(f, "i8", "@weights"),
    }
    job.update(enumerate(map(f.pointer, array_names), layout.BASES + layout.FIRST_ARGUMENT_BASE))
    words = f.stack(WORD, len(job))
    for place, word in job.items():
        f.statement(f"store {word}, {words + place}")
    arena[0] = f.word(0)
    f.call("void", walker.name, words, Pointer(f, WORD, "null"))
    f.leave(arena[0].convert("trunc", "i32"))
    return f


def _array(name: str, element: str, items: Sequence[object]) -> str:
    listed = ", ".join(f"{element} {item}" for item in items)
    return _constant(name, f"[{len(items)} x {element}]", f"[{listed}]")


def _constant(name: str, type: str, value: str) -> str:
    return f"@{name} = internal constant {type} {value}, align {layout.ALIGNMENT}"
