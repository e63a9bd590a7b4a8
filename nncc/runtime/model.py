"""A compiled model."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nncc import native, passes
from nncc.errors import InputError, ShapeError, located
from nncc.interpreter import Datum, fold
from nncc.ir.archive import read_archive, write_archive
from nncc.ir.dims import is_static
from nncc.ir.graph import Graph, Value
from nncc.native import StepTime
from nncc.passes.accepted_sizes import nearest_sizes
from nncc.runtime.executor import Executor, PlanCache, copied
from nncc.runtime.feeds import arrange
from nncc.runtime.stages import Interpreted

BACKENDS = ("native", "interpreter")


class Model:
    """Made by `nncc.compile`. One model serves every size that its inputs leave free, from any number of threads."""

    def __init__(
        self, graph: Graph, backend: str = "native", threads: int | None = None, optimize: bool = True
    ) -> None:
        if backend not in BACKENDS:
            raise InputError(f"backend must be {' or '.join(map(repr, BACKENDS))}, not {backend!r}")
        if threads is not None and (not isinstance(threads, int | np.integer) or threads < 1):
            raise InputError(f"threads must be a whole number, at least 1, not {threads!r}")
        self.inputs: tuple[Value, ...] = graph.inputs
        self.outputs: tuple[Value, ...] = tuple(Value(value.name, value.type) for value in graph.outputs)
        self.backend = backend
        self._threads = threads
        with located(graph.source):
            graph.require_weights()
            self._graph = passes.optimize(graph) if optimize else graph
            self._start()

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """The outputs by name, in the model's order."""
        with located(self._graph.source):
            operands = arrange(self.inputs, inputs)
            try:
                results = self._engine.run(operands)
            except ShapeError as error:
                raise self._with_nearest_sizes(error, operands) from None
        owned = results if self.backend == "native" else map(copied, results)
        return {value.name: result for value, result in zip(self.outputs, owned, strict=True)}

    @property
    def threads(self) -> int:
        return self._plans.compiler.threads if self.backend == "native" else 1

    def profile(self, inputs: Mapping[str, Any]) -> list[StepTime]:
        """One run's time for each step, and which kernel ran it."""
        with located(self._graph.source):
            return self._engine.profile(arrange(self.inputs, inputs))

    def _start(self) -> None:
        self._engine: Executor | Interpreted = Interpreted(self._graph)
        if self.backend == "native":
            self._plans = PlanCache(native.Compiler(self._threads))
            self._engine = Executor(self._graph, self._plans)
            if not self._engine.needs_contents and all(is_static(value.shape) for value in self.inputs):
                self._engine.plan([np.broadcast_to(0, value.tensor.sizes) for value in self.inputs])

    def _with_nearest_sizes(self, error: ShapeError, operands: Sequence[Datum]) -> ShapeError:
        shapes = [getattr(operand, "shape", None) for operand in operands]
        advice = nearest_sizes(self._graph, shapes)
        return ShapeError(f"{error}; {advice}") if advice else error

    def __getstate__(self) -> dict[str, Any]:
        archive = io.BytesIO()
        write_archive(self._graph, archive)
        kept = {name: getattr(self, name) for name in ("inputs", "outputs", "backend", "_threads")}
        return kept | {"archive": archive.getvalue(), "source": self._graph.source}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Compiles anew, for the processor on which the model has arrived."""
        self._graph = replace(read_archive(io.BytesIO(state.pop("archive")), fold), source=state.pop("source"))
        vars(self).update(state)
        self._start()
