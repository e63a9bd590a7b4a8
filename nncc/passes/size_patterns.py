"""A set of sizes that repeats from some size on, and how it reads."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from nncc.ir.types import Array


@dataclass(frozen=True)
class AcceptedSizes:
    """The sizes in `small`, and from `start` on those whose remainder by `period` is in `remainders`."""

    small: tuple[int, ...]
    start: int
    period: int
    remainders: tuple[int, ...]

    @classmethod
    def of(cls, fits: Array, stride: int) -> Self:
        """`fits` is by size from 1 on, and its second half repeats with a period that divides the stride."""
        period = _shortest_period(fits[len(fits) // 2 :], stride)
        sizes = np.arange(1, len(fits) + 1)
        last_fitting = sizes[-period:][fits[-period:]]
        remainders = sorted((last_fitting % period).tolist())
        exceptions = sizes[fits != np.isin(sizes % period, remainders)]
        start = int(exceptions.max(initial=0)) + 1
        small = sizes[fits & (sizes < start)].tolist()
        return cls(tuple(small), start, period, tuple(remainders))

    def __contains__(self, size: int) -> bool:
        return size in self.small if size < self.start else size % self.period in self.remainders

    def __str__(self) -> str:
        small = ", ".join(_span(str(first), str(last)) for first, last in _runs(self.small))
        if not self.remainders:
            return f"only {small}" if small else "no size"
        return f"{self._rule()} (and {small})" if small else self._rule()

    def around(self, size: int) -> list[int]:
        """The nearest accepted size below this one and the nearest above, as far as there are any."""
        # Above the listed sizes, one period holds all that can be nearest.
        middle = max(size, self.start)
        regular = range(middle - self.period, middle + self.period + 1)
        candidates = [*self.small, *(other for other in regular if other in self)]
        below = sorted(other for other in candidates if other < size)
        above = sorted(other for other in candidates if other > size)
        return below[-1:] + above[:1]

    def _rule(self) -> str:
        first = next(size for size in itertools.count(self.start) if size in self)
        if self.period == 1:
            return "any size" if first == 1 else f"{first} or more"
        runs = _runs(sorted(map(self._offset, self.remainders)))
        spans = (_span(self._multiple(low), self._multiple(high)) for low, high in runs)
        return f"{', '.join(spans)}, from {first} up"

    def _offset(self, remainder: int) -> int:
        """A remainder of 31 by 32 reads better as 32k-1."""
        return remainder - self.period if remainder > self.period // 2 else remainder

    def _multiple(self, offset: int) -> str:
        return f"{self.period}k{offset:+}" if offset else f"{self.period}k"


def _shortest_period(fits: Array, stride: int) -> int:
    for period in range(1, len(fits)):
        if stride % period == 0 and np.array_equal(fits[period:], fits[:-period]):
            return period
    return len(fits)


def _runs(numbers: Iterable[int]) -> list[tuple[int, int]]:
    """The first and the last of each stretch of consecutive numbers."""
    runs: list[tuple[int, int]] = []
    for number in numbers:
        first = number
        if runs and runs[-1][1] == number - 1:
            first, _ = runs.pop()
        runs.append((first, number))
    return runs


def _span(first: str, last: str) -> str:
    return first if first == last else f"{first} to {last}"
