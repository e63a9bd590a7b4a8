"""Traces a whole graph, for the case that one call's inputs belong to."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from nncc.execution.image import Carry, Growth
from nncc.interpreter import bounded_folding
from nncc.ir import guards, ops
from nncc.ir.dims import LONGEST_AXIS, UNKNOWN, Dim, Symbol, equal, exactly, named
from nncc.ir.graph import Graph, Value
from nncc.ir.input_shapes import typical_sizes
from nncc.ir.names import Names
from nncc.ir.types import TensorType, kind_of
from nncc.native.target import Target
from nncc.native.tracing.exact_zeros import delicate_results
from nncc.native.tracing.growth import growths
from nncc.native.tracing.preparation import prepared
from nncc.native.tracing.primitives import Block
from nncc.native.tracing.tracer import Context, Tracer
from nncc.passes.dead_code import pruned


class Shapes(tuple[tuple[int, ...], ...]):
    """Stands for a call's operands where only their sizes are known."""


class Element(NamedTuple):
    input: int
    place: int
    is_size: bool
    """Whether it is in the range of one. If not, the nodes know nothing of it."""


@dataclass
class Sources:
    """The names that have a number when a call begins."""

    axes: dict[str, tuple[int, int]] = field(default_factory=dict)
    """Each with its input's number and its axis."""
    elements: dict[str, Element] = field(default_factory=dict)
    known: dict[str, int] = field(default_factory=dict)
    """At the call that is traced."""
    typical: dict[str, int] = field(default_factory=dict)


class Trace(NamedTuple):
    inputs: list[Value]
    outputs: list[Value]
    """The block's results, under the graph's names."""
    sources: Sources
    block: Block
    carried: tuple[Carry, ...]
    growths: list[Growth]


def trace(
    graph: Graph,
    operands: Sequence[Any] | None,
    target: Target,
    on_host: Collection[str] = (),
    carried: tuple[Carry, ...] = (),
    widened: dict[Value, Value] | None = None,
) -> Trace:
    """Without `operands`, the inputs' sizes must be fixed, and nothing depends on their elements."""
    graph = prepared(pruned(graph), target)
    sources = Sources(typical=typical_sizes(graph.inputs))
    with bounded_folding(widens_weights=False), guards.recording(sources.known, sources.typical) as recording:
        inputs = list(graph.inputs) if operands is None else _InputNamer(graph, sources).inputs(operands)
        tracer = Tracer(
            Context(target, sources.known.keys(), on_host, {} if widened is None else widened, delicate_results(graph))
        )
        tracer.keep(recording.guards, owner="")
        results = tracer.inline(graph, inputs)
    outputs = [Value(output.name, result.type) for output, result in zip(graph.outputs, results, strict=True)]
    return Trace(inputs, outputs, sources, tracer.block(results), carried, list(growths(inputs, results, carried)))


def deciding_inputs(graph: Graph) -> set[Value]:
    """The small inputs of integers that lead to a size or a branch."""
    leading = {node.inputs[i] for node in graph.nodes for i in node.op.size_operands if i < len(node.inputs)}
    for node in reversed(graph.nodes):
        if not leading.isdisjoint(node.outputs) and all(map(_may_hold_sizes, node.inputs)):
            leading.update(node.inputs if not isinstance(node.op, ops.Shape) else ())
    return {value for value in graph.inputs if value in leading and _may_hold_sizes(value)}


def _may_hold_sizes(value: Value) -> bool:
    is_small = isinstance(value.type, TensorType) and value.type.is_small
    return value.data is not None or (is_small and kind_of(value.dtype) != "f")


class _InputNamer:
    def __init__(self, graph: Graph, sources: Sources) -> None:
        self._graph = graph
        self._sources = sources
        self._names = Names(sources.typical)

    def inputs(self, operands: Sequence[Any]) -> list[Value]:
        is_blind = isinstance(operands, Shapes)
        deciding = set() if is_blind else deciding_inputs(self._graph)
        inputs = []
        for number, (value, operand) in enumerate(zip(self._graph.inputs, operands, strict=True)):
            type = value.type
            if isinstance(type, TensorType):
                given = operand if is_blind else operand.shape
                declared = enumerate(type.shape_of_rank(len(given)))
                shape = tuple(self._size(size, number, axis, given[axis]) for axis, size in declared)
                type = TensorType(type.dtype, shape, self._contents(number, operand) if value in deciding else None)
            inputs.append(Value(value.name, type))
        return inputs

    def _size(self, declared: Dim, number: int, axis: int, given: int) -> Dim:
        if isinstance(declared, int):
            return declared
        known = self._sources.known
        usual = exactly(declared)
        name = usual.name if isinstance(usual, Symbol) else None
        if name is None or name in known:
            name = self._names.fresh(f"{self._graph.inputs[number].name}_{axis}")
            self._sources.typical[name] = guards.typical(usual)
        is_alias = isinstance(usual, Symbol) and usual.names <= known.keys()
        known[name] = given
        self._sources.axes[name] = number, axis
        return usual if is_alias and guards.assume(equal(named(name), usual)) else named(name)

    def _contents(self, number: int, operand: Any) -> tuple[Dim, ...]:
        contents: list[Dim] = []
        for place, element in enumerate(map(int, operand.flat)):
            name = self._names.fresh(self._graph.inputs[number].name)
            is_size = 0 <= element <= LONGEST_AXIS
            self._sources.known[name] = element
            self._sources.elements[name] = Element(number, place, is_size)
            contents.append(named(name) if is_size else UNKNOWN)
        return tuple(contents)
