"""Layers with a state. Each gives its outputs, and then its new states.

A quantised one computes with real numbers, and rounds its states after every step as the file stores them.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from nncc.errors import ModelError, UnsupportedError
from nncc.frontends.shapes import linear
from nncc.frontends.tflite import quantization
from nncc.frontends.tflite.operators.registry import imports
from nncc.frontends.tflite.quantization import Activation
from nncc.frontends.tflite.reader import Operator
from nncc.frontends.tflite.tensors import Tensor
from nncc.ir import compose, ops, steps
from nncc.ir.builder import Builder
from nncc.ir.graph import Value
from nncc.ir.ops import Reduction, Unary
from nncc.ir.scan import Body, scan

Operands: TypeAlias = Sequence[Value | None]
Run: TypeAlias = Callable[[Value], Sequence[Value]]
"""From steps along axis 0, to the outputs of all steps and the last states."""

_NORM_EPSILON = 1e-8
_LSTM_PARAMETERS = 17
_HIDDEN_INTERMEDIATE = 4


class _Lstm(NamedTuple):
    """Gates come in the order input, forget, cell, output. Without the first, it admits as much as it forgets."""

    weights: Operands
    recurrent: Operands
    peepholes: Operands
    """The cell gate has none."""
    biases: Operands
    projection: Operands
    """Its weights and its bias."""
    gains: Operands

    @staticmethod
    def of(operands: Operands, gains: Operands = ()) -> "_Lstm":
        if len(operands) != _LSTM_PARAMETERS or len(gains) not in (0, 4):
            raise ModelError("its inputs are not those of an LSTM")
        peepholes = [*operands[8:10], None, operands[10]]
        return _Lstm(operands[:4], operands[4:8], peepholes, operands[11:15], operands[15:], gains or [None] * 4)


@imports("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", is_recurrent=True)
def lstm(b: Builder, x: Value, *operands: Value | None, operator: Operator) -> Sequence[Value]:
    if operator.options.get("kernel_type") or operator.options.get("diagonal_recurrent_tensors"):
        raise UnsupportedError("the basic kernel and diagonal recurrent weights are not supported")
    layer = _Lstm.of(operands[:17], operands[19:])
    return _in_time(b, operator, x, lambda x: _run_lstm(b, operator, layer, x, operands[17:19]))


@imports("BIDIRECTIONAL_SEQUENCE_LSTM", is_recurrent=True)
def two_way_lstm(b: Builder, x: Value, *operands: Value | None, operator: Operator) -> Sequence[Value]:
    return _both_ways(
        b,
        operator,
        x,
        lambda x: _run_lstm(b, operator, _Lstm.of(operands[:17]), x, operands[34:36]),
        lambda x: _run_lstm(b, operator, _Lstm.of(operands[17:34]), x, operands[36:38]),
        auxiliary=operands[38:],
    )


@imports("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN", is_recurrent=True)
def rnn(b: Builder, x: Value, *operands: Value, operator: Operator) -> Sequence[Value]:
    return _in_time(b, operator, x, lambda x: _run_rnn(b, operator, x, operands))


@imports("BIDIRECTIONAL_SEQUENCE_RNN", is_recurrent=True)
def two_way_rnn(b: Builder, x: Value, *operands: Value | None, operator: Operator) -> Sequence[Value]:
    return _both_ways(
        b,
        operator,
        x,
        lambda x: _run_rnn(b, operator, x, operands[:4]),
        lambda x: _run_rnn(b, operator, x, operands[4:8]),
        auxiliary=operands[8:],
    )


@imports("SVDF", is_recurrent=True)
def svdf(
    b: Builder, x: Value, features: Value, times: Value, bias: Value | None, state: Value, *, operator: Operator
) -> list[Value]:
    """Each filter projects the input to one number, and weighs the last few of those."""
    filters, memory = b.sizes(compose.reshape(b, times, b.apply(ops.Shape(0, 1), features), -1))
    samples = compose.size(b, x, 0)
    newest = _as_stored(b, linear(b, x, features), operator.inputs[4])
    older = compose.take(b, compose.reshape(b, state, samples, filters, memory), 2, 1)
    recent = b.apply(ops.Concat(2), older, compose.unsqueeze(b, newest, 2))
    terms = compose.reshape(b, b.mul(recent, times), samples, -1, operator.options.get("rank", 0) * memory)
    y = compose.reduce(b, Reduction.SUM, terms, [2], keep=False)
    y = b.add(y, bias) if bias else y
    is_in_integers = quantization.is_quantized(operator.inputs[0])  # that kernel ignores the activation
    return [y if is_in_integers else _activated(b, operator, y), b.apply(ops.Flatten(1), recent)]


def _in_time(b: Builder, operator: Operator, x: Value, run: Run) -> list[Value]:
    if "SEQUENCE" not in operator.kind and b.rank(x) == 2:
        y, *states = run(compose.unsqueeze(b, x, 0))
        return [compose.squeeze(b, y, 0), *states]
    if operator.options.get("time_major", operator.kind == "LSTM"):
        return list(run(x))
    y, *states = run(compose.transpose(b, x, 1, 0, 2))
    return [compose.transpose(b, y, 1, 0, 2), *states]


def _both_ways(
    b: Builder, operator: Operator, x: Value, forward: Run, backward: Run, auxiliary: Operands
) -> list[Value]:
    def reversed_run(x: Value) -> list[Value]:
        y, *states = backward(compose.flip(b, x, 0))
        return [compose.flip(b, y, 0), *states]

    if any(auxiliary):
        raise UnsupportedError("an auxiliary input is not supported")
    ahead, *first_states = _in_time(b, operator, x, forward)
    behind, *second_states = _in_time(b, operator, x, reversed_run)
    outputs = [b.apply(ops.Concat(2), ahead, behind)] if operator.options.get("merge_outputs") else [ahead, behind]
    return [*outputs, *first_states, *second_states]


def _run_rnn(b: Builder, operator: Operator, x: Value, operands: Operands) -> list[Value]:
    weights, recurrent, bias, state = _present(operands, 4)

    def step(b: Body, states: Sequence[Value], items: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        hidden = _activated(b, operator, b.add(items[0], linear(b, states[0], b.capture(recurrent))))
        return [hidden], [hidden]

    last, y = scan(b, step, [state], [b.add(linear(b, x, weights), bias)])
    return [y, last]


def _run_lstm(b: Builder, operator: Operator, layer: _Lstm, x: Value, states: Operands) -> list[Value]:
    gates = range(0 if layer.weights[0] else 1, 4)
    weights, recurrent, bias = (
        b.apply(ops.Concat(0), *_present(part[gates.start :], len(gates)))
        for part in (layer.weights, layer.recurrent, layer.biases)
    )
    terms = linear(b, x, weights)
    terms = terms if any(layer.gains) else b.add(terms, bias)  # a norm comes before the bias
    recurrent = compose.transpose(b, recurrent, 1, 0)

    def step(b: Body, states: Sequence[Value], items: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        hidden, cell = states
        sums = b.add(items[0], b.apply(ops.MatMul(), hidden, b.capture(recurrent)))
        by_gate = dict(zip(gates, compose.split_evenly(b, sums, 1, len(gates)), strict=True))

        def gate(number: int, cell: Value) -> Value:
            y = _adjusted(b, layer, number, by_gate[number], cell)
            return _activated(b, operator, y) if number == 2 else b.apply(Unary.SIGMOID, y)

        keep = gate(1, cell)
        admit = gate(0, cell) if 0 in gates else b.sub(1, keep)
        cell = _clipped(b, b.add(b.mul(keep, cell), b.mul(admit, gate(2, cell))), operator.options.get("cell_clip", 0))
        cell = _as_stored(b, cell, operator.inputs[19])
        hidden = _projected(b, operator, layer, b.mul(gate(3, cell), _activated(b, operator, cell)))
        return [hidden, cell], [hidden]

    *last, y = scan(b, step, _present(states, 2), [terms])
    return [y, *last]


def _adjusted(b: Body, layer: _Lstm, gate: int, y: Value, cell: Value) -> Value:
    """A gate's sum with its peephole and its norm."""
    if peephole := layer.peepholes[gate]:
        y = b.add(y, b.mul(cell, b.capture(peephole)))
    if any(layer.gains):
        gain, bias = map(b.capture, _present([layer.gains[gate], layer.biases[gate]], 2))
        y = b.add(b.mul(compose.standardize(b, y, [1], _NORM_EPSILON), gain), bias)
    return y


def _projected(b: Body, operator: Operator, layer: _Lstm, hidden: Value) -> Value:
    weights, bias = layer.projection
    state = operator.inputs[18]
    unprojected = state
    if quantization.is_quantized(operator.inputs[0]):
        if len(operator.intermediates) != _HIDDEN_INTERMEDIATE + 1:
            raise UnsupportedError(
                "of quantised LSTMs, only that with a 16-bit cell and five intermediates is supported"
            )
        unprojected = operator.intermediates[_HIDDEN_INTERMEDIATE]
    if weights is None:
        return _as_stored(b, hidden, unprojected, read_as=state)
    y = linear(b, _as_stored(b, hidden, unprojected), b.capture(weights))
    y = b.add(y, b.capture(bias)) if bias else y
    return _as_stored(b, _clipped(b, y, operator.options.get("proj_clip", 0)), state)


def _as_stored(b: Builder, y: Value, tensor: Tensor | None, read_as: Tensor | None = None) -> Value:
    if tensor is None or not quantization.is_quantized(tensor):
        return y
    return steps.dequantized(b, quantization.scaled(b, quantization.quantized(b, y, tensor), read_as or tensor))


def _activated(b: Builder, operator: Operator, y: Value) -> Value:
    code = operator.options.get("fused_activation_function", Activation.NONE)
    return b.apply(Unary.TANH, y) if code == Activation.TANH else quantization.activated(b, y, code)


def _clipped(b: Builder, y: Value, bound: float) -> Value:
    return compose.clip(b, y, -bound, bound) if bound > 0 else y


def _present(operands: Operands, count: int) -> list[Value]:
    given = list(filter(None, operands))
    if len(given) != count:
        raise ModelError("one of its weights, biases or states is missing")
    return given
