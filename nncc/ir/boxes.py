"""What the detectors of several formats share."""

import numpy as np

from nncc.ir import compose, ops
from nncc.ir.builder import Builder
from nncc.ir.graph import Value
from nncc.ir.types import FLOAT32, INT64


def cell_places(b: Builder, x: Value) -> Value:
    """(rows, columns, 1, 2) in float32: the column and the row of each cell of the first two axes of `x`."""
    rows, columns = (b.cast(compose.indices_of(b, x, axis), FLOAT32) for axis in range(2))
    across = b.mul(compose.along(b, columns, 1, 4), np.array([1, 0], FLOAT32))
    down = b.mul(compose.along(b, rows, 0, 4), np.array([0, 1], FLOAT32))
    return b.add(across, down)


def distinct_boxes(
    b: Builder, boxes: Value, scores: Value, most: Value | int, overlap: Value | float, least_score: Value | float
) -> Value:
    """The numbers of the rows of `boxes` that survive suppression, by falling score."""
    settings = [
        setting if isinstance(setting, Value) else b.constant(setting, dtype)
        for setting, dtype in ((most, INT64), (overlap, FLOAT32), (least_score, FLOAT32))
    ]
    boxes, scores = compose.unsqueeze(b, boxes, 0), compose.unsqueeze(b, scores, 0, 1)
    return b.apply(ops.Gather(1), b.apply(ops.NonMaxSuppression(), boxes, scores, *settings), 2)


def just_below(threshold: float) -> float:
    """A float32 is above this if it reaches the threshold."""
    with np.errstate(over="ignore"):
        return float(np.nextafter(np.float32(threshold), np.float32(-np.inf)))
