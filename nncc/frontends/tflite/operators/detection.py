"""The last steps of detectors. Boxes are (y1, x1, y2, x2), and lists are filled up with zeros to a fixed length."""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from flatbuffers import flexbuffers

from nncc.errors import ModelError, ShapeError, UnsupportedError
from nncc.frontends.tflite.operators.registry import imports
from nncc.frontends.tflite.reader import Operator
from nncc.ir import compose, ops
from nncc.ir.boxes import distinct_boxes, just_below
from nncc.ir.builder import Builder
from nncc.ir.dims import describe, differ
from nncc.ir.graph import Value
from nncc.ir.ops import Binary, Compare, Reduction, Unary
from nncc.ir.scan import Body, loop
from nncc.ir.types import FLOAT32, INT64

POST_PROCESS = "CUSTOM TFLite_Detection_PostProcess"
_DAMAGE = (struct.error, LookupError, TypeError, ValueError, OverflowError, AttributeError, AssertionError)


class _Settings(NamedTuple):
    """Under the names of the flexbuffer's keys."""

    max_detections: int = 0
    max_classes_per_detection: int = 0
    detections_per_class: int = 100
    use_regular_nms: bool = False
    nms_score_threshold: float = 0.0
    nms_iou_threshold: float = 0.0
    num_classes: int = 0
    y_scale: float = 0.0
    x_scale: float = 0.0
    h_scale: float = 0.0
    w_scale: float = 0.0


class _Found(NamedTuple):
    """For each box that is kept, a row of its classes and one of their scores."""

    boxes: Value
    labels: Value
    scores: Value


@imports(POST_PROCESS)
def post_process(b: Builder, offsets: Value, scores: Value, anchors: Value, *, operator: Operator) -> list[Value]:
    """Gives the boxes, their classes, their scores and their count."""
    settings = _settings(operator.custom_options)
    if any(tensor.dtype != FLOAT32 for tensor in operator.outputs):
        raise UnsupportedError("its outputs must be float32")
    samples, _, columns = scores.tensor.shape_of_rank(3, "the scores")
    if differ(samples, 1) or (differ(columns, settings.num_classes) and differ(columns, settings.num_classes + 1)):
        raise ShapeError(f"the scores {describe(scores.shape)} are not one sample's for {settings.num_classes} classes")
    scores = compose.take(b, compose.squeeze(b, scores, 0), 1, -settings.num_classes)  # without any background
    boxes = _decoded(b, settings, compose.squeeze(b, offsets, 0), anchors)
    found = (_by_class if settings.use_regular_nms else _across_classes)(b, settings, boxes, scores)

    def listed(rows: Value, width: int, *more: int) -> Value:
        rows = b.apply(ops.Pad(ops.PadMode.CONSTANT), rows, [1], [0], b.sub(width, compose.size(b, rows, 1)))
        rows = _filled_up(b, rows, compose.joined(b, settings.max_detections))
        return compose.reshape(b, rows, 1, settings.max_detections * width, *more)

    # By class, the rows lie close together. Otherwise each box has room for all its classes.
    width = settings.max_classes_per_detection
    repeated = b.apply(
        ops.Tile(), compose.unsqueeze(b, found.boxes, 1), compose.joined(b, 1, compose.size(b, found.labels, 1), 1)
    )
    if settings.use_regular_nms:
        settings, width = settings._replace(max_detections=settings.max_detections * width), 1
    count = b.cast(compose.size(b, found.boxes, 0), FLOAT32)
    return [
        listed(repeated, width, 4),
        listed(b.cast(found.labels, FLOAT32), width),
        listed(found.scores, width),
        count,
    ]


def _settings(options: bytes) -> _Settings:
    try:
        given = flexbuffers.GetRoot(options).AsMap
        settings = _Settings(*(_entry(given, key, default) for key, default in _Settings._field_defaults.items()))
    except _DAMAGE:
        raise ModelError("its options are damaged") from None
    counts = settings.max_detections, settings.max_classes_per_detection, settings.num_classes
    if min(counts) < 1 or max(counts) >= 2**31 or not 0 < settings.nms_iou_threshold <= 1:
        raise ModelError(f"its options are out of range: {settings._asdict()}")
    return settings


def _entry(given: flexbuffers.Map, key: str, default: float) -> Any:
    try:
        entry = given[key]
    except KeyError:
        return default
    return (
        type(default)(entry.AsBool if entry.IsBool else entry.AsFloat) if entry.IsNumeric or entry.IsBool else default
    )


def _decoded(b: Builder, settings: _Settings, offsets: Value, anchors: Value) -> Value:
    """Anchors are centres and sides. Columns of the offsets after the fourth are key points."""
    centres, sides = compose.split_evenly(b, compose.reshape(b, anchors, compose.size(b, offsets, 0), 4), 1, 2)
    shift = b.div(compose.take(b, offsets, 1, 0, 2), b.constant([settings.y_scale, settings.x_scale], FLOAT32))
    growth = b.div(compose.take(b, offsets, 1, 2, 4), b.constant([settings.h_scale, settings.w_scale], FLOAT32))
    centres = b.add(b.mul(shift, sides), centres)
    halves = b.mul(b.apply(Unary.EXP, growth), b.mul(sides, 0.5))
    return b.apply(ops.Concat(1), b.sub(centres, halves), b.add(centres, halves))


def _across_classes(b: Builder, settings: _Settings, boxes: Value, scores: Value) -> _Found:
    best = compose.reduce(b, Reduction.MAX, scores, [1], keep=False)
    least = just_below(settings.nms_score_threshold)
    kept = distinct_boxes(b, boxes, best, settings.max_detections, settings.nms_iou_threshold, least)
    count = min(settings.max_classes_per_detection, settings.num_classes)
    scores, labels = b.apply_many(ops.TopK(1), b.apply(ops.Gather(), scores, kept), [count])
    return _Found(b.apply(ops.Gather(), boxes, kept), labels, scores)


def _by_class(b: Builder, settings: _Settings, boxes: Value, scores: Value) -> _Found:
    scores = compose.unsqueeze(b, compose.transpose(b, scores, 1, 0), 0)
    most = min(settings.detections_per_class, settings.max_detections)
    bounds = (
        b.constant(bound, FLOAT32) for bound in (settings.nms_iou_threshold, just_below(settings.nms_score_threshold))
    )
    rows = b.apply(ops.NonMaxSuppression(), compose.unsqueeze(b, boxes, 0), scores, max(most, 0), *bounds)
    count = b.apply(Binary.MIN, compose.size(b, rows, 0), settings.max_detections)
    scores, order = b.apply_many(ops.TopK(0), b.apply(ops.GatherNd(), scores, rows), count)
    rows = b.apply(ops.Gather(), rows, order)
    boxes = b.apply(ops.Gather(), boxes, b.apply(ops.Gather(1), rows, 2))
    return _Found(boxes, compose.take(b, rows, 1, 1, 2), compose.unsqueeze(b, scores, 1))


def _filled_up(b: Builder, rows: Value, length: Value) -> Value:
    longer = b.apply(ops.Pad(ops.PadMode.CONSTANT), rows, [0], [0], b.sub(length, compose.size(b, rows, 0)))
    return compose.reshape(b, longer, length, b.apply(ops.Shape(1), rows))


@imports("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def suppress(
    b: Builder, boxes: Value, scores: Value, most: Value, overlap: Value, least: Value, sigma: Value | None = None
) -> list[Value]:
    """Gives the numbers of the boxes that are kept, with a sigma their scores too, and their count."""
    most, overlap, least = (compose.scalar(b, setting) for setting in (b.cast(most, INT64), overlap, least))
    if overlap.number and (sigma is None or sigma.number == 0):
        kept = distinct_boxes(b, boxes, scores, most, just_below(overlap.number), least)
        scores = b.apply(ops.Gather(), scores, kept)
    else:
        sigma = compose.scalar(b, sigma) if sigma else None
        kept, scores = _softly(b, boxes, scores, most, [overlap, least, sigma or b.constant(0, FLOAT32)])
    lists = [_filled_up(b, rows, compose.unsqueeze(b, most, 0)) for rows in ([kept, scores] if sigma else [kept])]
    return [*lists, compose.scalar(b, compose.size(b, kept, 0))]


def _softly(b: Builder, boxes: Value, scores: Value, most: Value, settings: Sequence[Value]) -> Sequence[Value]:
    """Each box that is kept lowers the scores of the others, by a Gaussian of their overlap with it."""

    def any_left(b: Builder, scores: Value, least: Value) -> Value:
        return compose.less(b, least, compose.reduce(b, Reduction.MAX, scores, [0], keep=False))

    def trip(b: Body, number: Value, going: Value, before: Sequence[Value]) -> tuple[Value, list[Value], list[Value]]:
        overlap, least, sigma = map(b.capture, settings)
        (scores,) = before
        best = compose.scalar(b, b.apply(ops.ArgMax(0), scores))
        shares = _overlaps(b, b.capture(boxes), best)
        steepness = compose.where(b, compose.less(b, 0, sigma), b.div(-0.5, sigma), 0)
        lowered = b.mul(scores, b.apply(Unary.EXP, b.mul(b.mul(shares, shares), steepness)))
        is_best = b.apply(Compare.EQUAL, compose.indices_of(b, scores, 0), best)
        goes = b.apply(Binary.OR, is_best, b.apply(Compare.LESS_EQUAL, overlap, shares))
        after = compose.where(b, b.apply(Binary.OR, goes, b.apply(Compare.LESS_EQUAL, scores, least)), -np.inf, lowered)
        return any_left(b, after, least), [after], [best, b.apply(ops.Gather(), scores, best)]

    return loop(b, trip, most, any_left(b, scores, settings[1]), [scores])[1:]


def _overlaps(b: Builder, boxes: Value, chosen: Value) -> Value:
    """The intersection over the union of each box with the chosen one, or 0 if either has no area."""
    corners = compose.split_evenly(b, boxes, 1, 2)
    low, high = (b.apply(extreme, *corners) for extreme in (Binary.MIN, Binary.MAX))
    areas = compose.reduce(b, Reduction.PRODUCT, b.sub(high, low), [1], keep=False)
    own_low, own_high, own_area = (b.apply(ops.Gather(), rows, chosen) for rows in (low, high, areas))
    sides = b.apply(Unary.RELU, b.sub(b.apply(Binary.MIN, high, own_high), b.apply(Binary.MAX, low, own_low)))
    shared = compose.reduce(b, Reduction.PRODUCT, sides, [1], keep=False)
    return compose.where(b, compose.less(b, 0, shared), b.div(shared, b.sub(b.add(areas, own_area), shared)), 0)
