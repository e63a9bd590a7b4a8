"""Saving a graph only if the saved file computes the same."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nncc import passes
from nncc.analysis import ties
from nncc.analysis.samples import fitted, largest_error, magnitude, sample_inputs
from nncc.api import Source, load, save
from nncc.errors import NnccError, NnccWarning, quoted
from nncc.exporters import check_suffix
from nncc.exporters.channels import in_layout
from nncc.files import FilePath, as_path, replacing
from nncc.interpreter import Datum
from nncc.ir import ops
from nncc.ir.graph import Graph, Value
from nncc.ir.types import Array, kind_of
from nncc.passes.quantized import is_quantized
from nncc.runtime import Model

_TOLERANCE = 1e-3
"""As a share of an output's largest value."""

_LEAST_MAGNITUDE = 1e-3
"""An output near 0 may be what is left of far larger terms, whose rounding it keeps."""

_SHORT_FLOAT_SLACK = 16
"""How many times the tolerance 16-bit floats get: one step of a bfloat16 is already up to 0.8%."""

_DITHER = 1 / 255
"""At most about a step of a byte."""

_WRITE_ONLY_SUFFIXES = (".mlpackage", ".mlmodel")


def convert(
    source: Source,
    path: FilePath,
    *,
    optimize: bool = True,
    verify: bool = True,
    opset: int | None = None,
    layout: str | None = None,
) -> float | None:
    """The largest difference between the graph's outputs and the saved file's, or None if they were not compared."""
    target = as_path(path)
    suffix = check_suffix(target)
    graph = in_layout(load(source), layout)
    written = passes.optimize(graph, for_export=True) if optimize else graph
    if not verify or suffix in _WRITE_ONLY_SUFFIXES or not graph.has_weights:
        save(written, target, opset=opset)
        return None
    with warnings.catch_warnings(record=True) as notes, replacing(target, suffix) as draft:
        warnings.simplefilter("always", NnccWarning)
        save(written, draft, opset=opset)
        if suffix == ".onnx":
            from nncc.exporters.onnx.model import check

            check(draft)
        saved = replace(load(draft), source=str(target))
        largest = _largest_difference(graph, saved, target)
    # The warnings were held back because they name the draft, which the user never sees.
    for note in notes:
        message = str(note.message).replace(str(draft), str(target))
        warnings.warn(message, note.category, stacklevel=2)
    return largest


def _largest_difference(graph: Graph, saved: Graph, target: Path) -> float | None:
    try:
        feeds = sample_inputs(graph)
        expected = Model(graph, "interpreter", optimize=False).run(feeds)
    except NnccError as reason:
        _warn(f"{target} loads, but could not be compared on made-up input: {reason}")
        return None
    saved_feeds = fitted(feeds, saved.inputs)
    results = Model(saved, "interpreter", optimize=False).run(saved_feeds)
    random = _random_values(graph)
    for value in random.intersection(graph.outputs):
        _warn(f"output {quoted(value.name)} depends on random draws, so it was not compared")
    gaps = _gaps(graph, expected, results, random)
    largest = max((gap.error for gap in gaps), default=0.0)
    if is_quantized(graph) and any(gap.is_too_wide for gap in gaps):
        followed = ties.walk(ties.with_visible_roundings(graph), feeds).roundings.values()
        results = ties.walk(ties.with_visible_roundings(saved), saved_feeds, followed).outputs
        gaps = _gaps(graph, expected, results, random)
    if is_quantized(graph) and any(gap.is_too_wide for gap in gaps):
        # A tensor that was computed whole and then cut cannot be followed. Its ties do what a faint dither does.
        dithered = _gaps(graph, expected, Model(graph, "interpreter", optimize=False).run(_dithered(feeds)), random)
        gaps = [gap for gap, floor in zip(gaps, dithered, strict=True) if gap.error > 2 * floor.error]
    for gap in filter(lambda gap: gap.is_too_wide, gaps):
        raise NnccError(
            f"{target} was not written: its output {quoted(gap.output)} differs by {gap.error:.3g} in values up to"
            f" {magnitude(gap.expected):.3g}; --no-verify writes it anyway, for nncc diff to look at"
        )
    return largest


def _dithered(feeds: dict[str, Array]) -> dict[str, Array]:
    random = np.random.default_rng(0)
    floats = {name: x for name, x in feeds.items() if kind_of(x.dtype) == "f"}
    return feeds | {name: (x * random.normal(1, _DITHER, x.shape)).astype(x.dtype) for name, x in floats.items()}


class _Gap(NamedTuple):
    output: str
    expected: Array
    error: float

    @property
    def is_too_wide(self) -> bool:
        return self.error > _allowed_error(self.expected)


def _gaps(graph: Graph, expected: dict[str, Datum], results: dict[str, Datum], skipped: set[Value]) -> list[_Gap]:
    # Outputs are paired by name, or by position if the format has not kept the names.
    names = expected if results.keys() == expected.keys() else results
    gaps = []
    for value, wanted, name in zip(graph.outputs, expected.values(), names, strict=False):
        if value not in skipped:
            pairs = zip(_tensors(wanted), _tensors(results[name]), strict=False)
            gaps += [_Gap(value.name, a, largest_error(a, b)) for a, b in pairs]
    return gaps


def _warn(message: str) -> None:
    warnings.warn(message, NnccWarning, stacklevel=2)


def _tensors(result: Datum) -> list[Array]:
    if result is None:
        return []
    return result if isinstance(result, list) else [result]


def _allowed_error(expected: Array) -> float:
    if kind_of(expected.dtype) == "i":
        return 1  # a quantised value may be rounded the other way
    allowed = _TOLERANCE * max(magnitude(expected), _LEAST_MAGNITUDE)
    return allowed if expected.itemsize > 2 else allowed * _SHORT_FLOAT_SLACK


def _random_values(graph: Graph) -> set[Value]:
    random: set[Value] = set()
    for node in graph.nodes:
        if isinstance(node.op, ops.Random) or not random.isdisjoint(node.inputs):
            random.update(node.outputs)
    return random
