"""Ops that read a picture between its cells."""

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass

from nncc.errors import ShapeError
from nncc.ir.dims import UNKNOWN, Dim, Shape, any_of, at_least, describe, equal, is_static
from nncc.ir.guards import require
from nncc.ir.op import Op
from nncc.ir.ratios import scaled_size
from nncc.ir.types import TensorType, kind_of, normalize_axes


class Interpolation(enum.Enum):
    NEAREST = "nearest"
    LINEAR = "linear"
    CUBIC = "cubic"


class Coordinates(enum.Enum):
    """Where in the input the output cell `i` lies. `nncc.ir.resampling` has the formulas."""

    HALF_PIXEL = "half_pixel"
    HALF_PIXEL_SYMMETRIC = "half_pixel_symmetric"
    PYTORCH_HALF_PIXEL = "pytorch_half_pixel"
    ALIGN_CORNERS = "align_corners"
    ASYMMETRIC = "asymmetric"
    TF_HALF_PIXEL_FOR_NN = "tf_half_pixel_for_nn"
    TF_CROP_AND_RESIZE = "tf_crop_and_resize"


class Nearest(enum.Enum):
    ROUND_PREFER_FLOOR = "round_prefer_floor"
    ROUND_PREFER_CEIL = "round_prefer_ceil"
    FLOOR = "floor"
    CEIL = "ceil"


class Aspect(enum.Enum):
    """Whether the sizes are exact, or bounds for one scale that all axes share."""

    STRETCH = "stretch"
    NOT_LARGER = "not_larger"
    NOT_SMALLER = "not_smaller"


@dataclass(frozen=True)
class Resize(Op):
    """`target` has one entry per listed axis: sizes if it holds integers, scales if it holds floats.

    `region` is for crop-and-resize: all starts, then all ends, as shares of the input.
    """

    axes: tuple[int, ...]
    interpolation: Interpolation
    coordinates: Coordinates
    nearest: Nearest = Nearest.ROUND_PREFER_FLOOR
    aspect: Aspect = Aspect.STRETCH
    antialias: bool = False
    cubic_coefficient: float = -0.75
    exclude_outside: bool = False
    outside_value: float = 0.0
    size_operands = (1, 2)

    def infer(self, x: TensorType, target: TensorType, region: TensorType | None = None) -> TensorType:
        x.require("fib" if self.interpolation is Interpolation.NEAREST else "fi")
        target.require("fi", "the sizes or scales")
        self._check_count("sizes or scales", target, per_axis=1)
        if region is not None:
            self._check_count("region", region, per_axis=2)
        if x.shape is None:
            return x.with_shape(None)
        axes = normalize_axes(self.axes, len(x.shape))
        new_sizes, _ = self.geometry([x.shape[axis] for axis in axes], target)
        resized = dict(zip(axes, new_sizes, strict=True))
        return x.with_shape(resized.get(axis, size) for axis, size in enumerate(x.shape))

    def geometry(self, sizes: Sequence[Dim], target: TensorType) -> tuple[Shape, tuple[float, ...]]:
        """The new sizes of the listed axes and, if all sizes are known, their scales."""
        asked = target.contents
        old = tuple(sizes)
        if asked is None:
            return (UNKNOWN,) * len(old), ()
        if kind_of(target.dtype) == "f":
            if not all(0 < scale < math.inf for scale in asked if isinstance(scale, float)):
                raise ShapeError(f"the scales {list(asked)} must be above 0")
            return tuple(map(scaled_size, old, asked)), asked
        return self._geometry_for_sizes(old, asked)

    def _geometry_for_sizes(self, old: Shape, asked: Shape) -> tuple[Shape, tuple[float, ...]]:
        def problem() -> str:
            return f"cannot resize {describe(old)} to {describe(asked)}"

        for size, new in zip(old, asked, strict=True):
            require(at_least(new, 0), problem)
            require(any_of(at_least(size, 1), equal(new, 0)), problem)
        if not is_static(old) or not is_static(asked):
            new_sizes = asked if self.aspect is Aspect.STRETCH else (UNKNOWN,) * len(old)
            return new_sizes, ()
        scales = tuple(new / size if size else 1.0 for size, new in zip(old, asked, strict=True))
        if self.aspect is Aspect.STRETCH or not scales:
            return asked, scales
        scale = min(scales) if self.aspect is Aspect.NOT_LARGER else max(scales)
        rounded = tuple(int(size * scale + 0.5) for size in old)
        return rounded, (scale,) * len(old)

    def _check_count(self, role: str, operand: TensorType, per_axis: int) -> None:
        (count,) = operand.shape_of_rank(1, f"the {role}")
        fits = equal(count, per_axis * len(self.axes))
        require(fits, lambda: f"{count} numbers as the {role} do not fit {len(self.axes)} axes")


class Border(enum.Enum):
    ZEROS = "zeros"
    BORDER = "border"
    REFLECTION = "reflection"


@dataclass(frozen=True)
class GridSample(Op):
    """Reads a channels-first input at positions from -1 to 1, each listed from the last axis to the first."""

    interpolation: Interpolation
    border: Border = Border.ZEROS
    align_corners: bool = False

    def infer(self, x: TensorType, grid: TensorType) -> TensorType:
        grid.require("f", "the grid")
        if x.shape is None:
            return x.with_shape(None)
        shape = grid.shape_of_rank(len(x.shape), "the grid")

        def problem() -> str:
            return f"the grid {describe(shape)} does not fit the input {describe(x.shape)}"

        require(len(shape) >= 3, problem)
        require(equal(shape[0], x.shape[0]), problem)
        require(equal(shape[-1], len(shape) - 2), problem)
        for size in x.shape[2:]:
            require(at_least(size, 1), problem)
        return x.with_shape(x.shape[:2] + shape[1:-1])


@dataclass(frozen=True)
class RoiPool(Op):
    """The maximum of each bin of each row (sample, x1, y1, x2, y2), whose corners are rounded to whole cells."""

    bins: tuple[int, int]
    scale: float

    def infer(self, x: TensorType, regions: TensorType) -> TensorType:
        return _pooled_regions(x, regions, self.bins, columns=5)


@dataclass(frozen=True)
class RoiAlign(Op):
    """Bilinear samples of each row (x1, y1, x2, y2), averaged per bin. With no count, about one is taken per cell."""

    bins: tuple[int, int]
    scale: float
    samples: int = 0
    half_pixel: bool = True
    maximum: bool = False

    def infer(self, x: TensorType, regions: TensorType, owners: TensorType) -> TensorType:
        owners.require("i", "the batch indices")
        result = _pooled_regions(x, regions, self.bins, columns=4)
        (owner_count,) = owners.shape_of_rank(1, "the batch indices")
        region_count, _ = regions.shape_of_rank(2)
        fits = self.samples >= 0 and equal(owner_count, region_count)
        require(fits, lambda: "each region needs one batch index, and the count of samples must not be negative")
        return result


def _pooled_regions(x: TensorType, regions: TensorType, bins: tuple[int, int], *, columns: int) -> TensorType:
    x.require("f")
    regions.require("f", "the regions")
    count, width = regions.shape_of_rank(2, "the regions")

    def problem() -> str:
        return f"regions of {columns} numbers and at least 1x1 bins are needed, not {width} and {describe(bins)}"

    require(min(bins) >= 1 and equal(width, columns), problem)
    return x.with_shape((count, x.shape_of_rank(4)[1], *bins))
