"""From a plan to the table that the walker walks, and to an image."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from nncc.execution import table as layout
from nncc.execution.image import Image, Label, Table
from nncc.ir.types import Array
from nncc.native.code import code_of
from nncc.native.codegen.kernel import Kernel
from nncc.native.plan import Plan, holds_addresses
from nncc.native.target import Target
from nncc.native.views import Address, Region
from nncc.native.walker import Walker, Worker


def assemble(plan: Plan, target: Target) -> Image:
    table, kernels = encode(plan)
    has_shared_steps = any(step.items > 1 for step in plan.steps)
    return Image(
        table=table,
        walker=code_of(Walker(), target),
        worker=code_of(Worker(), target),
        kernels=tuple(code_of(kernel, target) for kernel in kernels),
        labels=tuple(Label(step.layer, step.label, step.flops) for step in plan.steps),
        inputs=len(plan.inputs),
        outputs=tuple((value.tensor.sizes, value.dtype) for value in plan.outputs),
        threads=plan.threads if has_shared_steps else 1,
    )


def encode(plan: Plan) -> tuple[Table, list[Kernel]]:
    """The table, and the kernels in the order of the numbers that it gives them."""
    words: list[int] = []
    place = len(plan.steps) * layout.STEP_WORDS
    for step in plan.steps:
        words += [step.items, place, step.calls_per_item or len(step.calls), step.calls_per_item]
        place += len(step.calls) * layout.CALL_WORDS
    kernels: dict[Kernel, int] = {}
    arguments = _Arguments(start=place)
    for step in plan.steps:
        for call in step.calls:
            number = kernels.setdefault(call.kernel, len(kernels))
            words += [number, arguments.add(call.arguments), call.count, call.stride]
    table = Table(
        words=np.array(words + arguments.words, np.int64),
        constants=tuple(arguments.constants),
        references=np.array(arguments.references, np.int64).reshape(-1, 2),
        steps=len(plan.steps),
        arena_bytes=plan.arena_bytes,
        scratch_bytes=plan.scratch_bytes,
    )
    return table, list(kernels)


class _Arguments:
    """The last part of a table."""

    def __init__(self, start: int) -> None:
        self.words: list[int] = []
        self.constants: list[Array] = []
        self.references: list[tuple[int, int]] = []
        self._start = start
        self._numbers: dict[int, int] = {}

    def add(self, arguments: tuple[Any, ...]) -> int:
        """As `read_arguments` reads them: a list lies behind the rest, and its place stands for it. Gives theirs."""
        words = self.words
        first = len(words)
        words += [0] * len(arguments)
        for index, argument in enumerate(arguments, first):
            if isinstance(argument, int):
                words[index] = argument
                continue
            words[index] = len(words) - first
            if isinstance(argument, Address):
                self._add_addresses([argument])
            elif holds_addresses(argument):
                self._add_addresses(argument)
            else:
                words += argument
        return self._start + first

    def _add_addresses(self, addresses: Iterable[Address]) -> None:
        """Each is a base's number and an offset."""
        for buffer, offset in addresses:
            if buffer.region is Region.ARGUMENT:
                self.words += layout.FIRST_ARGUMENT_BASE + buffer.place, offset
            elif buffer.data is None:
                base = layout.ARENA_BASE if buffer.region is Region.ARENA else layout.SCRATCH_BASE
                self.words += base, buffer.place + offset
            else:
                self.words += layout.CONSTANT_BASE, offset
                self.references.append((self._start + len(self.words) - 1, self._number_of(buffer.data)))

    def _number_of(self, constant: Array) -> int:
        if id(constant) not in self._numbers:
            self._numbers[id(constant)] = len(self.constants)
            self.constants.append(constant)
        return self._numbers[id(constant)]
