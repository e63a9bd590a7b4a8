"""The Fourier transform as one matrix product, or as Cooley and Tukey's two, which run near the processor's peak."""

import functools
import math

import numpy as np

from nncc.ir import compose, ops
from nncc.ir.dims import product
from nncc.ir.graph import Node, Value
from nncc.ir.types import FLOAT32, Array
from nncc.native.tracing.draft import Draft, NoKernelError, shape_of

_LONGEST_WHOLE = 64
_LONGEST_FACTOR = 128
"""Beyond it, the matrices cost more than the interpreter's transform."""
_DECIMALS = 12
"""Rounding to these gives back the exact zeros."""


def transformed(b: Draft, op: ops.Fourier, node: Node) -> Value:
    x, given = node.inputs
    rank = len(shape_of(x))
    axis = given.integers[0] % rank
    length = shape_of(x)[axis]
    if not isinstance(length, int):
        raise NoKernelError
    if length == 1:
        return x
    outer = 1 if length <= _LONGEST_WHOLE else max(n for n in range(1, math.isqrt(length) + 1) if length % n == 0)
    inner = length // outer
    if inner > _LONGEST_FACTOR:
        raise NoKernelError
    signals = compose.move_axis(b, x, axis, rank - 2)
    count = product(shape_of(signals)[:-2])
    # A cell n * outer + m of a signal gives the frequency j + k * inner, first summed over n and then over m.
    cells = compose.transpose(b, b.reshaped(signals, [count, inner, outer, 2]), 2, 0, 1, 3)
    first, second = _matrices(inner, outer, is_inverse=op.inverse)
    sums = b.apply(ops.MatMul(), b.reshaped(cells, [outer, count, 2 * inner]), first)
    if outer > 1:
        cells = compose.transpose(b, b.reshaped(sums, [outer, count, inner, 2]), 1, 2, 0, 3)
        sums = b.apply(ops.MatMul(), b.reshaped(cells, [count, inner, 2 * outer]), second)
        sums = compose.transpose(b, b.reshaped(sums, [count, inner, outer, 2]), 0, 2, 1, 3)
    return compose.move_axis(b, b.reshaped(sums, shape_of(signals)), rank - 2, axis)


@functools.lru_cache(16)
def _matrices(inner: int, outer: int, *, is_inverse: bool) -> tuple[Array, Array]:
    length = inner * outer
    turn = (1 if is_inverse else -1) * 2j * np.pi
    m, n, j = np.ogrid[:outer, :inner, :inner]
    first = np.exp(turn * ((n * outer + m) * j % length) / length).round(_DECIMALS)
    second = np.exp(turn * np.outer(range(outer), range(outer)) / outer).round(_DECIMALS)
    return _as_real(first / length if is_inverse else first), _as_real(second)


def _as_real(matrices: Array) -> Array:
    """For rows in which each number's two parts lie side by side."""
    return np.asarray(np.kron(matrices.real, np.eye(2)) + np.kron(matrices.imag, [[0, 1], [-1, 0]]), FLOAT32)
