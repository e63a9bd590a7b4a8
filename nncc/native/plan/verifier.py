"""Walks a plan at given numbers, and checks every access to memory that its kernels would make."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from nncc.execution.table import FIRST_ARGUMENT_BASE, SCRATCH_BASE
from nncc.ir.types import Array
from nncc.native.numbers import Atom, Derived, Number, Variable, ceil_div, value_of
from nncc.native.plan import Call, Held, Host, Jump, Plan, Run, Sizes, buffer_of
from nncc.native.plan.reaches import Reach, reaches
from nncc.native.views import Buffer, Region, View

_MOST_JUMPS = 200
"""A loop's later trips show nothing new."""


class PlanError(Exception):
    """A plan would touch memory that is not its own, or that holds nothing yet."""


def verify(plan: Plan, operands: Sequence[Any] = (), revealed: Callable[[], int] = lambda: 1) -> bool:
    """Every access lies in its buffer, nothing is read before it is written, and live buffers do not overlap.

    `revealed` stands in for the data, wherever that decides a size or a jump. Gives whether the end was reached.
    """
    values: dict[Atom, int] = {size: operands[number].shape[axis] for size, (number, axis) in plan.axes.items()}
    values |= {element: int(operands[number].flat[place]) for element, (number, place) in plan.elements.items()}
    values |= {cache.capacity: operands[cache.growth.input].shape[cache.growth.axis] for cache in plan.caches}
    return _Walk(plan, values, revealed).to_the_end()


class _Walk:
    def __init__(self, plan: Plan, values: dict[Atom, int], revealed: Callable[[], int]) -> None:
        self._plan = plan
        self._values = values
        self._revealed = revealed
        self._memory = _Memory(plan, self._value)

    def to_the_end(self) -> bool:
        index = jumps = 0
        while index < len(self._plan.steps):
            step = self._plan.steps[index]
            index += 1
            if isinstance(step, Sizes) and not self._sizes(step):
                return False
            if isinstance(step, Jump):
                index = step.target if self._value(step.condition) else index
                self._set({variable: self._value(new) for variable, new in step.assignments.items()})
                if (jumps := jumps + 1) > _MOST_JUMPS:
                    return False
            elif isinstance(step, Host):
                self._host(step)
            elif isinstance(step, Run):
                try:
                    self._run(step)
                except PlanError as error:
                    raise PlanError(f"{step.label} of {step.layer!r}: {error}") from None
        self._memory.check_outputs()
        return True

    def _value(self, number: Number) -> int:
        return number if isinstance(number, int) else value_of(number, self._values)

    def _set(self, new: dict[Variable, int]) -> None:
        first = min((variable.step for variable in new), default=len(self._plan.steps))
        for atom in [atom for atom in self._values if isinstance(atom, Derived) and atom.step >= first]:
            del self._values[atom]
        self._values.update(new.items())

    def _sizes(self, step: Sizes) -> bool:
        for address in step.loads.values():
            self._memory.read(Reach(address, [], 8))
        self._set({variable: self._revealed() for variable in step.loads})
        if not all(self._value(guard.holds) for guard in step.guards):
            return False
        for base, nbytes in step.needs:
            self._memory.provide(base, self._value(nbytes))
        for output in step.outputs:
            self._memory.provide(output.buffer.base, self._value(output.buffer.nbytes))
        return True

    def _host(self, step: Host) -> None:
        for buffer in step.spent:
            self._memory.drop(buffer.base)
        for operand in step.operands:
            self._memory.read_held(operand)
        views = [(result, found) for result, found in step.results if isinstance(result, View)]
        sizes = {variable: size for view, found in views for variable, size in zip(found, view.shape, strict=True)}
        self._set({variable: self._revealed() for variable, size in sizes.items() if size == variable.number})
        self._set({variable: self._value(size) for variable, size in sizes.items()})
        for result, _ in step.results:
            self._memory.hand_over(buffer_of(result))

    def _run(self, step: Run) -> None:
        """Items whose calls have the same numbers are looked at together."""
        items = self._value(step.items)
        if items < 0:
            raise PlanError(f"it has {items} items")
        for item in range(items if step.item else min(items, 1)):
            if step.item:
                self._set({step.item: item})
            self._memory.forget_scratch()
            for call in step.calls:
                self._call(call, items)

    def _call(self, call: Call, items: int) -> None:
        (written, *operands), others, needed, blockings = reaches(call.kernel, call.arguments, self._plan.lanes)
        parts, length, stride, needed = map(self._value, (call.parts, call.length, call.stride, needed))
        done = min(length * items if stride else length, parts)
        if length and (done != needed or stride not in (0, length) or (stride and ceil_div(parts, stride) != items)):
            raise PlanError(f"its {items} items run {done} parts of a kernel that has {needed}")
        for extent, block, blocks in (map(self._value, blocking) for blocking in blockings):
            if ceil_div(extent, block) != blocks:
                raise PlanError(f"{blocks} blocks of {block} are not {extent}")
        if length:
            self._memory.read(*operands, *others.values())
            self._memory.write(written)
            self._memory.read(*operands, *others.values())  # a kernel does not read all before it writes


class _Memory:
    """For each byte behind each base, which buffer has last written it."""

    def __init__(self, plan: Plan, value: Callable[[Number], int]) -> None:
        self._plan = plan
        self._value = value
        self._first_output = FIRST_ARGUMENT_BASE + len(plan.inputs)
        self._writers: dict[int, Array] = {}
        self._handed_over: set[int] = set()
        self._numbers: dict[Buffer, int] = {}

    def provide(self, base: int, nbytes: int) -> None:
        if base == SCRATCH_BASE:
            nbytes //= self._plan.threads
        old = self._writers.get(base, np.zeros(0, np.int32))
        self._writers[base] = np.pad(old, (0, max(nbytes - len(old), 0)))

    def hand_over(self, buffer: Buffer) -> None:
        self._handed_over.add(buffer.base)

    def drop(self, base: int) -> None:
        self._handed_over.discard(base)

    def forget_scratch(self) -> None:
        if SCRATCH_BASE in self._writers:
            self._writers[SCRATCH_BASE][:] = 0

    def read_held(self, held: Held) -> None:
        if isinstance(held, View):
            self.read(Reach.of(held))
        elif not self._is_given(held):
            raise PlanError("a host step reads what has not been written")

    def read(self, *read: Reach) -> None:
        for reach in read:
            buffer = reach.address.buffer
            for writers in self._cells(reach) if buffer.region is not Region.NOWHERE else ():
                if not writers.all():
                    raise PlanError("it reads what has not been written")
                if (writers != self._numbers.get(buffer)).any():
                    raise PlanError("live buffers overlap")

    def write(self, reach: Reach) -> None:
        buffer = reach.address.buffer
        if self._is_given(buffer):
            raise PlanError("it writes to an input or a constant")
        for writers in self._cells(reach):
            writers[...] = self._numbers.setdefault(buffer, len(self._numbers) + 1)

    def check_outputs(self) -> None:
        exempt = self._handed_over | {self._first_output + cache.growth.output for cache in self._plan.caches}
        for base, value in enumerate(self._plan.outputs, self._first_output):
            if base not in exempt and not (base in self._writers and self._writers[base].all()):
                raise PlanError(f"not all of the output {value.name!r} is written")

    def _is_given(self, buffer: Buffer) -> bool:
        is_input = buffer.region is Region.ARGUMENT and buffer.base < self._first_output
        return is_input or buffer.region is Region.CONSTANT or buffer.base in self._handed_over

    def _cells(self, reach: Reach) -> Iterator[Array]:
        """After checking the bounds. What the plan is given needs no marks."""
        buffer, offset = reach.address
        axes = [(self._value(size), self._value(stride) * reach.itemsize) for size, stride in reach.axes]
        if any(size < 0 for size, _ in axes):
            raise PlanError("it has a negative size")
        if any(size == 0 for size, _ in axes):
            return
        starts = [self._value(offset + own * reach.itemsize) for own in reach.offsets]
        writers = self._writers.get(buffer.base, np.zeros(0, np.int32))
        nbytes = len(writers) if buffer.region is Region.GROWING else self._value(buffer.nbytes)
        _check_bounds(starts, axes, reach.itemsize, nbytes)
        if self._is_given(buffer):
            return
        place = self._value(buffer.place)
        if place < 0 or place + nbytes > len(writers):
            raise PlanError(f"a buffer from {place} to {place + nbytes} leaves its room of {len(writers)} bytes")
        sizes, strides = zip(*(axis for axis in axes if axis[1]), (reach.itemsize, 1), strict=True)
        for start in starts:
            yield np.ndarray(sizes, np.int32, writers, 4 * (place + start), [4 * stride for stride in strides])


def _check_bounds(starts: Sequence[int], axes: Sequence[tuple[int, int]], itemsize: int, nbytes: int) -> None:
    spans = [(size - 1) * stride for size, stride in axes]
    first = min(starts) + sum(span for span in spans if span < 0)
    end = max(starts) + sum(span for span in spans if span > 0) + itemsize
    if first < 0 or end > nbytes:
        raise PlanError(f"it touches the bytes from {first} to {end} of a buffer of {nbytes}")
