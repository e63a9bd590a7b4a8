"""The last layers of MobileNet-YOLO. They give rows (0, class + 1, score, x1, y1, x2, y2) by falling score."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nncc.errors import ModelError, ShapeError, UnsupportedError
from nncc.frontends.caffe.layers.registry import Layer, imports
from nncc.frontends.caffe.message import Message
from nncc.ir import compose, ops
from nncc.ir.boxes import cell_places, distinct_boxes, just_below
from nncc.ir.builder import Builder
from nncc.ir.dims import describe, shapes_differ
from nncc.ir.graph import Value
from nncc.ir.ops import Reduction, Unary
from nncc.ir.types import FLOAT32, Array

_BEFORE_THE_CLASSES = 5  # x, y, width, height, objectness
_NOTHING_FOUND = [[0, -1, -1, -1, -1, -1, -1]]


class _Cells(NamedTuple):
    """A row for each anchor of each cell."""

    boxes: Value
    objectness: Value
    classes: Value


@imports("Yolov3DetectionOutput")
def yolo_v3(b: Builder, layer: Layer, first: Value, *others: Value) -> Value:
    """Every class of a box is a candidate."""
    settings = layer.yolov3_detection_output_param
    if settings.gaussian_box:
        raise UnsupportedError("gaussian_box is not supported")
    maps = [_decoded(b, settings, x, _masked_anchors(settings, index)) for index, x in enumerate((first, *others))]
    cells = _joined(b, maps)
    scores = b.mul(cells.objectness, b.apply(Unary.SIGMOID, cells.classes))
    places = b.apply(ops.NonZero(), compose.less(b, settings.confidence_threshold, scores))
    rows, labels = (b.apply(ops.Gather(), places, axis) for axis in range(2))
    scores = b.apply(ops.GatherNd(), scores, compose.transpose(b, places, 1, 0))
    return _detections(b, settings, b.apply(ops.Gather(), cells.boxes, rows), labels, scores, -np.inf)


@imports("YoloDetectionOutput")
def yolo_v2(b: Builder, layer: Layer, first: Value, second: Value | None = None) -> Value:
    """Only a box's best class is a candidate. Both maps have the same anchors, which are in cells."""
    settings = layer.yolo_detection_output_param
    anchors = _anchors(settings, range(settings.num_box))
    cells = _joined(b, [_decoded(b, settings, x, anchors) for x in filter(None, (first, second))])
    shares = b.apply(ops.Softmax((1,)), cells.classes)
    scores = compose.squeeze(b, b.mul(cells.objectness, compose.reduce(b, Reduction.MAX, shares, [1])), 1)
    labels = compose.squeeze(b, b.apply(ops.ArgMax(1), cells.classes), 1)
    return _detections(b, settings, cells.boxes, labels, scores, just_below(settings.confidence_threshold))


def _masked_anchors(settings: Message, index: int) -> Array:
    """Those of one bottom, in its cells."""
    start = index * (len(settings.mask) // max(settings.mask_group_num, 1))
    chosen = settings.mask[start : start + settings.num_box]
    if len(chosen) != settings.num_box or not any(settings.anchors_scale[index : index + 1]):
        raise ModelError(f"mask and anchors_scale have no entries for bottom {index}")
    anchors: Array = _anchors(settings, chosen) / settings.anchors_scale[index]
    return anchors


def _anchors(settings: Message, numbers: Sequence[int]) -> Array:
    pairs = len(settings.biases) // 2
    if not 0 < len(numbers) <= pairs or max(numbers) >= pairs:
        raise ModelError(f"biases has {pairs} pairs, which do not serve its {settings.num_box} boxes")
    return np.array([settings.biases[2 * number : 2 * number + 2] for number in numbers])


def _decoded(b: Builder, settings: Message, x: Value, anchors: Array) -> _Cells:
    width = _BEFORE_THE_CLASSES + settings.num_classes
    if not settings.num_classes or shapes_differ(x.tensor.shape_of_rank(4)[:2], (1, len(anchors) * width)):
        raise ShapeError(f"it takes one sample with {len(anchors)} x {width} channels, not {describe(x.shape)}")
    plane = b.apply(ops.Shape(2), x)
    cells = compose.transpose(b, compose.reshape(b, x, len(anchors), width, plane), 2, 3, 0, 1)
    centres = b.add(cell_places(b, cells), b.apply(Unary.SIGMOID, compose.take(b, cells, 3, 0, 2)))
    halves = b.mul(b.apply(Unary.EXP, compose.take(b, cells, 3, 2, 4)), b.constant(anchors / 2, FLOAT32))
    extent = b.cast(compose.flip(b, plane, 0), FLOAT32)
    corners = [b.div(corner, extent) for corner in (b.sub(centres, halves), b.add(centres, halves))]
    objectness = b.apply(Unary.SIGMOID, compose.take(b, cells, 3, 4, 5))
    parts = b.apply(ops.Concat(3), *corners), objectness, compose.take(b, cells, 3, _BEFORE_THE_CLASSES)
    return _Cells(*(b.apply(ops.Flatten(0, 3), part) for part in parts))


def _joined(b: Builder, maps: Sequence[_Cells]) -> _Cells:
    return _Cells(*(b.apply(ops.Concat(0), *parts) for parts in zip(*maps, strict=True)))


def _detections(b: Builder, settings: Message, boxes: Value, labels: Value, scores: Value, least: float) -> Value:
    """A box suppresses those of other classes too, and already at an overlap that equals the threshold."""
    kept = distinct_boxes(b, boxes, scores, ops.END, just_below(settings.nms_threshold), least)
    columns = [compose.unsqueeze(b, column, 1) for column in (b.cast(b.add(labels, 1), FLOAT32), scores)]
    rows = b.apply(ops.Gather(), b.apply(ops.Concat(1), *columns, boxes), kept)
    rows = compose.pad(b, rows, [(1, 0)], ops.PadMode.CONSTANT)
    count = b.apply(ops.Binary.MAX, compose.size(b, kept, 0), 1)
    rows = compose.take(b, b.apply(ops.Concat(0), rows, b.constant(np.array(_NOTHING_FOUND), FLOAT32)), 0, 0, count)
    return compose.unsqueeze(b, rows, 0, 1)
