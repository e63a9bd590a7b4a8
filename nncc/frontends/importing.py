"""How every frontend starts and ends its graph. Nothing is refused until the graph has been cut."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from nncc.description import Description
from nncc.errors import LimitError, NnccError, UnsupportedError, located, refuse_layers
from nncc.interpreter import fold
from nncc.ir.builder import Builder
from nncc.ir.dims import UNKNOWN
from nncc.ir.graph import Graph, Node, Origin, Value
from nncc.ir.input_shapes import InputShapes, override_shapes
from nncc.ir.opaque import Opaque, refusals_in
from nncc.ir.types import FLOAT32, TensorType, Type
from nncc.passes.dead_code import needed_nodes, select_outputs, way_to_cut_before

ANY_TENSOR = TensorType(FLOAT32, None)


class Choices(NamedTuple):
    """What the user says about how to read a model."""

    input_shapes: InputShapes | None = None
    outputs: Sequence[str] | None = None
    signature: str | None = None
    keeps_gaps: bool = False
    """Whether an unsupported layer stays in the graph, as `Opaque`, to be shown."""


class Importing(Builder):
    """The builder of a model's outermost graph."""

    def __init__(self, choices: Choices, reserved: Iterable[str]) -> None:
        super().__init__(fold, reserved)
        self._choices = choices
        self._guessed: set[Value] = set()
        """The results of opaque layers, and all that depends on them."""
        self._is_doomed = False

    def declare_inputs(self, declared: Mapping[str, Type]) -> dict[str, Value]:
        """Adds the model's inputs, in order, with the user's shapes in place of the declared ones."""
        types = override_shapes(declared, self._choices.input_shapes)
        return {name: self.input(name, type) for name, type in types.items()}

    def append(self, node: Node) -> None:
        super().append(node)
        if isinstance(node.op, Opaque) or not self._guessed.isdisjoint(node.inputs):
            self._guessed.update(node.outputs)

    def attempt(
        self,
        origin: Origin,
        add_layer: Callable[[], Value | Sequence[Value]],
        operands: Iterable[Value | None],
        stated_types: Iterable[Type],
        refusals: Iterable[tuple[Origin, str]] = (),
    ) -> Sequence[Value]:
        """The results of `add_layer`, or else those of an opaque node. `refusals` are what is known beforehand."""
        known = list(filter(None, operands))
        guessed = [value for value in known if value in self._guessed]
        opaque = Opaque((), tuple(refusals))
        with self.layer(origin):
            if not opaque.refusals and self._may_go_on(guessed):
                count, pinned = len(self.nodes), self.pinned
                try:
                    results = add_layer()
                    return [results] if isinstance(results, Value) else results
                except NnccError as error:
                    del self.nodes[count:]
                    self.pinned = pinned
                    opaque = self._failed(origin, error, rests_on_guess=bool(guessed))
            types = tuple(map(self._still_likely, stated_types)) or (ANY_TENSOR,)
            return self.apply_many(replace(opaque, types=types), *known)

    def forget_unneeded_refusals(self, outputs: Iterable[Value]) -> None:
        """For a format whose layers have no effect but their results."""
        if self._guessed and self._choices.outputs is None and not (self._is_doomed or self._choices.keeps_gaps):
            needed = needed_nodes(self.nodes, outputs)
            if not any(isinstance(node.op, Opaque) for node in needed):
                self.nodes = [node for node in self.nodes if self._guessed.isdisjoint(node.outputs)]

    def graph(
        self, outputs: Mapping[str, Value] | Iterable[Value], source: str, description: Description | None = None
    ) -> Graph:
        """Cuts the graph where the user has asked, and only then raises what is wrong with the rest."""
        graph = self.finish(outputs, source, description)
        if self._choices.outputs is not None:
            graph = select_outputs(graph, self._choices.outputs)
        if not self._choices.keeps_gaps:
            refused = (node for node in graph.nodes if isinstance(node.op, Opaque) and node.op.refusals)
            refuse_layers(refusals_in(graph), next((way_to_cut_before(graph, node) for node in refused), ""))
        for node in graph.nodes:
            if isinstance(node.op, Opaque) and node.op.fault:
                with located(node.place):
                    raise node.op.fault
        return graph

    def _may_go_on(self, guessed: Sequence[Value]) -> bool:
        if self._is_doomed:
            return False
        return not guessed or (self._choices.keeps_gaps and all(value.shape is not None for value in guessed))

    def _failed(self, origin: Origin, error: NnccError, *, rests_on_guess: bool) -> Opaque:
        if isinstance(error, UnsupportedError) and not isinstance(error, LimitError):
            return Opaque((), refusals=((origin, error.args[0].removeprefix(f"{origin}: ")),))
        if rests_on_guess:
            return Opaque(())
        self._is_doomed = self._choices.outputs is None
        return Opaque((), fault=error)

    def _still_likely(self, stated: Type) -> Type:
        """A file states its inner sizes for its own input sizes."""
        if self._choices.input_shapes and isinstance(stated, TensorType) and stated.shape:
            return stated.with_shape([UNKNOWN] * len(stated.shape))
        return stated
