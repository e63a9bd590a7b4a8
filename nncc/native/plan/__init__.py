"""A plan is the back end's IR: steps of kernel calls over buffers. `text` prints one, and `verifier` checks one."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from nncc.ir.graph import Value
from nncc.ir.types import Array
from nncc.native.codegen.kernel import Kernel
from nncc.native.views import Address, Buffer


class Call(NamedTuple):
    """For its step's work item `i`, runs the kernel on the `count` items from `i * stride` on."""

    kernel: Kernel
    arguments: Any
    """The kernel's own tuple of numbers, addresses and lists of either."""
    count: int = 1  # type: ignore[assignment]
    stride: int = 1

    def buffers(self) -> Iterator[Buffer]:
        for argument in self.arguments:
            if isinstance(argument, Address):
                yield argument.buffer
            elif isinstance(argument, list) and holds_addresses(argument):
                yield from (address.buffer for address in argument)


def holds_addresses(items: list[Any]) -> bool:
    return bool(items) and isinstance(items[0], Address)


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
    """The caller's arrays are numbered as its inputs and then its outputs are."""

    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    steps: list[Step]
    arena_bytes: int
    scratch_bytes: int
    threads: int
    lanes: int

    def constants(self) -> list[Array]:
        buffers = (buffer for step in self.steps for call in step.calls for buffer in call.buffers())
        return list({id(buffer.data): buffer.data for buffer in buffers if buffer.data is not None}.values())
