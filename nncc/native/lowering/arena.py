"""Gives each temporary buffer its place in an arena, reusing the room of those that are no longer needed.

Buffers are ordered once, by first fit at typical sizes. Each then starts where those below it end, at any size.
"""

import bisect
import functools
from collections import defaultdict
from collections.abc import Mapping

from nncc.execution.table import ALIGNMENT
from nncc.native.lowering.schedule import Schedule
from nncc.native.numbers import Number, aligned, most, step_of, typical
from nncc.native.plan import Need
from nncc.native.views import Buffer, Region


def place_buffers(schedule: Schedule, spans: Mapping[Buffer, range]) -> None:
    """Each step that is the first to know the size of some buffer has an arena of its own."""
    arenas = defaultdict[int, dict[Buffer, range]](dict)
    for buffer, span in spans.items():
        if buffer.region is Region.ARENA:
            is_fixed = isinstance(buffer.nbytes, int)
            home = 0 if is_fixed else max(step_of(buffer.nbytes), schedule.scopes[span.start])
            arenas[home][buffer] = span
    for home, own_spans in sorted(arenas.items()):
        base = schedule.new_base()
        schedule.sizes_at(home).needs.append(Need(base, _stack(own_spans)))
        for buffer in own_spans:
            buffer.base = base


def _stack(spans: Mapping[Buffer, range]) -> Number:
    """Places the buffers, and gives the arena's size."""
    room = _first_fit(spans)
    if all(isinstance(buffer.nbytes, int) for buffer in spans):
        for buffer, start in room.starts.items():
            buffer.place = start
        return room.end
    ends: dict[Buffer, Number] = {}
    for buffer in sorted(spans, key=room.starts.__getitem__):
        buffer.place = _largest([ends[other] for other in room.below[buffer]])
        ends[buffer] = buffer.place + aligned(most(buffer.nbytes, 0))
    covered = {other for others in room.below.values() for other in others}
    return _largest([end for buffer, end in ends.items() if buffer not in covered])


def _largest(numbers: list[Number]) -> Number:
    return functools.reduce(most, dict.fromkeys(numbers or [0]))


def _first_fit(spans: Mapping[Buffer, range]) -> "_Room":
    # At one index the ends come first, since a span's stop is the step after its last.
    events = [(span.start, 1, buffer) for buffer, span in spans.items()]
    events += [(span.stop, 0, buffer) for buffer, span in spans.items()]
    room = _Room()
    for _, begins, buffer in sorted(events, key=lambda event: event[:2]):
        if begins:
            room.add(buffer)
        else:
            room.remove(buffer)
    return room


class _Room:
    """The lowest gap that fits is taken, so that the same memory is used again and again, and stays in cache."""

    def __init__(self) -> None:
        self.end = 0
        self.starts: dict[Buffer, int] = {}
        self.below = defaultdict[Buffer, list[Buffer]](list)
        """For each buffer, those that were its lower neighbour at some time."""
        self._live: list[Buffer] = []
        self._gaps: list[tuple[int, int]] = []

    def add(self, buffer: Buffer) -> None:
        self.starts[buffer] = self._take(_typical_bytes(buffer))
        index = self._index_of(buffer)
        self._live.insert(index, buffer)
        self.below[buffer] += self._live[max(index - 1, 0) : index]
        for upper in self._live[index + 1 : index + 2]:
            self.below[upper].append(buffer)

    def remove(self, buffer: Buffer) -> None:
        del self._live[self._index_of(buffer)]
        self._free(self.starts[buffer], self.starts[buffer] + _typical_bytes(buffer))

    def _index_of(self, buffer: Buffer) -> int:
        return bisect.bisect_left(self._live, self.starts[buffer], key=self.starts.__getitem__)

    def _take(self, size: int) -> int:
        for index, (start, stop) in enumerate(self._gaps):
            can_grow = stop == self.end
            if stop - start >= size or can_grow:
                if start + size < stop:
                    self._gaps[index] = start + size, stop
                else:
                    del self._gaps[index]
                self.end = max(self.end, start + size)
                return start
        self.end += size
        return self.end - size

    def _free(self, start: int, stop: int) -> None:
        """The new gap merges with those that it touches."""
        index = bisect.bisect(self._gaps, (start, stop))
        if index < len(self._gaps) and self._gaps[index][0] == stop:
            stop = self._gaps.pop(index)[1]
        if index and self._gaps[index - 1][1] == start:
            index -= 1
            start = self._gaps.pop(index)[0]
        self._gaps.insert(index, (start, stop))


def _typical_bytes(buffer: Buffer) -> int:
    return max(typical(aligned(buffer.nbytes)), ALIGNMENT)
