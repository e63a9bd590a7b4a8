"""Saving a graph only if the saved file computes the same."""

import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np

from nncc import passes
from nncc.analysis.samples import aligned, errors, fitted, magnitude, sample_inputs
from nncc.api import FilePath, Source, as_path, load, save
from nncc.errors import NnccError, NnccWarning, quoted
from nncc.exporters import check_suffix
from nncc.files import replacing
from nncc.ir import ops
from nncc.ir.graph import Graph, Value
from nncc.ir.types import kind_of
from nncc.runtime import Model

_TOLERANCE = 1e-3
"""As a share of an output's largest value. Integers may be one step off."""


def convert(source: Source, path: FilePath, *, optimize: bool = True, verify: bool = True) -> float | None:
    """The largest difference between the graph's outputs and the saved file's, or None if they were not compared."""
    target = as_path(path)
    suffix, graph = check_suffix(target), load(source)
    written = passes.optimize(graph, for_export=True) if optimize else graph
    if not verify or suffix in (".mlpackage", ".mlmodel") or not graph.has_weights:
        save(written, target)
        return None
    with warnings.catch_warnings(record=True) as notes, replacing(target, suffix) as draft:
        warnings.simplefilter("always", NnccWarning)
        save(written, draft)
        largest = _largest_difference(graph, replace(load(draft), source=str(target)), target)
    for note in notes:
        warnings.warn(str(note.message).replace(str(draft), str(target)), note.category, 2)
    return largest


def _largest_difference(graph: Graph, saved: Graph, target: Path) -> float | None:
    try:
        feeds = sample_inputs(graph)
        expected = Model(graph, "interpreter", optimize=False).run(feeds)
    except NnccError as reason:
        warnings.warn(f"{target} loads, but could not be compared on made-up input: {reason}", NnccWarning, 3)
        return None
    results, largest = Model(saved, "interpreter", optimize=False).run(fitted(feeds, saved.inputs)), 0.0
    paired = [results[name] for name in expected] if results.keys() == expected.keys() else list(results.values())
    random = _random_values(graph)
    for value, wanted, result in zip(graph.outputs, expected.values(), paired, strict=False):
        if value in random:
            warnings.warn(
                f"output {quoted(value.name)} depends on random draws, so it was not compared", NnccWarning, 3
            )
            continue
        for a, b in zip(
            *(item if isinstance(item, list) else [] if item is None else [item] for item in (wanted, result)),
            strict=False,
        ):
            moved = aligned(a, b)
            error = np.inf if moved is None else float(errors(a, moved).max(initial=0))
            if error > (
                1 if kind_of(a.dtype) == "i" else _TOLERANCE * max(magnitude(a), 1e-3) * (1 if a.itemsize > 2 else 16)
            ):
                raise NnccError(
                    f"{target} was not written: its output {quoted(value.name)} differs by {error:.3g} in values up to"
                    f" {magnitude(a):.3g}; --no-verify writes it anyway, for nncc diff to look at"
                )
            largest = max(largest, error)
    return largest


def _random_values(graph: Graph) -> set[Value]:
    random: set[Value] = set()
    for node in graph.nodes:
        if isinstance(node.op, ops.Random) or not random.isdisjoint(node.inputs):
            random.update(node.outputs)
    return random
