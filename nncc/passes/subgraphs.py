"""Running a pass inside branches and loop bodies too, and inlining the branches that are decided."""

import functools
from collections.abc import Callable, Sequence
from typing import Concatenate, ParamSpec, TypeAlias

from nncc.interpreter import fold
from nncc.ir.builder import Builder
from nncc.ir.graph import Graph, Node, Value
from nncc.ir.ops import If
from nncc.ir.rebuild import inline, keep, rebuild, with_subgraphs_changed

Options = ParamSpec("Options")
Pass: TypeAlias = Callable[Concatenate[Graph, Options], Graph]


def enters_subgraphs(run: Pass[Options]) -> Pass[Options]:
    """Makes a pass that looks at one graph run on all its subgraphs first."""

    @functools.wraps(run)
    def everywhere(graph: Graph, /, *options: Options.args, **named: Options.kwargs) -> Graph:
        def change(inner: Graph) -> Graph:
            return everywhere(inner, *options, **named)

        entered = with_subgraphs_changed(Builder(fold), graph, change)
        return run(entered, *options, **named)

    return everywhere


@enters_subgraphs
def inline_decided_branches(graph: Graph) -> Graph:
    outputs = set(graph.outputs)

    def visit(b: Builder, node: Node, operands: tuple[Value, ...]) -> Sequence[Value]:
        if not isinstance(node.op, If) or operands[0].number is None:
            return keep(b, node, operands)
        condition, *captured = operands
        b.pinned |= not condition.is_constant
        taken = node.op.then if condition.number else node.op.otherwise
        results = inline(b, taken, captured)
        with b.layer(node.origin):
            pairs = zip(results, node.outputs, strict=True)
            return [b.named(result, old.name) if old in outputs else result for result, old in pairs]

    if not graph.has_subgraphs:
        return graph
    return rebuild(Builder(fold, graph.names()), graph, visit)
