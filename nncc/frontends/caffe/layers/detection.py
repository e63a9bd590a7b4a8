"""The layers of SSD and RefineDet."""

import math

import numpy as np

from nncc.errors import ModelError, ShapeError, UnsupportedError
from nncc.frontends.caffe.layers.registry import Layer, imports
from nncc.frontends.caffe.message import Message
from nncc.ir import compose, ops
from nncc.ir.builder import Builder
from nncc.ir.graph import Value
from nncc.ir.ops import Binary, Unary
from nncc.ir.types import FLOAT32, Array, TensorType

_CORNERS = 4  # x1, y1, x2, y2
_DETECTION_COLUMNS = 3 + _CORNERS  # after the sample, the class and the score
_SCORE_COLUMN = 2
_DEFAULT_VARIANCE = 0.1
_LEAST_RATIO_GAP = 1e-6
"""Aspect ratios that are closer than this count as one."""


@imports("PriorBox")
def prior_box(b: Builder, layer: Layer, features: Value, picture: Value) -> Value:
    """A constant: the corners of all boxes in one row, and their variances in a second."""
    settings = layer.prior_box_param
    for bottom in (features, picture):
        bottom.tensor.shape_of_rank(4, "each bottom")
    if len(settings.variance) not in (0, 1, _CORNERS):
        raise ModelError(f"variance needs 1 or 4 values, but has {len(settings.variance)}")
    rows, columns = b.sizes(features, slice(2, 4))
    halves = np.array(_box_sizes(settings)) / 2
    TensorType(FLOAT32, (rows, columns, len(halves), 2 * _CORNERS)).check_limits("the list of boxes")
    height, width = b.sizes(picture, slice(2, 4))
    # A field that is left out reads as 0, and then the more general one counts.
    height = settings.img_h or settings.img_size or height
    width = settings.img_w or settings.img_size or width
    centres = _centres(settings, rows, columns, height, width)
    corners = np.concatenate([centres - halves, centres + halves], -1)
    corners /= (width, height, width, height)
    if settings.clip:
        corners = corners.clip(0, 1)
    variances = np.broadcast_to(settings.variance or _DEFAULT_VARIANCE, corners.shape)
    table = np.stack([corners, variances])
    return b.apply(ops.Identity(), b.constant(table.reshape(1, 2, -1), FLOAT32))  # a node keeps the layer in reports


def _centres(settings: Message, rows: int, columns: int, height: int, width: int) -> Array:
    """In pixels, with the axes (row, column, 1, x or y)."""
    step_x = settings.step_w or settings.step or width / columns
    step_y = settings.step_h or settings.step or height / rows
    cells = np.stack(np.meshgrid(range(columns), range(rows)), -1)
    centres: Array = (cells[:, :, None] + settings.offset) * (step_x, step_y)
    return centres


def _box_sizes(settings: Message) -> list[tuple[float, float]]:
    """The width and height of each box around one centre."""
    if not settings.min_size or len(settings.max_size) not in (0, len(settings.min_size)):
        raise ModelError("it needs a min_size, and either no max_size or one for each min_size")
    numbers = [*settings.min_size, *settings.max_size, *settings.aspect_ratio]
    if not all(0 < number < math.inf for number in numbers):
        raise ModelError("min_size, max_size and aspect_ratio must be above 0")
    stretches = [math.sqrt(ratio) for ratio in _oblong_ratios(settings)]
    sizes = []
    for index, side in enumerate(settings.min_size):
        sizes.append((side, side))
        if settings.max_size:
            larger = math.sqrt(side * settings.max_size[index])
            sizes.append((larger, larger))
        sizes += [(side * stretch, side / stretch) for stretch in stretches]
    return sizes


def _oblong_ratios(settings: Message) -> list[float]:
    """The aspect ratios other than 1, each once."""
    ratios = [1.0]
    for ratio in settings.aspect_ratio:
        if all(abs(ratio - known) >= _LEAST_RATIO_GAP for known in ratios):
            ratios += [ratio, 1 / ratio] if settings.flip else [ratio]
    return ratios[1:]


@imports("DetectionOutput")
def detection_output(
    b: Builder,
    layer: Layer,
    offsets: Value,
    scores: Value,
    priors: Value,
    objectness: Value | None = None,
    first_offsets: Value | None = None,
) -> Value:
    """Rows (sample, class, score, x1, y1, x2, y2) by falling score, filled up with zeros to keep_top_k a sample."""
    settings = layer.detection_output_param
    if settings.nms_param.eta != 1 or not settings.normalized_bbox:
        raise UnsupportedError("an adaptive threshold (eta) and normalized_bbox: false are not supported")
    if scores.shape == ():
        raise ShapeError("its scores are a single number, but need an axis for the samples")
    classes = settings.num_classes
    samples = b.sizes(scores)[0]
    priors = compose.take(b, priors, 0, 0, 1)  # all samples have the same
    priors = compose.reshape(b, priors, 2, -1, 1, _CORNERS)
    count = b.sizes(priors)[1]
    if not classes or math.prod(b.sizes(scores)) != samples * count * classes:
        per_sample = math.prod(b.sizes(scores)[1:])
        raise ShapeError(f"{count} priors and num_classes {classes} do not fit {per_sample} scores")
    box_sets = 1 if settings.share_location else classes
    offsets = compose.reshape(b, offsets, samples, count, box_sets, _CORNERS)
    corners, variances = compose.split_evenly(b, priors, 0, 2)
    if first_offsets:  # RefineDet moves the priors first
        first_offsets = compose.reshape(b, first_offsets, samples, count, 1, _CORNERS)
        corners = _decoded(b, settings, first_offsets, corners, variances)
    boxes = _decoded(b, settings, offsets, corners, variances)
    boxes = compose.transpose(b, boxes, 0, 2, 1, 3)
    scores = compose.reshape(b, scores, samples, count, classes)
    if objectness and (first_offsets or b.rank(objectness) != 4):  # in SSD, a fourth bottom is a picture to draw on
        scores = _gated(b, settings, scores, compose.reshape(b, objectness, samples, count, 2))
    scores = compose.transpose(b, scores, 0, 2, 1)
    found = [_detections(b, settings, sample, boxes, scores) for sample in range(samples)]
    rows = b.apply(ops.Concat(0), *found)
    row_count = -1
    if settings.keep_top_k > 0:
        row_count = samples * settings.keep_top_k
        missing = b.sub(row_count, compose.size(b, rows, 0))
        rows = b.apply(ops.Pad(ops.PadMode.CONSTANT), rows, [0], [0], missing)
    return compose.reshape(b, rows, 1, 1, row_count, _DETECTION_COLUMNS)


def _gated(b: Builder, settings: Message, scores: Value, objectness: Value) -> Value:
    """A prior that is unlikely to be any object is of class 0 for certain."""
    is_unlikely = compose.less(b, compose.take(b, objectness, 2, 1), settings.objectness_score)
    return compose.where(b, is_unlikely, np.eye(1, settings.num_classes, dtype=FLOAT32), scores)


def _decoded(b: Builder, settings: Message, offsets: Value, corners: Value, variances: Value) -> Value:
    if not settings.variance_encoded_in_target:
        offsets = b.mul(offsets, variances)
    low, high = compose.split_evenly(b, corners, 3, 2)
    sizes = b.sub(high, low)
    if settings.code_type == "CENTER_SIZE":
        shift, growth = compose.split_evenly(b, offsets, 3, 2)
        shift = b.mul(shift, sizes)
        centres = b.add(shift, b.mul(b.add(low, high), 0.5))
        growth = b.apply(Unary.EXP, growth)
        halves = b.mul(growth, b.mul(sizes, 0.5))
        low = b.sub(centres, halves)
        high = b.add(centres, halves)
        boxes = b.apply(ops.Concat(3), low, high)
    elif settings.code_type == "CORNER_SIZE":
        scales = b.apply(ops.Concat(3), sizes, sizes)
        boxes = b.add(corners, b.mul(offsets, scales))
    else:
        boxes = b.add(corners, offsets)
    return compose.clip(b, boxes, 0, 1) if settings.clip else boxes


def _detections(b: Builder, settings: Message, sample: int, boxes: Value, scores: Value) -> Value:
    """One sample's rows, from boxes (samples, 1 or classes, priors, 4) and scores (samples, classes, priors)."""
    _, classes, count = b.sizes(scores)
    labels = [label for label in range(classes) if label != settings.background_label_id]
    boxes = b.apply(ops.Gather(), boxes, sample)
    scores = b.apply(ops.Gather(), scores, sample)
    boxes, scores = _candidates(b, settings, labels, boxes, scores, count)
    kept = _unsuppressed(b, settings, boxes, scores, count)
    tags = np.array([(sample, label) for label in labels]).reshape(-1, 1, 2)
    tag_shape = [*b.sizes(scores), 2]
    tag_columns = b.apply(ops.Broadcast(), b.constant(tags, FLOAT32), tag_shape)
    score_column = compose.unsqueeze(b, scores, 2)
    table = b.apply(ops.Concat(2), tag_columns, score_column, boxes)
    rows = b.apply(ops.GatherNd(), table, kept)
    return _best_rows(b, rows, settings.keep_top_k)


def _candidates(
    b: Builder, settings: Message, labels: list[int], boxes: Value, scores: Value, count: int
) -> tuple[Value, Value]:
    """For each label, the best of its `count` boxes and their scores."""
    top_k = settings.nms_param.top_k
    most = min(top_k, count) if top_k >= 0 else count
    scores = b.apply(ops.Gather(), scores, labels)
    scores, places = b.apply_many(ops.TopK(1), scores, [most])
    rows_per_label = 0 if settings.share_location else count
    first_rows = np.array(labels, np.int64)[:, None] * rows_per_label
    rows = compose.reshape(b, boxes, -1, _CORNERS)
    return b.apply(ops.Gather(), rows, b.add(places, first_rows)), scores


def _unsuppressed(b: Builder, settings: Message, boxes: Value, scores: Value, most: int) -> Value:
    """Rows of two indices, the label's and the candidate's."""
    low, high = compose.split_evenly(b, boxes, 2, 2)
    high = b.apply(Binary.MAX, low, high)  # an inverted box overlaps nothing
    upright = b.apply(ops.Concat(2), low, high)
    # Each class has its own best boxes, so NonMaxSuppression sees it as a sample with one class.
    scores = compose.unsqueeze(b, scores, 1)
    overlap = b.constant(settings.nms_param.nms_threshold, FLOAT32)
    least_score = b.constant(settings.confidence_threshold, FLOAT32)
    kept = b.apply(ops.NonMaxSuppression(), upright, scores, most, overlap, least_score)
    return b.apply(ops.Gather(1), kept, [0, 2])


def _best_rows(b: Builder, rows: Value, keep_top_k: int) -> Value:
    limit = keep_top_k if keep_top_k > 0 else ops.END
    count = b.apply(Binary.MIN, compose.size(b, rows, 0), limit)
    scores = b.apply(ops.Gather(1), rows, _SCORE_COLUMN)
    _, order = b.apply_many(ops.TopK(0), scores, count)
    return b.apply(ops.Gather(), rows, order)
