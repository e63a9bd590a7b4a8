"""Evens out what the accessors of the `tflite` package return."""

import functools
from typing import Any

import numpy as np

from nncc.ir.types import Array


def vector(returned: Array | int) -> Array:
    """The accessors give 0 for an absent vector."""
    return np.zeros(0, np.int64) if isinstance(returned, int) else returned


def listed(returned: Array | int) -> list[Any]:
    return [] if isinstance(returned, int) else list(returned.tolist())


def text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="surrogateescape")


@functools.cache
def names_in(enumeration: Any) -> dict[int, str]:
    return {number: name for name, number in vars(enumeration).items() if not name.startswith("_")}
