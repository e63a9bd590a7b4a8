"""RNN, GRU and LSTM."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from nncc.errors import ShapeError
from nncc.frontends.onnx.operators.registry import Attributes, Floats, choose, imports
from nncc.ir import compose, ops
from nncc.ir.builder import Builder
from nncc.ir.dims import describe, differ
from nncc.ir.graph import Value
from nncc.ir.ops import Activation, Cell, Direction
from nncc.ir.ops.recurrent import RecurrentOperands

_ACTIVATIONS = {activation.value.lower(): activation for activation in Activation}


@dataclass(frozen=True, kw_only=True)
class RecurrentAttributes(Attributes):
    activations: tuple[str, ...] = ()
    activation_alpha: Floats = ()
    activation_beta: Floats = ()
    clip: float | None = None
    direction: Direction = Direction.FORWARD
    hidden_size: int = 0
    layout: bool = False
    """Whether the batch comes first, and not the time."""
    output_sequence: bool = False
    """Whether the first output may be left out, in early opsets. It changes no result."""

    def op(self, cell: Cell, recurrent: Value) -> ops.Recurrent:
        if self.hidden_size and differ(recurrent.tensor.shape_of_rank(3)[2], self.hidden_size):
            shape = describe(recurrent.shape)
            raise ShapeError(f"the recurrent weights {shape} do not fit hidden_size {self.hidden_size}")
        activations = tuple(choose("an activation", name.lower(), _ACTIVATIONS) for name in self.activations)
        return ops.Recurrent(cell, self.direction, activations, self.activation_alpha, self.activation_beta, self.clip)

    def operands(
        self,
        b: Builder,
        x: Value,
        weights: Value,
        recurrent: Value,
        bias: Value | None,
        lengths: Value | None,
        states: Sequence[Value | None],
        peepholes: Value | None = None,
    ) -> RecurrentOperands[Value]:
        """With time first, and zeros for what is left out."""
        runs = len(self.direction.backwards)
        bias = bias or compose.filled(b, x, 0, runs, b.mul(compose.size(b, recurrent, 1), 2))
        first = [self._swapped(b, state) if state else compose.filled(b, x, 0, runs, 1, 1) for state in states]
        return RecurrentOperands(self._swapped(b, x), weights, recurrent, bias, first, lengths, peepholes)

    def results(self, b: Builder, results: Sequence[Value]) -> list[Value]:
        """In the layer's layout."""
        y, *last = results
        return [compose.transpose(b, y, 2, 0, 1, 3) if self.layout else y, *(self._swapped(b, state) for state in last)]

    def applied(self, b: Builder, op: ops.Recurrent, operands: RecurrentOperands[Value]) -> list[Value]:
        op = replace(op, has_lengths=bool(operands.lengths), has_peepholes=bool(operands.peepholes))
        return self.results(b, b.apply_many(op, *operands.listed()))

    def _swapped(self, b: Builder, x: Value) -> Value:
        """Also an operand of unknown rank then has three axes."""
        if self.layout:
            return compose.transpose(b, x, 1, 0, 2)
        return compose.transpose(b, x, 0, 1, 2) if x.shape is None else x


@imports("RNN")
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
    return attributes.applied(b, attributes.op(Cell.RNN, r), attributes.operands(b, x, w, r, bias, lengths, [hidden]))


@imports("GRU")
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
    op = replace(attributes.op(Cell.GRU, r), resets_after_product=linear_before_reset)
    return attributes.applied(b, op, attributes.operands(b, x, w, r, bias, lengths, [hidden]))


@imports("LSTM")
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
    op = replace(attributes.op(Cell.LSTM, r), couples_gates=input_forget)
    return attributes.applied(b, op, attributes.operands(b, x, w, r, bias, lengths, [hidden, memory], peepholes))
