"""LSTM and RNN. Their second bottom multiplies the states before each step, so a 0 in it starts a new sequence."""

from collections.abc import Sequence
from typing import NamedTuple

from nncc.errors import ModelError
from nncc.frontends.caffe.layers.registry import Layer, imports
from nncc.frontends.caffe.weights import Parameter
from nncc.frontends.shapes import linear, ranked_shape
from nncc.ir import compose, ops
from nncc.ir.builder import Builder
from nncc.ir.graph import Value
from nncc.ir.ops import Unary
from nncc.ir.scan import Body, scan
from nncc.ir.types import FLOAT32


class Bottoms(NamedTuple):
    x: Value
    static: Value | None
    """An input that is the same at every step."""
    first_states: Sequence[Value]
    """Empty unless expose_hidden is set."""


@imports("LSTM")
def lstm(b: Builder, layer: Layer, x: Value, continues: Value, *more: Value) -> Sequence[Value]:
    width = layer.recurrent_param.num_output
    bottoms = _bottoms(b, layer, x, more, state_count=2)
    own = [Parameter("u", (4 * width, width))]
    terms, (recurrent,) = _input_terms(b, layer, bottoms, 4 * width, own)

    def step(b: Body, states: Sequence[Value], items: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        term, continues = items
        hidden, cell = (b.mul(state, continues) for state in states)
        sums = b.add(term, linear(b, hidden, b.capture(recurrent)))
        *gates, new = compose.split_evenly(b, sums, 1, 4)
        admit, keep, emit = (b.apply(Unary.SIGMOID, gate) for gate in gates)
        kept = b.mul(keep, cell)
        admitted = b.mul(admit, b.apply(Unary.TANH, new))
        cell = b.add(kept, admitted)
        hidden = b.mul(emit, b.apply(Unary.TANH, cell))
        return [hidden, cell], [hidden]

    states = _first_states(b, layer, bottoms, state_count=2)
    continues = compose.unsqueeze(b, continues, 2)
    *last, y = scan(b, step, states, [terms, continues])
    return _tops(b, layer, y, last)


@imports("RNN")
def rnn(b: Builder, layer: Layer, x: Value, continues: Value, *more: Value) -> Sequence[Value]:
    width = layer.recurrent_param.num_output
    bottoms = _bottoms(b, layer, x, more, state_count=1)
    square = (width, width)
    own = [Parameter("u", square), Parameter("v", square), Parameter("c", (width,))]
    terms, (recurrent, weights, bias) = _input_terms(b, layer, bottoms, width, own)

    def step(b: Body, states: Sequence[Value], items: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        term, continues = items
        hidden = b.mul(states[0], continues)
        sums = b.add(term, linear(b, hidden, b.capture(recurrent)))
        hidden = b.apply(Unary.TANH, sums)
        return [hidden], [hidden]

    states = _first_states(b, layer, bottoms, state_count=1)
    continues = compose.unsqueeze(b, continues, 2)
    *last, hidden = scan(b, step, states, [terms, continues])
    sums = b.add(linear(b, hidden, weights), bias)
    return _tops(b, layer, b.apply(Unary.TANH, sums), last)


@imports("Lstm")
def forks_lstm(b: Builder, layer: Layer, x: Value) -> Value:
    """CTPN's, which always starts from a state of zeros."""
    width = layer.lstm_param.num_output
    x = b.apply(ops.Flatten(2), x)
    shapes = {"w": (4 * width, ranked_shape(b, x)[-1]), "u": (4 * width, width), "b": (4 * width,)}
    weights, recurrent, bias = (
        _in_order_of_the_ir(b, blob) for blob in layer.parameters(*map(Parameter, shapes, shapes.values()))
    )
    bias = compose.pad(b, bias, [(0, 4 * width)], ops.PadMode.CONSTANT)
    zeros = compose.filled(b, x, 0, 1, 1, width)
    y, *_ = b.apply_many(ops.Recurrent(ops.Cell.LSTM), x, weights, recurrent, bias, zeros, zeros)
    return compose.squeeze(b, y, 1)


def _in_order_of_the_ir(b: Builder, blob: Value) -> Value:
    admit, keep, emit, new = compose.split_evenly(b, blob, 0, 4)
    return compose.unsqueeze(b, b.apply(ops.Concat(0), admit, emit, keep, new), 0)


@imports("ContinuationIndicator")
def continuation_indicator(b: Builder, layer: Layer) -> Value:
    """The second bottom for sequences that all start at the first step."""
    settings = layer.continuation_indicator_param
    if min(settings.time_step, settings.batch_size) < 1:
        raise ModelError("time_step and batch_size must be at least 1")
    ones = b.apply(ops.Broadcast(), b.constant(1, FLOAT32), [settings.time_step - 1, settings.batch_size])
    return compose.pad(b, ones, [(1, 0), (0, 0)], ops.PadMode.CONSTANT)


def _bottoms(b: Builder, layer: Layer, x: Value, more: Sequence[Value], state_count: int) -> Bottoms:
    """The bottoms by role, each input with its features on one axis."""
    exposed = layer.recurrent_param.expose_hidden
    static_count = len(more) - state_count if exposed else len(more)
    if static_count not in (0, 1):
        raise ModelError(f"it cannot take {len(more) + 2} bottoms with expose_hidden: {str(exposed).lower()}")
    static = b.apply(ops.Flatten(1), more[0]) if static_count else None
    x = b.apply(ops.Flatten(2), x)
    return Bottoms(x, static, more[static_count:])


def _input_terms(
    b: Builder, layer: Layer, bottoms: Bottoms, gates: int, own: Sequence[Parameter]
) -> tuple[Value, list[Value]]:
    """What the inputs add to the gates at each step, and the values of the cell's own parameters."""
    x, static, _ = bottoms
    weights, bias, *others = layer.parameters(
        Parameter("w", (gates, ranked_shape(b, x)[-1])),
        Parameter("b", (gates,)),
        Parameter("static", (gates, ranked_shape(b, static)[-1])) if static else None,
        *own,
    )
    terms = b.add(linear(b, x, weights), bias)
    if static:
        terms = b.add(terms, linear(b, static, others.pop(0)))
    return terms, others


def _first_states(b: Builder, layer: Layer, bottoms: Bottoms, state_count: int) -> list[Value]:
    batch = compose.size(b, bottoms.x, 1)
    zeros = compose.filled(b, bottoms.x, 0, batch, layer.recurrent_param.num_output)
    given = [compose.squeeze(b, state, 0) for state in bottoms.first_states]
    return given or [zeros] * state_count


def _tops(b: Builder, layer: Layer, y: Value, last: Sequence[Value]) -> list[Value]:
    if not layer.recurrent_param.expose_hidden:
        return [y]
    return [y, *(compose.unsqueeze(b, state, 0) for state in last)]
