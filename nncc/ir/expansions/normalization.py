"""Normalising layers, spelt out. The interpreter has rules of its own for them, which judge these."""

import functools

from nncc.ir import compose, ops
from nncc.ir.builder import Builder
from nncc.ir.expansions.registry import expands
from nncc.ir.graph import Value
from nncc.ir.ops import Binary, Compare, PadMode, Reduction, Unary


@expands(ops.Softmax)
def softmax(b: Builder, op: ops.Softmax, x: Value) -> Value:
    return _log_softmax(b, x, op.axes) if op.log else compose.softmax(b, op, x)


def _log_softmax(b: Builder, x: Value, axes: tuple[int, ...]) -> Value:
    """One largest term, which is 1, is kept out of the sum, so that a tiny rest is not lost beside it."""
    shifted = b.sub(x, compose.reduce(b, Reduction.MAX, x, axes))

    def is_largest() -> Value:
        # Each sum has a comparison of its own, because only a node with one reading group is fused.
        return b.apply(Compare.EQUAL, shifted, 0)

    smaller = compose.where(b, is_largest(), 0, b.apply(Unary.EXP, shifted))
    rest = compose.reduce(b, Reduction.SUM, smaller, axes)
    ones = compose.reduce(b, Reduction.SUM, b.cast(is_largest(), x.dtype), axes)
    sum_less_one = b.add(rest, b.sub(ones, 1))
    return b.sub(shifted, b.apply(Unary.LOG1P, sum_less_one))


@expands(ops.BatchNorm)
def batch_norm(b: Builder, op: ops.BatchNorm, x: Value, *parameters: Value) -> Value:
    shape = (-1,) + (1,) * (b.rank(x) - 2)
    arrays = [value.data for value in parameters if value.data is not None]
    if len(arrays) == len(parameters):
        affine = op.as_affine(*arrays)
        scale, shift = (b.constant(array.reshape(shape), x.dtype) for array in affine)
        return b.add(b.mul(x, scale), shift)
    gain, shift, mean, variance = (b.apply(ops.Reshape(), value, shape) for value in parameters)
    centred = b.sub(x, mean)
    deviation = b.apply(Unary.SQRT, b.add(variance, op.epsilon))
    scale = b.div(gain, deviation)
    return b.add(b.mul(centred, scale), shift)


@expands(ops.Lrn)
def lrn(b: Builder, op: ops.Lrn, x: Value) -> Value:
    before = (op.size - 1) // 2
    after = op.size // 2
    squares = b.mul(x, x)
    padded = b.apply(ops.Pad(PadMode.CONSTANT), squares, [1], [before], [after])
    neighbours = (compose.take(b, padded, 1, start, start - op.size + 1 or ops.END) for start in range(op.size))
    total = functools.reduce(b.add, neighbours)
    base = compose.affine(b, total, op.alpha / op.size, op.bias)
    return b.mul(x, b.apply(Binary.POW, base, -op.beta))
