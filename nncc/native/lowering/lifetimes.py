"""From which step to which a buffer holds something that is needed."""

from collections.abc import Sequence

from nncc.native.plan import Host, Jump, Step
from nncc.native.views import Buffer, Region


def lifetimes(steps: Sequence[Step]) -> dict[Buffer, range]:
    """In the order of first use. What a loop finds there already lives through all its trips."""
    spans: dict[Buffer, range] = {}
    for index, step in enumerate(steps):
        for buffer in step.buffers():
            if buffer.region in (Region.ARENA, Region.HOST):
                spans[buffer] = range(spans[buffer].start if buffer in spans else index, index + 1)
        if isinstance(step, Jump) and step.target <= index:
            for buffer in {buffer for inner in steps[step.target : index] for buffer in inner.buffers()}:
                if buffer in spans and spans[buffer].start < step.target:
                    spans[buffer] = range(spans[buffer].start, index + 1)
    return spans


def mark_spent(steps: Sequence[Step], spans: dict[Buffer, range]) -> None:
    """Each result of a host step is let go at the first host step after its last use."""
    waiting = [buffer for buffer in spans if buffer.region is Region.HOST]
    waiting.sort(key=lambda buffer: -spans[buffer].stop)
    for index, step in enumerate(steps):
        while isinstance(step, Host) and waiting and spans[waiting[-1]].stop <= index:
            step.spent.append(waiting.pop())
