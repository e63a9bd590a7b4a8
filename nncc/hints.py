"""What a frontend knows about feeding a picture and reading the results. It is metadata, so conversions keep it."""

import enum
import json
from collections.abc import Mapping
from typing import Any

LEAST_SCORE = 0.2
"""Of a box that is shown, unless the user gives another."""


class Hint(enum.StrEnum):
    """Each is a key of the metadata. Its value is a JSON object, keyed by the names of inputs or outputs."""

    NORMALIZATION = "nncc.normalization"
    """The means and the spreads."""
    LABELS = "nncc.labels"
    ROLE = "nncc.roles"

    def stated(self, by_name: Mapping[str, object]) -> dict[str, str]:
        return {self.value: json.dumps(by_name)} if by_name else {}

    def read(self, metadata: Mapping[str, str]) -> dict[str, Any]:
        try:
            by_name = json.loads(metadata.get(self, "{}"))
        except (ValueError, RecursionError):
            return {}
        return by_name if isinstance(by_name, dict) else {}


class Role(enum.StrEnum):
    """Of an output. Coordinates are shares of the input's width and height."""

    DETECTIONS = "detections"
    """Rows of sample, class, score, left, top, right and bottom."""
    BOXES = "boxes"
    """Top, left, bottom and right. The next two go with them."""
    CLASSES = "classes"
    SCORES = "scores"
    MASK = "mask"
