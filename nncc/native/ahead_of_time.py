"""An object file for one plan: the walker, the kernels and the table that the JIT would run."""

import itertools
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from typing import BinaryIO

from nncc.errors import InputError, UnsupportedError, quoted
from nncc.execution import table as layout
from nncc.execution.image import Table
from nncc.ir.types import Array
from nncc.native.assemble import Encoding
from nncc.native.c_header import header_text
from nncc.native.codegen import llvm
from nncc.native.codegen.function import Function, module_text
from nncc.native.codegen.values import WORD, CodeValue, Pointer
from nncc.native.lowering.graph import lower
from nncc.native.lowering.memo import Memo
from nncc.native.numbers import typical
from nncc.native.plan import Plan, Sizes
from nncc.native.target import Target
from nncc.native.tracing.graph import Trace
from nncc.native.walker import Walker

_LARGEST_WEIGHTS = 2**31 - 2**24
"""The small code model reaches 2 GiB, of which this leaves 16 MiB to the rest of the program."""

_MARK = b"The weights of a model built by nncc follow.".ljust(layout.ALIGNMENT)
"""As text for LLVM, the weights would take many times their size. So it is given zeros, behind this mark."""


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise InputError(f"the name {quoted(name)} must be a C identifier, such as net")


def write_object(trace: Trace, name: str, target: Target, file: BinaryIO) -> str:
    """Gives the header's text. Only `NAME_run` is exported, so models link side by side.

    All the trace's sizes must be fixed, and it must have no host step.
    """
    with tempfile.TemporaryFile() as weights:
        # The packed weights wait on disk, while LLVM holds two copies of the object.
        text, header = _module(lower(trace, target, 1, Memo()), name, target, weights)
        contents = llvm.compile_object(text, target)
        start = contents.index(_MARK) + len(_MARK)
        end = start + weights.tell()
        file.write(contents[:start])
        weights.seek(0)
        shutil.copyfileobj(weights, file)
        file.write(contents[end:])
    return header


def _module(plan: Plan, name: str, target: Target, weights: BinaryIO) -> tuple[str, str]:
    """LLVM's text, and the header's."""
    encoding = Encoding(plan)
    table = encoding.table
    offsets, arena_bytes = _arena_offsets(plan, table)
    starts = _write_weights(table.constants, weights)
    functions = [kernel.function(f"nncc.kernel{number}", target) for number, kernel in enumerate(encoding.kernels)]
    walker = Walker().function("nncc.walk", target)
    entry = _entry(f"{name}_run", len(plan.inputs) + len(plan.outputs), table, offsets, walker)
    zeros = f"[{weights.tell()} x i8]"
    mark = f"[{len(_MARK)} x i8]"
    data = [
        _array("table", WORD, table.placed(starts).tolist()),
        _array("instructions", "i32", table.instructions.ravel().tolist()),
        _array("kernels", "ptr", [f'@"{function.name}"' for function in functions]),
        _constant("weights", f"{{{mark}, {zeros}}}", f'{{{mark} c"{_MARK.decode()}", {zeros} zeroinitializer}}'),
    ]
    return "\n".join([*data, module_text(entry, walker, *functions)]), header_text(plan, name, target, arena_bytes)


def _arena_offsets(plan: Plan, table: Table) -> tuple[dict[int, int], int]:
    """Where each base lies in the caller's one arena, behind any copy of the table, and the arena's size."""
    first = plan.steps[0]
    assert isinstance(first, Sizes)
    end = layout.aligned(table.words.nbytes if table.instructions.size else 1)
    offsets = {}
    for base, nbytes in first.needs:
        offsets[base] = end
        end += layout.aligned(typical(nbytes))
    return offsets, end


def _write_weights(constants: Sequence[Array], file: BinaryIO) -> list[int]:
    """Gives where each starts, counted from the mark."""
    sizes = [layout.aligned(constant.nbytes) for constant in constants]
    if sum(sizes) > _LARGEST_WEIGHTS:
        raise UnsupportedError("its weights are more than the 2 GiB that an ordinary program can link")
    for constant, size in zip(constants, sizes, strict=True):
        file.write(constant.data)
        file.write(bytes(size - constant.nbytes))
    return list(itertools.accumulate(sizes, initial=len(_MARK)))


def _entry(symbol: str, arrays: int, table: Table, offsets: Mapping[int, int], walker: Function) -> Function:
    """The exported function, which gives the walker a job for the calling thread alone."""
    array_names = [f"array{number}" for number in range(arrays)]
    f = Function(symbol, dict.fromkeys([*array_names, "arena"], "ptr"), walker.target, "i32")
    arena = f.pointer("arena")
    words = Pointer(f, WORD, "@table")
    if table.instructions.size:
        for index in f.range(len(table.words)):
            arena[index] = words[index]
        words = arena
    given: dict[int, CodeValue | Pointer] = {
        layout.TABLE: words,
        layout.INSTRUCTIONS: Pointer(f, "i32", "@instructions"),
        layout.KERNELS: Pointer(f, "ptr", "@kernels"),
        layout.THREADS: f.word(1),
        layout.BASES + layout.CONSTANT_BASE: Pointer(f, "i8", "@weights"),
    }
    given.update({layout.BASES + base: arena.to("i8") + offset for base, offset in offsets.items()})
    given.update(enumerate(map(f.pointer, array_names), layout.BASES + layout.FIRST_ARGUMENT_BASE))
    job = f.stack(WORD, layout.BASES + table.bases)
    for place in range(layout.BASES + table.bases):
        f.statement(f"store {given.get(place, f.word(0))}, {job + place}")
    for again in f.repeat():
        job[layout.FUEL] = f.word(1 << 62)
        status = CodeValue(f, WORD, f.call(WORD, walker.name, job, Pointer(f, WORD, "null")))
        again.value = status.equals(layout.GOING_ON) | status.equals(layout.MEMORY_NEEDED)
    f.leave((~status.equals(layout.FINISHED)).convert("zext", "i32"))
    return f


def _array(name: str, element: str, items: Sequence[object]) -> str:
    listed = ", ".join(f"{element} {item}" for item in items)
    return _constant(name, f"[{len(items)} x {element}]", f"[{listed}]")


def _constant(name: str, type: str, value: str) -> str:
    return f"@{name} = internal constant {type} {value}, align {layout.ALIGNMENT}"
