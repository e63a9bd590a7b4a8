"""`build`: a model as an object file and a C header."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from nncc.analysis.samples import likely_shapes
from nncc.api import Source, load
from nncc.errors import InputError, UnsupportedError, located
from nncc.files import FilePath, as_path, make_folder, write_whole
from nncc.ir.graph import Graph
from nncc.ir.input_shapes import InputShapes
from nncc.native.objects.linking import Footprint, check_name, write_object
from nncc.native.objects.variants import plans_for
from nncc.native.plan import Plan
from nncc.native.target import Target, named
from nncc.native.tracing.graph import Shapes
from nncc.passes import optimize
from nncc.passes.dead_code import without_unread_inputs
from nncc.passes.halves import compute_in_float32
from nncc.passes.unrolling import unroll_loops
from nncc.passes.variables import without_variables
from nncc.runtime.model import check_precision

_MOST_THREADS = 1024


class Built(tuple[Path, Path]):
    """The paths of `NAME.o` and `NAME.h`."""

    footprint: Footprint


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
    threads: int = 1,
) -> Built:
    """Writes `NAME.o` and `NAME.h`. `threads` is how many the program may lend, its own among them."""
    check_precision(precision)
    processor = replace(named(target), precision=precision, keeps_narrow=True)
    _check_threads(threads, processor)
    graph = load(source, weights=weights, input_shapes=input_shapes, outputs=outputs, signature=signature)
    if outputs is not None:
        graph = without_unread_inputs(graph)
    with located(graph.source):
        graph.require_weights()
        check_name(name)
        graph = optimize(compute_in_float32(without_variables(graph, "an object file")))
        plans = _plans(graph, processor, threads)
    make_folder(destination := as_path(folder))
    built = Built((destination / f"{name}.o", destination / f"{name}.h"))
    with write_whole(built[0]) as object_file, write_whole(built[1]) as header_file, located(graph.source):
        header, built.footprint = write_object(plans, name, processor, object_file)
        header_file.write(header.encode())
    return built


def _check_threads(threads: int, target: Target) -> None:
    if not (isinstance(threads, int) and 1 <= threads <= _MOST_THREADS):
        raise InputError(f"threads must be a whole number from 1 to {_MOST_THREADS}, not {threads!r}")
    if threads > 1 and target.address_bits < 64:
        raise InputError(f"code for {target.triple} runs on one thread; leave --threads out")


def _plans(graph: Graph, target: Target, threads: int) -> list[Plan]:
    """Loops that need the interpreter or an allocator are unrolled, which may help."""
    likely = list(map(Shapes, likely_shapes(graph)))
    try:
        return plans_for(graph, likely, target, threads)
    except UnsupportedError:
        if not graph.has_subgraphs:
            raise
    return plans_for(unroll_loops(graph), likely, target, threads)
