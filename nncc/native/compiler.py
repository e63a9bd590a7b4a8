"""Compiles the graphs of one model, which share their choices and their packed weights."""

import queue
from collections.abc import Callable, Sequence

from nncc.execution.helper import Helper
from nncc.execution.image import Image
from nncc.ir.graph import Graph
from nncc.ir.types import Array
from nncc.native.assemble import assemble
from nncc.native.code import Generator, code_of, is_at_hand
from nncc.native.lowering.graph import lower
from nncc.native.lowering.memo import Memo
from nncc.native.plan import Plan, Step
from nncc.native.target import Target, host


class Compiler:
    """Its graphs have fixed sizes, and only nodes that the back end `supports`."""

    def __init__(self, threads: int) -> None:
        self.memo = Memo()
        self.on_packed: Callable[[Sequence[Array]], None] | None = None
        """Is given a plan's constants while LLVM may still be at work."""
        self._threads = threads
        self._target = host()

    def lower(self, graph: Graph) -> Plan:
        return lower(graph, self._target, self._threads, self.memo)

    def compile(self, graph: Graph) -> Image:
        early = _EarlyCompiler(self._target)
        try:
            plan = lower(graph, self._target, self._threads, self.memo, early.add if self._threads > 1 else None)
            if self.on_packed:
                self.on_packed(plan.constants())
        finally:
            early.finish()
        return assemble(plan, self._target)


class _EarlyCompiler:
    """LLVM works on a step's kernels while the weights of the next steps are packed."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._asked: set[Generator] = set()
        self._waiting = queue.SimpleQueue[Generator | None]()
        self._helper: Helper[None] | None = None

    def add(self, step: Step) -> None:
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
