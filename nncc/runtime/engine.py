"""Runs a model natively. The plans of its first call come from the cache, or go there for the next process."""

import contextlib
import functools
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from nncc.execution import cache
from nncc.execution.program import BadIndexError, StepTime
from nncc.execution.shelf import GoneError
from nncc.runtime.blueprint import Blueprint, Stored
from nncc.runtime.executor import Executor, PlanCache, copied

Result = TypeVar("Result")

_MOST_LENDERS = 4
"""Plans for other sizes that are searched for packed weights. Each is read through, to check it."""


class Engine:
    """Only the first call's plans are stored. Later ones go on with its choices, which may suit their sizes badly."""

    def __init__(self, blueprint: Blueprint, threads: int) -> None:
        self._blueprint = blueprint
        self._plans = PlanCache(threads)
        self._root = Executor(blueprint, name=None)
        self._is_started = blueprint.stored is None
        header = blueprint.header
        if not header.deciding and all(port.is_fixed for port in header.ports):
            blanks = [np.broadcast_to(0, port.sizes or ()) for port in header.ports]
            self._start(blanks, lambda: self._root.plan(blanks, self._plans))

    def run(self, operands: Sequence[Any], times: list[StepTime] | None = None) -> list[Any]:
        """With `times`, each step is timed and appended to it. The results are the caller's own arrays."""
        try:
            if self._is_started:
                return self._root.run(operands, self._plans, times)
            return self._start(operands, lambda: self._root.run(operands, self._plans, times))
        except BadIndexError:
            from nncc.interpreter import interpret  # which says what index was out of range, and where

            return list(map(copied, interpret(self._blueprint.graph, operands)))
        finally:
            self._plans.arenas.end_call()

    def _start(self, operands: Sequence[Any], call: Callable[[], Result]) -> Result:
        stored = self._blueprint.stored
        with self._plans.lock:
            if stored and not self._is_started:
                name = self._name_of_plans(stored, operands)
                if not self._adopt(stored, name):
                    return self._call_and_store(stored, name, call)
        return call()

    def _name_of_plans(self, stored: Stored, operands: Sequence[Any]) -> str:
        narrowing = os.environ.get("NNCC_VECTOR_BITS")
        facts = stored.shelf.digest(stored.name), self._plans.threads, narrowing, self._root.signature(operands)
        return stored.plans_prefix + cache.key_of(*facts)

    def _call_and_store(self, stored: Stored, name: str, call: Callable[[], Result]) -> Result:
        compiler = self._plans.planner.compiler
        for lender in sorted(cache.listing(stored.plans_prefix))[-_MOST_LENDERS:]:
            if stored.shelf.open(lender.name) and (notes := _notes(stored, lender.name)):
                compiler.memo.borrow(notes)
        compiler.on_packed = functools.partial(stored.shelf.write_ahead, stored.weights_prefix)
        try:
            result = call()
        finally:
            compiler.on_packed = None
        self._is_started = True
        stored.shelf.write(name, plans=self._plans.kept, notes=compiler.memo.notes(stored.shelf.holds))
        # From now on it runs as the next process will, on pages that they share.
        self._adopt(stored, name)
        stored.shelf.let_go_of_pages()
        return result

    def _adopt(self, stored: Stored, name: str) -> bool:
        if not stored.shelf.open(name):
            return False
        try:
            plans = stored.shelf.read(name, "plans")
        except GoneError:
            stored.shelf.discard(name)
            return False
        self._plans.restart(plans, functools.partial(_notes, stored, name))
        self._is_started = True
        return True


def _notes(stored: Stored, name: str) -> Any:
    with contextlib.suppress(GoneError):
        return stored.shelf.read(name, "notes")
    return None
