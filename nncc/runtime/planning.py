"""Makes a model's graph and its plans. It is the only part of the runtime that imports the compiler."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from nncc import passes
from nncc.errors import ShapeError, located
from nncc.execution.image import Carry, Image
from nncc.ir.graph import Graph, Value
from nncc.ir.scales import scales_of_ends
from nncc.ir.types import Array, SequenceType, TensorType, Type
from nncc.native.compiler import Compiler
from nncc.native.tracing.graph import deciding_inputs, trace
from nncc.passes.dead_code import unread_inputs
from nncc.passes.halves import compute_in_float32
from nncc.passes.variables import with_variables_as_ends
from nncc.runtime.blueprint import Blueprint
from nncc.runtime.header import FREE, Header, Port, Variable


def prepared(graph: Graph, *, optimize: bool) -> Blueprint:
    with located(graph.source):
        graph.require_weights()
        # Rewrites may leave no op that says what an end's integers stand for.
        scales = {name: (scale.step, scale.zero_point) for name, scale in scales_of_ends(graph).items()}
        graph, firsts = with_variables_as_ends(graph)
        unread = frozenset(value.name for value in unread_inputs(graph))
        graph = compute_in_float32(graph)
        if optimize:
            graph = passes.optimize(graph)
    inputs, outputs = tuple(map(_port, graph.inputs)), tuple(map(_port, graph.outputs))
    are_fixed = all(port.sizes is not None and FREE not in port.sizes for port in inputs)
    has_one_case = are_fixed and not deciding_inputs(graph)
    hidden = zip(inputs[::-1], outputs[::-1], firsts[::-1], strict=False)
    variables = tuple(Variable(input.name, output.name, first) for input, output, first in hidden)
    header = Header(inputs, outputs, has_one_case, graph.source, scales, graph.description, unread, variables)
    return Blueprint(header, graph)


def _port(value: Value) -> Port:
    sizes = None if value.shape is None else tuple(size if isinstance(size, int) else FREE for size in value.shape)
    return Port(value.name, value.dtype, sizes, _containers(value.type))


def _containers(type: Type) -> tuple[str, ...]:
    if isinstance(type, TensorType):
        return ()
    return "sequence" if isinstance(type, SequenceType) else "optional", *_containers(type.element)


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
