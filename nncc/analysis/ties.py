"""Runs a quantised graph so that its ties round as another run's did.

Two right engines round a number near a half differently, and the next layers spread that step until whole tensors
differ. Here each rounding is compared, and then both runs go on from the same integers.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nncc.analysis.samples import layouts
from nncc.errors import located
from nncc.interpreter import evaluate, fold
from nncc.interpreter.composites import Calculator, arrays_of, known
from nncc.ir import ops, steps
from nncc.ir.builder import Builder
from nncc.ir.graph import Graph, Node, Value
from nncc.ir.rebuild import keep, rebuild
from nncc.ir.types import Array
from nncc.passes.expansion import expand

_NEAR_A_TIE = 0.26
"""In steps. Rounding twice, as TFLite does, can take a quarter for a half."""


class Rounding(NamedTuple):
    """One tensor of integers, and the range in which each may lie."""

    integers: Array
    real: Array
    low: Array
    high: Array

    def admits(self, integers: Array) -> bool:
        return integers.shape == self.low.shape and bool(((self.low <= integers) & (integers <= self.high)).all())


class Walk(NamedTuple):
    outputs: dict[str, Any]
    roundings: dict[str, Rounding]


def with_visible_roundings(graph: Graph) -> Graph:
    return expand(graph, keep=lambda node: not isinstance(node.op, ops.DynamicQuantize | ops.RoundBlocks))


def rounds(node: Node) -> bool:
    return isinstance(node.op, ops.Quantize | ops.Quantized) and node.output.data is None


def walk(graph: Graph, feeds: Mapping[str, Any], followed: Iterable[Rounding] = ()) -> Walk:
    """In the interpreter. A tensor that differs from one of `followed` only in ties takes that one's integers."""
    guides = [rounding.real for rounding in followed]
    arrays: dict[Value, Any] = {value: feeds[value.name] for value in graph.inputs}
    roundings = {}
    for node in graph.nodes:
        operands: list[Any] = [arrays.get(value, value.data) for value in node.inputs]
        with located(node.place):
            arrays.update(zip(node.outputs, evaluate(node.op, operands), strict=True))
            if rounds(node):
                rounding = roundings[node.output.name] = _rounding(node, operands, arrays[node.output], guides)
                arrays[node.output] = rounding.integers
    return Walk({value.name: arrays.get(value, value.data) for value in graph.outputs}, roundings)


def _rounding(node: Node, arrays: Sequence[Array], own: Array, guides: Sequence[Array]) -> Rounding:
    op = node.op
    assert isinstance(op, ops.Quantize | ops.Quantized)
    b = Calculator()
    operands = list(map(known, arrays))
    unrounded = steps.real_result(b, op, operands) if isinstance(op, ops.Quantized) else operands[0]
    target = op.target(operands)._replace(tensor=unrounded)

    def rounded(real: Array) -> Array:
        quantize = ops.Quantize(target.axis, target.block)
        return arrays_of([b.apply(quantize, real.astype(target.scale.dtype), target.scale, target.zero)])[0]

    def real_of(integers: Array) -> Array:
        return arrays_of([steps.dequantized(b, target._replace(tensor=known(integers)))])[0]

    exact, step = arrays_of([unrounded, steps.lined_up(b, target)[0]])
    with np.errstate(all="ignore"):
        low, high = (rounded(exact + side * _NEAR_A_TIE * step) for side in (-1, 1))
    rounding = Rounding(own, real_of(own), np.minimum(low, own), np.maximum(high, own))
    fitting = (moved for guide in guides if guide.size == own.size for moved in layouts(guide))
    candidates = (rounded(moved.reshape(own.shape)) for moved in fitting)
    chosen = min(filter(rounding.admits, candidates), key=lambda other: int((other != own).sum()), default=own)
    return rounding._replace(integers=chosen, real=real_of(chosen))


def cut_at_roundings(graph: Graph, roundings: Mapping[str, Rounding]) -> tuple[Graph, dict[str, Array]]:
    """A graph in which each rounding is an output, and its readers read a new input. Also those inputs' arrays."""
    given = {}
    results: dict[str, Value] = {}

    def visit(b: Builder, node: Node, operands: tuple[Value, ...]) -> Sequence[Value]:
        kept = keep(b, node, operands)
        if kept[0].name not in roundings:
            return kept
        (result,) = kept
        stand_in = b.input(b.fresh_name(result.name), result.type)
        given[stand_in.name] = roundings[result.name].integers
        results[result.name] = result
        return [stand_in]

    b = Builder(fold, graph.names())
    cut = rebuild(b, graph, visit, inputs=[value.type for value in graph.inputs])
    results |= {value.name: value for value in cut.outputs if value.name not in given}
    return replace(cut, outputs=tuple(results.values())), given
