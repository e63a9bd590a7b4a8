"""What `nncc compile` prints: the graph after a pass, or the plan that it is lowered to."""

from nncc import passes
from nncc.errors import located
from nncc.ir.dims import describe, is_static
from nncc.ir.graph import Graph

LOWERING = "lowering"


def dump(graph: Graph, after: str | None, *, optimize: bool = True, for_export: bool = False) -> str:
    if after and after.lower() == LOWERING:
        return _lowered(graph, optimize)
    if not (after or optimize):
        return str(graph)
    return str(passes.optimize(graph, after, for_export=for_export))


def _lowered(graph: Graph, optimize: bool) -> str:
    """A plan is for one size, so free sizes are given common ones that the model accepts."""
    from nncc.analysis.samples import sample_inputs
    from nncc.execution.processors import threads_for
    from nncc.runtime.planning import Planner, prepared

    blueprint = prepared(graph, optimize=optimize)
    with located(graph.source):
        operands = list(sample_inputs(graph).values())
        text = Planner(threads_for(None)).text(blueprint, operands)
    if all(is_static(value.shape) for value in graph.inputs):
        return text
    shapes = " and ".join(describe(operand.shape) for operand in operands)
    return f"# for inputs of {shapes}; --input-shape gives other sizes\n{text}"
