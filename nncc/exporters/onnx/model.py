"""Graphs and subgraphs, and the file around them."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import onnx
from onnx import helper

from nncc.description import Description
from nncc.errors import InputError, UnsupportedError, printable, refuse_layers
from nncc.exporters.onnx.composites import opset_for, with_own_operators
from nncc.exporters.onnx.element_types import lacking_kernels
from nncc.exporters.onnx.operators import write_node
from nncc.exporters.onnx.rewrites import REWRITES
from nncc.exporters.onnx.writer import BASE_OPSET, OLDEST_OPSET, DataFile, Writer, legal
from nncc.exporters.preparation import prepared
from nncc.files import replacing, write_whole
from nncc.frontends.onnx.library import NEWEST_OPSET, type_proto
from nncc.ir import compose, ops
from nncc.ir.builder import Builder
from nncc.ir.dims import Symbol
from nncc.ir.graph import Graph, Node, Value
from nncc.passes.constants import fold_constants
from nncc.watching import warn

_MOST_WEIGHT_BYTES = 2**31 - 2**24
"""A protobuf holds 2 GiB, of which 16 MiB are left for the nodes."""


def save(graph: Graph, path: Path, opset: int | None = None) -> None:
    """By default at the first opset that has the graph's ops."""
    if opset is not None and opset not in range(OLDEST_OPSET, NEWEST_OPSET + 1):
        raise InputError(f"the opset must be from {OLDEST_OPSET} to {NEWEST_OPSET}, not {opset!r}")
    w = Writer()
    w.is_opset_fixed = opset is not None
    w.opset = opset or max((opset_for(node.op) for node in graph.all_nodes()), default=BASE_OPSET)
    graph = prepared(with_own_operators(fold_constants(graph), w.opset), REWRITES)
    weights = (value.data for value in graph.values() if value.data is not None)
    with replacing(path) as draft, ExitStack() as files:
        if sum(array.nbytes for array in weights) > _MOST_WEIGHT_BYTES:
            name = f"{draft.name}.data"
            w.data_file = DataFile(name, files.enter_context(write_whole(draft.with_name(name))))
        files.enter_context(write_whole(draft)).write(_model(w, graph).SerializeToString())
    if lacking := next(lacking_kernels(graph, w.opset), None):
        warn(printable(f"{path} is valid, but ONNX Runtime has no kernel for {lacking}"))


def check(path: Path) -> None:
    """By ONNX's own checker, with its inference of types and shapes."""
    try:
        onnx.checker.check_model(path, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        reason = str(error).partition("\n")[0]
        raise UnsupportedError(f"{path} was not written: ONNX's checker refuses it: {reason}") from None


def _model(w: Writer, graph: Graph) -> onnx.ModelProto:
    inputs = [_declared(w.name(value), value) for value in graph.inputs]
    # The outputs claim their names before any step can, and those that are constants get stored.
    outputs = [_declared(w.operand(value), value) for value in graph.outputs]
    _write_nodes(w, graph)
    refuse_layers(w.problems)
    for output in outputs:
        # ONNX demands a rank here. Where only the run decides it, runtimes take no axes to mean any.
        if output.type.HasField("tensor_type"):
            output.type.tensor_type.shape.SetInParent()
    name = legal(graph.description.graph_name or Path(graph.source).stem) or "model"
    opsets = [helper.make_opsetid("", w.opset)]
    main = helper.make_graph(w.nodes, name, inputs, outputs)
    model = helper.make_model(main, opset_imports=opsets)
    # Added last, because `make_model` would copy the weights once more.
    model.graph.initializer.extend(w.initializers)
    model.producer_name = "nncc"
    model.ir_version = helper.find_min_ir_version_for(opsets)
    _describe(model, graph.description)
    return model


def _describe(model: onnx.ModelProto, description: Description) -> None:
    helper.set_model_props(model, {legal(key): legal(value) for key, value in description.metadata.items()})
    model.domain = legal(description.domain)
    model.doc_string = legal(description.notes)
    model.graph.doc_string = legal(description.graph_notes)
    if description.version is not None:
        model.model_version = description.version


def _declared(name: str, value: Value) -> onnx.ValueInfoProto:
    proto = type_proto(value.type)
    for axis, size in enumerate(value.shape or ()):
        # Runtimes trust these, so a formula that only usually holds is left out. A name is the model's own claim.
        if isinstance(size, Symbol) and (size.is_exact or size.name):
            proto.tensor_type.shape.dim[axis].dim_param = legal(str(size))
    return helper.make_value_info(name, proto)


def _write_nodes(w: Writer, graph: Graph) -> None:
    for node in graph.nodes:
        w.begin(node)
        match node.op:
            case ops.If():
                _write_if(w, node.op, node)
            case ops.Loop():
                _write_loop(w, node.op, node)
            case _:
                write_node(w, node)


def _write_if(w: Writer, op: ops.If, node: Node) -> None:
    condition, *captured = node.inputs
    then = _subgraph(w, op.then, captured)
    otherwise = _subgraph(w, op.otherwise, captured)
    w.write("If", condition, then_branch=then, else_branch=otherwise)


def _write_loop(w: Writer, op: ops.Loop, node: Node) -> None:
    trips, condition, *operands = node.inputs
    carried = operands[: op.carried]
    body = _subgraph(w, _with_scalar_condition(op.body), captured=operands[op.carried :])
    scalars = [value if value.shape == () else w.reshape(value) for value in (trips, condition)]
    w.write("Loop", *scalars, *carried, body=body)


def _with_scalar_condition(body: Graph) -> Graph:
    again, *others = body.outputs
    b = Builder()
    again = compose.scalar(b, again)
    return replace(body, nodes=(*body.nodes, *b.nodes), outputs=(again, *others))


def _subgraph(outer: Writer, graph: Graph, captured: Sequence[Value]) -> onnx.GraphProto:
    """The IR passes `captured` as the graph's last inputs. In ONNX, a subgraph reads them by their outer names."""
    own_count = len(graph.inputs) - len(captured)
    own_inputs = graph.inputs[:own_count]
    w = Writer(outer)
    for inner, value in zip(graph.inputs[own_count:], captured, strict=True):
        w.names[inner] = outer.operand(value)
    inputs = [_declared(w.name(value), value) for value in own_inputs]
    _write_nodes(w, graph)
    # An output may be a captured value, or be listed twice, so each gets a node of its own.
    outputs = [_declared(w.add("Identity", value), value) for value in graph.outputs]
    return helper.make_graph(w.nodes, w.fresh("body"), inputs, outputs, w.initializers)
