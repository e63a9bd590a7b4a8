"""The regions of the R-CNN family: proposing them, and pooling them."""

import re

import numpy as np

from nncc.errors import ModelError, UnsupportedError, quoted
from nncc.frontends.caffe.layers.registry import Layer, imports
from nncc.frontends.caffe.message import Message
from nncc.ir import compose, ops
from nncc.ir.boxes import cell_places, distinct_boxes
from nncc.ir.builder import Builder
from nncc.ir.graph import Value
from nncc.ir.ops import Binary, Compare, Reduction, Unary
from nncc.ir.types import FLOAT32, FLOAT64, Array

_REGION_COLUMNS = 5  # sample, x1, y1, x2, y2
_LEAST_REGION = 0.1

_ANCHOR_SIDE = 16
_ANCHOR_RATIOS = (0.5, 1, 2)
_ANCHOR_SCALES = [8.0, 16.0, 32.0]

# The test settings of Faster R-CNN's authors, which are in no prototxt.
_LEAST_SIDE = 16
_MOST_CANDIDATES = 6000
_MOST_OVERLAP = 0.7
_MOST_PROPOSALS = 300


@imports("ROIPooling")
def roi_pooling(b: Builder, layer: Layer, x: Value, regions: Value) -> Value:
    settings = layer.roi_pooling_param
    op = ops.RoiPool((settings.pooled_h, settings.pooled_w), settings.spatial_scale)
    return b.apply(op, x, compose.reshape(b, regions, -1, _REGION_COLUMNS))


@imports("PSROIPooling")
def position_sensitive_pooling(b: Builder, layer: Layer, x: Value, regions: Value) -> Value:
    """A bin's mean is a product with a mask of its rows, and then with one of its columns."""
    settings = layer.psroi_pooling_param
    depth, bins = settings.output_dim, settings.group_size
    if min(depth, bins) < 1:
        raise ModelError("output_dim and group_size must be at least 1")
    x.tensor.shape_of_rank(4, "its first bottom")
    samples, _, height, width = (compose.size(b, x, axis) for axis in range(4))
    regions = b.cast(compose.reshape(b, regions, -1, _REGION_COLUMNS), FLOAT64)  # so that a bin's edge is exact
    count = compose.size(b, regions, 0)
    owners, x1, y1, x2, y2 = compose.split_evenly(b, regions, 1, _REGION_COLUMNS)
    rows = _shares_of_bins(b, settings, y1, y2, height)
    columns = _shares_of_bins(b, settings, x1, x2, width)
    is_owner = b.apply(Compare.EQUAL, owners, b.cast(compose.positions(b, samples), FLOAT64))
    rows = b.mul(compose.unsqueeze(b, rows, 2), compose.unsqueeze(b, b.cast(is_owner, FLOAT32), 2))
    rows = compose.reshape(b, rows, bins, 1, count, b.mul(samples, height))

    maps = compose.reshape(b, x, samples, depth, bins, bins, height, width)
    maps = compose.transpose(b, maps, 2, 3, 0, 4, 1, 5)
    maps = compose.reshape(b, maps, bins, bins, b.mul(samples, height), b.mul(width, depth))
    strips = compose.reshape(b, b.apply(ops.MatMul(), rows, maps), bins, bins, count, depth, width)
    means = compose.reduce(b, Reduction.SUM, b.mul(strips, compose.unsqueeze(b, columns, 2)), [4], keep=False)
    return compose.transpose(b, means, 2, 3, 0, 1)


def _shares_of_bins(b: Builder, settings: Message, first: Value, last: Value, cells: Value) -> Value:
    """(bins, regions, cells): what each cell of one axis counts for in each bin's mean."""
    bins, scale = settings.group_size, float(np.float32(settings.spatial_scale))
    start = b.mul(compose.round_half_away(b, first), scale)
    end = b.mul(b.add(compose.round_half_away(b, last), 1), scale)
    length = b.apply(Binary.MAX, b.sub(end, start), _LEAST_REGION)
    numbers = compose.along(b, b.cast(compose.positions(b, compose.joined(b, bins + 1)), FLOAT64), 0, 3)
    edges = b.add(start, b.div(b.mul(numbers, length), bins))
    low = b.apply(Unary.FLOOR, compose.take(b, edges, 0, 0, bins))
    high = b.apply(Unary.CEIL, compose.take(b, edges, 0, 1))
    places = b.cast(compose.positions(b, cells), FLOAT64)
    is_inside = b.apply(Binary.AND, b.apply(Compare.LESS_EQUAL, low, places), compose.less(b, places, high))
    mask = b.cast(is_inside, FLOAT32)
    return b.div(mask, b.apply(Binary.MAX, compose.reduce(b, Reduction.SUM, mask, [2]), 1))


@imports("Python rpn.proposal_layer.ProposalLayer")
def proposals(b: Builder, layer: Layer, scores: Value, offsets: Value, picture: Value) -> list[Value]:
    """Rows (0, x1, y1, x2, y2), and their scores. `picture` holds its height, its width and its scale."""
    stride, scales = _stride_and_scales(layer.python_param.param_str)
    sides = _anchor_sides(scales)
    scores.tensor.shape_of_rank(4, "its first bottom")
    plane = b.apply(ops.Shape(2), scores)
    scores = compose.take(b, compose.reshape(b, scores, 2, len(sides), plane), 0, 1)
    scores = compose.reshape(b, compose.transpose(b, scores, 0, 2, 3, 1), -1)
    offsets = compose.transpose(b, compose.reshape(b, offsets, len(sides), 4, plane), 2, 3, 0, 1)
    height, width, scale = compose.split_evenly(b, compose.reshape(b, picture, 3), 0, 3)

    low, high = _moved_anchors(b, offsets, sides, stride)
    last_pixel = b.sub(b.apply(ops.Concat(0), width, height), 1)
    low, high = (compose.reshape(b, compose.clip(b, corner, 0, last_pixel), -1, 2) for corner in (low, high))
    beyond = b.add(high, 1)  # both corners are pixels of the box
    shorter_sides = compose.reduce(b, Reduction.MIN, b.sub(beyond, low), [1], keep=False)
    scores = compose.where(b, compose.less(b, shorter_sides, b.mul(scale, _LEAST_SIDE)), -np.inf, scores)
    scores, order = b.apply_many(ops.TopK(0), scores, b.apply(Binary.MIN, compose.size(b, scores, 0), _MOST_CANDIDATES))
    extents = b.apply(ops.Gather(), b.apply(ops.Concat(1), low, beyond), order)
    kept = distinct_boxes(b, extents, scores, _MOST_PROPOSALS, _MOST_OVERLAP, -np.inf)
    boxes = b.apply(ops.Gather(), b.apply(ops.Concat(1), low, high), b.apply(ops.Gather(), order, kept))
    regions = compose.pad(b, boxes, [(1, 0)], ops.PadMode.CONSTANT)
    if len(layer.top) == 1:
        return [regions]
    return [regions, compose.unsqueeze(b, b.apply(ops.Gather(), scores, kept), 1)]


def _stride_and_scales(text: str) -> tuple[float, list[float]]:
    """The text is a YAML mapping of numbers and lists of numbers."""
    _, *parts = re.split(r"""['"]?(\w+)['"]?\s*:""", text)
    numbers = {
        key: [float(number) for number in re.findall(r"\d+\.?\d*", value)]
        for key, value in zip(parts[::2], parts[1::2], strict=True)
    }
    if unknown := numbers.keys() - {"feat_stride", "scales"}:
        raise UnsupportedError(f"its param_str has {', '.join(map(quoted, sorted(unknown)))}, as only a variant does")
    if len(numbers.get("feat_stride", [])) != 1:
        raise ModelError("its param_str needs one feat_stride")
    return numbers["feat_stride"][0], numbers.get("scales") or _ANCHOR_SCALES


def _anchor_sides(scales: list[float]) -> Array:
    """Rows (width, height)."""
    widths = np.round(_ANCHOR_SIDE / np.sqrt(_ANCHOR_RATIOS))
    shapes = np.stack([widths, np.round(widths * _ANCHOR_RATIOS)], 1)
    return np.array([shape * scale for shape in shapes for scale in scales], np.float32)


def _moved_anchors(b: Builder, offsets: Value, sides: Array, stride: float) -> tuple[Value, Value]:
    """Two corners, each (rows, columns, anchors, x or y)."""
    shift, growth = compose.split_evenly(b, offsets, 3, 2)
    cells = cell_places(b, offsets)
    centres = b.add(compose.affine(b, cells, stride, _ANCHOR_SIDE / 2), b.mul(shift, sides))
    halves = b.mul(b.apply(Unary.EXP, growth), sides / 2)
    return b.sub(centres, halves), b.add(centres, halves)
