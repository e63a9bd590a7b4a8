"""Takes out of a loop what need not be in it. Exporters of Keras carry even the weights from trip to trip."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from nncc.interpreter import fold
from nncc.ir import scan
from nncc.ir.builder import Builder
from nncc.ir.dims import equal
from nncc.ir.graph import Graph, Node, Value
from nncc.ir.ops import Binary, Gather, Loop, MatMul
from nncc.ir.ops.control import without_identities
from nncc.ir.rebuild import inline, keep, rebuild
from nncc.ir.types import TensorType
from nncc.passes.dead_code import remove_dead_code
from nncc.passes.subgraphs import enters_subgraphs

Change: TypeAlias = Callable[[Builder, Loop, Sequence[Value]], Sequence[Value] | None]
"""Gives what becomes of a loop's results, or declines."""


@enters_subgraphs
def simplify_loops(graph: Graph) -> Graph:
    if not any(isinstance(node.op, Loop) for node in graph.nodes):
        return graph
    for change in (_without_idle_states, _with_products_ahead):
        graph = remove_dead_code(_with_loops_changed(graph, change))
    return graph


def _with_loops_changed(graph: Graph, change: Change) -> Graph:
    def visit(b: Builder, node: Node, operands: tuple[Value, ...]) -> Sequence[Value]:
        with b.layer(node.origin):
            results = change(b, node.op, operands) if isinstance(node.op, Loop) else None
            if results is not None:
                return [_under_name(b, new, old, graph) for new, old in zip(results, node.outputs, strict=True)]
        return keep(b, node, operands)

    return rebuild(Builder(fold, graph.names()), graph, visit)


def _under_name(b: Builder, new: Value, old: Value, graph: Graph) -> Value:
    if old in graph.outputs:
        return b.named(new, old.name)
    b.inherit_name(new, old.name)
    return new


def _without_idle_states(b: Builder, loop: Loop, operands: Sequence[Value]) -> list[Value] | None:
    """A state that every trip hands on as it is becomes a captured value, or a constant of the body."""
    trips, condition, *values = operands
    states = loop.body.inputs[2 : 2 + loop.carried]
    pairs = enumerate(zip(states, loop.body.outputs[1:], strict=False))
    idle = {index for index, (state, later) in pairs if without_identities(later) is state and _is_tensor(state)}
    if not idle:
        return None
    changing = [index for index in range(loop.carried) if index not in idle]

    def trip(
        body: scan.Body, number: Value, going: Value, before: scan.Values
    ) -> tuple[Value, list[Value], list[Value]]:
        own = dict(zip(changing, before, strict=True))
        given = [own.get(index) or body.capture(value) for index, value in enumerate(values)]
        again, *results = inline(body, loop.body, [number, going, *given])
        return again, [results[index] for index in changing], results[loop.carried :]

    results = list(scan.loop(b, trip, trips, condition, [values[index] for index in changing]))
    for index in sorted(idle):
        results.insert(index, values[index])
    return results


def _is_tensor(value: Value) -> bool:
    return isinstance(value.type, TensorType)


def _with_products_ahead(b: Builder, loop: Loop, operands: Sequence[Value]) -> Sequence[Value] | None:
    """`x[trip] @ w` becomes `(x @ w)[trip]`: one large product reads the weights once, and not at every trip."""
    body = loop.body
    captured = dict(zip(body.inputs[2 + loop.carried :], operands[2 + loop.carried :], strict=True))
    counters = _counters(loop)
    products: list[Value] = []

    def visit(inner: Builder, node: Node, own: tuple[Value, ...]) -> Sequence[Value]:
        match node:
            case Node(op=MatMul(), inputs=(Value(producer=Node(op=Gather(axis), inputs=(x, index))), weights)):
                matrix = weights if weights.is_constant else captured.get(weights)
                if x in captured and index in counters and matrix and _has_rows_for(x, axis, matrix):
                    matrix = b.constant(matrix.data) if matrix is weights and matrix.data is not None else matrix
                    products.append(b.apply(MatMul(), captured[x], matrix))
                    ahead = inner.input(inner.fresh_name(node.output.name), products[-1].type)
                    with inner.layer(node.origin):
                        return [inner.apply(Gather(axis % inner.rank(x)), ahead, index)]
        return keep(inner, node, own)

    changed = rebuild(Builder(fold, body.names()), body, visit)
    return b.apply_many(Loop(changed, loop.carried), *operands, *products) if products else None


def _counters(loop: Loop) -> set[Value]:
    """The trip's number, and the states that only count along. Where one is the index, most rows will be needed."""
    counters = {loop.body.inputs[0]}
    for state, later in zip(loop.body.inputs[2 : 2 + loop.carried], loop.body.outputs[1:], strict=False):
        match without_identities(later).producer:
            case Node(op=Binary.ADD, inputs=(first, step)) if first is state and step.number == 1 and state.shape == ():
                counters.add(state)
    return counters


def _has_rows_for(x: Value, axis: int, matrix: Value) -> bool:
    """Whether the product surely fits, since it is now made even if the loop never runs."""
    if not x.shape or matrix.shape is None or len(matrix.shape) != 2:
        return False
    is_along_depth = axis % len(x.shape) == len(x.shape) - 1
    return not is_along_depth and equal(x.shape[-1], matrix.shape[0]) is True
