"""An object file for one plan: the kernels and the argument table that the JIT would run."""

import re
from collections.abc import Iterable, Mapping

import numpy as np

from nncc.errors import InputError, UnsupportedError, quoted
from nncc.ir.graph import Graph
from nncc.native.c_header import header_text
from nncc.native.codegen import llvm
from nncc.native.codegen.function import Function, module_text
from nncc.native.codegen.kernel import Kernel
from nncc.native.codegen.values import WORD, CodeValue, Pointer
from nncc.native.lowering.graph import lower
from nncc.native.lowering.memo import Memo
from nncc.native.plan import ALIGNMENT, FIRST_ARGUMENT_BASE, Plan, Step, aligned
from nncc.native.target import Target
from nncc.native.views import Buffer

_LARGEST_WEIGHTS = 2**31 - 2**24
"""The small code model reaches 2 GiB, of which this leaves 16 MiB to the rest of the program."""


def build_object(graph: Graph, name: str, target: Target) -> tuple[bytes, str]:
    """The object file's contents and the header's text. Only `NAME_run` is exported, so models link side by side."""
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise InputError(f"the name {quoted(name)} must be a C identifier, such as net")
    plan = lower(graph, target, threads=1, memo=Memo())
    functions = _kernel_functions(plan, target)
    data = _Data()
    arrays = len(graph.inputs) + len(graph.outputs)
    entry = _entry(f"{name}_run", arrays, plan, functions, data, target)
    code = module_text([*functions.values(), entry], exported=[entry])
    contents = llvm.compile_object("\n".join([*data.definitions(), code]), target)
    return contents, header_text(graph, name, target, plan.arena_bytes + plan.scratch_bytes)


class _Data:
    """The object's two constants: the calls' arguments, and the weights."""

    def __init__(self) -> None:
        self.table: list[int] = []
        self._weights = bytearray()
        self._places: dict[int, int] = {}

    def locate(self, buffer: Buffer) -> int:
        assert buffer.data is not None
        key = id(buffer.data)
        if key not in self._places:
            self._places[key] = len(self._weights)
            self._weights += buffer.data.tobytes().ljust(aligned(buffer.nbytes), b"\0")
            if len(self._weights) > _LARGEST_WEIGHTS:
                raise UnsupportedError("its weights are more than the 2 GiB that an ordinary program can link")
        return self._places[key]

    def definitions(self) -> list[str]:
        table = np.array(self.table, "<i8").tobytes()
        return [_constant("table", table), _constant("weights", self._weights)]


def _kernel_functions(plan: Plan, target: Target) -> dict[Kernel, Function]:
    kernels = dict.fromkeys(call.kernel for step in plan.steps for call in step.calls)
    return {kernel: kernel.function(f"nncc.kernel{number}", target) for number, kernel in enumerate(kernels)}


def _entry(
    symbol: str, arrays: int, plan: Plan, functions: Mapping[Kernel, Function], data: _Data, target: Target
) -> Function:
    """The exported function, which makes all the plan's calls on the calling thread."""
    array_names = [f"array{number}" for number in range(arrays)]
    f = Function(symbol, dict.fromkeys([*array_names, "arena"], "ptr"), target, "i32")
    arena = f.pointer("arena")
    bases = f.stack("ptr", FIRST_ARGUMENT_BASE + arrays)
    scratch = arena.to("i8") + plan.arena_bytes
    weights = Pointer(f, "i8", "@weights")
    starts = [scratch, arena, weights, *map(f.pointer, array_names)]
    for number, start in enumerate(starts):
        f.statement(f"store {start}, {bases + number}")
    arena[0] = f.word(0)
    for step in plan.steps:
        for item in _items(f, step):
            for call in step.calls:
                arguments = Pointer(f, WORD, "@table") + len(data.table)
                data.table += call.words(data.locate)
                for part in f.range(item * call.stride, item * call.stride + call.count):
                    f.call("void", functions[call.kernel].name, arguments, bases, scratch, part)
    f.leave(arena[0].convert("trunc", "i32"))
    return f


def _items(f: Function, step: Step) -> Iterable[CodeValue]:
    """Items that have calls of their own need no loop: those calls are simply made one after the other."""
    return [f.word(0)] if step.calls_per_item else f.range(step.items)


def _constant(name: str, contents: bytes | bytearray) -> str:
    escaped = "\\" + contents.hex("\\") if contents else ""
    return f'@{name} = internal constant [{len(contents)} x i8] c"{escaped}", align {ALIGNMENT}'
