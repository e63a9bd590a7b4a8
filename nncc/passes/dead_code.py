"""Dropping what no output needs, and choosing the outputs."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from nncc.errors import InputError, quoted, suggestion
from nncc.ir.graph import Graph, Node, Value
from nncc.passes.subgraphs import enters_subgraphs


def needed_nodes(nodes: Sequence[Node], outputs: Iterable[Value]) -> list[Node]:
    needed = set(outputs)
    kept = []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.outputs):
            kept.append(node)
            needed.update(node.inputs)
    return kept[::-1]


def pruned(graph: Graph) -> Graph:
    """The graph without its own dead nodes. Its subgraphs stay as they are."""
    return replace(graph, nodes=tuple(needed_nodes(graph.nodes, graph.outputs)))


remove_dead_code = enters_subgraphs(pruned)


def select_outputs(graph: Graph, names: Sequence[str]) -> Graph:
    """The part of the graph that computes the named values, with all the inputs."""
    values = {value.name: value for value in graph.values()}
    for name in names:
        if name not in values:
            raise InputError(f"there is no value {quoted(str(name))} to fetch{suggestion(str(name), values)}")
    if not names:
        raise InputError("outputs must name at least one value")
    outputs = tuple(values[name] for name in dict.fromkeys(names))
    return pruned(replace(graph, outputs=outputs))
