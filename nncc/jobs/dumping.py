"""What `nncc compile` prints: the graph after a pass, or the plan that it is lowered to."""

from nncc import passes
from nncc.errors import located
from nncc.ir.graph import Graph
from nncc.passes.halves import compute_in_float32

LOWERING = "lowering"


def dump(graph: Graph, after: str | None, *, optimize: bool = True, for_export: bool = False) -> str:
    if after and after.lower() == LOWERING:
        return _lowered(graph, optimize)
    if not (after or optimize):
        return str(graph)
    return str(passes.optimize(graph if for_export else compute_in_float32(graph), after, for_export=for_export))


def _lowered(graph: Graph, optimize: bool) -> str:
    """A plan is for one case of the inputs: that of common sizes which the model accepts. It is verified at those."""
    from nncc.analysis.samples import sample_inputs
    from nncc.execution.processors import threads_for
    from nncc.native.lowering.graph import lower
    from nncc.native.lowering.memo import Memo
    from nncc.native.plan.text import format_plan
    from nncc.native.plan.verifier import verify
    from nncc.native.target import host
    from nncc.native.tracing.graph import trace
    from nncc.runtime.planning import prepared

    optimized = prepared(graph, optimize=optimize).graph
    with located(graph.source):
        operands = list(sample_inputs(graph).values())
        plan = lower(trace(optimized, operands, host()), host(), threads_for(None), Memo())
    verify(plan, operands)
    return format_plan(plan)
