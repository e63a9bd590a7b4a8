"""A plan that is ready to run: one native call walks its table."""

import ctypes
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from nncc.interpreter import interpret
from nncc.ir.graph import Graph
from nncc.ir.types import Array
from nncc.native.execution import dispatch
from nncc.native.execution.loader import load
from nncc.native.execution.memory import Arenas, address_of
from nncc.native.execution.pool import pool
from nncc.native.plan import ARENA_BASE, FIRST_ARGUMENT_BASE, Plan, StepTime
from nncc.native.target import Target
from nncc.native.views import Buffer


class Program:
    def __init__(self, graph: Graph, plan: Plan, target: Target, arenas: Arenas) -> None:
        self._graph = graph
        self._arenas = arenas
        self._steps = [(step.layer, step.label, step.flops) for step in plan.steps]
        self._outputs = [(value.tensor.sizes, value.dtype) for value in graph.outputs]
        self._constants: dict[Buffer, int] = {}
        self._table = np.array(self._encode(plan, target), np.int64)

        has_shared_steps = any(step.items > 1 for step in plan.steps)
        self._threads = plan.threads if has_shared_steps else 1
        self._arena_bytes = plan.arena_bytes
        self._total_bytes = plan.arena_bytes + plan.threads * plan.scratch_bytes

        # The constants' base stays 0, because their offsets are their addresses.
        self._job_start = [0] * (dispatch.BASES + FIRST_ARGUMENT_BASE)
        self._job_start[dispatch.TABLE] = address_of(self._table)
        self._job_start[dispatch.END_STEP] = len(plan.steps)
        self._job_start[dispatch.SCRATCH_BYTES] = plan.scratch_bytes
        arrays = len(graph.inputs) + len(graph.outputs)
        self._job_type = ctypes.c_int64 * (len(self._job_start) + arrays)

    def run(self, operands: Sequence[Any], seconds: list[float] | None = None) -> list[Array]:
        """With `seconds`, the steps run one by one, and their times are appended to it."""
        inputs = [np.ascontiguousarray(operand) for operand in operands]
        outputs = [np.empty(shape, dtype) for shape, dtype in self._outputs]
        arena = self._arenas.take(self._total_bytes)
        job = self._job_type(*self._job_start, *map(address_of, inputs + outputs))
        job[dispatch.BASES + ARENA_BASE] = arena.address
        job[dispatch.SCRATCH] = arena.address + self._arena_bytes
        if seconds is None:
            pool().run(job, self._threads)
        else:
            seconds.extend(self._time_step(job, step) for step in range(len(self._steps)))
        if arena.words[0]:
            return interpret(self._graph, operands)  # which says what index was out of range, and where
        self._arenas.give_back(arena)
        return outputs

    def profile(self, operands: Sequence[Any]) -> list[StepTime]:
        seconds: list[float] = []
        self.run(operands, seconds)
        timed = zip(self._steps, seconds, strict=True)
        return [StepTime(layer, label, took, flops) for (layer, label, flops), took in timed]

    def _time_step(self, job: Any, step: int) -> float:
        job[dispatch.FIRST_STEP] = step
        job[dispatch.END_STEP] = step + 1
        began = time.perf_counter()
        pool().run(job, self._threads)
        return time.perf_counter() - began

    def _encode(self, plan: Plan, target: Target) -> list[int]:
        """The table that `dispatch` walks: all the steps, then all their calls, then all the calls' arguments."""
        table: list[int] = []
        place = len(plan.steps) * dispatch.STEP_WORDS
        for step in plan.steps:
            call_count = step.calls_per_item or len(step.calls)
            table += [step.items, place, call_count, step.calls_per_item]
            place += len(step.calls) * dispatch.CALL_WORDS
        calls = [call for step in plan.steps for call in step.calls]
        addresses = load([call.kernel for call in calls], target)
        arguments: list[int] = []
        for call, address in zip(calls, addresses, strict=True):
            table += [address, place + len(arguments), call.count, call.stride]
            arguments += call.words(self._locate)
        return table + arguments

    def _locate(self, buffer: Buffer) -> int:
        """Also keeps the constant alive."""
        assert buffer.data is not None
        if buffer not in self._constants:
            self._constants[buffer] = address_of(buffer.data)
        return self._constants[buffer]
