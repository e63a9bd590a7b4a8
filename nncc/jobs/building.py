"""`build`: a model as an object file and a C header."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

from nncc import native
from nncc.api import Source, load
from nncc.errors import NnccError, located, refuse_layers
from nncc.exporters.preparation import require_fixed_sizes
from nncc.files import FilePath, as_path, write_whole
from nncc.ir.graph import Graph, Node, Origin, Value
from nncc.ir.input_shapes import InputShapes
from nncc.ir.ops import Identity
from nncc.ir.types import FLOAT32, kind_of
from nncc.native.ahead_of_time import check_name, write_object
from nncc.native.target import named
from nncc.passes import optimize
from nncc.passes.dead_code import needed_nodes
from nncc.runtime.specialize import specialize

Problems: TypeAlias = Iterator[tuple[Origin, str]]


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
    processor = named(target)
    graph = load(source, weights=weights, input_shapes=input_shapes)
    with located(graph.source):
        graph.require_weights()
        require_fixed_sizes(graph, "an object file")
        check_name(name)
        straight = _straight_line(optimize(graph))
    destination = as_path(folder)
    try:
        destination.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise NnccError(f"{folder}: cannot be made a folder: {error.strerror}") from None
    object_path = destination / f"{name}.o"
    header_path = destination / f"{name}.h"
    with write_whole(object_path) as object_file, write_whole(header_path) as header_file, located(graph.source):
        header = write_object(straight, name, processor, object_file)
        header_file.write(header.encode())
    return object_path, header_path


def _straight_line(graph: Graph) -> Graph:
    """The graph with branches decided, loops unrolled, and a node of its own for each output."""
    inputs = {value: value for value in graph.inputs}
    specialized = specialize(graph.nodes, inputs, most_unrolled=math.inf)

    def current(value: Value) -> Value:
        return specialized.values.get(value, value)

    deferred = needed_nodes(specialized.deferred, graph.outputs)
    copies = [_copy(current(value), value.name) for value in graph.outputs]
    wanted = [*graph.outputs, *(value for node in deferred for value in node.inputs)]
    nodes = needed_nodes(specialized.ready, list(map(current, wanted)))
    refuse_layers(_node_problems(nodes, deferred))
    refuse_layers(_output_problems(copies))
    refuse_layers(_input_problems(graph.inputs))
    outputs = tuple(node.output for node in copies)
    return replace(graph, nodes=(*nodes, *copies), outputs=outputs)


def _copy(value: Value, name: str) -> Node:
    return Node(Identity(), (value,), (Value(name, value.type),))


def _node_problems(nodes: Sequence[Node], deferred: Sequence[Node]) -> Problems:
    for node in nodes:
        if not native.supports(node):
            dtype = (node.inputs or node.outputs)[0].dtype
            yield node.place, f"there is no native kernel for {node.op.mnemonic} on {dtype}"
    if deferred:  # the later ones may only be waiting for the first
        yield deferred[0].place, f"the sizes of its {deferred[0].op.mnemonic} depend on the data"


def _output_problems(copies: Sequence[Node]) -> Problems:
    for node in copies:
        if not native.supports(node):
            yield Origin(node.output.name, "output"), "it must hold float32"


def _input_problems(inputs: Sequence[Value]) -> Problems:
    for value in inputs:
        if kind_of(value.dtype) == "f" and value.dtype != FLOAT32:
            yield Origin(value.name, "input"), f"C has no {value.dtype}"
