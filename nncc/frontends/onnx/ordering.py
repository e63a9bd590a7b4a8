"""Sorts a graph's nodes. ONNX asks for an order in which they can run, but not every file has one."""

from collections.abc import Iterator, Sequence

from onnx import AttributeProto, GraphProto, NodeProto

from nncc.errors import ModelError
from nncc.frontends.onnx.library import origin_of

_MOST_NAMED_IN_A_CYCLE = 10


def in_running_order(nodes: Sequence[NodeProto]) -> Sequence[NodeProto]:
    edges = _edges(nodes)
    if all(writer < reader for writer, reader in edges):
        return nodes
    import networkx  # slow to import, and seldom needed

    order: networkx.DiGraph[int] = networkx.DiGraph(edges)
    order.add_nodes_from(range(len(nodes)))
    try:
        return [nodes[index] for index in networkx.lexicographical_topological_sort(order)]
    except networkx.NetworkXUnfeasible:
        cycle = networkx.find_cycle(order)[:_MOST_NAMED_IN_A_CYCLE]
        layers = [str(origin_of(nodes[edge[0]])) for edge in cycle]
        raise ModelError(f"these layers feed each other in a cycle: {' -> '.join(layers)}") from None


def _edges(nodes: Sequence[NodeProto]) -> list[tuple[int, int]]:
    """The positions of the writer and the reader, for each use of a result."""
    writers = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            writers[name] = index
    edges = []
    for index, node in enumerate(nodes):
        for name in read_names(node):
            if name in writers:
                edges.append((writers[name], index))
    return edges


def read_names(node: NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        if attribute.type == AttributeProto.GRAPH:
            yield from _outer_names(attribute.g)


def _outer_names(graph: GraphProto) -> list[str]:
    """What a subgraph reads from the graphs around it."""
    own = {name for node in graph.node for name in node.output}
    own.update(value.name for value in graph.input)
    read = [name for node in graph.node for name in read_names(node)]
    read += [value.name for value in graph.output]
    return [name for name in read if name not in own]
