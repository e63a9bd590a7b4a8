"""Fourier transforms and the mel filter bank."""

import math

from nncc.errors import ModelError
from nncc.frontends.onnx.operators.registry import imports
from nncc.frontends.onnx.tensors import dtype_of
from nncc.ir import compose, ops
from nncc.ir.builder import Builder
from nncc.ir.graph import Value
from nncc.ir.ops import Binary, PadMode, Unary
from nncc.ir.types import FLOAT64, INT64

_MEL_BREAK_HERTZ = 700
"""A pitch in mels is proportional to log(1 + hertz / 700)."""


@imports("DFT", since=20, in_float32=True)
def dft(
    b: Builder,
    x: Value,
    length: Value | None = None,
    axis: Value | None = None,
    *,
    inverse: bool = False,
    onesided: bool = False,
) -> Value:
    # The last axis holds the real and imaginary parts, so the signal's own last axis is -2.
    axis = axis or b.constant(-2)
    axes = compose.reshape(b, axis, 1)
    size = _sizes_on(b, x, axes)
    is_half = inverse and onesided
    if length:
        length = compose.reshape(b, b.cast(length, INT64), 1)
    elif is_half:
        length = compose.affine(b, size, 2, -2)
    else:
        length = size
    half = b.add(b.div(length, 2), 1)
    # A real input gets imaginary parts of 0.
    x = _with_length(b, x, b.constant([-1]), b.constant([2]))
    x = _with_length(b, x, axes, half if is_half else length)
    if is_half:
        x = _whole_spectrum(b, x, axes, half, length)
    y = b.apply(ops.Fourier(inverse), x, compose.scalar(b, axis))
    if is_half:
        return compose.take(b, y, -1, 0, 1)
    return b.apply(ops.Slice(), y, axes, [0], half) if onesided else y


@imports("DFT", since=17, in_float32=True)
def dft_with_axis_attribute(
    b: Builder, x: Value, length: Value | None = None, *, axis: int = 1, inverse: bool = False, onesided: bool = False
) -> Value:
    return dft(b, x, length, b.constant(axis), inverse=inverse, onesided=onesided)


def _with_length(b: Builder, x: Value, axes: Value, length: Value) -> Value:
    """Cut, or filled up with zeros."""
    missing = b.sub(length, _sizes_on(b, x, axes))
    return b.apply(ops.Pad(PadMode.CONSTANT), x, axes, [0], missing)


def _sizes_on(b: Builder, x: Value, axes: Value) -> Value:
    shape = b.apply(ops.Shape(), x)
    return b.apply(ops.Gather(), shape, axes)


def _whole_spectrum(b: Builder, first: Value, axes: Value, half: Value, length: Value) -> Value:
    """The second half of a real signal's spectrum is the first, mirrored and conjugated."""
    missing = b.sub(length, half)
    mirrored = b.apply(ops.Slice(), first, axes, missing, [0], [-1])
    second = b.mul(mirrored, b.constant([1, -1], first.dtype))
    first = _with_length(b, first, axes, length)
    second = b.apply(ops.Pad(PadMode.CONSTANT), second, axes, half, [0])
    return b.add(first, second)


@imports("STFT", since=17, in_float32=True)
def stft(
    b: Builder,
    signal: Value,
    step: Value,
    window: Value | None = None,
    length: Value | None = None,
    *,
    onesided: bool = True,
) -> Value:
    if length:
        length = b.cast(length, INT64)
    elif window:
        length = compose.size(b, window, 0)
    else:
        raise ModelError("it needs a window or a frame_length")
    length = compose.scalar(b, length)
    samples = compose.scalar(b, compose.size(b, signal, 1))
    last_start = b.sub(samples, length)
    end = b.add(last_start, 1)
    step = b.cast(step, INT64)
    starts = b.apply(ops.Range(), 0, end, step)
    if signal.tensor.rank == 2:
        signal = compose.unsqueeze(b, signal, 2)
    starts = compose.unsqueeze(b, starts, 1)
    places = b.add(starts, compose.positions(b, length))
    frames = b.apply(ops.Gather(1), signal, places)
    if window:
        frames = b.mul(frames, compose.unsqueeze(b, window, 1))
    return dft(b, frames, onesided=onesided)


@imports("MelWeightMatrix", since=17)
def mel_weight_matrix(
    b: Builder, bands: Value, length: Value, rate: Value, lowest: Value, highest: Value, *, output_datatype: int = 1
) -> Value:
    """Each band is a triangle over the bins, whose feet stand at the peaks of its neighbours."""

    def real(number: Value) -> Value:
        return b.cast(compose.scalar(b, number), FLOAT64)

    count, size, rate, lowest, highest = map(real, (bands, length, rate, lowest, highest))
    hertz = _corner_frequencies(b, count, lowest, highest)
    corners = b.mul(b.add(size, 1), hertz)
    corners = b.apply(Unary.FLOOR, b.div(corners, rate))
    left = compose.take(b, corners, 0, 0, -2)
    peak = compose.take(b, corners, 0, 1, -1)
    right = compose.take(b, corners, 0, 2)
    bin_count = b.div(b.cast(length, INT64), 2)
    bins = compose.positions(b, b.add(bin_count, 1))
    bins = compose.unsqueeze(b, b.cast(bins, FLOAT64), 1)
    before_peak = _share(b, b.sub(peak, bins), b.sub(peak, left))
    after_peak = _share(b, b.sub(bins, peak), b.sub(right, peak))
    distance = b.apply(Binary.MAX, before_peak, after_peak)
    weights = b.apply(Unary.RELU, b.sub(1, distance))
    return b.cast(weights, dtype_of(output_datatype))


def _corner_frequencies(b: Builder, bands: Value, lowest: Value, highest: Value) -> Value:
    """Two more than there are bands, evenly spaced in mels."""
    low = b.apply(Unary.LOG1P, b.div(lowest, _MEL_BREAK_HERTZ))
    high = b.apply(Unary.LOG1P, b.div(highest, _MEL_BREAK_HERTZ))
    zero = b.constant(0.0)
    count = b.add(bands, 2)
    points = b.apply(ops.Range(), zero, count, b.constant(1.0))
    spacing = b.div(b.sub(high, low), b.add(bands, 2))
    pitches = b.add(b.mul(points, spacing), low)
    return b.mul(b.apply(Unary.EXPM1, pitches), _MEL_BREAK_HERTZ)


def _share(b: Builder, distance: Value, width: Value) -> Value:
    # Two corners may fall on one bin, which must not divide 0 by 0.
    return b.div(distance, b.apply(Binary.MAX, width, math.ulp(1)))
