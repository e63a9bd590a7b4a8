"""The passes in the order in which they run."""

import math
from collections.abc import Callable
from functools import partial

from nncc.errors import InputError, located, quoted, suggestion
from nncc.interpreter import bounded_folding
from nncc.ir.graph import Graph
from nncc.ir.ops import Recurrent
from nncc.passes import identities, lookups, pads, pixels, shuffles, transformer, transposes, weights
from nncc.passes.constants import fold_constants
from nncc.passes.dead_code import remove_dead_code
from nncc.passes.driver import apply_rewrites
from nncc.passes.expansion import expand
from nncc.passes.loops import simplify_loops
from nncc.passes.quantized import compute_in_integers, spelt_out
from nncc.passes.shape_inference import infer_shapes
from nncc.passes.strides import hoist_strides
from nncc.passes.subexpressions import merge_common_subexpressions
from nncc.passes.subgraphs import inline_decided_branches

_ONLY_FOR_RUNNING = ("transformer-layers", "fuse-quantized", "fold-shuffles", "hoist-strides", "fewer-pixels")
_LARGEST_RESCALED = 1 << 16
"""A copy of larger weights costs start-up time and memory, while beside their own work a scale is free."""


def pipeline(*, for_export: bool = False) -> dict[str, Callable[[Graph], Graph]]:
    """The passes by name.

    A graph for a file has all its scales folded, however large the weights, and keeps its quantisers, by which other
    engines choose their kernels. Its exporter decides which layers it has whole.
    """
    largest = math.inf if for_export else _LARGEST_RESCALED
    passes: dict[str, Callable[[Graph], Graph]] = {
        "shape-inference": infer_shapes,
        "dead-code": remove_dead_code,
        "subgraphs": inline_decided_branches,
        "fold-constants": fold_constants,
        "drop-identities": partial(apply_rewrites, rewrites=identities.REWRITES),
        "transformer-layers": partial(apply_rewrites, rewrites=transformer.REWRITES),
        "loops": simplify_loops if for_export else _as_simple_loops,
        "cancel-transposes": partial(apply_rewrites, rewrites=transposes.REWRITES),
        "common-subexpressions": merge_common_subexpressions,
        "integer-products": partial(apply_rewrites, rewrites=spelt_out.REWRITES),
        "fuse-quantized": compute_in_integers,
        "lookups": partial(apply_rewrites, rewrites=lookups.REWRITES),
        "fold-weights": partial(apply_rewrites, rewrites=weights.REWRITES, largest_rewritten=largest),
        "fold-pads": partial(apply_rewrites, rewrites=pads.REWRITES),
        "fold-shuffles": partial(apply_rewrites, rewrites=shuffles.REWRITES),
        "hoist-strides": hoist_strides,
        "fewer-pixels": partial(apply_rewrites, rewrites=pixels.REWRITES),
    }
    return {name: run for name, run in passes.items() if not (for_export and name in _ONLY_FOR_RUNNING)}


def _as_simple_loops(graph: Graph) -> Graph:
    if any(isinstance(node.op, Recurrent) for node in graph.all_nodes()):
        graph = fold_constants(expand(graph, keep=lambda node: not isinstance(node.op, Recurrent)))
        graph = apply_rewrites(graph, identities.REWRITES)
    return simplify_loops(graph)


@bounded_folding()
def optimize(graph: Graph, until: str | None = None, *, for_export: bool = False) -> Graph:
    """Runs all passes, or stops after the one named."""
    passes = pipeline(for_export=for_export)
    last = until and _pass_named(until, list(passes))
    if last != "shape-inference":
        del passes["shape-inference"]  # the builder applies its rules to each node, so every graph has passed it
    with located(graph.source):
        for name, run in passes.items():
            graph = run(graph)
            if name == last:
                break
    return graph


def _pass_named(text: str, names: list[str]) -> str:
    """Takes ShapeInference and shape_inference for shape-inference."""
    wanted = text.lower().replace("-", "").replace("_", "")
    for name in names:
        if name.replace("-", "") == wanted:
            return name
    raise InputError(f"there is no pass {quoted(text)}; the passes are {', '.join(names)}{suggestion(text, names)}")
