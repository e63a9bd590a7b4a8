"""Rules for the ops that combine elements along axes. Long sums of floats are kept in float64."""

import math

import numpy as np

from nncc.interpreter.rules import along_channels, computes, integers, quotient, widened
from nncc.ir.ops import BatchNorm, Lrn, MatMul, Reduce, Reduction, Softmax
from nncc.ir.types import FLOAT64, Array, DType, kind_of

_EXACT_IN_FLOAT64 = 2**53
"""Every integer below this is a float64."""


def extremes(dtype: DType) -> tuple[float, float]:
    """The lowest and the highest value of a type."""
    if kind_of(dtype) == "i":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (-math.inf, math.inf) if kind_of(dtype) == "f" else (False, True)


def matrix_product(a: Array, b: Array) -> Array:
    """NumPy multiplies integer matrices without BLAS, so they go through float64 wherever that is exact."""
    if kind_of(a.dtype) == "i" and a.size and b.size:
        wide_a, wide_b = a.astype(FLOAT64), b.astype(FLOAT64)
        largest_term = np.abs(wide_a).max() * np.abs(wide_b).max()
        if largest_term * a.shape[-1] < _EXACT_IN_FLOAT64:
            return np.asarray(wide_a @ wide_b).astype(np.int64).astype(a.dtype)
    return np.asarray(a @ b)


@computes(Reduce)
@widened
def reduce(op: Reduce, x: Array, axes: Array | None = None) -> Array:
    listed = tuple(range(x.ndim) if axes is None else integers(axes))
    lowest, highest = extremes(x.dtype)
    wide = FLOAT64 if kind_of(x.dtype) == "f" else None
    match op.kind:
        case Reduction.MAX:
            return np.asarray(x.max(listed, keepdims=op.keep_axes, initial=lowest))
        case Reduction.MIN:
            return np.asarray(x.min(listed, keepdims=op.keep_axes, initial=highest))
        case Reduction.PRODUCT:
            return np.asarray(x.prod(listed, wide, keepdims=op.keep_axes))
    total = np.asarray(x.sum(listed, wide, keepdims=op.keep_axes))
    if op.kind is Reduction.SUM:
        return total
    count = math.prod(x.shape[axis] for axis in listed)
    return quotient(total, count)


@computes(MatMul)
@widened
def matmul(op: MatMul, a: Array, b: Array) -> Array:
    return matrix_product(a, b)


@computes(Softmax)
def softmax(op: Softmax, x: Array) -> Array:
    shifted = x - x.max(op.axes, keepdims=True, initial=-np.inf)
    if not op.log:
        # Each step is rounded, as in every framework: scores near 1 then tie where they tie there.
        powers = np.exp(shifted)
        total = powers.sum(op.axes, FLOAT64, keepdims=True)
        return np.asarray(powers / total.astype(x.dtype))
    shifted = shifted.astype(FLOAT64)
    powers = np.exp(shifted)
    # The sum is 1, from a largest element, plus a rest that may be too small to change that 1.
    largest = shifted == 0
    smaller = np.where(largest, 0, powers).sum(op.axes, keepdims=True)
    ties = largest.sum(op.axes, keepdims=True) - 1
    return np.asarray(shifted - np.log1p(smaller + ties))


@computes(BatchNorm)
@widened
def batch_norm(op: BatchNorm, x: Array, *parameters: Array) -> Array:
    gain, shift, mean, variance = (along_channels(parameter, x) for parameter in parameters)
    deviation = np.sqrt(variance + op.epsilon)
    return np.asarray((x - mean) / deviation * gain + shift)


@computes(Lrn)
@widened
def lrn(op: Lrn, x: Array) -> Array:
    squares = np.square(x)
    sums = np.zeros_like(x)
    back, forward = (op.size - 1) // 2, op.size // 2
    for channel in range(x.shape[1]):
        near = slice(max(channel - back, 0), channel + forward + 1)
        sums[:, channel] = squares[:, near].sum(1)
    scale = op.bias + op.alpha / op.size * sums
    return np.asarray(x * scale**-op.beta)
