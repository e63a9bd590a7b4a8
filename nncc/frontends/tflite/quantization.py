"""Between integers and real numbers, and TFLite's own fixed-point rescaling."""

import enum
import math

import numpy as np

from nncc.errors import ModelError, UnsupportedError, quoted
from nncc.frontends.tflite.reader import Quantization, Tensor
from nncc.ir import compose, ops
from nncc.ir.builder import Builder
from nncc.ir.graph import Value
from nncc.ir.types import FLOAT32, INT32, Array, kind_of, normalize_axis


class Activation(enum.IntEnum):
    """What may be fused to the end of an operator."""

    NONE = 0
    RELU = 1
    RELU_N1_TO_1 = 2
    RELU6 = 3
    TANH = 4
    SIGN_BIT = 5


_BOUNDS: dict[int, tuple[int | None, int | None]] = {
    Activation.NONE: (None, None),
    Activation.RELU: (0, None),
    Activation.RELU_N1_TO_1: (-1, 1),
    Activation.RELU6: (0, 6),
}
_FRACTION_BITS = 31
_MOST_STEPS = 2**30
"""Keeps a bound inside int32, however small the scale."""


def is_quantized(tensor: Tensor | None) -> bool:
    return tensor is not None and tensor.quantization is not None and kind_of(tensor.dtype) == "i"


def parameters(tensor: Tensor | None) -> Quantization:
    if tensor is None or tensor.quantization is None or not is_quantized(tensor):
        raise ModelError("some of its tensors are quantised and others are not")
    found = tensor.quantization
    bounds = np.iinfo(tensor.dtype)
    good_scales = np.isfinite(found.scales) & (found.scales > 0)
    good_zeros = (found.zeros >= bounds.min) & (found.zeros <= bounds.max)
    if not (good_scales & good_zeros).all():
        raise ModelError(f"tensor {quoted(tensor.name)} has a scale that is not above 0, or a zero point out of range")
    return found


def scale_and_zero(tensor: Tensor | None) -> tuple[float, int]:
    found = parameters(tensor)
    if len(found.scales) != 1:
        raise UnsupportedError("only weights may have a scale for each channel")
    return float(found.scales[0]), int(found.zeros[0])


def scale_of(tensor: Tensor | None) -> float:
    return scale_and_zero(tensor)[0]


def centred(b: Builder, x: Value, tensor: Tensor | None) -> Value:
    """The integers less their zero point, so that padding with 0 is right."""
    found = parameters(tensor)
    wide = b.cast(x, INT32)
    if not found.zeros.any():
        return wide
    zeros = _lined_up(b, found.zeros.astype(INT32), found, x)
    return b.sub(wide, zeros)


def dequantized(b: Builder, x: Value, tensor: Tensor) -> Value:
    found = parameters(tensor)
    steps = b.cast(centred(b, x, tensor), FLOAT32)
    return b.mul(steps, _lined_up(b, found.scales, found, x))


def quantized(b: Builder, x: Value, tensor: Tensor) -> Value:
    scale, zero = scale_and_zero(tensor)
    steps = compose.round_half_away(b, b.div(x, scale))
    return compose.quantize(b, steps, zero, tensor.dtype)


def rescaled(b: Builder, x: Value, factors: Array | float) -> Value:
    """Times real factors, each a 31-bit fraction and a power of two."""
    one = 2**_FRACTION_BITS
    fractions, exponents = np.frexp(np.squeeze(factors))
    multipliers = np.floor(fractions * one + 0.5)
    # A fraction that rounds up to 1 does not fit, so it becomes a half of the next power of two.
    overflows = multipliers == one
    multipliers = np.where(overflows, one // 2, multipliers)
    multipliers = np.where(exponents < -_FRACTION_BITS, 0, multipliers)
    operands = [b.constant(numbers, INT32) for numbers in (multipliers, exponents + overflows)]
    return b.apply(ops.Requantize(), x, *operands)


def activation_bounds(code: int) -> tuple[int | None, int | None]:
    if code not in _BOUNDS:
        name = Activation(code).name if code in list(Activation) else code
        raise UnsupportedError(f"the fused activation {name} is not supported")
    return _BOUNDS[code]


def stored(b: Builder, steps: Value, tensor: Tensor, activation: int) -> Value:
    """Whole steps of the tensor's scale, as its integers, after a fused activation."""
    scale, zero = scale_and_zero(tensor)
    low, high = (_in_steps(bound, scale) for bound in activation_bounds(activation))
    activated = compose.clip(b, steps, low, high)
    return compose.quantize(b, activated, zero, tensor.dtype)


def _in_steps(bound: int | None, scale: float) -> int | None:
    """Halves go away from zero."""
    if bound is None:
        return None
    magnitude = min(abs(bound) / scale + 0.5, _MOST_STEPS)
    return int(math.copysign(magnitude, bound))


def _lined_up(b: Builder, numbers: Array, quantization: Quantization, x: Value) -> Array:
    rank = b.rank(x)
    if len(numbers) == 1 or rank == 1:  # the axis that a bias states is not to be trusted
        return numbers.squeeze()
    later_axes = rank - 1 - normalize_axis(quantization.axis, rank)
    return numbers.reshape(-1, *[1] * later_axes)
