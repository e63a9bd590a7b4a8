"""What `Resize` means: for each resized axis, the input cells that each output cell mixes, and their weights."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nncc.ir.ops.elementwise import Unary
from nncc.ir.ops.sampling import Coordinates, Interpolation, Nearest, Resize
from nncc.ir.types import Array, TensorType, normalize_axes

_WHOLE = [0.0, 1.0]
"""The crop that takes all of an axis."""

_WIDTH_OF_A_TIE = 1e-6
"""A float32 place this near the middle of two cells counts as on it, as in ONNX Runtime."""
NEAREST_CELLS = {
    Nearest.FLOOR: (0.0, Unary.FLOOR),
    Nearest.CEIL: (0.0, Unary.CEIL),
    Nearest.ROUND_PREFER_CEIL: (0.5 + _WIDTH_OF_A_TIE, Unary.FLOOR),
    Nearest.ROUND_PREFER_FLOOR: (-0.5 - _WIDTH_OF_A_TIE, Unary.CEIL),
}
"""What is added to a place, in float64, and how it is then rounded."""


@dataclass(frozen=True)
class AxisTaps:
    axis: int
    cells: Array  # (outputs, taps)
    weights: Array
    outside: Array  # the outputs that take the op's `outside_value`


def resize_taps(op: Resize, shape: tuple[int, ...], target: Array, region: Array | None = None) -> list[AxisTaps]:
    """The taps of the axes that change."""
    axes = normalize_axes(op.axes, len(shape))
    sizes = [shape[axis] for axis in axes]
    counts, scales = op.geometry(sizes, TensorType.of(target))
    crops = [_WHOLE] * len(axes) if region is None else region.reshape(2, -1).T.tolist()
    taps = []
    for axis, count, scale, crop in zip(axes, counts, scales, crops, strict=True):
        is_unchanged = count == shape[axis] and scale == 1 and crop == _WHOLE
        if isinstance(count, int) and not is_unchanged:
            taps.append(_axis_taps(op, axis, shape[axis], count, scale, crop))
    return taps


def cubic(distance: Array, a: float) -> Array:
    """Keys' cubic kernel."""
    d = np.abs(distance)
    near = ((a + 2) * d - (a + 3)) * d * d + 1
    far = ((d - 5) * d + 8) * d * a - 4 * a
    return np.where(d <= 1, near, np.where(d < 2, far, 0))


def _axis_taps(op: Resize, axis: int, size: int, count: int, scale: float, crop: Sequence[float]) -> AxisTaps:
    # Which cell is nearest can hang on the last bit, so it is chosen in float32, as runtimes do.
    real = np.float32 if op.interpolation is Interpolation.NEAREST else np.float64
    places = _places(op.coordinates, np.arange(count, dtype=real), size, scale, crop)
    inside = (places >= 0) & (places <= size - 1)
    outside = ~inside & (op.coordinates is Coordinates.TF_CROP_AND_RESIZE)
    places = np.where(outside, 0, places)[:, None]
    if op.interpolation is Interpolation.NEAREST:
        cells = _rounded(op.nearest, places)
        weights = np.ones((count, 1))
    else:
        cells, weights = _mixed(op, places, size, scale)
    cells = np.clip(cells, 0, size - 1).astype(np.int64)
    return AxisTaps(axis, cells, weights, outside)


def _mixed(op: Resize, places: Array, size: int, scale: float) -> tuple[Array, Array]:
    """The cells around each place and their weights, for linear and cubic interpolation."""
    is_linear = op.interpolation is Interpolation.LINEAR
    shrink = min(scale, 1.0) if op.antialias else 1.0
    reach = math.ceil((1 if is_linear else 2) / shrink)
    cells = np.floor(places) + np.arange(1 - reach, reach + 1)
    distances = np.abs(cells - places) * shrink
    weights = np.maximum(1 - distances, 0) if is_linear else cubic(distances, op.cubic_coefficient)
    if op.exclude_outside:
        weights = np.where((cells < 0) | (cells >= size), 0, weights)
    return cells, weights / weights.sum(1, keepdims=True)


def _places(coordinates: Coordinates, i: Array, size: int, scale: float, crop: Sequence[float]) -> Array:
    count = len(i)
    match coordinates:
        case Coordinates.ASYMMETRIC:
            return i / scale
        case Coordinates.TF_HALF_PIXEL_FOR_NN:
            return (i + 0.5) / scale
        case Coordinates.ALIGN_CORNERS:
            return np.asarray(i * (size - 1) / max(count - 1, 1))
        case Coordinates.PYTORCH_HALF_PIXEL if count == 1:
            return i
        case Coordinates.HALF_PIXEL_SYMMETRIC:
            shift = size / 2 * (1 - count / (size * scale or 1))
            return shift + (i + 0.5) / scale - 0.5
        case Coordinates.TF_CROP_AND_RESIZE:
            start, end = crop
            last = size - 1
            if count == 1:
                return i + (start + end) / 2 * last
            return start * last + i * (end - start) * last / (count - 1)
    return (i + 0.5) / scale - 0.5


def _rounded(nearest: Nearest, places: Array) -> Array:
    shift, rounding = NEAREST_CELLS[nearest]
    moved = places.astype(np.float64) + shift
    return np.asarray(np.floor(moved) if rounding is Unary.FLOOR else np.ceil(moved))
