"""Rules for the numerical routines and fixed-point arithmetic."""

import numpy as np

from nncc.interpreter.rules import computes, integers, result_shape
from nncc.ir.ops import BitCast, Determinant, Fourier, Random, Requantize, Unpack
from nncc.ir.types import FLOAT64, INT64, Array

_seeds: "np.random.SeedSequence | None" = None


@computes(Determinant)
def determinant(op: Determinant, x: Array) -> Array:
    return np.asarray(np.linalg.det(x.astype(FLOAT64)))


@computes(Fourier)
def fourier(op: Fourier, x: Array, axis: Array) -> Array:
    if not x.size:
        return x
    transform = np.fft.ifft if op.inverse else np.fft.fft
    wide = x.astype(FLOAT64)
    signal = wide[..., 0] + 1j * wide[..., 1]
    result = transform(signal, axis=int(axis) % x.ndim)
    return np.stack([result.real, result.imag], -1)


@computes(Random)
def random(op: Random, shape: Array) -> Array:
    generator = np.random.default_rng(_next_seed() if op.seed is None else abs(op.seed))
    draw = generator.standard_normal if op.normal else generator.random
    return draw(integers(shape), np.float32)


def seed_draws(seed: int | None) -> None:
    """Makes the draws of ops without a seed of their own repeat from one process to the next."""
    global _seeds
    _seeds = None if seed is None else np.random.SeedSequence(abs(seed))


def _next_seed() -> "np.random.SeedSequence | None":
    return _seeds and _seeds.spawn(1)[0]


@computes(BitCast)
def bit_cast(op: BitCast, x: Array) -> Array:
    return x.view(op.to)


@computes(Requantize)
def requantize(op: Requantize, x: Array, multiplier: Array, shift: Array) -> Array:
    left = np.clip(shift, 0, 31).astype(INT64)
    right = -np.clip(shift, -31, 0).astype(INT64)
    shifted = (x.astype(INT64) << left).astype(np.int32)  # what does not fit wraps around
    scaled = _rounding_shift(shifted.astype(INT64) * multiplier, 31)
    return np.asarray(np.sign(scaled) * _rounding_shift(np.abs(scaled), right))


def _rounding_shift(x: Array, bits: Array | int) -> Array:
    """`x / 2**bits`, with halves rounded up."""
    half = (1 << bits) >> 1
    return np.asarray((x + half) >> bits)


@computes(Unpack)
def unpack(op: Unpack, x: Array) -> Array:
    """Each field is moved to the top of its byte and back, which extends its sign if it has one."""
    fields = [(x << 8 - end).view(op.to) >> 8 - op.bits for end in range(op.bits, 9, op.bits)]
    return np.stack(fields, axis=-1).reshape(result_shape(op, x))
