"""`bench`: a model's latency, and where it goes."""

import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from nncc.execution.image import StepTime
from nncc.runtime import Model

_LEAST_RUNS = 3
"""The fewest whose median ignores one disturbed run."""


def latencies(model: Model, feeds: Mapping[str, Any], runs: int | None, seconds: float = 1.0) -> list[float]:
    """The seconds of each run after the first: `runs` of them, or as many as fit in `seconds`."""
    model.run(feeds)
    times: list[float] = []
    deadline = time.perf_counter() + seconds

    def has_time_left() -> bool:
        return runs is None and time.perf_counter() < deadline

    while len(times) < (runs or _LEAST_RUNS) or has_time_left():
        began = time.perf_counter()
        model.run(feeds)
        times.append(time.perf_counter() - began)
    return times


def median_profile(model: Model, feeds: Mapping[str, Any], runs: int) -> list[StepTime]:
    profiles = [model.profile(feeds) for _ in range(runs)]
    # Runs that took other branches, or looped more often, have other steps.
    alike = [profile for profile in profiles if len(profile) == len(profiles[-1])]
    return [_median_step(steps) for steps in zip(*alike, strict=True)]


def _median_step(steps: Sequence[StepTime]) -> StepTime:
    seconds = statistics.median(step.seconds for step in steps)
    return replace(steps[-1], seconds=seconds)
