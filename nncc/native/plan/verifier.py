"""Checks what generated code takes on trust. A fault here is nncc's own, so it is no `NnccError`."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from nncc.execution.table import ALIGNMENT
from nncc.ir.types import Array
from nncc.native.plan import Call, Plan, Step
from nncc.native.plan.reaches import Reach, reaches
from nncc.native.views import Buffer, Region


class PlanError(Exception):
    """A plan would touch memory that is not its own, or that holds nothing yet."""


def verify(plan: Plan) -> None:
    """Every access lies in its buffer, nothing is read before it is written, and live buffers do not overlap."""
    memory = _Memory(plan)
    for step in plan.steps:
        try:
            for calls in _calls_of_each_item(step):
                memory.forget_scratch()
                _check_apart(_buffers(calls, Region.SCRATCH), range(plan.scratch_bytes))
                for call in calls:
                    _check_call(plan, step, call, memory)
        except PlanError as error:
            raise PlanError(f"{step.label} of {step.layer!r}: {error}") from None
    for live in _live_buffers(plan.steps):
        _check_apart(live, range(ALIGNMENT, plan.arena_bytes))
    memory.check_outputs()


def _calls_of_each_item(step: Step) -> list[list[Call]]:
    """Items that all make the same calls are looked at together."""
    count = step.calls_per_item
    if not count:
        return [step.calls]
    if len(step.calls) != count * step.items:
        raise PlanError(f"{len(step.calls)} calls are not {count} for each of {step.items} items")
    return [step.calls[start : start + count] for start in range(0, len(step.calls), count)]


def _check_call(plan: Plan, step: Step, call: Call, memory: "_Memory") -> None:
    (written, *operands), others, needed = reaches(call.kernel, call.arguments, plan.lanes)
    done = call.count * step.items if call.stride else call.count
    if done != needed or call.stride not in (0, call.count):
        raise PlanError(f"it runs {done} items of a kernel that has {needed}")
    for reach in (*operands, *others.values()):
        memory.read(reach)
    memory.write(written)


class _Memory:
    """Which bytes have been written."""

    def __init__(self, plan: Plan) -> None:
        self._inputs = len(plan.inputs)
        self._outputs = plan.outputs
        self._written: dict[Buffer, Array] = {}

    def read(self, reach: Reach) -> None:
        _check_bounds(reach)
        if not self._is_given(reach.address.buffer) and not all(marks.all() for marks in self._marks(reach)):
            raise PlanError("it reads what has not been written")

    def write(self, reach: Reach) -> None:
        _check_bounds(reach)
        if self._is_given(reach.address.buffer):
            raise PlanError("it writes to an input or a constant")
        for marks in self._marks(reach):
            marks[...] = True

    def forget_scratch(self) -> None:
        for buffer in [buffer for buffer in self._written if buffer.region is Region.SCRATCH]:
            del self._written[buffer]

    def check_outputs(self) -> None:
        arguments = {buffer.place: marks for buffer, marks in self._written.items() if buffer.region is Region.ARGUMENT}
        for number, value in enumerate(self._outputs, self._inputs):
            if number not in arguments or not arguments[number].all():
                raise PlanError(f"not all of the output {value.name!r} is written")

    def _is_given(self, buffer: Buffer) -> bool:
        is_input = buffer.region is Region.ARGUMENT and buffer.place < self._inputs
        return is_input or buffer.region is Region.CONSTANT

    def _marks(self, reach: Reach) -> Iterator[Array]:
        buffer, start = reach.address
        if buffer not in self._written:
            self._written[buffer] = np.zeros(buffer.nbytes, bool)
        axes = [(size, stride * reach.itemsize) for size, stride in reach.axes if stride]
        sizes, strides = zip(*axes, (reach.itemsize, 1), strict=True)
        for offset in reach.offsets:
            yield np.ndarray(sizes, bool, self._written[buffer], start + offset * reach.itemsize, strides)


def _check_bounds(reach: Reach) -> None:
    buffer, start = reach.address
    spans = [(size - 1) * stride for size, stride in reach.axes]
    lowest = min(reach.offsets) + sum(span for span in spans if span < 0)
    highest = max(reach.offsets) + sum(span for span in spans if span > 0)
    first, end = start + lowest * reach.itemsize, start + (highest + 1) * reach.itemsize
    if first < 0 or end > buffer.nbytes:
        raise PlanError(f"it touches the bytes from {first} to {end} of a buffer of {buffer.nbytes}")


def _buffers(calls: Sequence[Call], region: Region) -> set[Buffer]:
    return {buffer for call in calls for buffer in call.buffers() if buffer.region is region}


def _live_buffers(steps: Sequence[Step]) -> Iterator[set[Buffer]]:
    """For each step, those of the arena that it uses, or that both an earlier and a later one do."""
    used = [_buffers(step.calls, Region.ARENA) for step in steps]
    last_uses = {buffer: index for index, buffers in enumerate(used) for buffer in buffers}
    live: set[Buffer] = set()
    for index, buffers in enumerate(used):
        live = {buffer for buffer in live | buffers if last_uses[buffer] >= index}
        yield live


def _check_apart(buffers: set[Buffer], room: range) -> None:
    spans = sorted((buffer.place, buffer.place + buffer.nbytes) for buffer in buffers)
    edges = [(0, room.start), *spans, (room.stop, 0)]
    for (_, end), (start, _) in itertools.pairwise(edges):
        if start < end:
            raise PlanError(f"live buffers overlap, or leave their room, between the bytes {start} and {end}")
