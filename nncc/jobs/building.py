"""`build`: a model as an object file and a C header."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from nncc import native
from nncc.api import FilePath, Source, as_path, load
from nncc.errors import NnccError, located, refuse_layers
from nncc.exporters.preparation import require_fixed_sizes
from nncc.files import write_whole
from nncc.ir.graph import Graph, Node, Origin, Value
from nncc.ir.input_shapes import InputShapes
from nncc.ir.ops import Identity
from nncc.native.ahead_of_time import build_object
from nncc.native.target import named
from nncc.passes import optimize
from nncc.passes.dead_code import needed_nodes
from nncc.runtime.specialize import specialize


def build(
    source: Source,
    folder: FilePath,
    *,
    name: str = "net",
    target: str = "host",
    weights: FilePath | None = None,
    input_shapes: InputShapes | None = None,
) -> tuple[Path, Path]:
    """Writes `NAME.o` and `NAME.h`, and gives their paths."""
    processor, graph = named(target), load(source, weights=weights, input_shapes=input_shapes)
    with located(graph.source):
        graph.require_weights()
        require_fixed_sizes(graph, "an object file")
        code, header = build_object(_straight_line(optimize(graph)), name, processor)
    paths = as_path(folder) / f"{name}.o", as_path(folder) / f"{name}.h"
    try:
        as_path(folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise NnccError(f"{folder}: cannot be made a folder: {error.strerror}") from None
    with write_whole(paths[0]) as object_file, write_whole(paths[1]) as header_file:
        object_file.write(code)
        header_file.write(header.encode())
    return paths


def _straight_line(graph: Graph) -> Graph:
    """The graph with branches decided, loops unrolled, and a node of its own for each output."""
    specialized = specialize(graph.nodes, {value: value for value in graph.inputs}, most_unrolled=math.inf)
    deferred = needed_nodes(specialized.deferred, graph.outputs)
    results = [specialized.values.get(value, value) for value in graph.outputs]
    copies = [
        Node(Identity(), (result,), (Value(value.name, result.type),))
        for value, result in zip(graph.outputs, results, strict=True)
    ]
    wanted = [*results, *(specialized.values.get(value, value) for node in deferred for value in node.inputs)]
    nodes = needed_nodes(specialized.ready, wanted)
    refuse_layers(_problems(nodes, deferred))
    refuse_layers(
        (Origin(node.output.name, "output"), "it must hold float32") for node in copies if not native.supports(node)
    )
    refuse_layers(
        (Origin(v.name, "input"), f"C has no {v.dtype}")
        for v in graph.inputs
        if v.dtype.kind in "fV" and v.dtype.itemsize != 4
    )
    return replace(graph, nodes=(*nodes, *copies), outputs=tuple(node.output for node in copies))


def _problems(nodes: list[Node], deferred: list[Node]) -> Iterator[tuple[Origin, str]]:
    for node in nodes:
        if not native.supports(node):
            yield (
                node.place,
                f"there is no native kernel for {node.op.mnemonic} on {(node.inputs or node.outputs)[0].dtype}",
            )
    for node in deferred[:1]:
        yield node.place, f"the sizes of its {node.op.mnemonic} depend on the data"
