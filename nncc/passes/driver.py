"""Applies rewrites. A rewrite looks at a node and returns a replacement for its result, or None."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, get_type_hints

from nncc.errors import located
from nncc.interpreter import fold
from nncc.ir.builder import Builder
from nncc.ir.graph import Graph, Node, Value
from nncc.ir.op import Op
from nncc.ir.ops import Identity
from nncc.ir.rebuild import moved, rebuild
from nncc.passes.dead_code import pruned
from nncc.passes.subgraphs import enters_subgraphs


class Rewriter(Builder):
    """The builder of the new graph, which also knows how many readers each of its values has or will get."""

    def __init__(self, graph: Graph, largest_rewritten: float) -> None:
        super().__init__(fold, graph.names())
        self.largest_rewritten = largest_rewritten
        """The most elements of a constant that a rewrite may make a changed copy of."""
        self.uses = Counter(value for node in graph.nodes for value in node.inputs)
        self.uses.update(graph.outputs)

    def only_use(self, value: Value) -> Node | None:
        """The value's producer, unless something else reads the value too."""
        return value.producer if self.uses[value] == 1 else None

    def release(self, values: Sequence[Value]) -> None:
        """Each of these has lost a reader. A node whose results are no longer read stops reading too."""
        pending = list(values)
        while pending:
            value = pending.pop()
            self.uses[value] -= 1
            if value.producer and not any(self.uses[result] for result in value.producer.outputs):
                pending += value.producer.inputs


@dataclass(frozen=True)
class Rewrite:
    op_classes: type[Op]
    rule: Callable[[Rewriter, Any, Node], Value | None]


def rewrite(rule: Callable[[Rewriter, Any, Node], Value | None]) -> Rewrite:
    """Makes a rewrite of `rule(b, op, node)`. The annotation of `op` selects the nodes that it is given."""
    return Rewrite(get_type_hints(rule)["op"], rule)


@enters_subgraphs
def apply_rewrites(graph: Graph, rewrites: Sequence[Rewrite], largest_rewritten: float = math.inf) -> Graph:
    """Rewrites until nothing changes."""
    while True:
        sweep = _Sweep(graph, rewrites)
        if not any(sweep.candidates.values()):
            return graph
        rewritten = rebuild(Rewriter(graph, largest_rewritten), graph, sweep.visit)
        if not sweep.has_rewritten:
            return graph
        graph = pruned(rewritten)


class _Sweep:
    """Offers each node of a graph to the rewrites, once."""

    def __init__(self, graph: Graph, rewrites: Sequence[Rewrite]) -> None:
        self.candidates = {
            op_class: [candidate for candidate in rewrites if issubclass(op_class, candidate.op_classes)]
            for op_class in {type(node.op) for node in graph.nodes}
        }
        self.has_rewritten = False
        self._outputs = set(graph.outputs)

    def visit(self, b: Rewriter, old: Node, operands: tuple[Value, ...]) -> Sequence[Value]:
        node = moved(b, old, operands)
        results = self._rewritten(b, node, is_output=not self._outputs.isdisjoint(old.outputs))
        for before, after in zip(old.outputs, results, strict=True):
            if before is not after:
                b.uses[after] += b.uses[before]
        if results is not node.outputs:
            b.release(operands)
            self.has_rewritten = True
        return results

    def _rewritten(self, b: Rewriter, node: Node, *, is_output: bool) -> Sequence[Value]:
        count = len(b.nodes)
        for candidate in self.candidates[type(node.op)]:
            b.origin = node.origin
            with located(node.place):
                result = candidate.rule(b, node.op, node)
            # An output needs its name, so an Identity that only gives it one would come back for ever.
            is_futile = is_output and node.op == Identity() and result in node.inputs
            if result is None or is_futile:
                del b.nodes[count:]
                continue
            b.inherit_name(result, node.output.name)
            if is_output and result.name != node.output.name:
                result = b.named(result, node.output.name)
            b.uses.update(value for added in b.nodes[count:] for value in added.inputs)
            return [result]
        b.append(node)
        return node.outputs
