"""Plans for a graph, one for each signature of its inputs, in a bounded cache."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from nncc.execution.memory import Arenas
from nncc.execution.program import Program, StepTime
from nncc.runtime.blueprint import Blueprint

if TYPE_CHECKING:
    from nncc.ir.graph import Value
    from nncc.native.lowering.memo import Notes
    from nncc.runtime.planning import Planner

MOST_PLANS = 64


class PlanCache:
    """What all the executors of one model share."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.arenas = Arenas()
        self._locks: dict[int, threading.RLock] = {}
        self.restart({}, lambda: None)

    def restart(self, kept: dict[Hashable, Stages], notes: Callable[[], Notes | None]) -> None:
        """Goes on from stored plans. `notes` gives the choices and the packed weights behind them."""
        self.kept = kept
        self._notes = notes
        self._planner: Planner | None = None

    @property
    def lock(self) -> threading.RLock:
        """Callers that need a plan at once wait for one of them to make it. A forked child has a lock of its own."""
        return self._locks.setdefault(os.getpid(), threading.RLock())

    @property
    def planner(self) -> Planner:
        if self._planner is None:
            from nncc.runtime.planning import Planner  # the compiler, which a start from the cache does without

            self._planner = Planner(self.threads, self._notes())
        return self._planner

    def get(self, key: Hashable) -> Stages | None:
        plan = self.kept.pop(key, None)
        if plan is not None:
            self.kept[key] = plan
        return plan

    def make(self, key: Hashable, executor: Executor, operands: Sequence[Any]) -> Stages:
        with self.lock:
            plan = self.kept[key] = self.get(key) or self.planner.plan(executor, operands)
            for oldest in list(self.kept)[:-MOST_PLANS]:
                self.kept.pop(oldest, None)
        return plan


class Stage(Protocol):
    def run(self, operands: Sequence[Any], plans: PlanCache, times: list[StepTime] | None) -> list[Any]:
        """With `times`, each step is timed and appended to it."""


class Executor:
    """`known` fixes values that the graph reads without having them as inputs. `name` tells its plans from others'."""

    def __init__(self, blueprint: Blueprint, name: Hashable, known: Mapping[Value, Value] | None = None) -> None:
        self.blueprint = blueprint
        self.known = known or {}
        self._name = name

    def run(self, operands: Sequence[Any], plans: PlanCache, times: list[StepTime] | None = None) -> list[Any]:
        return self.plan(operands, plans).run(operands, plans, times)

    def signature(self, operands: Sequence[Any]) -> tuple[Hashable, ...]:
        shapes = [getattr(operand, "shape", None) for operand in operands]
        contents = [operands[index].tobytes() for index in self.blueprint.header.deciding]
        return self._name, *shapes, *contents

    def plan(self, operands: Sequence[Any], plans: PlanCache) -> Stages:
        key = self.signature(operands)
        return plans.get(key) or plans.make(key, self, operands)


class Native(NamedTuple):
    program: Program

    def run(self, operands: Sequence[Any], plans: PlanCache, times: list[StepTime] | None) -> list[Any]:
        return self.program.run(operands, plans.arenas, times)


class Stages(NamedTuple):
    """They read and write numbered slots, of which the first hold the inputs."""

    stages: list[tuple[Stage, list[int], list[int]]]
    """Each with the slots that it reads, and those that it writes."""
    initial: list[Any]
    """What the other slots hold at first."""
    results: list[tuple[int, bool]]
    """Each output's slot, and whether the array in it was made for this output alone."""

    def run(self, operands: Sequence[Any], plans: PlanCache, times: list[StepTime] | None) -> list[Any]:
        slots = [*operands, *self.initial]
        for stage, reads, writes in self.stages:
            given = [slots[index] for index in reads]
            for index, result in zip(writes, stage.run(given, plans, times), strict=True):
                slots[index] = result
        return [slots[index] if is_fresh else copied(slots[index]) for index, is_fresh in self.results]


def copied(result: Any) -> Any:
    """A tensor, a sequence or an empty optional, as the caller's own."""
    if result is None:
        return None
    return [np.array(item, order="C") for item in result] if isinstance(result, list) else np.array(result, order="C")
