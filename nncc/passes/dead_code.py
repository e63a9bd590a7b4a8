"""Dropping what no output needs, and choosing the outputs."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from nncc.errors import InputError, quoted, suggestion
from nncc.interpreter.stored import is_stored
from nncc.ir.graph import Graph, Node, Value
from nncc.ir.ops import Recall, Remember
from nncc.passes.subgraphs import enters_subgraphs

_MOST_CUTS_OFFERED = 3


def needed_nodes(nodes: Sequence[Node], outputs: Iterable[Value]) -> list[Node]:
    """With those that write a variable which is read."""
    needed = set(outputs)
    kept = []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.outputs):
            kept.append(node)
            needed.update(node.inputs)
    read = {node.op.name for node in kept if isinstance(node.op, Recall)}
    writes = {node.output for node in nodes if read and isinstance(node.op, Remember) and node.op.name in read}
    return kept[::-1] if writes <= needed else needed_nodes(nodes, needed | writes)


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


def unread_inputs(graph: Graph) -> set[Value]:
    read = (value for node in needed_nodes(graph.nodes, graph.outputs) for value in node.inputs)
    return set(graph.inputs).difference(read, graph.outputs)


def without_unread_inputs(graph: Graph) -> Graph:
    unread = unread_inputs(graph)
    return pruned(replace(graph, inputs=tuple(value for value in graph.inputs if value not in unread)))


def way_to_cut_before(graph: Graph, node: Node) -> str:
    """Advice for a message: the results that the node's layer reads of others."""
    own = [other for other in graph.nodes if other.place == node.place]
    read = dict.fromkeys(value for other in own for value in other.inputs)
    computed = [value for value in read if value.producer and value.producer not in own and not is_stored(value)]
    flags = " ".join(f"--fetch {quoted(value.name)}" for value in computed[:_MOST_CUTS_OFFERED])
    return flags and f"{flags} (outputs= in Python) gives what comes before"
