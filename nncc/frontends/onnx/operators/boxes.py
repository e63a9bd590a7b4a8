"""The box operators of detectors."""

import math
from dataclasses import dataclass

from nncc.errors import ModelError
from nncc.frontends.onnx.operators.registry import Attributes, Ints, choose, imports
from nncc.ir import compose, ops
from nncc.ir.builder import Builder
from nncc.ir.graph import Value
from nncc.ir.types import FLOAT32


@dataclass(frozen=True, kw_only=True)
class RoiAlignAttributes(Attributes):
    mode: str = "avg"
    output_height: int = 1
    output_width: int = 1
    sampling_ratio: int = 0
    spatial_scale: float = 1.0

    def op(self, *, half_pixel: bool) -> ops.RoiAlign:
        maximum = choose("mode", self.mode, {"avg": False, "max": True})
        bins = (self.output_height, self.output_width)
        return ops.RoiAlign(bins, self.spatial_scale, self.sampling_ratio, half_pixel, maximum)


@imports("RoiAlign", since=16)
def roi_align(
    b: Builder,
    x: Value,
    regions: Value,
    owners: Value,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    attributes: RoiAlignAttributes,
) -> Value:
    shifts = {"half_pixel": True, "output_half_pixel": False}
    half_pixel = choose("coordinate_transformation_mode", coordinate_transformation_mode, shifts)
    return b.apply(attributes.op(half_pixel=half_pixel), x, regions, owners)


@imports("RoiAlign", since=10)
def roi_align_without_shift(
    b: Builder, x: Value, regions: Value, owners: Value, *, attributes: RoiAlignAttributes
) -> Value:
    return b.apply(attributes.op(half_pixel=False), x, regions, owners)


@imports("MaxRoiPool")
def max_roi_pool(b: Builder, x: Value, regions: Value, *, pooled_shape: Ints, spatial_scale: float = 1.0) -> Value:
    if len(pooled_shape) != 2:
        raise ModelError(f"pooled_shape {list(pooled_shape)} must be a height and a width")
    height, width = pooled_shape
    return b.apply(ops.RoiPool((height, width), spatial_scale), x, regions)


@imports("NonMaxSuppression", since=10)
def non_max_suppression(
    b: Builder,
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    overlap: Value | None = None,
    least_score: Value | None = None,
    *,
    center_point_box: bool = False,
) -> Value:
    most = most or b.constant(0)
    overlap = overlap or b.constant(0, FLOAT32)
    least_score = least_score or b.constant(-math.inf, FLOAT32)
    limits = [compose.scalar(b, limit) for limit in (most, overlap, least_score)]
    return b.apply(ops.NonMaxSuppression(center_point_box), boxes, scores, *limits)
