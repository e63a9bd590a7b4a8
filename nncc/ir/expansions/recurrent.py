"""A recurrent layer as one product for the inputs of all steps, and then a Loop over the steps."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from nncc.ir import compose, ops, steps
from nncc.ir.builder import Builder
from nncc.ir.expansions.registry import expands
from nncc.ir.graph import Value
from nncc.ir.ops import Activation, Cell, Scaled, Unary
from nncc.ir.ops.recurrent import USUAL_ACTIVATIONS, RecurrentOperands
from nncc.ir.scan import Body, scan
from nncc.ir.types import INT64

Function: TypeAlias = Callable[[Builder, Value], Value]
Matrix: TypeAlias = Sequence[Value]
"""Floats alone, or integers with their scale and their zero point."""
Scales: TypeAlias = tuple[Sequence[Value], Sequence[Value]]
"""For each of the two weights, if they are integers: the directions' scales and zero points."""

ACTIVATIONS: dict[Activation, Callable[..., Value]] = {
    Activation.RELU: lambda b, x: b.apply(Unary.RELU, x),
    Activation.TANH: lambda b, x: b.apply(Unary.TANH, x),
    Activation.SIGMOID: lambda b, x: b.apply(Unary.SIGMOID, x),
    Activation.AFFINE: compose.affine,
    Activation.LEAKY_RELU: compose.leaky_relu,
    Activation.THRESHOLDED_RELU: compose.thresholded_relu,
    Activation.SCALED_TANH: lambda b, x, alpha, beta: b.mul(b.apply(Unary.TANH, b.mul(x, beta)), alpha),
    Activation.HARD_SIGMOID: compose.hard_sigmoid,
    Activation.ELU: compose.elu,
    Activation.SOFTSIGN: compose.softsign,
    Activation.SOFTPLUS: compose.softplus,
}


@dataclass(frozen=True)
class _Run:
    """What a cell needs of one direction's parameters."""

    op: ops.Recurrent
    recurrent: Matrix  # (hidden, gates * hidden)
    bias: Value
    peepholes: Value | None
    functions: Sequence[Function]


@expands(ops.Recurrent)
def recurrent(b: Builder, op: ops.Recurrent, *operands: Value) -> list[Value]:
    return as_loops(b, op, op.named(operands))


def as_loops(b: Builder, op: ops.Recurrent, given: RecurrentOperands[Value], scales: Scales = ((), ())) -> list[Value]:
    """With `scales`, the input is quantised once for all steps, and the hidden state at each."""
    functions = _functions(op)
    count = len(USUAL_ACTIVATIONS[op.cell])
    state_shape = compose.joined(b, compose.size(b, given.x, 1), compose.size(b, given.recurrent, 2))

    def one_way(index: int, backward: bool) -> list[Value]:
        def picked(parameter: Value) -> Value:
            return b.apply(ops.Gather(), parameter, index)

        def matrix(weights: Value, own_scales: Sequence[Value]) -> Matrix:
            return [compose.transpose(b, picked(weights), 1, 0), *map(picked, own_scales)]

        def in_order(sequence: Value) -> Value:
            return _reversed(b, sequence, given.lengths) if backward else sequence

        weights, recurrent = map(matrix, (given.weights, given.recurrent), scales)
        input_bias, state_bias = compose.split_evenly(b, picked(given.bias), 0, 2)
        own_functions = functions[index * count : (index + 1) * count]
        run = _Run(op, recurrent, state_bias, given.peepholes and picked(given.peepholes), own_functions)
        terms = _plus(b, _times(b, in_order(given.x), weights), input_bias)
        # A state that has the input's batch size from the start keeps its type through all steps.
        states = [b.apply(ops.Broadcast(), picked(state), state_shape) for state in given.states]
        *last, y = _walk(b, run, terms, states, given.lengths)
        return [compose.unsqueeze(b, in_order(y), 1), *(compose.unsqueeze(b, state, 0) for state in last)]

    runs = [one_way(index, backward) for index, backward in enumerate(op.direction.backwards)]
    outputs, *states = zip(*runs, strict=True)
    return [b.apply(ops.Concat(1), *outputs), *(b.apply(ops.Concat(0), *parts) for parts in states)]


def _functions(op: ops.Recurrent) -> list[Function]:
    usual = USUAL_ACTIVATIONS[op.cell]
    unused = iter(op.alphas), iter(op.betas)
    functions: list[Function] = []
    for index, activation in enumerate(op.activations or usual * 2):
        parameters = list(map(next, unused, activation.defaults))
        # Only an LSTM has a third function. It reads the memory, which is not clipped.
        clip = None if index % len(usual) == 2 else op.clip
        functions.append(functools.partial(_activated, activation, parameters, clip))
    return functions


def _activated(activation: Activation, parameters: Sequence[float], clip: float | None, b: Builder, x: Value) -> Value:
    return ACTIVATIONS[activation](b, x if clip is None else compose.clip(b, x, -clip, clip), *parameters)


def _walk(b: Builder, run: _Run, terms: Value, states: Sequence[Value], lengths: Value | None) -> Sequence[Value]:
    """The last states, then the output of every step."""

    def step(body: Body, before: Sequence[Value], items: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        after = _STEPS[run.op.cell](body, run, items[0], *before)
        if lengths is None:
            return after, after[:1]
        is_running = items[1]
        pairs = zip(after, before, strict=True)
        kept = [compose.where(body, is_running, new, old) for new, old in pairs]
        return kept, [compose.where(body, is_running, after[0], 0)]

    if lengths is None:
        return scan(b, step, states, [terms])
    times = compose.unsqueeze(b, compose.indices_of(b, terms, 0), 1, 2)
    ends = compose.unsqueeze(b, b.cast(lengths, INT64), 1)
    return scan(b, step, states, [terms, compose.less(b, times, ends)])


def _rnn_step(b: Body, run: _Run, terms: Value, state: Value) -> list[Value]:
    (squash,) = run.functions
    return [squash(b, b.add(terms, _recurrence(b, run, state)))]


def _gru_step(b: Body, run: _Run, terms: Value, state: Value) -> list[Value]:
    def by_gate(sums: Value) -> list[Value]:
        return compose.split_evenly(b, sums, 1, 3)

    gate, squash = run.functions
    fresh_update, fresh_reset, fresh = by_gate(terms)
    old_update, old_reset, old = by_gate(_recurrence(b, run, state))
    update = gate(b, b.add(fresh_update, old_update))
    reset = gate(b, b.add(fresh_reset, old_reset))
    if run.op.resets_after_product:
        memory = b.mul(reset, old)
    else:
        *_, memory = by_gate(_recurrence(b, run, b.mul(reset, state)))
    admit = b.sub(1, update)
    admitted = b.mul(admit, squash(b, b.add(fresh, memory)))
    return [b.add(admitted, b.mul(update, state))]


def _lstm_step(b: Body, run: _Run, terms: Value, hidden: Value, memory: Value) -> list[Value]:
    gate, squash, squash_output = run.functions
    sums = b.add(terms, _recurrence(b, run, hidden))
    *gates, new = compose.split_evenly(b, sums, 1, 4)
    peeps = compose.split_evenly(b, b.capture(run.peepholes), 0, 3) if run.peepholes else None

    def opened(index: int, memory: Value) -> Value:
        return gate(b, b.add(gates[index], b.mul(peeps[index], memory)) if peeps else gates[index])

    admit = opened(0, memory)
    keep = b.sub(1, admit) if run.op.couples_gates else opened(2, memory)
    kept = b.mul(keep, memory)
    memory = b.add(kept, b.mul(admit, squash(b, new)))
    emit = opened(1, memory)
    return [b.mul(emit, squash_output(b, memory)), memory]


_STEPS: dict[Cell, Callable[..., list[Value]]] = {Cell.RNN: _rnn_step, Cell.GRU: _gru_step, Cell.LSTM: _lstm_step}


def _recurrence(b: Body, run: _Run, state: Value) -> Value:
    return _plus(b, _times(b, state, list(map(b.capture, run.recurrent))), b.capture(run.bias))


def _plus(b: Builder, sums: Value, bias: Value) -> Value:
    return sums if steps.is_zero(bias) else b.add(sums, bias)


def _times(b: Builder, x: Value, matrix: Matrix) -> Value:
    if len(matrix) == 1:
        return b.apply(ops.MatMul(), x, *matrix)
    weights, scale, zero = matrix
    integers, x_scale, x_zero = b.apply_many(ops.DynamicQuantize(), x)
    sources = [Scaled(integers, x_scale, x_zero), Scaled(weights, scale, zero, axis=-1)]
    return steps.real_product(b, ops.MatMul(), sources, bias=None)


def _reversed(b: Builder, x: Value, lengths: Value | None) -> Value:
    return compose.reversed_within(b, x, lengths, time_axis=0, batch_axis=1) if lengths else compose.flip(b, x, 0)
