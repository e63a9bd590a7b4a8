"""The range to which a tensor is rounded, from a histogram whose size does not depend on the number of samples."""

import math

import numpy as np

from nncc.ir.scales import Scale
from nncc.ir.types import Array

_BINS = 8192
_STEPS = 255
_LOWEST = -128
_SHARES = np.linspace(0.1, 1, 91)
"""Of an extreme, at which the range may end."""
_ROUNDS = 2
_LEAST_STEP = 1e-12
"""For a tensor that was only ever 0. Products of three such are still normal floats."""


class Histogram:
    """Its bins lie evenly from -reach to reach, a power of two. Zeros round exactly, and are not counted."""

    def __init__(self) -> None:
        self.low = self.high = 0.0
        self._reach = 0.0
        self._counts = np.zeros(_BINS)

    def add(self, x: Array) -> None:
        """All its elements are finite."""
        self.low, self.high = min(self.low, float(x.min(initial=0))), max(self.high, float(x.max(initial=0)))
        if not (self.low or self.high):
            return
        self._widen(2.0 ** math.frexp(max(-self.low, self.high))[1])
        places = np.floor(x.ravel().astype(np.float64) * (_BINS / 2 / self._reach)).astype(np.intp)
        self._counts += np.bincount(places + _BINS // 2, minlength=_BINS)
        self._counts[_BINS // 2] -= x.size - np.count_nonzero(x)

    def whole_range(self) -> Scale:
        return scale_between(self.low, self.high)

    def least_error(self) -> Scale:
        """A narrower range has finer steps, and loses what lies outside it. Each end is moved in turn."""
        low, high = self.low, self.high
        for _ in range(_ROUNDS):
            high = min(self.high * _SHARES[::-1], key=lambda end: self._squared_error(low, end))
            low = min(self.low * _SHARES[::-1], key=lambda end: self._squared_error(end, high))
        return scale_between(low, high)

    def _squared_error(self, low: float, high: float) -> float:
        centres = (np.arange(_BINS) - (_BINS - 1) / 2) * (2 * self._reach / _BINS)
        beyond = centres - np.clip(centres, low, high)
        rounding = ((high - low) / _STEPS) ** 2 / 12
        return float(self._counts @ (beyond**2 + rounding))

    def _widen(self, reach: float) -> None:
        merged = int(min(reach / self._reach, _BINS / 2)) if self._reach else 1
        self._counts = np.pad(self._counts.reshape(-1, merged).sum(1), (_BINS - _BINS // merged) // 2)
        self._reach = reach


def scale_between(low: float, high: float) -> Scale:
    """For int8. Zero is one of its steps."""
    step = float(np.float32(max((high - low) / _STEPS, _LEAST_STEP)))
    return Scale(step, _LOWEST + min(round(-low / step), _STEPS))
