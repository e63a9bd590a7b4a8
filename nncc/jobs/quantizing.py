"""`quantize`, and the samples that it reads."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nncc.api import Source, load
from nncc.data.feeds import read_feeds, sample_files
from nncc.data.preparation import Channels, Preparation
from nncc.errors import InputError, UnsupportedError, located, quoted, suggestion
from nncc.files import FilePath
from nncc.ir.graph import Graph, Value
from nncc.passes.dead_code import unread_inputs
from nncc.passes.quantized import is_quantized
from nncc.quantizer.calibration import Sample, calibrated
from nncc.quantizer.choice import choose
from nncc.quantizer.narrowing import with_narrow_weights
from nncc.quantizer.preparation import kept_layers, prepared
from nncc.quantizer.rounding import with_roundings
from nncc.quantizer.weights import NARROWINGS

FORMS = ("int8", *NARROWINGS)

Samples: TypeAlias = Iterable[Mapping[str, Any] | FilePath | Any]
"""Each is a dict of feeds, the only input's array, a file or a folder."""


class Quantized(NamedTuple):
    exact: Graph
    """The float graph, with the same names for the same results."""
    graph: Graph


def quantize(
    source: Source,
    samples: Samples = (),
    *,
    to: str = "int8",
    keep: Sequence[str] = (),
    normalize: str | None = None,
    mean: Channels | None = None,
    std: Channels | None = None,
    bgr: bool = False,
    fit: str = "stretch",
) -> Graph:
    """The model in int8, calibrated on the samples, or with only its weights narrowed. `keep` stay in float."""
    graph = load(source)
    read = read_samples(graph, samples, Preparation(normalize, mean, std, bgr, fit))
    return quantized(graph, read, to, [keep] if isinstance(keep, str) else keep).graph


def quantized(source: Graph, samples: Iterable[Sample], form: str, keep: Sequence[str]) -> Quantized:
    if form not in FORMS:
        raise InputError(
            f"there is no form {quoted(str(form))}; choose {', '.join(FORMS)}{suggestion(str(form), FORMS)}"
        )
    with located(source.source):
        if is_quantized(source):
            raise InputError("it is quantised already; start from the float model")
        graph = prepared(source, for_integers=form == "int8")
        kept = kept_layers(source, graph, keep)
        if form != "int8":
            return Quantized(graph, with_narrow_weights(graph, form, kept))
        choice = choose(graph, kept)
        if not choice.groups:
            raise UnsupportedError("it has no convolution or matrix product with constant weights to quantise")
        return Quantized(graph, with_roundings(graph, choice, calibrated(graph, choice, samples)))


def read_samples(graph: Graph, samples: Samples, preparation: Preparation) -> Iterator[Sample]:
    """One at a time."""
    unread = unread_inputs(graph)
    inputs = [value for value in graph.inputs if value not in unread]
    is_single = isinstance(samples, str | os.PathLike | Mapping | np.ndarray)
    for number, given in enumerate([samples] if is_single else samples, 1):
        if isinstance(given, str | os.PathLike):
            for path in sample_files(Path(given)):
                feeds = read_feeds(inputs, [path], preparation, graph.metadata, {}).arrays
                yield from _unstacked(Sample(str(path), feeds), inputs)
        elif isinstance(given, Mapping):
            yield from _unstacked(Sample(f"sample {number}", dict(given)), inputs)
        else:
            yield from _unstacked(Sample(f"sample {number}", {value.name: given for value in inputs[:1]}), inputs)


def _unstacked(sample: Sample, inputs: Sequence[Value]) -> Iterator[Sample]:
    """An array may hold many samples: along one more axis in front, or as a batch."""
    stacks = {value.name: _as_stack(sample.feeds.get(value.name), value) for value in inputs}
    counts = {None if stack is None else len(stack) for stack in stacks.values()}
    if len(counts) != 1 or None in counts or stacks.keys() != sample.feeds.keys():
        yield sample
        return
    for index in range(counts.pop() or 0):
        yield Sample(sample.label, {name: stack[index] for name, stack in stacks.items() if stack is not None})


def _as_stack(given: object, input: Value) -> Any:
    if not isinstance(given, np.ndarray) or not input.shape:
        return None
    batch = input.shape[0]
    if given.ndim == len(input.shape) + 1:
        return given
    if given.ndim == len(input.shape) > 1 and isinstance(batch, int) and len(given) % batch == 0:
        return given.reshape(len(given) // batch, batch, *given.shape[1:])
    return None
