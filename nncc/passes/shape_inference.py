"""ShapeInference: every type and every window's pads, from the inputs' types alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nncc.errors import InputError, ShapeError, located
from nncc.interpreter import bounded_folding, fold
from nncc.ir import guards
from nncc.ir.builder import Builder
from nncc.ir.dims import UNKNOWN, Dim, exactly, named
from nncc.ir.graph import Graph, Node, Value
from nncc.ir.input_shapes import InputShapes, override_shapes, typical_sizes
from nncc.ir.names import Names
from nncc.ir.rebuild import keep, rebuild
from nncc.ir.types import TensorType, Type, with_sizes


def infer_shapes(graph: Graph, input_shapes: InputShapes | None = None) -> Graph:
    """The graph typed anew. Padding types stay, so Same windows get the pads of the new sizes."""
    with located(graph.source):
        declared = {value.name: value.type for value in graph.inputs}
        types = override_shapes(declared, input_shapes)
        if graph.pinned and not all(map(_narrows, types.values(), declared.values())):
            raise InputError("its input sizes are built into its layers; give the new shape to the original model")
        return retype(graph, list(types.values()))


@bounded_folding()
def retype(graph: Graph, input_types: Sequence[Type]) -> Graph:
    return rebuild(Builder(fold), graph, inputs=input_types)


def check_operands(graph: Graph, operands: Sequence[Any]) -> None:
    """Raises what typing the graph for these arrays raises."""
    pairs = zip(graph.inputs, operands, strict=True)
    retype(
        graph, [TensorType.of(given) if isinstance(value.type, TensorType) else value.type for value, given in pairs]
    )


@dataclass(frozen=True)
class Guarded:
    """A graph whose types are exact wherever all the guards hold, and where the axes of one name are equal."""

    graph: Graph | None
    """None if the model fits no size at which the guards hold."""
    guards: tuple[guards.Guard, ...]
    revealed: dict[str, tuple[Value, int]]
    """The names given to the sizes that only the data reveals, each with the value and the axis that has it."""


def infer_under_guards(graph: Graph, known: Mapping[str, int]) -> Guarded:
    """Where the types have cases, it takes that of the `known` sizes, or else the usual one."""
    typical = typical_sizes(graph.inputs)
    names = Names(typical)
    revealed: dict[str, tuple[Value, int]] = {}

    def with_name(size: Dim, value: Value, axis: int) -> Dim:
        if size is not UNKNOWN:
            return size
        name = names.fresh(f"d{len(revealed) + 1}")
        revealed[name] = value, axis
        return named(name)

    def visit(b: Builder, node: Node, operands: tuple[Value, ...]) -> Sequence[Value]:
        results = keep(b, node, operands)
        # A node that reads only constants is shared with the old graph, which must not change.
        if results is node.outputs:
            return results
        for value in results:
            if value.shape and UNKNOWN in value.shape:
                sizes = [with_name(size, value, axis) for axis, size in enumerate(value.shape)]
                value.type = value.tensor.with_shape(sizes)
        return results

    types = [_as_declared(value.type) for value in graph.inputs]
    with guards.recording(known, typical) as recording:
        try:
            typed = rebuild(Builder(fold), graph, visit, inputs=types)
        except (ShapeError, InputError):  # in some cases a size is divided by zero
            typed = None
    recording.guards.pop(guards.UNCHECKED, None)
    return Guarded(typed, tuple(recording.guards), revealed)


def _as_declared(type: Type) -> Type:
    return with_sizes(type, exactly) if isinstance(type, TensorType) else type


def _narrows(new: Type, old: Type) -> bool:
    """Whether the new type keeps every fixed size of the old."""
    if not (isinstance(new, TensorType) and isinstance(old, TensorType)):
        return True
    pairs = zip(new.shape or (), old.shape or (), strict=False)
    return all(size == fixed for size, fixed in pairs if isinstance(fixed, int))
