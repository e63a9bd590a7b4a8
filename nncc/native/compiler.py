"""Compiles the variants of one model, which share their packed weights."""

import queue
from collections.abc import Callable, Sequence
from dataclasses import replace

from nncc.execution.helper import Helper
from nncc.execution.image import Image
from nncc.ir.types import Array
from nncc.native.assemble import assemble
from nncc.native.code import Generator, code_of, is_at_hand
from nncc.native.lowering.graph import lower
from nncc.native.lowering.memo import Memo
from nncc.native.plan import Run
from nncc.native.target import Target, host
from nncc.native.tracing.graph import Trace


class Compiler:
    def __init__(self, threads: int, precision: str) -> None:
        self.memo = Memo()
        self.target = replace(host(), precision=precision)
        self._threads = threads

    def compile(self, trace: Trace, on_packed: Callable[[Sequence[Array]], None] | None = None) -> Image:
        """`on_packed` is given the plan's constants while LLVM may still be at work."""
        early = _EarlyCompiler(self.target)
        try:
            plan = lower(trace, self.target, self._threads, self.memo, early.add if self._threads > 1 else None)
            if on_packed:
                on_packed(plan.constants())
        finally:
            early.finish()
        return assemble(plan, self.target)


class _EarlyCompiler:
    """LLVM works on a step's kernels while the weights of the next steps are packed."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._asked: set[Generator] = set()
        self._waiting = queue.SimpleQueue[Generator | None]()
        self._helper: Helper[None] | None = None

    def add(self, step: Run) -> None:
        for call in step.calls:
            if call.kernel not in self._asked and not is_at_hand(call.kernel, self._target):
                self._asked.add(call.kernel)
                self._waiting.put(call.kernel)
                self._helper = self._helper or Helper(self._work)

    def finish(self) -> None:
        """The caller joins in. LLVM serves one thread at a time, but the other can write the next kernel."""
        if self._helper:
            self._waiting.put(None)
            self._waiting.put(None)
            self._work()
            self._helper.wait()

    def _work(self) -> None:
        while kernel := self._waiting.get():
            code_of(kernel, self._target)
