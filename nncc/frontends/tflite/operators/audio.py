"""Spectra, and their complex numbers.

A complex number travels as the 64 bits of its two floats, so that every op that only moves elements can carry it.
"""

import numpy as np

from nncc.frontends.tflite.operators.registry import imports, numbers
from nncc.frontends.tflite.reader import Operator
from nncc.frontends.tflite.tensors import COMPLEX
from nncc.ir import compose, ops
from nncc.ir.builder import Builder
from nncc.ir.graph import Value
from nncc.ir.ops import Binary, Unary
from nncc.ir.types import FLOAT32

_HALF = np.dtype(np.uint32)
_WHOLE = np.dtype(np.uint64)
_HALF_BITS = 32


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


@imports("CAST")
def cast(b: Builder, x: Value, *, operator: Operator) -> Value:
    """Every result is converted to its tensor's type anyway. A complex number gives its real part."""
    source, target = (tensor and tensor.type_code for tensor in (operator.inputs[0], operator.outputs[0]))
    if (source == COMPLEX) == (target == COMPLEX):
        return x
    return _low_float(b, x) if source == COMPLEX else _bits(b, b.cast(x, FLOAT32))
