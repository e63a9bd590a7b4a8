"""A plan is data: steps of kernel calls over buffers. The JIT and the object file both run one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from nncc.ir.dims import ceil_div
from nncc.native.codegen.kernel import Kernel
from nncc.native.views import Address, Buffer, Region

ALIGNMENT = 64
"""Bytes in a cache line, and in the widest vector."""

# A kernel finds memory through a table of base addresses. The caller's arrays follow these.
SCRATCH_BASE, ARENA_BASE, CONSTANT_BASE, FIRST_ARGUMENT_BASE = range(4)

LocateConstant = Callable[[Buffer], int]
"""Gives a constant's offset from the constants' base."""


class Call(NamedTuple):
    """For its step's work item `i`, runs the kernel on the `count` items from `i * stride` on."""

    kernel: Kernel
    arguments: tuple[Any, ...]
    count: int = 1  # type: ignore[assignment]
    stride: int = 1

    def buffers(self) -> Iterator[Buffer]:
        for argument in self.arguments:
            if isinstance(argument, Address):
                yield argument.buffer
            elif isinstance(argument, list) and holds_addresses(argument):
                yield from (address.buffer for address in argument)

    def words(self, locate_constant: LocateConstant) -> list[int]:
        """The arguments as `read_arguments` reads them: a list lies behind the rest, and its place stands for it."""
        words = [0] * len(self.arguments)
        for index, argument in enumerate(self.arguments):
            if isinstance(argument, int):
                words[index] = argument
                continue
            words[index] = len(words)
            if isinstance(argument, Address):
                words += _base_and_offset(argument, locate_constant)
            elif holds_addresses(argument):
                for address in argument:
                    words += _base_and_offset(address, locate_constant)
            else:
                words += argument
        return words


def holds_addresses(items: list[Any]) -> bool:
    return bool(items) and isinstance(items[0], Address)


def _base_and_offset(address: Address, locate_constant: LocateConstant) -> tuple[int, int]:
    buffer, offset = address
    if buffer.region is Region.ARGUMENT:
        return FIRST_ARGUMENT_BASE + buffer.place, offset
    if buffer.region is Region.CONSTANT:
        return CONSTANT_BASE, locate_constant(buffer) + offset
    base = ARENA_BASE if buffer.region is Region.ARENA else SCRATCH_BASE
    return base, buffer.place + offset


@dataclass(slots=True)
class Step:
    """Work items that any threads may run in any order. The next step starts when all are done."""

    layer: str
    label: str
    items: int
    calls: list[Call]
    flops: int = 0
    calls_per_item: int = 0
    """If not 0, each item has this many calls of its own. Otherwise every item makes all the calls."""


@dataclass(frozen=True)
class Plan:
    """The arena's first word is set if an index is out of range. Each thread's scratch follows the arena."""

    steps: list[Step]
    arena_bytes: int
    scratch_bytes: int
    threads: int


@dataclass(frozen=True)
class StepTime:
    layer: str
    kernel: str
    seconds: float
    flops: int
    """What the layer costs by its definition, whatever the kernel saves."""
    backend: str = "native"


def aligned(nbytes: int) -> int:
    return ceil_div(nbytes, ALIGNMENT) * ALIGNMENT
