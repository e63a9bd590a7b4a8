"""Between a file's quantised tensors and the IR's ops."""

import enum
from collections.abc import Sequence

import numpy as np

from nncc.errors import ModelError, UnsupportedError, quoted
from nncc.frontends.tflite.tensors import Tensor
from nncc.ir import compose, ops, steps
from nncc.ir.builder import Builder
from nncc.ir.graph import Value
from nncc.ir.op import Op
from nncc.ir.ops import Scaled, StepRounding, Unary
from nncc.ir.scale_checks import check_scale
from nncc.ir.types import kind_of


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


def is_quantized(tensor: Tensor | None) -> bool:
    return tensor is not None and tensor.quantization is not None and kind_of(tensor.dtype) == "i"


def scaled(b: Builder, x: Value, tensor: Tensor | None) -> Scaled[Value]:
    """`x` with the tensor's scales and zero points."""
    if tensor is None or tensor.quantization is None or not is_quantized(tensor):
        raise ModelError("some of its tensors are quantised and others are not")
    found = tensor.quantization
    bounds = np.iinfo(tensor.dtype)
    if not ((found.zeros >= bounds.min) & (found.zeros <= bounds.max)).all():
        raise ModelError(f"tensor {quoted(tensor.name)} has a zero point that {tensor.dtype} cannot hold")
    if found.block:
        scale = b.constant(found.scales, name=b.fresh_name(f"{tensor.name}.scale"))
        return Scaled(x, scale, b.constant(0, tensor.dtype), found.axis, found.block)
    zeros = found.zeros if np.ptp(found.zeros) else found.zeros[0]
    scale = b.constant(found.scales.squeeze(), name=b.fresh_name(f"{tensor.name}.scale"))
    zero = b.constant(zeros, tensor.dtype, b.fresh_name(f"{tensor.name}.zero"))
    axis = 0 if x.tensor.rank == 1 else found.axis  # the axis that a bias states is not to be trusted
    result = Scaled(x, scale, zero, axis)
    check_scale(result)
    return result


def with_one_scale(b: Builder, x: Value, tensor: Tensor | None) -> Scaled[Value]:
    """For what is no weight."""
    name = quoted(tensor.name if tensor else "")
    if tensor and tensor.quantization and len(tensor.quantization.scales) != 1:
        raise UnsupportedError(f"only weights may have a scale for each channel, but tensor {name} has")
    result = scaled(b, x, tensor)
    if not result.scale.number:
        raise ModelError(f"tensor {name} has a scale of 0, so it can hold no result; quantise the model again")
    return result


def quantized(b: Builder, y: Value, tensor: Tensor) -> Value:
    _, scale, zero, *_ = with_one_scale(b, y, tensor)
    return b.apply(ops.Quantize(rounding=StepRounding.AWAY), b.cast(y, scale.dtype), scale, zero)


def in_integers(
    b: Builder, op: Op, sources: Sequence[Scaled[Value]], result: Tensor, bias: Value | None = None
) -> Value:
    target = with_one_scale(b, sources[0].tensor, result)
    return steps.quantized(b, ops.Quantized(op, StepRounding.FIXED_POINT), sources, target, bias)


def activated(b: Builder, y: Value, code: int) -> Value:
    low, high = _bounds(code)
    return b.apply(Unary.RELU, y) if (low, high) == (0, None) else compose.clip(b, y, low, high)


def activated_integers(b: Builder, y: Value, tensor: Tensor, code: int) -> Value:
    """Converters mostly choose the scale so that the type's range is the activation's, which then does nothing."""
    stored = scaled(b, y, tensor)
    limits = np.iinfo(tensor.dtype)
    (zero,) = stored.zero.integers
    scale = stored.scale.number or 0
    low, high = _bounds(code)
    is_idle_below = low is None or low < (limits.min - zero + 0.5) * scale
    is_idle_above = high is None or high > (limits.max - zero - 0.5) * scale
    if is_idle_below and is_idle_above:
        return y
    return quantized(b, activated(b, steps.dequantized(b, stored), code), tensor)


def _bounds(code: int) -> tuple[int | None, int | None]:
    if code not in _BOUNDS:
        name = Activation(code).name if code in list(Activation) else code
        raise UnsupportedError(f"the fused activation {name} is not supported")
    return _BOUNDS[code]
