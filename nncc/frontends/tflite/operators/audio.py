"""What audio models need: spectra, and the fused LSTM.

A complex number travels as the 64 bits of its two floats, so that every op that only moves elements can carry it.
"""

from collections.abc import Sequence

import numpy as np

from nncc.errors import ModelError, UnsupportedError
from nncc.frontends.tflite import quantization
from nncc.frontends.tflite.operators.registry import imports, numbers
from nncc.frontends.tflite.quantization import Activation
from nncc.frontends.tflite.reader import Operator
from nncc.ir import compose, ops
from nncc.ir.builder import Builder
from nncc.ir.graph import Value
from nncc.ir.ops import Binary, Unary
from nncc.ir.scan import Body, scan
from nncc.ir.types import FLOAT32

_HALF = np.dtype(np.uint32)
_WHOLE = np.dtype(np.uint64)
_HALF_BITS = 32

# The operands of an LSTM after its input. Weights and biases come in the order input, forget, cell, output.
_WEIGHTS = slice(0, 4)
_RECURRENT = slice(4, 8)
_PEEPHOLES = slice(8, 11)
_BIASES = slice(11, 15)
_PROJECTION = slice(15, 17)
_STATES = slice(17, 19)
_NORMS = slice(19, None)


@imports("RFFT2D")
def real_fourier(b: Builder, x: Value, lengths: Value) -> Value:
    height, width = numbers(lengths, "the lengths", 2)
    reals = compose.unsqueeze(b, x, -1)
    sizes = b.apply(ops.Shape(-2), x)
    missing = b.sub([height, width], sizes)
    # One Pad cuts or fills the signal to its lengths, and adds imaginary parts of 0.
    added = compose.joined(b, missing, 1)
    signal = b.apply(ops.Pad(ops.PadMode.CONSTANT), reals, [-3, -2, -1], [0] * 3, added)
    rows = b.apply(ops.Fourier(), signal, -2)
    rows = compose.take(b, rows, -2, 0, width // 2 + 1)
    spectrum = b.apply(ops.Fourier(), rows, -3)
    real = _bits(b, b.apply(ops.Gather(-1), spectrum, 0))
    imaginary = _bits(b, b.apply(ops.Gather(-1), spectrum, 1))
    return b.apply(Binary.OR, real, b.apply(Binary.SHIFT_LEFT, imaginary, _HALF_BITS))


def _bits(b: Builder, part: Value) -> Value:
    return b.cast(b.apply(ops.BitCast(_HALF), part), _WHOLE)


def _low_float(b: Builder, bits: Value) -> Value:
    return b.apply(ops.BitCast(FLOAT32), b.cast(bits, _HALF))


@imports("REAL", "IMAG", "COMPLEX_ABS")
def of_complex(b: Builder, x: Value, *, operator: Operator) -> Value:
    upper = b.apply(Binary.SHIFT_RIGHT, x, _HALF_BITS)
    real = _low_float(b, x)
    imaginary = _low_float(b, upper)
    if operator.kind == "REAL":
        return real
    if operator.kind == "IMAG":
        return imaginary
    square = b.add(b.mul(real, real), b.mul(imaginary, imaginary))
    return b.apply(Unary.SQRT, square)


@imports("UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(
    b: Builder,
    x: Value,
    *operands: Value | None,
    operator: Operator,
    fused_activation_function: int = 0,
    cell_clip: float = 0,
    time_major: bool = False,
) -> Value:
    extras = [*operands[_PEEPHOLES], *operands[_PROJECTION], *operands[_NORMS]]
    is_quantized = quantization.is_quantized(operator.inputs[0])
    if any(extras) or is_quantized or fused_activation_function != Activation.TANH:
        raise UnsupportedError("only the float LSTM with tanh and no peepholes, projection or norm is supported")
    *by_gate, first_states = [_present(operands, part) for part in (_WEIGHTS, _RECURRENT, _BIASES, _STATES)]
    weights, recurrent, bias = (b.apply(ops.Concat(0), *gates) for gates in by_gate)
    if not time_major:
        x = compose.transpose(b, x, 1, 0, 2)
    weights = compose.transpose(b, weights, 1, 0)
    terms = b.add(b.apply(ops.MatMul(), x, weights), bias)
    recurrent = compose.transpose(b, recurrent, 1, 0)

    def step(b: Body, states: Sequence[Value], items: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        hidden, cell = states
        recurrence = b.apply(ops.MatMul(), hidden, b.capture(recurrent))
        sums = b.add(items[0], recurrence)
        admit, keep, new, emit = compose.split_evenly(b, sums, 1, 4)
        admit, keep, emit = (b.apply(Unary.SIGMOID, gate) for gate in (admit, keep, emit))
        kept = b.mul(keep, cell)
        admitted = b.mul(admit, b.apply(Unary.TANH, new))
        cell = b.add(kept, admitted)
        if cell_clip > 0:
            cell = compose.clip(b, cell, -cell_clip, cell_clip)
        hidden = b.mul(emit, b.apply(Unary.TANH, cell))
        return [hidden, cell], [hidden]

    *_, y = scan(b, step, first_states, [terms])
    return y if time_major else compose.transpose(b, y, 1, 0, 2)


def _present(operands: Sequence[Value | None], part: slice) -> list[Value]:
    given = [value for value in operands[part] if value]
    if len(given) != part.stop - part.start:
        raise ModelError("it needs weights and a bias for each of four gates, and two states")
    return given
