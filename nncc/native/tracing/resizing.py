"""A Resize's tables of cells and weights, as nodes. With fixed sizes they fold to constants."""

from typing import NamedTuple

import numpy as np

from nncc.ir import compose, ops
from nncc.ir.dims import Dim, most
from nncc.ir.graph import Node, Value
from nncc.ir.ops import Compare, Coordinates, Interpolation, Reduction, Unary
from nncc.ir.resampling import NEAREST_CELLS
from nncc.ir.types import FLOAT32, FLOAT64, INT32, DType, kind_of, normalize_axes
from nncc.native.tracing.draft import Draft, insist, shape_of
from nncc.native.tracing.indexing import positions
from nncc.native.tracing.primitives import Resample


class _Axis(NamedTuple):
    size: Dim
    outputs: Dim
    scale: float | None
    """Without one it is the ratio of the two sizes."""


def resized(b: Draft, op: ops.Resize, node: Node) -> Value:
    x, target, *_ = node.inputs
    shape = shape_of(x)
    listed = normalize_axes(op.axes, len(shape))
    counts, scales = op.geometry([shape[axis] for axis in listed], target.tensor)
    insist(kind_of(target.dtype) == "i" or all(isinstance(scale, float) for scale in scales))
    axes = {}
    for axis, count, scale in zip(listed, counts, scales or [None] * len(listed), strict=True):
        if count != shape[axis] or scale not in (1, None):
            axes[axis] = _Axis(shape[axis], count, scale)
    if not axes:
        return x
    tables = []
    mixes = op.interpolation is not Interpolation.NEAREST
    for axis_numbers in axes.values():
        tables += _mixed(b, op, axis_numbers) if mixes else [_nearest(b, op, axis_numbers)]
    return b.emit(Resample(tuple(axes), mixes), [x, *tables], node.output.tensor)


def _nearest(b: Draft, op: ops.Resize, axis: _Axis) -> Value:
    # Which cell is nearest can hang on the last bit, so it is chosen in float32, as runtimes do.
    places = b.cast(_places(b, op.coordinates, axis, FLOAT32), FLOAT64)
    shift, rounding = NEAREST_CELLS[op.nearest]
    return _within(b, b.apply(rounding, compose.affine(b, places, 1, shift)), axis)


def _mixed(b: Draft, op: ops.Resize, axis: _Axis) -> list[Value]:
    """The cells around each place, and their weights."""
    is_linear = op.interpolation is Interpolation.LINEAR
    places = _places(b, op.coordinates, axis, FLOAT64)
    neighbours = np.array([0, 1] if is_linear else [-1, 0, 1, 2], FLOAT64)
    cells = b.add(b.apply(Unary.FLOOR, places), neighbours[:, None])
    distances = b.apply(Unary.ABS, b.sub(cells, places))
    weights = b.sub(1, distances) if is_linear else _cubic(b, distances, op.cubic_coefficient)
    inside = _within(b, cells, axis)
    if op.exclude_outside:
        weights = compose.where(b, b.apply(Compare.EQUAL, b.cast(inside, FLOAT64), cells), weights, 0)
    shares = b.div(weights, compose.reduce(b, Reduction.SUM, weights, [0]))
    return [inside, b.cast(shares, FLOAT32)]


def _cubic(b: Draft, distances: Value, a: float) -> Value:
    """Keys' kernel, for distances up to 2."""

    def polynomial(*coefficients: float) -> Value:
        total = b.constant(coefficients[0], FLOAT64)
        for coefficient in coefficients[1:]:
            total = b.add(b.mul(total, distances), coefficient)
        return total

    near = polynomial(a + 2, -(a + 3), 0, 1)
    far = polynomial(a, -5 * a, 8 * a, -4 * a)
    return compose.where(b, compose.less(b, 1, distances), far, near)


def _within(b: Draft, cells: Value, axis: _Axis) -> Value:
    return b.cast(compose.clip(b, cells, 0, b.size(axis.size - 1, FLOAT64)), INT32)


def _places(b: Draft, coordinates: Coordinates, axis: _Axis, real: DType) -> Value:
    """Where in the input each output cell lies."""
    i = b.cast(positions(b, axis.outputs), real)
    size = b.size(axis.size, FLOAT64)
    count = b.size(axis.outputs, FLOAT64)
    wide_scale = b.div(count, size) if axis.scale is None else b.constant(axis.scale, FLOAT64)
    scale = b.cast(wide_scale, real)
    centres = b.div(b.add(i, 0.5), scale)
    match coordinates:
        case Coordinates.ASYMMETRIC:
            places = b.div(i, scale)
        case Coordinates.TF_HALF_PIXEL_FOR_NN:
            places = centres
        case Coordinates.ALIGN_CORNERS:
            places = b.div(b.mul(i, b.size(axis.size - 1, real)), b.size(most(axis.outputs - 1, 1), real))
        case Coordinates.PYTORCH_HALF_PIXEL:
            places = compose.where(b, b.apply(Compare.EQUAL, count, 1), i, b.sub(centres, 0.5))
        case Coordinates.HALF_PIXEL_SYMMETRIC:
            shift = b.mul(b.div(size, 2), b.sub(1, b.div(count, b.mul(size, wide_scale))))
            places = b.sub(b.add(b.cast(shift, real), centres), 0.5)
        case _:
            places = b.sub(centres, 0.5)
    # An axis that turns out to keep its size stays as it is.
    return places if axis.scale else compose.where(b, b.apply(Compare.EQUAL, size, count), i, places)
