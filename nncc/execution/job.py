"""One call of a program. The walker does the steps, and returns here only for memory, a host step or a signal."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nncc.execution import table as layout
from nncc.execution.image import Array, Check, Hosting, Image, Label, Operand, Sizing, StepTime
from nncc.execution.memory import Workspace, address_of, array_at
from nncc.execution.pool import Work, pool

FUEL = 200_000_000
"""Cycles, roughly, after which the walker lets Python see to Ctrl-C."""
_LARGEST_WORD = 2**63 - 1


class StoppedError(Exception):
    """The plan cannot serve a call. If no guard has failed, an index or a number was out of range."""

    def __init__(self, failed: Sequence[Check] = ()) -> None:
        self.failed = failed


class Linked(NamedTuple):
    image: Image
    walk: Callable[[Any, int | None], int]
    work: Work
    blank: Any
    """The words that every job starts with."""

    def walk_with_workers(self, words: Any) -> int:
        workers = pool()
        workers.wake(self.image.threads, self.work)
        return self.walk(words, workers.address)


class Job:
    def __init__(self, linked: Linked, table: Array, table_address: int, workspace: Workspace) -> None:
        self._linked = linked
        self._steps = linked.image.steps
        self._table = table.data
        self._workspace = workspace
        self.words = type(linked.blank).from_buffer_copy(linked.blank)
        self.words[layout.TABLE] = table_address
        self._held: dict[int, Any] = {}
        self._capacities: list[int] = []
        self._pasts: dict[int, Array] = {}
        """By an output's base: the array that it can grow in."""

    def run(self, operands: Sequence[Any]) -> list[Any]:
        self._start(operands)
        while (status := self._walk(FUEL)) != layout.FINISHED:
            self._serve(status, None)
        return self._results(len(operands))

    def profile(self, operands: Sequence[Any], times: list[StepTime]) -> list[Any]:
        """The steps run one by one. The times of all a loop's trips are added up."""
        self._start(operands)
        totals: dict[tuple[int, int], StepTime] = {}
        status = layout.GOING_ON
        while status != layout.FINISHED:
            index = self.words[layout.NEXT_STEP]
            began = time.perf_counter()
            status = self._walk(fuel=0)
            parts = self._kernel_times(index, time.perf_counter() - began)
            self._serve(status, parts)
            for number, part in enumerate(parts):
                totals[index, number] = _added(part, totals.get((index, number)))
        times += totals.values()
        return self._results(len(operands))

    def forget_memory(self) -> None:
        """The table's next job has another workspace."""
        for place in self._capacities:
            self._table[place] = 0

    def _start(self, operands: Sequence[Any]) -> None:
        signature = self._linked.image.signature
        arrays = list(operands)
        for (input, output, axis), capacity, _ in signature.caches:
            whole = arrays[input] = _with_room(operands[input], axis)
            self._pasts[layout.FIRST_ARGUMENT_BASE + len(arrays) + output] = whole
            self._table[capacity] = whole.shape[axis]
        for base, (operand, rank) in enumerate(zip(arrays, signature.ranks, strict=True), layout.FIRST_ARGUMENT_BASE):
            if rank is None:
                self._held[base] = operand
            else:
                self._hold(base, np.asarray(operand, order="C"))
        for place, number, axis in signature.axes:
            self._table[place] = operands[number].shape[axis]
        for place, number, index in signature.elements:
            self._table[place] = min(int(operands[number].flat[index]), _LARGEST_WORD)
        # Without any sizes to work out, the first step's needs are known already.
        if not self._table[layout.ITEMS]:
            self._provide(self._steps[0])
            self.words[layout.NEXT_STEP] = 1

    def _walk(self, fuel: int) -> int:
        linked = self._linked
        self.words[layout.FUEL] = fuel
        return linked.walk(self.words, None) if linked.image.threads == 1 else linked.walk_with_workers(self.words)

    def _serve(self, status: int, times: list[StepTime] | None) -> None:
        step = self._steps.get(self.words[layout.LAST_STEP])
        if status == layout.MEMORY_NEEDED:
            self._provide(step)
        elif status == layout.HOST_DUE:
            assert isinstance(step, Hosting)
            self._host(step, times)
        elif status in (layout.FAULTED, layout.GUARD_FAILED):
            checks = step.checks if isinstance(step, Sizing) else ()
            raise StoppedError([check for check in checks if not self._table[check.place]])

    def _provide(self, step: object) -> None:
        assert isinstance(step, Sizing)
        for base, place in step.needs:
            arena = self._workspace.provide(base, self._table[place])
            self.words[layout.BASES + base] = arena.address
            self._table[place + 1] = arena.nbytes
            self._capacities.append(place + 1)
            if base == layout.SCRATCH_BASE:
                share = arena.nbytes // self._linked.image.threads
                self.words[layout.SCRATCH_BYTES] = share - share % layout.ALIGNMENT
        for base, sizes, dtype in step.outputs:
            shape = tuple(self._table[sizes])
            past = self._pasts.get(base)
            self._hold(base, past if past is not None and past.shape == shape else np.empty(shape, dtype))

    def _host(self, step: Hosting, times: list[StepTime] | None) -> None:
        for base in step.spent:
            self._held.pop(base, None)
        results = step.work(list(map(self._operand, step.operands)), times)
        # All are copied before any base changes, since one may be a view of what another replaces.
        for (base, places), result in zip(step.results, list(map(_apart, results)), strict=True):
            if places is None:
                self._held[base] = result
                continue
            if result.ndim != len(places):
                raise StoppedError
            self._hold(base, result)
            for place, size in zip(places, result.shape, strict=True):
                self._table[place] = size

    def _operand(self, operand: Operand) -> Any:
        if operand.dtype is None:
            return self._held[operand.base]
        offset, *axes = self._table[operand.layout].tolist()
        rank = len(axes) // 2
        return array_at(self.words[layout.BASES + operand.base] + offset, axes[:rank], axes[rank:], operand.dtype)

    def _hold(self, base: int, array: Array) -> None:
        self._held[base] = array
        self.words[layout.BASES + base] = address_of(array)

    def _results(self, inputs: int) -> list[Any]:
        first = layout.FIRST_ARGUMENT_BASE + inputs
        signature = self._linked.image.signature
        for (_, output, axis), _, length in signature.caches:
            self._held[first + output] = self._held[first + output][
                (slice(None),) * axis + (slice(self._table[length]),)
            ]
        bases = range(first, first + signature.outputs)
        # An output that has no address was handed over by a host step, and may be the caller's input.
        return [self._held[base] if self.words[layout.BASES + base] else copied(self._held[base]) for base in bases]

    def _kernel_times(self, index: int, seconds: float) -> list[StepTime]:
        step = self._steps.get(index)
        if not isinstance(step, Label) or not self._table[index * layout.STEP_WORDS + layout.ITEMS]:
            return []
        return [StepTime(step.layer, step.kernel, seconds, self._table[step.flops_place])]


def copied(result: Any) -> Any:
    """A tensor, a sequence or an empty optional, as the caller's own."""
    if result is None:
        return None
    return [np.array(item, order="C") for item in result] if isinstance(result, list) else np.array(result, order="C")


def _with_room(state: Array, axis: int) -> Array:
    """A stream owns its states, and each is an array or the start of one along some axis."""
    whole = state.base
    if isinstance(whole, np.ndarray) and whole.strides == state.strides:
        shape = whole.shape
        if state.shape == (*shape[:axis], state.shape[axis], *shape[axis + 1 :]):
            return whole
    return np.ascontiguousarray(state)


def _apart(result: Any) -> Any:
    """The result in memory of its own, which no later step overwrites."""
    if isinstance(result, list):
        return list(map(_apart, result))
    is_apart = result is None or (isinstance(result, np.ndarray) and result.base is None and result.flags.c_contiguous)
    return result if is_apart else np.array(result, order="C")


def _added(part: StepTime, earlier: StepTime | None) -> StepTime:
    if earlier is None:
        return part
    return replace(part, seconds=earlier.seconds + part.seconds, flops=earlier.flops + part.flops)
