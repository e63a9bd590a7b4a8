"""RNN, GRU and LSTM layers."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from nncc.errors import ShapeError
from nncc.ir.broadcasting import broadcast_shapes
from nncc.ir.dims import Shape, describe
from nncc.ir.guards import require_equal
from nncc.ir.op import Op
from nncc.ir.types import TensorType, common_dtype

Operand = TypeVar("Operand")


class Cell(enum.Enum):
    RNN = "rnn"
    GRU = "gru"  # the gates are update, reset and candidate
    LSTM = "lstm"  # input, output, forget and candidate

    @property
    def gates(self) -> int:
        return {Cell.RNN: 1, Cell.GRU: 3, Cell.LSTM: 4}[self]

    @property
    def states(self) -> int:
        """The hidden one, which is also the output, and an LSTM's memory."""
        return 2 if self is Cell.LSTM else 1


class Direction(enum.Enum):
    FORWARD = "forward"
    REVERSE = "reverse"
    BIDIRECTIONAL = "bidirectional"

    @property
    def backwards(self) -> list[bool]:
        """For each run."""
        return [False, True] if self is Direction.BIDIRECTIONAL else [self is Direction.REVERSE]


class Activation(enum.Enum):
    RELU = "Relu"
    TANH = "Tanh"
    SIGMOID = "Sigmoid"
    AFFINE = "Affine"
    LEAKY_RELU = "LeakyRelu"
    THRESHOLDED_RELU = "ThresholdedRelu"
    SCALED_TANH = "ScaledTanh"
    HARD_SIGMOID = "HardSigmoid"
    ELU = "Elu"
    SOFTSIGN = "Softsign"
    SOFTPLUS = "Softplus"

    @property
    def defaults(self) -> tuple[float, ...]:
        """Of its alpha and its beta, as far as it has them."""
        return _PARAMETERS.get(self, ())


_PARAMETERS = {
    Activation.AFFINE: (1.0, 0.0),
    Activation.LEAKY_RELU: (0.01,),
    Activation.THRESHOLDED_RELU: (1.0,),
    Activation.SCALED_TANH: (1.0, 1.0),
    Activation.HARD_SIGMOID: (0.2, 0.5),
    Activation.ELU: (1.0,),
}
USUAL_ACTIVATIONS = {
    Cell.RNN: (Activation.TANH,),
    Cell.GRU: (Activation.SIGMOID, Activation.TANH),
    Cell.LSTM: (Activation.SIGMOID, Activation.TANH, Activation.TANH),
}


class RecurrentOperands(NamedTuple, Generic[Operand]):
    x: Operand  # (steps, batch, inputs)
    weights: Operand  # (directions, gates * hidden, inputs)
    recurrent: Operand  # (directions, gates * hidden, hidden)
    bias: Operand  # (directions, 2 * gates * hidden): for the input, and then for the state
    states: Sequence[Operand]  # each broadcasts to (directions, batch, hidden)
    lengths: Operand | None  # (batch,); past its own, a sample keeps its states and gives zeros
    peepholes: Operand | None  # (directions, 3 * hidden)

    def listed(self) -> list[Operand]:
        optional = [operand for operand in (self.lengths, self.peepholes) if operand is not None]
        return [self.x, self.weights, self.recurrent, self.bias, *self.states, *optional]


@dataclass(frozen=True)
class Recurrent(Op):
    """Gives the output of every step, as (steps, directions, batch, hidden), and then each last state."""

    cell: Cell
    direction: Direction = Direction.FORWARD
    activations: tuple[Activation, ...] = ()
    """Those of all directions, or none for the usual ones."""
    alphas: tuple[float, ...] = ()
    """Each activation that has an alpha takes the next, or else its default. So too for `betas`."""
    betas: tuple[float, ...] = ()
    clip: float | None = None
    """A bound on what the gates' activations read."""
    resets_after_product: bool = False
    couples_gates: bool = False
    """Whether an LSTM forgets as much as it admits."""
    has_lengths: bool = False
    has_peepholes: bool = False
    format_version = 2

    def __post_init__(self) -> None:
        count = len(USUAL_ACTIVATIONS[self.cell])
        if self.activations and len(self.activations) < count * len(self.direction.backwards):
            raise ShapeError(f"it needs {count} activations for each direction, but has {len(self.activations)} in all")

    def named(self, operands: Sequence[Operand]) -> RecurrentOperands[Operand]:
        end = 4 + self.cell.states
        if len(operands) != end + self.has_lengths + self.has_peepholes:
            raise ShapeError(f"this {self.cell.value} cannot take {len(operands)} operands")
        x, weights, recurrent, bias, *states = operands[:end]
        lengths = operands[end] if self.has_lengths else None
        peepholes = operands[-1] if self.has_peepholes else None
        return RecurrentOperands(x, weights, recurrent, bias, states, lengths, peepholes)

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        x, weights, recurrent, bias, states, lengths, peepholes = self.named(operands)
        common_dtype(x, weights, recurrent, bias, *states, peepholes)
        x.require("f")
        steps, batch, inputs = x.shape_of_rank(3)
        *_, hidden = recurrent.shape_of_rank(3, "the recurrent weights")
        runs = len(self.direction.backwards)
        sums = self.cell.gates * hidden
        self._require("the recurrent weights", recurrent, (runs, sums, hidden))
        self._require("the weights", weights, (runs, sums, inputs))
        self._require("the bias", bias, (runs, 2 * sums))
        self._require("the peepholes", peepholes, (runs, 3 * hidden))
        self._require("the lengths", lengths, (batch,))
        state = runs, batch, hidden
        for first in states:
            whole = broadcast_shapes(first.shape_of_rank(3, "a state"), state)
            self._require("a state", first.with_shape(whole), state)
        if lengths:
            lengths.require("i", "the lengths")
        return x.with_shape((steps, *state)), *(x.with_shape(state) for _ in states)

    def _require(self, role: str, given: TensorType | None, needed: Shape) -> None:
        def problem() -> str:
            layer = f"a {self.direction.value} {self.cell.value}"
            return f"{role} of {layer} must have shape {describe(needed)}, not {describe(shape)}"

        shape = given.shape if given else None
        require_equal(shape, needed, problem)
