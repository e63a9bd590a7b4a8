"""Writes loops of a known length out, trip by trip, so that what depends on the trip becomes constant."""

from collections.abc import Sequence

from nncc.interpreter import bounded_folding, fold
from nncc.ir import compose
from nncc.ir.builder import Builder
from nncc.ir.graph import Graph, Node, Value, subgraphs
from nncc.ir.ops import Concat, Loop
from nncc.ir.rebuild import inline, keep, rebuild
from nncc.ir.types import BOOL
from nncc.passes.subgraphs import enters_subgraphs, inline_decided_branches

MOST_UNROLLED_NODES = 100_000
"""In the whole model, whatever lies in what."""


@bounded_folding()
def unroll_loops(graph: Graph) -> Graph:
    """It takes several rounds where a trip decides the length of an inner loop. What would not fit stays a loop."""
    room = MOST_UNROLLED_NODES

    def visit(b: Builder, node: Node, operands: tuple[Value, ...]) -> Sequence[Value]:
        nonlocal room
        trips = node.op.trip_count(operands[0].type, operands[1].type) if isinstance(node.op, Loop) else None
        if not isinstance(node.op, Loop) or not isinstance(trips, int) or not 0 < trips * _size(node.op.body) <= room:
            return keep(b, node, operands)
        room -= trips * _size(node.op.body)
        with b.layer(node.origin):
            results = _trips(b, node.op, trips, operands)
            return [b.named(result, old.name) for result, old in zip(results, node.outputs, strict=True)]

    @enters_subgraphs
    def once(inner: Graph) -> Graph:
        return rebuild(Builder(fold, inner.names()), inner, visit)

    while True:
        before = room
        graph = inline_decided_branches(once(graph))
        if room == before:
            return graph


def _trips(b: Builder, loop: Loop, trips: int, operands: Sequence[Value]) -> list[Value]:
    count, _, *values = operands
    carried, captured = values[: loop.carried], values[loop.carried :]
    history = []
    for trip in range(trips):
        _, *results = inline(b, loop.body, [b.constant(trip, count.dtype), b.constant(True, BOOL), *carried, *captured])
        carried = results[: loop.carried]
        history.append([compose.unsqueeze(b, value, 0) for value in results[loop.carried :]])
    return [*carried, *(b.apply(Concat(0), *items) for items in zip(*history, strict=True))]


def _size(graph: Graph) -> int:
    """At least 1, with the nodes of subgraphs."""
    return 1 + sum(1 + sum(map(_size, subgraphs(node.op).values())) for node in graph.nodes)
