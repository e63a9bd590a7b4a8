"""Makes a model's graph and its plans. It is the only part of the runtime that imports the compiler."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from nncc import passes
from nncc.errors import ShapeError, located
from nncc.execution.image import Carry, Image
from nncc.ir.graph import Graph, Value
from nncc.ir.scales import scales_of_ends
from nncc.ir.types import Array
from nncc.native.compiler import Compiler
from nncc.native.tracing.graph import deciding_inputs, trace
from nncc.passes.halves import compute_in_float32
from nncc.runtime.blueprint import Blueprint
from nncc.runtime.header import FREE, Header, Port


def prepared(graph: Graph, *, optimize: bool) -> Blueprint:
    with located(graph.source):
        graph.require_weights()
        # Rewrites may leave no op that says what an end's integers stand for.
        scales = {name: (scale.step, scale.zero_point) for name, scale in scales_of_ends(graph).items()}
        graph = compute_in_float32(graph)
        if optimize:
            graph = passes.optimize(graph)
    ports = tuple(map(_port, graph.inputs))
    output_names = tuple(value.name for value in graph.outputs)
    has_one_case = all(port.sizes is not None and FREE not in port.sizes for port in ports)
    header = Header(ports, output_names, has_one_case and not deciding_inputs(graph), graph.source, scales)
    return Blueprint(header, graph)


def _port(value: Value) -> Port:
    if value.shape is None:
        return Port(value.name, value.dtype, None)
    return Port(value.name, value.dtype, tuple(size if isinstance(size, int) else FREE for size in value.shape))


class Planner:
    def __init__(self, graph: Graph, threads: int, precision: str) -> None:
        self._graph = graph
        self._compiler = Compiler(threads, precision)
        self._widened: dict[Value, Value] = {}
        self.memo = self._compiler.memo

    def plan(
        self,
        operands: Sequence[Any] | None,
        carried: tuple[Carry, ...],
        on_host: Collection[str],
        on_packed: Callable[[Sequence[Array]], None] | None,
    ) -> Image | None:
        """For the case that these operands belong to. None if they do not fit the model."""
        try:
            traced = trace(self._graph, operands, self._compiler.target, on_host, carried, self._widened)
        except ShapeError:
            if operands is None:
                raise
            return None  # the message would speak of formulas
        return self._compiler.compile(traced, on_packed)
