"""Runs a float graph on samples, and finds a scale for each value that is to be rounded."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nncc.errors import InputError, located, quoted
from nncc.ir.graph import Graph, Value
from nncc.ir.scales import Scale
from nncc.passes.dead_code import pruned
from nncc.quantizer.choice import FIXED_SCALES, Choice
from nncc.quantizer.ranges import Histogram
from nncc.runtime import Model

_NO_RANGE = "holds NaN or infinity, and so has no range; leave this sample out, or keep its layers in float"


class Sample(NamedTuple):
    label: str
    """For messages: its file, or its number."""
    feeds: dict[str, Any]


def calibrated(graph: Graph, choice: Choice, samples: Iterable[Sample]) -> dict[Value, Scale]:
    histograms = [Histogram() for _ in choice.groups]
    by_value = {value: histogram for group, histogram in zip(choice.groups, histograms, strict=True) for value in group}
    watched = [value for value in graph.values() if value in by_value and value not in choice.copies]
    model = Model(pruned(replace(graph, outputs=tuple(watched), source="")))
    count = 0
    for label, feeds in samples:
        count += 1
        with located(label):
            for value, array in zip(watched, model.run(feeds).values(), strict=True):
                if not np.isfinite(array).all():
                    raise InputError(f"tensor {quoted(value.name)} {_NO_RANGE}")
                by_value[value].add(array)
    if not count:
        raise InputError("there are no samples to calibrate on; give some, or choose --to int8-weights")
    scales = [_scale(group, histogram, choice) for group, histogram in zip(choice.groups, histograms, strict=True)]
    return {value: scale for group, scale in zip(choice.groups, scales, strict=True) for value in group}


def _scale(group: set[Value], histogram: Histogram, choice: Choice) -> Scale:
    originals = group - choice.copies
    makers = {value.producer.op if value.producer else None for value in originals}
    for op, scale in FIXED_SCALES.items():
        if makers == {op} and originals <= choice.results:
            return scale
    return histogram.whole_range() if group & choice.in_the_head else histogram.least_error()
