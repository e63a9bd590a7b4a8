"""Pairs the tensors of two runs, and finds the first layer at which they part."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nncc.analysis import ties
from nncc.analysis.layers import Layer, layers_of
from nncc.analysis.samples import aligned, errors, largest_error, magnitude
from nncc.ir.graph import Graph, Value
from nncc.ir.scales import scales_of
from nncc.ir.types import Array, Type, is_byte, kind_of
from nncc.passes.quantized import is_quantized
from nncc.passes.shape_inference import retype
from nncc.runtime import Model

_LEAST_MAGNITUDE = 1e-6
"""A tolerance is a share of at least this, or a tensor of zeros would allow no rounding at all."""

_MOST_FUSED = 3
"""One layer may do the work of this many of the other model's: a convolution, its BatchNorm and its activation."""

_MOST_CANDIDATES = 12
"""Each candidate costs comparisons of whole tensors, and all that follows a difference is one."""


class Run:
    """A model's layers, with all their results."""

    def __init__(
        self,
        graph: Graph,
        feeds: Mapping[str, Array],
        backend: str,
        followed: "Run | None" = None,
        precision: str = "f32",
    ) -> None:
        """Where a quantised model's ties could round as those of `followed` did, they do."""
        original = graph
        self._precision = precision
        graph = retype(ties.with_visible_roundings(graph), [_fed_type(value, feeds) for value in graph.inputs])
        self.outputs = graph.outputs
        self.layers = {value: layer for layer in layers_of(graph) for value in _results_of(layer)}
        self.scales = scales_of(graph)
        self.is_quantized = is_quantized(graph)
        self.roundings: dict[str, ties.Rounding] = {}
        exposed = replace(graph, outputs=tuple(self.layers) or graph.outputs)
        if any(map(ties.rounds, graph.nodes)):
            self.roundings = ties.walk(graph, feeds, followed.roundings.values() if followed else ()).roundings
        fed = self._results(graph if self.roundings else original, feeds, backend, optimize=True)
        # Rewrites would remove inner tensors. The outputs still come from the optimised model, which is what users run.
        results = self._results(exposed, feeds, backend, optimize=False) | fed
        self.ties = 0
        for name, rounding in self.roundings.items():
            if rounding.admits(results[name]):
                self.ties += int((results[name] != rounding.integers).sum())
                results[name] = rounding.integers
        self.arrays: dict[Value, Array] = {}
        for value in (*self.layers, *graph.outputs):
            if isinstance(results[value.name], np.ndarray):
                self.arrays[value] = results[value.name]

    def _results(self, graph: Graph, feeds: Mapping[str, Array], backend: str, *, optimize: bool) -> dict[str, Any]:
        cut, given = ties.cut_at_roundings(graph, self.roundings) if self.roundings else (graph, {})
        return Model(cut, backend, optimize=optimize, precision=self._precision).run({**feeds, **given})

    def real(self, value: Value) -> Array:
        array = self.arrays[value]
        return self.scales[value].real(array) if value in self.scales and kind_of(array.dtype) == "i" else array

    @property
    def knows_its_scales(self) -> bool:
        return all(value in self.scales for value in self.outputs if is_byte(value.dtype))

    def lost(self, agreeing: Iterable[Value]) -> list[Value]:
        """The results that agree with nothing, and lead to nothing that does. Others may just be fused in one model."""
        recovered = set(agreeing)
        for value, layer in reversed(self.layers.items()):
            if value in recovered:
                recovered.update(layer.sources)
        return [value for value in self.arrays if value not in recovered]


def _results_of(layer: Layer) -> list[Value]:
    rounded = [node.output for node in layer.nodes if ties.rounds(node)]
    return [*rounded, *layer.results]


def _fed_type(value: Value, feeds: Mapping[str, Array]) -> Type:
    if value.shape is None:
        return value.type
    return value.tensor.with_shape(np.shape(feeds[value.name]))


@dataclass(frozen=True)
class Culprit:
    """In one of the two models, the layer at which the difference begins, and the tensor that shows it."""

    layer: Layer | None
    value: Value
    array: Array


class Pairing:
    """Which tensors of the first run agree with which of the second."""

    def __init__(self, first: Run, second: Run, tolerance: float, *, by_values: bool) -> None:
        """With `by_values`, a tensor that has no agreeing partner may pair with any other that agrees."""
        self._first = first
        self._second = second
        self._tolerance = tolerance
        self._ends = dict(_paired_outputs(first, second))
        self._partners = self._ends | _namesakes(first, second)
        self._by_size = _by_size(second) if by_values else {}
        self.agreeing: dict[Value, Value] = {}
        for value in first.arrays:
            match = self._match(value)
            if match is not None:
                self.agreeing[value] = match

    def largest_output_error(self) -> float:
        """For runs that have no culprits."""
        largest = 0.0
        for value in self._ends:
            array, other_array = self._arrays(value, self.agreeing[value])
            largest = max(largest, largest_error(array, other_array))
        return largest

    def culprits(self) -> tuple[Culprit, Culprit] | None:
        """Where the difference begins in each model, if there is one."""
        first, second = self._first, self._second
        disputed = next(filter(self._is_disputed, first.arrays), None)
        if disputed is None:
            return None
        suspects = self._suspects_before(disputed)
        others = second.lost(self.agreeing.values())[:_MOST_CANDIDATES]
        if suspects and others:
            # The first lost layers of both models are the same layer. One may have BatchNorm or an activation fused in.
            nearest = self._nearest_pair([*suspects[:_MOST_FUSED], disputed], others)
            value, other = nearest or (suspects[0], others[0])
            layer = first.layers.get(suspects[0])
            other_layer = self._layer_like(layer, others) or second.layers.get(other)
        else:
            value, other = disputed, self._partners[disputed]
            layer, other_layer = first.layers.get(value), second.layers.get(other)
        culprit = Culprit(layer, value, first.arrays[value])
        return culprit, Culprit(other_layer, other, second.arrays[other])

    def _match(self, value: Value) -> Value | None:
        array = self._first.arrays[value]
        candidates = [self._partners[value]] if value in self._partners else []
        if self._by_size and value not in self._ends and _is_telling(array):
            candidates += self._by_size.get(array.size, [])
        for other in candidates:
            if _agree(array, self._second.arrays[other], self._tolerance):
                return other
        return None

    def _is_disputed(self, value: Value) -> bool:
        if value in self.agreeing or value not in self._partners:
            return False
        # Inner tensors that share a name but not a shape are not the same tensor.
        return value in self._ends or self._can_align(value, self._partners[value])

    def _can_align(self, value: Value, other: Value) -> bool:
        return aligned(*self._arrays(value, other)) is not None

    def _arrays(self, value: Value, other: Value) -> tuple[Array, Array]:
        return self._first.arrays[value], self._second.arrays[other]

    def _suspects_before(self, disputed: Value) -> list[Value]:
        """The lost results that had no partner to be disputed with."""
        order = list(self._first.arrays)
        earlier = set(order[: order.index(disputed)])
        lost = self._first.lost(self.agreeing)
        return [value for value in lost if value in earlier and value not in self._partners]

    def _nearest_pair(self, values: Sequence[Value], others: Sequence[Value]) -> tuple[Value, Value] | None:
        def wrong_share(pair: tuple[Value, Value]) -> float:
            wrong = wrong_elements(*self._arrays(*pair), self._tolerance)
            return float(wrong.mean())

        pairs = [pair for pair in itertools.product(values, others) if self._can_align(*pair)]
        return min(pairs, key=wrong_share, default=None)

    def _layer_like(self, layer: Layer | None, others: Sequence[Value]) -> Layer | None:
        """The first of the layers that give `others` to do the same kind of work as `layer`."""
        if layer is None:
            return None
        for other_layer in map(self._second.layers.get, others):
            if other_layer and type(other_layer.main.op) is type(layer.main.op):
                return other_layer
        return None


def _paired_outputs(first: Run, second: Run) -> Iterator[tuple[Value, Value]]:
    for value, other in zip(first.outputs, second.outputs, strict=False):
        if value in first.arrays and other in second.arrays:
            yield value, other


def _namesakes(first: Run, second: Run) -> dict[Value, Value]:
    named = {other.name: other for other in second.arrays}
    return {value: named[value.name] for value in first.arrays if value.name in named}


def _by_size(run: Run) -> dict[int, list[Value]]:
    values = defaultdict(list)
    for value, array in run.arrays.items():
        values[array.size].append(value)
    return values


def _is_telling(array: Array) -> bool:
    """A tensor of one repeated number could agree with any other by chance."""
    return array.size > 1 and bool(array.min() != array.max())


def _agree(a: Array, b: Array, tolerance: float) -> bool:
    allowed = _allowed_error(a, tolerance)
    # The first element is the same in every layout, and settles most pairs at once.
    starts_alike = largest_error(a.flat[:1], b.flat[:1]) <= allowed
    return starts_alike and largest_error(a, b) <= allowed


def _allowed_error(array: Array, tolerance: float) -> float:
    return tolerance * max(magnitude(array), _LEAST_MAGNITUDE)


def wrong_elements(a: Array, b: Array, tolerance: float) -> Array:
    """A mask in the shape of `a`, with which `b` must align."""
    moved = aligned(a, b)
    assert moved is not None
    return errors(a, moved) > _allowed_error(a, tolerance)
