"""RNN, GRU and LSTM: one product for the inputs of all steps, then a Loop over the steps."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from nncc.errors import ModelError, ShapeError
from nncc.frontends.onnx.operators.activations import RECURRENT_ACTIVATIONS
from nncc.frontends.onnx.operators.indexing import reverse_sequence
from nncc.frontends.onnx.operators.quantized import dynamic_matmul
from nncc.frontends.onnx.operators.registry import Attributes, Floats, choose, imports
from nncc.frontends.shapes import broadcast_like, indices_of
from nncc.ir import compose, ops
from nncc.ir.builder import Builder
from nncc.ir.dims import describe, shapes_differ
from nncc.ir.graph import Value
from nncc.ir.scan import Body, scan
from nncc.ir.types import INT64

Activation: TypeAlias = Callable[[Builder, Value], Value]

# Whether each direction of a layer runs backward.
_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


@dataclass(frozen=True, kw_only=True)
class RecurrentAttributes(Attributes):
    activations: tuple[str, ...] = ()
    activation_alpha: Floats = ()
    activation_beta: Floats = ()
    clip: float | None = None
    direction: str = "forward"
    hidden_size: int = 0
    layout: bool = False
    """Whether the batch comes first, and not the time."""
    output_sequence: bool = False
    """Whether the first output may be left out, in early opsets. It changes no result."""


@dataclass(frozen=True)
class Operands:
    x: Value
    weights: Value  # (directions, gates * hidden, inputs)
    recurrent: Value  # (directions, gates * hidden, hidden)
    bias: Value | None
    lengths: Value | None
    first_states: Sequence[Value | None]
    peepholes: Value | None = None
    scales: tuple[Sequence[Value], Sequence[Value]] = ((), ())
    """For each of the two weights, if they are integers: the directions' scales and zero points."""


Matrix: TypeAlias = Sequence[Value]
"""Floats alone, or integers with their scale and their zero point."""


@dataclass(frozen=True)
class Direction:
    """What a cell needs of one direction's parameters."""

    recurrent: Matrix  # (hidden, gates * hidden)
    recurrent_bias: Value | None
    peepholes: Value | None
    activations: Sequence[Activation]


@dataclass(frozen=True)
class Cell:
    step: Callable[[Body, Direction, Value, Sequence[Value]], list[Value]]
    """From the input's share of the gates and the states, to the new states. The first state is also the output."""
    gates: int
    default_activations: tuple[str, ...]
    """For one direction."""


@imports("RNN", in_float32=True)
def rnn(
    b: Builder,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    *,
    attributes: RecurrentAttributes,
) -> list[Value]:
    cell = Cell(_rnn_step, gates=1, default_activations=("Tanh",))
    operands = Operands(x, w, r, bias, lengths, [hidden])
    return _layer(b, cell, operands, attributes)


def _rnn_step(b: Body, own: Direction, terms: Value, states: Sequence[Value]) -> list[Value]:
    (squash,) = own.activations
    sums = b.add(terms, _recurrence(b, own, states[0]))
    return [squash(b, sums)]


@imports("GRU", in_float32=True)
def gru(
    b: Builder,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    *,
    attributes: RecurrentAttributes,
    linear_before_reset: bool = False,
) -> list[Value]:
    step = functools.partial(_gru_step, linear_before_reset=linear_before_reset)
    cell = Cell(step, gates=3, default_activations=("Sigmoid", "Tanh"))
    operands = Operands(x, w, r, bias, lengths, [hidden])
    return _layer(b, cell, operands, attributes)


def _gru_step(b: Body, own: Direction, terms: Value, states: Sequence[Value], linear_before_reset: bool) -> list[Value]:
    def by_gate(sums: Value) -> list[Value]:
        return compose.split_evenly(b, sums, 1, 3)

    (state,) = states
    gate, squash = own.activations
    fresh_update, fresh_reset, fresh = by_gate(terms)
    old_update, old_reset, old = by_gate(_recurrence(b, own, state))
    update = gate(b, b.add(fresh_update, old_update))
    reset = gate(b, b.add(fresh_reset, old_reset))
    if linear_before_reset:
        memory = b.mul(reset, old)
    else:
        *_, memory = by_gate(_recurrence(b, own, b.mul(reset, state)))
    admit = b.sub(1, update)
    admitted = b.mul(admit, squash(b, b.add(fresh, memory)))
    return [b.add(admitted, b.mul(update, state))]


@imports("LSTM", in_float32=True)
def lstm(
    b: Builder,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    memory: Value | None = None,
    peepholes: Value | None = None,
    *,
    attributes: RecurrentAttributes,
    input_forget: bool = False,
) -> list[Value]:
    operands = Operands(x, w, r, bias, lengths, [hidden, memory], peepholes)
    return lstm_layer(b, operands, attributes, input_forget=input_forget)


def lstm_layer(b: Builder, operands: Operands, attributes: RecurrentAttributes, *, input_forget: bool) -> list[Value]:
    step = functools.partial(_lstm_step, input_forget=input_forget)
    cell = Cell(step, gates=4, default_activations=("Sigmoid", "Tanh", "Tanh"))
    return _layer(b, cell, operands, attributes)


def _lstm_step(b: Body, own: Direction, terms: Value, states: Sequence[Value], input_forget: bool) -> list[Value]:
    hidden, memory = states
    gate, squash, squash_output = own.activations
    sums = b.add(terms, _recurrence(b, own, hidden))
    *gates, new = compose.split_evenly(b, sums, 1, 4)
    peeps = None
    if own.peepholes:
        peeps = compose.split_evenly(b, b.capture(own.peepholes), 0, 3)

    def opened(index: int, memory: Value) -> Value:
        sums = gates[index]
        if peeps:
            sums = b.add(sums, b.mul(peeps[index], memory))
        return gate(b, sums)

    # ONNX orders the gates as input, output, forget.
    admit = opened(0, memory)
    keep = b.sub(1, admit) if input_forget else opened(2, memory)
    kept = b.mul(keep, memory)
    memory = b.add(kept, b.mul(admit, squash(b, new)))
    emit = opened(1, memory)
    return [b.mul(emit, squash_output(b, memory)), memory]


def _recurrence(b: Body, own: Direction, state: Value) -> Value:
    product = _times(b, state, list(map(b.capture, own.recurrent)))
    return b.add(product, b.capture(own.recurrent_bias)) if own.recurrent_bias else product


def _times(b: Builder, x: Value, matrix: Matrix) -> Value:
    return b.apply(ops.MatMul(), x, *matrix) if len(matrix) == 1 else dynamic_matmul(b, x, *matrix)


def _layer(b: Builder, cell: Cell, operands: Operands, attributes: RecurrentAttributes) -> list[Value]:
    """The output of every step, then each last state."""
    functions = _activations(cell, attributes)
    backwards = choose("direction", attributes.direction, _DIRECTIONS)
    batch_first = attributes.layout
    time_first = (1, 0, 2) if batch_first else (0, 1, 2)
    x = compose.transpose(b, operands.x, *time_first)
    _check_recurrent_weights(operands.recurrent, cell, attributes)
    count = len(cell.default_activations)
    if len(functions) < count * len(backwards):
        raise ModelError(f"it needs {count} activations for each direction, but has {len(functions)} in all")
    batch = compose.size(b, x, 1)
    width = compose.size(b, operands.recurrent, 2)
    zeros = compose.filled(b, x, 0, batch, width)
    pick_direction = ops.Gather(1 if batch_first else 0)
    lengths = operands.lengths

    def first_state(states: Value, index: int) -> Value:
        state = b.apply(pick_direction, states, index)
        # A state that has the input's batch size from the start keeps its type through all steps.
        return state if state.shape == zeros.shape else broadcast_like(b, state, zeros)

    def run(index: int, backward: bool) -> list[Value]:
        """The results of one direction, each with an axis for the directions."""
        activations = functions[index * count : (index + 1) * count]
        weights, input_bias, own = _parameters(b, operands, index, activations)
        steps = _reversed(b, x, lengths) if backward else x
        terms = _times(b, steps, weights)
        states = [first_state(state, index) if state else zeros for state in operands.first_states]
        if input_bias:
            terms = b.add(terms, input_bias)
        *last, y = _walk(b, cell, own, terms, states, lengths)
        if backward:
            y = _reversed(b, y, lengths)
        y = compose.unsqueeze(b, y, 1)
        return [y, *(compose.unsqueeze(b, state, 0) for state in last)]

    runs = [run(index, backward) for index, backward in enumerate(backwards)]
    return _joined(b, runs, batch_first=batch_first)


def _activations(cell: Cell, attributes: RecurrentAttributes) -> list[Activation]:
    """Those of all directions in one list. Each takes the next alpha and beta only if it has such a parameter."""
    names = attributes.activations or cell.default_activations * 2
    unused = {"alpha": list(attributes.activation_alpha), "beta": list(attributes.activation_beta)}
    functions: list[Activation] = []
    for index, name in enumerate(names):
        function = choose("an activation", name.lower(), RECURRENT_ACTIVATIONS)
        taken = {}
        for key, numbers in unused.items():
            if numbers and key in inspect.signature(function).parameters:
                taken[key] = numbers.pop(0)
        # Only an LSTM has a third function. It reads the memory, which is not clipped.
        reads_memory = index % len(cell.default_activations) == 2
        clip = None if reads_memory else attributes.clip
        functions.append(_clipped(functools.partial(function, **taken), clip))
    return functions


def _clipped(function: Activation, clip: float | None) -> Activation:
    if clip is None:
        return function
    return lambda b, x: function(b, compose.clip(b, x, -clip, clip))


def _check_recurrent_weights(recurrent: Value, cell: Cell, attributes: RecurrentAttributes) -> None:
    direction = attributes.direction
    width = attributes.hidden_size or recurrent.tensor.shape_of_rank(3)[2]
    needed = (len(_DIRECTIONS[direction]), cell.gates * width, width)
    if shapes_differ(recurrent.shape, needed):
        shape = describe(recurrent.shape)
        raise ShapeError(f"the recurrent weights {shape} do not fit hidden_size {width}, {direction}")


def _parameters(
    b: Builder, operands: Operands, index: int, activations: Sequence[Activation]
) -> tuple[Matrix, Value | None, Direction]:
    """One direction's matrix and bias for the input, and what its cell needs."""

    def picked(parameter: Value) -> Value:
        return b.apply(ops.Gather(), parameter, index)

    def matrix(weights: Value, scales: Sequence[Value]) -> Matrix:
        return [compose.transpose(b, picked(weights), 1, 0), *map(picked, scales)]

    weights, recurrent = map(matrix, (operands.weights, operands.recurrent), operands.scales)
    bias = picked(operands.bias) if operands.bias else None
    peepholes = picked(operands.peepholes) if operands.peepholes else None
    input_bias = recurrent_bias = None
    if bias:
        input_bias, recurrent_bias = compose.split_evenly(b, bias, 0, 2)
    return weights, input_bias, Direction(recurrent, recurrent_bias, peepholes, activations)


def _walk(
    b: Builder, cell: Cell, own: Direction, terms: Value, states: Sequence[Value], lengths: Value | None
) -> Sequence[Value]:
    """The last states, then the output of every step."""

    def step(body: Body, before: Sequence[Value], items: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        after = cell.step(body, own, items[0], before)
        if lengths is None:
            return after, after[:1]
        # Past its own length, a sample keeps its states and gives zeros.
        is_running = items[1]
        pairs = zip(after, before, strict=True)
        kept = [compose.where(body, is_running, new, old) for new, old in pairs]
        return kept, [compose.where(body, is_running, after[0], 0)]

    if lengths is None:
        return scan(b, step, states, [terms])
    times = compose.unsqueeze(b, indices_of(b, terms, 0), 1, 2)
    ends = compose.unsqueeze(b, b.cast(lengths, INT64), 1)
    return scan(b, step, states, [terms, compose.less(b, times, ends)])


def _reversed(b: Builder, x: Value, lengths: Value | None) -> Value:
    return reverse_sequence(b, x, lengths) if lengths else compose.flip(b, x, 0)


def _joined(b: Builder, runs: Sequence[Sequence[Value]], *, batch_first: bool) -> list[Value]:
    """The results of the directions side by side, in the layer's layout."""
    outputs, *states = zip(*runs, strict=True)
    y = b.apply(ops.Concat(1), *outputs)
    last = [b.apply(ops.Concat(0), *parts) for parts in states]
    if batch_first:
        y = compose.transpose(b, y, 2, 0, 1, 3)
        last = [compose.transpose(b, state, 1, 0, 2) for state in last]
    return [y, *last]
