"""`inspect` and `diff`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nncc.analysis.difference import Comparison, compare
from nncc.analysis.drawing import draw
from nncc.analysis.report import report
from nncc.analysis.samples import carried_over, fitted, sample_inputs
from nncc.api import Source, load, load_with
from nncc.errors import InputError, located, quoted
from nncc.files import FilePath, as_path, write_whole
from nncc.frontends.recognition import recognize
from nncc.ir.dims import is_static
from nncc.ir.graph import Graph
from nncc.ir.input_shapes import InputShapes
from nncc.ir.scales import scales_of
from nncc.ir.types import Array
from nncc.passes.dead_code import without_unread_inputs
from nncc.runtime.feeds import arrange


def inspect(
    source: Source,
    *,
    weights: FilePath | None = None,
    input_shapes: InputShapes | None = None,
    target: str | None = None,
    svg: FilePath | None = None,
    outputs: Sequence[str] | None = None,
    signature: str | None = None,
) -> dict[str, Any]:
    """A model's layers, totals and accepted sizes, as plain data. `svg` names a file to draw it in."""
    if target not in (None, "coreml"):
        raise InputError(f"the only target to inspect for is coreml, not {quoted(str(target))}")
    graph = load_with(source, weights, input_shapes, outputs, signature, keeps_gaps=target is None)
    with located(graph.source):
        found = report(graph)
        if target:
            from nncc.analysis.coreml import coreml_report

            found |= coreml_report(graph, _tflite_file(graph))
    if svg is not None:
        with write_whole(as_path(svg)) as file:
            file.write(draw(found).encode())
    return found


def _tflite_file(graph: Graph) -> Path | None:
    path = Path(graph.source)
    return path if path.is_file() and recognize(path) == "tflite" else None


def diff(
    first: Source,
    second: Source | None = None,
    *,
    inputs: Mapping[str, Any] | None = None,
    seed: int = 0,
    tolerance: float = 1e-3,
    precision: str = "f32",
) -> Comparison:
    """Runs two models, or one on both back ends. `tolerance` is a share of each tensor's largest value."""
    if not tolerance >= 0:  # NaN too
        raise InputError(f"the tolerance must not be negative, but is {tolerance}")
    graph = load(first)
    other = None if second is None else load(second)
    if inputs is None:
        inputs = _sample_for_both(graph, other, seed)
    with located(graph.source):
        arrays = arrange(graph.inputs, inputs)
    names = [value.name for value in graph.inputs]
    feeds = dict(zip(names, map(np.asarray, arrays), strict=True))
    return compare(graph, other, feeds, tolerance, precision)


def _sample_for_both(graph: Graph, other: Graph | None, seed: int) -> dict[str, Array]:
    """Inputs for `graph`. If only the other model fixes its sizes, or its inputs' range, they have those."""
    drawn = max((graph, other or graph), key=lambda each: (_has_fixed_inputs(each), _has_scaled_inputs(each)))
    with located(drawn.source):
        return carried_over(sample_inputs(drawn, seed), drawn, graph)


def _has_scaled_inputs(graph: Graph) -> bool:
    return not scales_of(graph).keys().isdisjoint(graph.inputs)


def _has_fixed_inputs(graph: Graph) -> bool:
    return all(is_static(value.shape) for value in graph.inputs)


def load_pair(
    first: Path,
    second: Path | None,
    weights: Sequence[Path],
    input_shapes: InputShapes,
    outputs: Sequence[str] | None,
    signature: str | None,
) -> tuple[Graph, Graph | None]:
    """Weights go to the prototxts, and a signature to the TFLite files. The second follows the first's shapes."""
    first_weights, second_weights = _share_weights(first, second, weights)
    takers = [path for path in (first, second) if path and recognize(path) == "tflite"] or [first]

    def loaded(path: Path, weights: Path | None, shapes: InputShapes | None) -> Graph:
        chosen = signature if path in takers else None
        graph = load(path, weights=weights, input_shapes=shapes, outputs=outputs, signature=chosen)
        return without_unread_inputs(graph) if outputs else graph

    graph = loaded(first, first_weights, input_shapes)
    if second is None:
        return graph, None
    other = loaded(second, second_weights, None)
    if input_shapes and _has_fixed_inputs(graph):
        other = loaded(second, second_weights, _shapes_for(other, like=graph))
    return graph, other


def _share_weights(first: Path, second: Path | None, weights: Sequence[Path]) -> tuple[Path | None, Path | None]:
    """One file serves both prototxts. Without a prototxt it goes to the first model, whose loading then refuses it."""
    first_takes = recognize(first) == "caffe"
    second_takes = second is not None and recognize(second) == "caffe"
    takers = 2 if first_takes and second_takes else 1
    if len(weights) > takers:
        raise InputError(f"there are {len(weights)} weights files, but only {takers} of the models can take one")
    if not weights:
        return None, None
    if takers == 2:
        return weights[0], weights[-1]
    return (None, weights[0]) if second_takes else (weights[0], None)


def _shapes_for(other: Graph, *, like: Graph) -> InputShapes:
    """The input shapes of `like`, under the names and in the layout of `other`."""
    blanks = {value.name: np.broadcast_to(0, value.tensor.sizes) for value in like.inputs}
    moved = fitted(blanks, other.inputs)
    return {name: blank.shape for name, blank in moved.items()}
