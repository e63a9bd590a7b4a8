"""Random draws, and operators that look at the bits or the rounding of numbers."""

import math

import numpy as np

from nncc.errors import ModelError
from nncc.frontends.shapes import categorical
from nncc.frontends.tflite.operators.registry import imports
from nncc.frontends.tflite.reader import Operator
from nncc.ir import compose, ops
from nncc.ir.builder import Builder
from nncc.ir.graph import Value
from nncc.ir.ops import Binary, Compare, Unary
from nncc.ir.types import INT64

_FAKE_BITS = range(2, 17)


@imports("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL")
def random(b: Builder, shape: Value, *, operator: Operator) -> Value:
    """A seed would only start a stream of other numbers than TFLite's, so it is not read."""
    return b.apply(ops.Random(normal=operator.kind != "RANDOM_UNIFORM"), b.cast(shape, INT64))


@imports("MULTINOMIAL")
def multinomial(b: Builder, logits: Value, count: Value) -> Value:
    logits.tensor.shape_of_rank(2, "the logits")
    count = compose.reshape(b, b.cast(count, INT64), 1)
    shape = compose.joined(b, compose.size(b, logits, 0), count, compose.size(b, logits, 1))
    return categorical(b, logits, b.apply(ops.Random(normal=False), shape))


@imports("FAKE_QUANT")
def fake_quantize(
    b: Builder, x: Value, *, min: float = 0, max: float = 0, num_bits: int = 0, narrow_range: bool = False
) -> Value:
    """The range is first moved so that 0 is one of its steps."""
    if num_bits not in _FAKE_BITS or not -math.inf < min < max < math.inf:
        raise ModelError(f"{num_bits} bits for the range from {min} to {max} make no steps")
    steps = np.float32(2**num_bits - 1 - narrow_range)
    with np.errstate(all="ignore"):
        step = (np.float32(max) - np.float32(min)) / steps
        below_zero = np.floor(np.clip(-np.float32(min) / step, 0, steps) + 0.5)
        low, high, per_unit = map(float, (-below_zero * step, (steps - below_zero) * step, 1 / step))
    counted = compose.round_half_away(b, b.mul(b.sub(compose.clip(b, x, low, high), low), per_unit))
    return compose.affine(b, counted, float(step), low)


@imports("ATAN2")
def angle(b: Builder, y: Value, x: Value) -> Value:
    def has_minus_sign(v: Value) -> Value:
        return compose.less(b, b.add(v, b.div(1, v)), 0)  # as -0 has too

    height, width = b.apply(Unary.ABS, y), b.apply(Unary.ABS, x)
    slope = compose.where(b, b.apply(Compare.EQUAL, height, width), b.apply(Unary.SIGN, height), b.div(height, width))
    acute = b.apply(Unary.ATAN, slope)
    unsigned = compose.where(b, has_minus_sign(x), b.sub(math.pi, acute), acute)
    return compose.where(b, has_minus_sign(y), b.apply(Unary.NEG, unsigned), unsigned)


@imports("BITCAST")
def bit_cast(b: Builder, x: Value, *, operator: Operator) -> Value:
    """A narrower type adds a last axis for the parts of each number, lowest first, and a wider one takes it away."""
    target = operator.outputs[0].dtype
    source_bits, target_bits = (np.dtype(f"u{dtype.itemsize}") for dtype in (x.dtype, target))
    narrow, wide = sorted([source_bits, target_bits])
    shifts = np.arange(0, 8 * wide.itemsize, 8 * narrow.itemsize, dtype=wide)
    bits = b.apply(ops.BitCast(source_bits), x)
    if target_bits != wide:
        bits = b.cast(b.apply(Binary.SHIFT_RIGHT, compose.unsqueeze(b, bits, -1), shifts), narrow)
    elif source_bits != wide:
        parts = compose.reshape(b, b.cast(bits, wide), b.apply(ops.Shape(0, -1), x), len(shifts))
        bits = compose.reduce(b, ops.Reduction.SUM, b.apply(Binary.SHIFT_LEFT, parts, shifts), [-1], keep=False)
    return b.apply(ops.BitCast(target), bits)
