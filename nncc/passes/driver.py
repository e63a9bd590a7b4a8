"""The one walk that applies rewrites. A rewrite looks at a node and returns a replacement for its result, or None."""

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
from nncc.passes.cleanup import remove_dead_code


class Rewriter(Builder):
    """The builder of the new graph, which also knows how many readers each of its values has or will get."""

    def __init__(self, graph: Graph, largest_rewritten: float = math.inf) -> None:
        super().__init__(fold, (value.name for value in graph.values()))
        self.largest_rewritten = largest_rewritten
        """The most elements of a constant that a rewrite may make a changed copy of."""
        self.inputs, self.pinned = list(graph.inputs), graph.pinned
        self.uses = Counter(value for node in graph.nodes for value in node.inputs) + Counter(graph.outputs)

    def only_use(self, value: Value) -> Node | None:
        """The value's producer, unless something else reads the value too."""
        return value.producer if self.uses[value] == 1 else None

    def release(self, values: Sequence[Value]) -> None:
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


def apply_rewrites(graph: Graph, rewrites: Sequence[Rewrite], largest_rewritten: float = math.inf) -> Graph:
    """Rewrites until nothing changes."""
    while (rewritten := _sweep(Rewriter(graph, largest_rewritten), graph, rewrites)) is not None:
        graph = remove_dead_code(rewritten)
    return graph


def _sweep(b: Rewriter, graph: Graph, rewrites: Sequence[Rewrite]) -> Graph | None:
    outputs = set(graph.outputs)
    values: dict[Value, Value] = {}
    for old in graph.nodes:
        operands = tuple(values.get(value, value) for value in old.inputs)
        node = old if operands == old.inputs else b.copy_node(old, operands)
        replacement = _replacement(b, node, rewrites, keep_name=old.outputs[0] in outputs)
        if replacement is None:
            b.append(node)
        for before, after in zip(old.outputs, [replacement] if replacement else node.outputs, strict=True):
            if before is not after:
                values[before] = after
                b.uses[after] += b.uses[before]
        if replacement is not None:
            b.release(operands)
    return b.finish([values.get(value, value) for value in graph.outputs], graph.source) if values else None


def _replacement(b: Rewriter, node: Node, rewrites: Sequence[Rewrite], *, keep_name: bool) -> Value | None:
    for candidate in rewrites:
        if not isinstance(node.op, candidate.op_classes):
            continue
        count, b.origin = len(b.nodes), node.origin
        with located(node.place):
            result = candidate.rule(b, node.op, node)
        if result is None or (keep_name and result in node.inputs and node.op == Identity()):
            del b.nodes[count:]
            continue
        b.inherit_name(result, node.output.name)
        if keep_name and result.name != node.output.name:
            result = b.named(result, node.output.name)
        b.uses.update(value for added in b.nodes[count:] for value in added.inputs)
        return result
    return None
