"""`build`: a model as an object file and a C header."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

from nncc.api import Source, load
from nncc.errors import NnccError, located, refuse_layers
from nncc.exporters.preparation import require_fixed_sizes
from nncc.files import FilePath, as_path, write_whole
from nncc.ir.dims import is_static
from nncc.ir.graph import Graph, Origin
from nncc.ir.input_shapes import InputShapes
from nncc.ir.types import DTYPE_NAMES
from nncc.native.ahead_of_time import check_name, write_object
from nncc.native.c_header import C_TYPES
from nncc.native.target import Target, named
from nncc.native.tracing.graph import Trace, trace
from nncc.native.tracing.primitives import Block, Branch, OnHost, Repeat
from nncc.passes import optimize
from nncc.passes.dead_code import without_unread_inputs
from nncc.passes.halves import compute_in_float32
from nncc.passes.unrolling import unroll_loops
from nncc.passes.variables import without_variables
from nncc.runtime.model import check_precision

Problems: TypeAlias = Iterator[tuple[Origin, str]]


def build(
    source: Source,
    folder: FilePath,
    *,
    name: str = "net",
    target: str = "host",
    weights: FilePath | None = None,
    input_shapes: InputShapes | None = None,
    precision: str = "f32",
    outputs: Sequence[str] | None = None,
    signature: str | None = None,
) -> tuple[Path, Path]:
    """Writes `NAME.o` and `NAME.h`, and gives their paths."""
    check_precision(precision)
    processor = replace(named(target), precision=precision)
    graph = load(source, weights=weights, input_shapes=input_shapes, outputs=outputs, signature=signature)
    if outputs is not None:
        graph = without_unread_inputs(graph)
    with located(graph.source):
        graph.require_weights()
        require_fixed_sizes(graph, "an object file")
        check_name(name)
        traced = _self_contained(optimize(compute_in_float32(without_variables(graph, "an object file"))), processor)
    destination = as_path(folder)
    try:
        destination.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise NnccError(f"{folder}: cannot be made a folder: {error.strerror}") from None
    object_path = destination / f"{name}.o"
    header_path = destination / f"{name}.h"
    with write_whole(object_path) as object_file, write_whole(header_path) as header_file, located(graph.source):
        header = write_object(traced, name, processor, object_file)
        header_file.write(header.encode())
    return object_path, header_path


def _self_contained(graph: Graph, target: Target) -> Trace:
    """A trace that needs neither the interpreter nor an allocator. Loops that do are unrolled, which may help."""
    traced = trace(graph, None, target)
    if graph.has_subgraphs and any(_block_problems(traced.block)):
        traced = trace(unroll_loops(graph), None, target)
    refuse_layers(_block_problems(traced.block))
    refuse_layers(_type_problems(traced))
    return traced


def _block_problems(block: Block) -> Problems:
    for node in block.nodes:
        if isinstance(node.op, OnHost):
            dtype = (node.inputs or node.outputs)[0].dtype
            yield node.place, f"there is no native kernel for {node.op.op.mnemonic} on {dtype}"
        if not all(is_static(value.shape) for value in node.outputs):
            if not isinstance(node.op, OnHost):
                yield node.place, "its sizes depend on the data"
            return  # the later ones may only have got theirs from this one
        inner = [node.op.then, node.op.otherwise] if isinstance(node.op, Branch) else []
        for held in [node.op.body] if isinstance(node.op, Repeat) else filter(None, inner):
            yield from _block_problems(held)


def _type_problems(traced: Trace) -> Problems:
    for role, values in (("input", traced.inputs), ("output", traced.outputs)):
        for value in values:
            if DTYPE_NAMES[value.dtype] not in C_TYPES:
                yield Origin(value.name, role), f"C has no {value.dtype}"
