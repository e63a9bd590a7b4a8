"""Builds the MIL program, converts it and saves it."""

import contextlib
import io
import logging
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nncc.errors import NnccWarning, UnsupportedError, printable, refuse_layers, require_extra
from nncc.exporters.coreml.operations import MOST_AXES, Mil, Var, build, narrowed
from nncc.exporters.coreml.support import lowered, why_not
from nncc.files import replacing
from nncc.ir.graph import Graph, Origin, Value
from nncc.ir.types import FLOAT32, INT32, INT64

_RESERVED = (
    "any bool program func tensor list dict tuple true false string"
    " bf16 fp16 fp32 fp64 int8 int16 int32 int64 uint8 uint16 uint32 uint64 state"
)
_CONVERSION_ERRORS = (ValueError, RuntimeError, NotImplementedError, AssertionError, TypeError)


def save(graph: Graph, path: Path) -> None:
    graph = lowered(graph)
    refuse_layers(_layer_problems(graph))
    refuse_layers(_interface_problems(graph))
    names = _legal_names(graph)
    with _quiet():
        model = _converted(graph, names, path)
        with replacing(path, suffix=path.suffix.lower()) as draft:
            model.save(str(draft))
    renamed = [f"{value.name} is {name}" for value, name in names.items() if name != value.name]
    if renamed:
        message = f"Core ML's names are identifiers, so in {path} {', '.join(renamed)}"
        warnings.warn(printable(message), NnccWarning, stacklevel=2)


def _layer_problems(graph: Graph) -> Iterator[tuple[Origin, str]]:
    for node in graph.nodes:
        if reason := why_not(node):
            yield node.place, reason


def _interface_problems(graph: Graph) -> Iterator[tuple[Origin, str]]:
    for value in graph.inputs + graph.outputs:
        rank = len(value.shape or ())
        if value.dtype not in (FLOAT32, INT32, INT64) or rank > MOST_AXES:
            yield Origin(value.name, "tensor"), f"it must hold float32 or integers, in at most {MOST_AXES} axes"


def _legal_names(graph: Graph) -> dict[Value, str]:
    """Names for the inputs and outputs that coremltools will not rewrite."""
    taken = set(_RESERVED.split())
    names = {}
    for value in graph.inputs + graph.outputs:
        name = re.sub(r"[^A-Za-z0-9_]", "_", value.name)
        if not name[:1].isalpha():
            name = f"t_{name}"
        while name in taken:
            name += "_"
        taken.add(name)
        names[value] = name
    return names


def _converted(graph: Graph, names: dict[Value, str], path: Path) -> Any:
    ct = require_extra("coremltools", "coreml", "writing Core ML")
    if path.suffix.lower() == ".mlpackage":
        opset = ct.target.iOS16
        options = {
            "convert_to": "mlprogram",
            "compute_precision": ct.precision.FLOAT32,  # the default is float16
            "minimum_deployment_target": opset,
        }
    else:
        opset = None
        options = {"convert_to": "neuralnetwork"}
    try:
        program = _program(ct, graph, names, opset)
        return ct.convert(program, skip_model_load=True, **options)
    except _CONVERSION_ERRORS as error:
        first_line = str(error).partition("\n")[0]
        raise UnsupportedError(f"coremltools cannot write it as {path.suffix}: {first_line}") from None


def _program(ct: Any, graph: Graph, names: dict[Value, str], opset: Any) -> Any:
    mil = ct.converters.mil.mil
    mb = ct.converters.mil.Builder
    specs = {}
    for value in graph.inputs:
        dtype = mil.types.fp32 if value.dtype == FLOAT32 else mil.types.int32
        shape = value.tensor.sizes or (1,)
        specs[names[value]] = mb.TensorSpec(shape, dtype)
    with mil.Function(specs, opset_version=opset) as function:
        inputs = {value: function.inputs[names[value]] for value in graph.inputs}
        function.set_outputs(_outputs(mb, graph, inputs, names))
    program = mil.Program()
    program.add_function("main", function)
    return program


def _outputs(mb: Mil, graph: Graph, inputs: dict[Value, Var], names: dict[Value, str]) -> list[Var]:
    made = dict(inputs)

    def operand(value: Value) -> Var:
        return made[value] if value.data is None else narrowed(value.data)

    for node in graph.nodes:
        made[node.output] = build(mb, node, *map(operand, node.inputs))
    outputs = []
    for value in graph.outputs:
        name = f"{names[value]}_out" if value in inputs else names[value]
        outputs.append(mb.identity(x=operand(value), name=name))
    return outputs


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """coremltools logs what it cannot load without macOS, and draws progress bars."""
    logger = logging.getLogger("coremltools")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with contextlib.redirect_stderr(io.StringIO()), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
