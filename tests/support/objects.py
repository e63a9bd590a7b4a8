"""Object files, linked with no library and run."""

import ctypes
import math
import re

import numpy as np

import nncc
from nncc.execution.memory import aligned_zeros
from tests.support.graphs import ROOT
from tests.support.programs import execute, program

BAD_DATA, BAD_SIZE, SMALL_ARENA = 1, 2, 3
_FENCE = 4096

_BARE_PROGRAM = """
#include "net.h"
static _Alignas(64) char arena[NET_ARENA_BYTES], input[INPUT_BYTES], output[OUTPUT_BYTES];

static char stack[12288];

static long host(long operation, const void *arguments) {
    register long r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = arguments;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

enum { OPEN = 1, WRITE = 5, READ = 6, EXIT = 0x20 };

void _start(void) {
    *(volatile long *)0xE000ED88 |= 15 << 20; /* turns the FPU on */
    host(READ, (long[]){host(OPEN, (long[]){(long)"x", 1, 1}), (long)input, INPUT_BYTES});
    int status = net_run((void *)input, (void *)output, arena);
    host(WRITE, (long[]){host(OPEN, (long[]){(long)"y", 5, 1}), (long)output, OUTPUT_BYTES});
    host(EXIT, (long[]){0x20026, status});
}

__attribute__((section(".vectors"))) void *const vectors[] = {stack + sizeof stack, _start};
"""
_BARE_OPTIONS = "-O1 -mcpu=cortex-m4 -ffreestanding -nostdlib -Wl,--section-start=.vectors=0,-Tbss=0x20000000"


def on_device(source, target, x, output_bytes, folder, float_abi="hard"):
    """The bytes that a model of one input and one output gives under qemu or Node."""
    built = nncc.build(source, folder, target=target)
    if target == "wasm32":
        linked = folder / "net.wasm"
        execute(program("wasm-ld"), "--no-entry", "--export=net_run", "--export=__heap_base", built[0], "-o", linked)
        command = program("node"), ROOT / "examples/wasm/run.mjs", linked, built.footprint.arena_bytes, output_bytes
        return execute(*command, input=x.tobytes())
    (folder / "main.c").write_text(_BARE_PROGRAM)
    (folder / "x").write_bytes(x.tobytes())
    options = f"{_BARE_OPTIONS} -mfloat-abi={float_abi} -DINPUT_BYTES={x.nbytes} -DOUTPUT_BYTES={output_bytes}"
    execute(program("arm-none-eabi-gcc"), *options.split(), "main.c", built[0], "-o", "main", cwd=folder)
    board = "-M mps2-an386 -display none -serial none -monitor none -nic none -semihosting -kernel main"
    execute(program("qemu-system-arm"), *board.split(), cwd=folder)
    return (folder / "y").read_bytes()


def address(array):
    return ctypes.c_void_p(array.ctypes.data)


class Sized:
    """Calls `net_measure` and `net_run_sized`, and gives the outputs or else the status."""

    def __init__(self, graph, folder, **options):
        code, header = nncc.build(graph, folder, **options)
        execute(program("cc"), "-Wall", "-Werror", "-fsyntax-only", "-xc", header)
        execute(program("cc"), "-shared", "-nostdlib", "-Wl,-z,defs", code, "-o", folder / "net.so")
        self.graph, self.header, self.library = graph, header.read_text(), ctypes.CDLL(str(folder / "net.so"))
        self.ranks = list(map(int, re.findall(r"OUTPUT\d+_RANK (\d+)", self.header)))

    def measure(self, *shapes):
        words = np.array(
            [*(size for shape in shapes for size in shape or [0]), *[0] * sum(r or 1 for r in self.ranks), 0]
        )
        return self.library.net_measure(address(words)), words

    def __call__(self, feeds, missing_bytes=0, run=None):
        inputs = [np.asarray(feeds[value.name], order="C") for value in self.graph.inputs]
        status, words = self.measure(*(array.shape for array in inputs))
        if status:
            return status
        ends = np.cumsum([sum(array.ndim or 1 for array in inputs), *(rank or 1 for rank in self.ranks)])
        shapes = [words[start : start + rank] for start, rank in zip(ends, self.ranks, strict=False)]
        sizes = [
            math.prod(shape) * value.dtype.itemsize for shape, value in zip(shapes, self.graph.outputs, strict=True)
        ]
        rooms = [aligned_zeros(int(size) + _FENCE) for size in (*sizes, words[-1])]
        for room in rooms:
            room[:] = 255
        arguments = *map(address, (words, *inputs, *rooms)), ctypes.c_size_t(int(words[-1]) - missing_bytes)
        status = (run or self.library.net_run_sized)(*arguments)
        assert all((room[-_FENCE:] == 255).all() for room in rooms)
        results = zip(self.graph.outputs, shapes, rooms, strict=False)
        return status or {value.name: np.ndarray(shape, value.dtype, room) for value, shape, room in results}
