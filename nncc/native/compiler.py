"""Compiles the graphs of one model, which share their packed weights and their arenas."""

from concurrent.futures import ThreadPoolExecutor

from nncc.ir.graph import Graph
from nncc.native.execution import loader
from nncc.native.execution.memory import Arenas
from nncc.native.execution.processors import MOST_THREADS, usable_processors
from nncc.native.execution.program import Program
from nncc.native.lowering.graph import lower
from nncc.native.lowering.memo import Memo
from nncc.native.plan import Step
from nncc.native.target import Target, host


class Compiler:
    def __init__(self, threads: int | None = None, target: Target | None = None) -> None:
        self.threads = min(int(threads or usable_processors()), MOST_THREADS)
        self._target = target
        self._memo = Memo()
        self._arenas = Arenas()

    def compile(self, graph: Graph) -> Program:
        """`graph` has fixed sizes, and only nodes that the back end `supports`."""
        target = self._target or host()
        # LLVM works on a step's kernels while this thread packs the weights of the next ones.
        with ThreadPoolExecutor(1, "nncc-compile") as background:

            def load_early(step: Step) -> None:
                kernels = loader.missing((call.kernel for call in step.calls), target)
                if kernels:
                    background.submit(loader.load, kernels, target)

            on_step = load_early if self.threads > 1 else None
            plan = lower(graph, target, self.threads, self._memo, on_step)
        return Program(graph, plan, target, self._arenas)
