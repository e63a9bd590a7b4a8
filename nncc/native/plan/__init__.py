"""A plan is the back end's IR: steps over buffers, for all the sizes that its guards admit.

`text` prints one, and `verifier` checks one at given numbers.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from nncc.execution.image import Carry, Growth, Purpose
from nncc.ir.graph import Graph, Value
from nncc.ir.types import Array
from nncc.native.codegen.kernel import Kernel
from nncc.native.numbers import Flag, Number, Variable
from nncc.native.views import Address, Buffer, View


class Call(NamedTuple):
    """For its step's work item `i`, runs the kernel on `length` of its `parts`, from the part `i * stride` on."""

    kernel: Kernel
    arguments: Any
    """The kernel's own tuple of numbers, addresses and lists of either."""
    parts: Number
    length: Number = 1
    stride: Number = 1

    def whole(self) -> "Call":
        """With all its parts in each work item."""
        return self._replace(length=self.parts, stride=0)

    def buffers(self) -> Iterator[Buffer]:
        for argument in self.arguments:
            if isinstance(argument, Address):
                yield argument.buffer
            elif isinstance(argument, list) and holds_addresses(argument):
                yield from (address.buffer for address in argument)


def holds_addresses(items: list[Any]) -> bool:
    return bool(items) and isinstance(items[0], Address)


@dataclass(slots=True)
class Run:
    """Work items that any threads may run in any order. The next step starts when all are done."""

    layer: str
    label: str
    items: Number
    calls: list[Call]
    cycles: Number
    """A rough guess."""
    flops: Number = 0
    item: Variable | None = None
    """The work item's number, if the calls' own numbers depend on it."""

    def buffers(self) -> Iterator[Buffer]:
        return (buffer for call in self.calls for buffer in call.buffers())


class Guard(NamedTuple):
    holds: Flag
    purpose: Purpose
    results: frozenset[str] = frozenset()
    """Of the nodes that made a guess."""


class Need(NamedTuple):
    """The memory at a base must have this size from now on. What a call has put there is kept."""

    base: int
    nbytes: Number


@dataclass(slots=True)
class Sizes:
    """Works out all the numbers that depend on what it learns, checks them, and asks for memory."""

    variables: list[Variable] = field(default_factory=list)
    loads: dict[Variable, Address] = field(default_factory=dict)
    """The variables that are read from an int64 in memory. A jump, a host step or the caller has set the others."""
    guards: dict[Guard, None] = field(default_factory=dict)
    needs: list[Need] = field(default_factory=list)
    outputs: list[View] = field(default_factory=list)
    """The caller's arrays that are made here."""

    def buffers(self) -> Iterator[Buffer]:
        return (address.buffer for address in self.loads.values())


@dataclass(slots=True)
class Jump:
    """Sets variables, all at once, and goes to the step `target` if the condition held."""

    condition: Flag
    target: int = 0
    assignments: dict[Variable, Number] = field(default_factory=dict)
    results: list[Buffer] = field(default_factory=list)
    """They are written by the steps that the jump may skip, but outlive those."""

    def buffers(self) -> Iterator[Buffer]:
        return iter(self.results)


Held: TypeAlias = View | Buffer
"""A bare buffer stands for what only the interpreter can read: a sequence, an optional, or a tensor of any rank."""


def buffer_of(held: Held) -> Buffer:
    return held.buffer if isinstance(held, View) else held


@dataclass(slots=True)
class Host:
    """Runs a graph in the interpreter. Each result becomes a base of its own."""

    graph: Graph
    operands: list[Held]
    results: list[tuple[Held, list[Variable]]]
    """Each with the variables that get its sizes."""
    spent: list[Buffer] = field(default_factory=list)
    """Results of earlier host steps that nothing reads any more."""

    def buffers(self) -> Iterator[Buffer]:
        yield from map(buffer_of, self.operands)
        yield from (buffer_of(result) for result, _ in self.results)


Step: TypeAlias = Run | Sizes | Jump | Host


@dataclass(slots=True)
class Cache:
    """An input and an output of a stream, whose arrays have room along an axis."""

    growth: Growth
    capacity: Variable
    """The input's."""
    length: Number = 0
    """How much of the output is in use."""


@dataclass(frozen=True)
class Plan:
    """The first step is a `Sizes`. The caller's arrays are numbered as its inputs and then its outputs are."""

    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    axes: dict[Variable, tuple[int, int]]
    """The variables that are the size of an input: its number, and the axis."""
    elements: dict[Variable, tuple[int, int]]
    """Those that are an element of a small input: its number, and the place."""
    steps: list[Step]
    bases: int
    threads: int
    lanes: int
    carried: tuple[Carry, ...] = ()
    caches: Sequence[Cache] = ()

    def constants(self) -> list[Array]:
        buffers = (buffer for step in self.steps for buffer in step.buffers())
        return list({id(buffer.data): buffer.data for buffer in buffers if buffer.data is not None}.values())
