"""Puts the quantisers into a graph: each integer layer reads dequantised bytes, and its result is quantised."""

from collections.abc import Mapping, Sequence

import numpy as np

from nncc.ir import ops
from nncc.ir.builder import Builder
from nncc.ir.graph import Graph, Node, Value
from nncc.ir.ops.quantized import ARITHMETIC
from nncc.ir.rebuild import keep_moved, rebuild
from nncc.ir.scales import Scale
from nncc.ir.types import FLOAT32, FLOAT64, INT8, INT32, Array
from nncc.passes.activations import Clamp, hard_swish_at, other_operand
from nncc.passes.dead_code import pruned
from nncc.quantizer.choice import Choice
from nncc.quantizer.ranges import scale_between
from nncc.quantizer.weights import Learned, in_bytes, learned_by, scales_by_channel

_LARGEST_BIAS = 2**29
"""In steps. Dead channels have tiny weights, and would else not hold theirs."""


def with_roundings(graph: Graph, choice: Choice, scales: Mapping[Value, Scale]) -> Graph:
    """A rounded result keeps its name."""
    builder = Builder(reserved=graph.names())
    return pruned(rebuild(builder, graph, _Rounding(graph, choice, scales).visit))


class _Rounding:
    def __init__(self, graph: Graph, choice: Choice, scales: Mapping[Value, Scale]) -> None:
        self._choice = choice
        self._scales = scales
        self._rounded: dict[Value, Value] = {}
        self._biases: dict[Node, Value] = {}
        idle = (clamp for clamp in choice.clamps if _is_idle(clamp, scales[clamp.nodes[-1].output]))
        self._idle = {node for clamp in idle for node in clamp.nodes}
        self._in_hard_swishes = {inner for node in graph.nodes for inner in hard_swish_at(node) or ()}

    def visit(self, b: Builder, node: Node, given: tuple[Value, ...]) -> Sequence[Value]:
        with b.layer(node.place):
            operands = self._operands(b, node, given)
            results = operands[:1] if node in self._idle else keep_moved(b, node, operands)
            old = node.outputs[0]
            if old not in self._choice.results:
                return results
            results[0].name = b.fresh_name(f"{old.name}.exact")
            self._rounded[old] = b.named(_round_trip(b, results[0], self._scales[old], old.name), old.name)
            return [self._rounded[old]]

    def _operands(self, b: Builder, node: Node, given: tuple[Value, ...]) -> tuple[Value, ...]:
        if node in self._biases:
            return next(value for value in given if value.data is None), self._biases[node]
        if node not in self._choice.integer_nodes:
            return given
        operands = [self._as_rounded(b, old, new) for old, new in zip(node.inputs, given, strict=True)]
        if weights := learned_by(node):
            return (operands[0], *self._parameters(b, node, weights))
        if node.op in ARITHMETIC and node not in self._in_hard_swishes:
            operands = [value if value.number is None else _number_in_a_byte(b, value) for value in operands]
        return tuple(operands)

    def _as_rounded(self, b: Builder, old: Value, new: Value) -> Value:
        """What is made in float is rounded only for those that need it."""
        if old in self._scales and old not in self._rounded:
            self._rounded[old] = _round_trip(b, new, self._scales[old], old.name)
        return self._rounded.get(old, new)

    def _parameters(self, b: Builder, node: Node, weights: Learned) -> list[Value]:
        x, stored, *own_bias = node.inputs
        sum_ = self._choice.biases.get(node)
        bias = other_operand(sum_, node.output) if sum_ else next(iter(own_bias), None)
        scales = scales_by_channel(weights)
        if bias is None or bias.data is None:
            return [in_bytes(b, weights, stored.name, scales), *own_bias]
        step = np.float32(self._scales[x].step)
        by_group = bias.data.reshape(-1, len(scales))  # a transposed convolution's groups share their scales
        scales = np.maximum(scales, np.abs(by_group).max(0) / step / _LARGEST_BIAS)
        in_steps = _bias_in_steps(b, by_group.ravel(), np.tile(step * scales, len(by_group)), bias.name)
        if sum_:
            self._biases[sum_] = in_steps
        return [in_bytes(b, weights, stored.name, scales), *([] if sum_ else [in_steps])]


def _is_idle(clamp: Clamp, scale: Scale) -> bool:
    """Whether the rounding does its work. Other engines know an integer layer only without it."""
    low, high = scale.real(np.array([-128, 127]))
    return bool(clamp.low <= low and (clamp.high is None or high < clamp.high + scale.step / 2))


def _parameters_of(b: Builder, scale: Scale, name: str) -> tuple[Value, Value]:
    step = b.constant(scale.step, FLOAT32, b.fresh_name(f"{name}.scale"))
    return step, b.constant(scale.zero_point, INT8, b.fresh_name(f"{name}.zero"))


def _round_trip(b: Builder, x: Value, scale: Scale, name: str) -> Value:
    parameters = _parameters_of(b, scale, name)
    steps = b.named(b.apply(ops.Quantize(), x, *parameters), b.fresh_name(f"{name}.int8"))
    return b.apply(ops.Dequantize(), steps, *parameters)


def _number_in_a_byte(b: Builder, constant: Value) -> Value:
    """It is one end of its range, and so exact."""
    assert constant.data is not None
    scale = scale_between(min(constant.data.item(), 0), max(constant.data.item(), 0))
    return b.apply(ops.Dequantize(), scale.integers(constant.data, INT8), *_parameters_of(b, scale, constant.name))


def _bias_in_steps(b: Builder, bias: Array, units: Array, name: str) -> Value:
    steps = b.constant(np.rint(bias.astype(FLOAT64) / units), INT32, b.fresh_name(name))
    return b.apply(
        ops.Dequantize(0), steps, b.constant(units, FLOAT32, b.fresh_name(f"{name}.scale")), np.zeros((), INT32)
    )
