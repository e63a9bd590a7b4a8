"""The steps of a plan as they are made, and what all the lowerings need to know."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nncc.execution.table import aligned
from nncc.ir.dims import ceil_div
from nncc.ir.types import FLOAT32, DType
from nncc.native.lowering.memo import Memo
from nncc.native.plan import Call, Step
from nncc.native.target import Target
from nncc.native.views import FLOAT_BYTES, Buffer, Region, View

LEAST_SHARED_CYCLES = 6000
"""Less work than this is not worth an item of its own: handing it to another core would take as long."""
MULTIPLY_ADDS_A_CYCLE = 2
"""Of whole vectors, in one core."""
_MOST_ITEMS_PER_THREAD = 8
"""A thread that finishes first then waits for an eighth of its share at most. More items would only cost claims."""


@dataclass
class Schedule:
    target: Target
    threads: int
    memo: Memo
    layer: str = ""
    steps: list[Step] = field(default_factory=list)
    scratch_bytes: int = 0

    def add(self, label: str, items: int, calls: Sequence[Call], flops: int = 0) -> None:
        self.steps.append(Step(self.layer, label, items, list(calls), flops))

    def scratch(self, *sizes: int) -> list[Buffer]:
        """Buffers of these many floats, for one step."""
        buffers = []
        place = 0
        for size in sizes:
            nbytes = FLOAT_BYTES * size
            buffers.append(Buffer(Region.SCRATCH, nbytes, place))
            place += aligned(nbytes)
        self.scratch_bytes = max(self.scratch_bytes, place)
        return buffers

    def wanted_items(self, cycles: float) -> int:
        """Enough for the threads to even out their shares."""
        if self.threads == 1:
            return 1
        worthwhile = max(int(cycles / LEAST_SHARED_CYCLES), 1)
        return min(worthwhile, _MOST_ITEMS_PER_THREAD * self.threads)


def temporary(shape: Sequence[int], order: Sequence[int] | None = None, dtype: DType = FLOAT32) -> View:
    buffer = Buffer(Region.ARENA, math.prod(shape) * dtype.itemsize)
    return View.dense(buffer, shape, order, dtype)


class Blocks(NamedTuple):
    """An extent cut into parts, of which the last may be shorter."""

    length: int
    number: int


def even_blocks(size: int, most: float, multiple: int = 1) -> Blocks:
    """About equal blocks of at most `most`, each a whole multiple."""
    units = ceil_div(size, multiple)
    most_units = max(int(most) // multiple, 1)
    length = ceil_div(units, ceil_div(units, most_units))
    return Blocks(length * multiple, ceil_div(units, length))
