"""A compiled model."""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from nncc.errors import InputError, MisfitError, ShapeError, located
from nncc.execution.image import Carry, StepTime
from nncc.execution.job import copied
from nncc.execution.processors import threads_for
from nncc.runtime.blueprint import Blueprint, Request, blueprint_for
from nncc.runtime.engine import Engine
from nncc.runtime.stream import Stream

if TYPE_CHECKING:
    from nncc.ir.graph import Graph, Value
    from nncc.ir.scales import Scale

BACKENDS = ("native", "interpreter")
PRECISIONS = ("f32", "bf16", "strict")


def check_precision(precision: str) -> None:
    if precision not in PRECISIONS:
        raise InputError(f"precision must be one of {', '.join(map(repr, PRECISIONS))}, not {precision!r}")


class Model:
    """Made by `nncc.compile`. One model serves every size that its inputs leave free, from any number of threads.

    What only the interpreter, an error or a pickle needs is imported there, so that a start from the cache is light.
    """

    def __init__(
        self,
        graph: Graph | Request,
        backend: str = "native",
        threads: int | None = None,
        optimize: bool = True,
        precision: str = "f32",
    ) -> None:
        if backend not in BACKENDS:
            raise InputError(f"backend must be {' or '.join(map(repr, BACKENDS))}, not {backend!r}")
        if threads is not None and (not isinstance(threads, int | np.integer) or threads < 1):
            raise InputError(f"threads must be a whole number, at least 1, not {threads!r}")
        check_precision(precision)
        self.backend = backend
        self.precision = precision
        self._wanted_threads = threads
        self._start(blueprint_for(graph, optimize=optimize, may_cache=backend == "native"))

    @property
    def inputs(self) -> tuple[Value, ...]:
        return self._blueprint.ends.inputs[: self._visible]

    @property
    def outputs(self) -> tuple[Value, ...]:
        return self._blueprint.ends.outputs[: self._visible]

    @property
    def metadata(self) -> dict[str, str]:
        """As the file gave it: class names, say, or an alphabet."""
        return dict(self.header.description.metadata)

    @property
    def scales(self) -> dict[str, Scale]:
        """By name, for each input and output whose integers stand for real numbers."""
        from nncc.ir.scales import Scale

        return {name: Scale(*numbers) for name, numbers in self.header.scales.items()}

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """The outputs by name, in the model's order."""
        return self.stream().run(inputs) if self.header.variables else self._run(inputs, ())

    def stream(self, carried: Mapping[str, str] | None = None) -> Stream:
        """`carried` names, for some inputs, the output that feeds each at the next call. Variables always are."""
        return Stream(self._blueprint, self._run, {} if carried is None else carried)

    def profile(self, inputs: Mapping[str, Any]) -> list[StepTime]:
        """One run's time for each step, and which kernel ran it."""
        times: list[StepTime] = []
        self._call({**self.header.first_values(), **inputs} if self.header.variables else inputs, times)
        return times

    def _run(self, inputs: Mapping[str, Any], carried: tuple[Carry, ...]) -> dict[str, Any]:
        if self._engine and (outputs := self._engine.replay(inputs)):
            return outputs
        results = self._call(inputs, None, carried)
        return dict(zip(self._output_names, results, strict=True))

    def _start(self, blueprint: Blueprint) -> None:
        self._blueprint = blueprint
        self.header = blueprint.header
        self._visible = -len(self.header.variables) or None
        self._output_names = [port.name for port in self.header.outputs]
        self.threads = 1
        self._engine = None
        if self.backend == "native":
            self.threads = threads_for(self._wanted_threads)
            with located(blueprint.header.source):
                self._engine = Engine(blueprint, self.threads, self.precision)

    def _call(
        self, inputs: Mapping[str, Any], times: list[StepTime] | None, carried: tuple[Carry, ...] = ()
    ) -> list[Any]:
        with located(self.header.source):
            operands = self.header.as_they_are(inputs) or self._arranged(inputs)
            try:
                return self._engine.run(operands, times, carried) if self._engine else self._interpret(operands, times)
            except ShapeError as error:
                raise self._with_nearest_sizes(error, operands) from None

    def _arranged(self, inputs: Mapping[str, Any]) -> list[Any]:
        from nncc.runtime.feeds import arrange

        return arrange(self._blueprint.ends.inputs, inputs, self.header.unread_inputs)

    def _interpret(self, operands: Sequence[Any], times: list[StepTime] | None) -> list[Any]:
        from nncc.interpreter.timing import Interpreted

        return list(map(copied, Interpreted(self._blueprint.graph)(operands, times)))

    def _with_nearest_sizes(self, error: ShapeError, operands: Sequence[Any]) -> ShapeError:
        from nncc.passes.accepted_sizes import nearest_sizes

        shapes = [getattr(operand, "shape", None) for operand in operands]
        advice = nearest_sizes(self._blueprint.graph, shapes)
        return MisfitError(f"{error}; {advice}" if advice else str(error))

    def __getstate__(self) -> dict[str, Any]:
        from nncc.ir.archive import write_archive

        archive = io.BytesIO()
        write_archive(self._blueprint.graph, archive)
        kept = {"backend": self.backend, "precision": self.precision, "_wanted_threads": self._wanted_threads}
        told = {"source": self.header.source, "scales": self.header.scales, "variables": self.header.variables}
        return kept | told | {"archive": archive.getvalue()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Compiles anew, for the processor on which the model has arrived."""
        from nncc.interpreter import fold
        from nncc.ir.archive import read_archive

        graph = read_archive(io.BytesIO(state.pop("archive")), fold)
        graph = replace(graph, source=state.pop("source"))
        blueprint = blueprint_for(graph, optimize=False, may_cache=False)
        told = {"scales": state.pop("scales", {}), "variables": state.pop("variables", ())}
        blueprint.header = blueprint.header._replace(**told)
        vars(self).update({"precision": "f32", **state})
        self._start(blueprint)
