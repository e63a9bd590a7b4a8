"""A detector's outputs as boxes on the photo."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from nncc.data.preparation import Prepared
from nncc.hints import Role
from nncc.ir.types import Array

_TFLITE = Role.BOXES, Role.CLASSES, Role.SCORES


class Box(NamedTuple):
    number: int
    """Of its class."""
    score: float
    corners: list[float]
    """Left, top, right and bottom, in the photo's pixels."""


def stated_rows(by_role: Mapping[str, Array]) -> Array | None:
    """For the first sample: class, score, and the corners as shares of the input's sides."""
    if Role.DETECTIONS in by_role and by_role[Role.DETECTIONS].shape[-1:] == (7,):
        rows = by_role[Role.DETECTIONS].reshape(-1, 7)
        return np.asarray(rows[rows[:, 0] == 0, 1:])
    if not all(role in by_role for role in _TFLITE):
        return None
    boxes, classes, scores = (by_role[role].ravel() for role in _TFLITE)
    if not len(boxes) == 4 * len(classes) == 4 * len(scores):
        return None
    return np.column_stack([classes, scores, boxes.reshape(-1, 4)[:, [1, 0, 3, 2]]])


def guessed_rows(outputs: Mapping[str, Array], seen: Prepared) -> Array | None:
    """Where only the user says that it is a detector, the shapes tell which kind."""
    first, *others = outputs.values()
    if first.shape[-1:] == (6,):  # corners in the input's pixels, score and class
        rows = first[(0,) * (first.ndim - 2)].reshape(-1, 6)
        return np.column_stack([rows[:, 5], rows[:, 4], rows[:, :4] / np.tile(seen.size, 2)])
    return stated_rows({Role.DETECTIONS: first, **dict(zip(_TFLITE, (first, *others), strict=False))})


def on_photo(rows: Array, seen: Prepared, least_score: float) -> list[Box]:
    """Best first. A row that only fills the table up has no score above 0."""
    rows = rows[np.isfinite(rows).all(1) & (rows[:, 1] > 0) & (rows[:, 1] >= least_score)]
    rows = rows[np.argsort(-rows[:, 1], kind="stable")]
    left, top, width, height = seen.region
    corners = ([left, top] * 2 + rows[:, 2:] * ([width, height] * 2)).clip(0, seen.photo.size * 2).round(1)
    return [Box(int(row[0]), float(row[1]), box) for row, box in zip(rows, corners.tolist(), strict=True)]
