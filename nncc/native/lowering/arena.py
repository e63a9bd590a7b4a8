"""Gives each temporary buffer its offset in the arena, reusing the room of those that are no longer needed."""

import bisect
from collections.abc import Sequence

from nncc.execution.table import ALIGNMENT, aligned
from nncc.native.plan import Step
from nncc.native.views import Buffer, Region


def place_buffers(steps: Sequence[Step]) -> int:
    """The arena's size. Its first line is the status word's."""
    used = [_temporaries(step) for step in steps]
    last_use = {buffer: index for index, buffers in enumerate(used) for buffer in buffers}
    room = _Room()
    placed: set[Buffer] = set()
    for index, buffers in enumerate(used):
        for buffer in buffers:
            if buffer not in placed:
                buffer.place = room.take(aligned(buffer.nbytes))
                placed.add(buffer)
        # Only now, so that no step writes where it still reads.
        for buffer in buffers:
            if last_use[buffer] == index:
                room.free(buffer.place, buffer.place + aligned(buffer.nbytes))
    return room.end


def _temporaries(step: Step) -> list[Buffer]:
    """Each once, in a fixed order, so that a graph always gets the same plan."""
    buffers = dict.fromkeys(buffer for call in step.calls for buffer in call.buffers())
    return [buffer for buffer in buffers if buffer.region is Region.ARENA]


class _Room:
    """The lowest gap that fits is taken, so that the same memory is used again and again, and stays in cache."""

    def __init__(self) -> None:
        self.end = ALIGNMENT
        self._gaps: list[tuple[int, int]] = []

    def take(self, size: int) -> int:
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

    def free(self, start: int, stop: int) -> None:
        """The new gap merges with those that it touches."""
        index = bisect.bisect(self._gaps, (start, stop))
        if index < len(self._gaps) and self._gaps[index][0] == stop:
            stop = self._gaps.pop(index)[1]
        if index and self._gaps[index - 1][1] == start:
            index -= 1
            start = self._gaps.pop(index)[0]
        self._gaps.insert(index, (start, stop))
