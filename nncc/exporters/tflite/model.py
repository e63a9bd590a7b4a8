"""From a graph to a subgraph of TFLite, and the file around it."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from nncc.errors import NnccError, UnsupportedError, located, printable, quoted, refuse_layers
from nncc.exporters.channels import channels_first_values
from nncc.exporters.preparation import prepared, require_fixed_sizes

# Importing a family registers its rules.
from nncc.exporters.tflite import arithmetic, movement, products, windows  # noqa: F401
from nncc.exporters.tflite.batches import for_any_batch, grows_evenly
from nncc.exporters.tflite.encoding import encoded
from nncc.exporters.tflite.network import Held, Network, identity
from nncc.exporters.tflite.rewrites import REWRITES
from nncc.exporters.tflite.rules import exports, require
from nncc.exporters.tflite.tables import SIGN_OFFSET, Subgraph, Tensor
from nncc.files import write_whole
from nncc.frontends.tflite.tensors import TYPE_CODES
from nncc.interpreter import bounded_folding
from nncc.interpreter.stored import is_stored
from nncc.ir import ops
from nncc.ir.dims import is_static
from nncc.ir.graph import Graph, Node, Value
from nncc.ir.layouts import channels_last
from nncc.ir.scales import Scale, scales_of
from nncc.ir.types import DTYPES, UINT8, is_byte, is_half, kind_of
from nncc.passes import infer_shapes, optimize
from nncc.passes.dead_code import way_to_cut_before
from nncc.passes.driver import apply_rewrites
from nncc.passes.expansion import expand
from nncc.passes.halves import compute_in_float32
from nncc.passes.transformer import gelu
from nncc.passes.unrolling import unroll_loops
from nncc.watching import warn

_KEPT_COMPOSITES = (
    ops.Softmax,
    ops.Gelu,
    ops.Quantize,
    ops.Dequantize,
    ops.Quantized,
    ops.Unpack,
    ops.Lrn,
)
_WITHOUT_KERNELS = (DTYPES["u64"], DTYPES["f64"], DTYPES["bf16"])


def save(graph: Graph, path: Path) -> None:
    graph.require_weights()
    data = encoded(_with_free_batch(graph, path) if _has_free_batch(graph) else _subgraph(graph))
    with write_whole(path) as file:
        file.write(data)


def _has_free_batch(graph: Graph) -> bool:
    shapes = [value.shape for value in graph.inputs if not is_static(value.shape)]
    return bool(shapes) and all(shape and is_static(shape[1:]) for shape in shapes)


def _with_free_batch(graph: Graph, path: Path) -> Subgraph:
    def at(batch: int) -> Subgraph:
        free = [value for value in graph.inputs if not is_static(value.shape)]
        shapes: dict[str, Any] = {value.name: [batch, *(value.shape or ())[1:]] for value in free}
        return _subgraph(infer_shapes(graph, shapes))

    with suppress(NnccError):
        if found := grows_evenly(graph) and for_any_batch(at(2), at(3)):
            return found
    single = at(1)
    warn(
        printable(f"{path} takes a batch of 1, because its operators depend on that size; --input-shape gives another")
    )
    return single


@bounded_folding()
def _subgraph(graph: Graph) -> Subgraph:
    require_fixed_sizes(graph, "TFLite")
    graph = apply_rewrites(optimize(unroll_loops(compute_in_float32(graph)), for_export=True), [gelu.raise_gelu])
    graph = expand(graph, keep=lambda node: isinstance(node.op, _KEPT_COMPOSITES))
    graph = optimize(unroll_loops(graph), for_export=True)
    _require_known_sizes(graph)
    graph = prepared(graph, REWRITES)
    for value in (*graph.inputs, *graph.outputs):
        with located(f"tensor {quoted(value.name)}"):
            _require_tensor(value)
    net = Network(graph)
    inputs = _inputs(net, graph)
    refused: dict[Node, str] = {}
    for node in graph.nodes:
        if node.outputs[0] not in net.held and not is_stored(node.outputs[0]):
            net.name = node.outputs[0].name
            try:
                _translate(net, node)
            except UnsupportedError as error:
                refused[node] = str(error)
                net.held |= {value: Held(_blank(value), identity(value)) for value in node.outputs}
    advice = way_to_cut_before(graph, next(iter(refused))) if refused else ""
    refuse_layers(((node.place, reason) for node, reason in refused.items()), advice)
    return net.subgraph(inputs, _outputs(net, graph, inputs))


def _require_known_sizes(graph: Graph) -> None:
    """Only the first layer is named. The later ones may have got their sizes from it."""
    for node in graph.nodes:
        if not all(is_static(value.shape) for value in node.outputs):
            reason = f"its {node.op.mnemonic} gives sizes that depend on the data, which nncc does not write as TFLite"
            refuse_layers([(node.place, reason)], way_to_cut_before(graph, node))


def _translate(net: Network, node: Node) -> None:
    rule = exports.find(node.op)
    require(rule, f"operator for {node.op.mnemonic}")
    for value in node.outputs:
        _require_tensor(value)
        require(not is_half(value.dtype) or isinstance(node.op, ops.Cast), f"{node.op.mnemonic} of {value.dtype}")
    assert rule is not None
    net.held[node.outputs[0]] = rule(net, node.op, node)


def _require_tensor(value: Value) -> None:
    require(value.dtype in TYPE_CODES and value.dtype not in _WITHOUT_KERNELS, f"kernels for {value.dtype}")
    require(0 not in value.tensor.sizes, "empty tensors")


def _blank(value: Value, scale: Scale | None = None) -> Tensor:
    return Tensor(value.name, value.dtype, value.tensor.sizes, scale)


def _inputs(net: Network, graph: Graph) -> list[Tensor]:
    """A picture that convolutions read is transposed at once, so that nothing on the way has to be."""
    scales = scales_of(graph)
    pictures = channels_first_values(graph)
    tensors = []
    for value in graph.inputs:
        scale = scales.get(value) if is_byte(value.dtype) else None
        tensors.append(
            _blank(value, scale and scale._replace(zero_point=scale.zero_point - SIGN_OFFSET * (value.dtype == UINT8)))
        )
        net.held[value] = Held(tensors[-1], identity(value))
        if value in pictures:
            net.name = value.name
            perm = channels_last(len(value.tensor.sizes))
            net.held[value] = Held(net.moved(value, perm), perm)
    return tensors


def _outputs(net: Network, graph: Graph, inputs: list[Tensor]) -> list[Tensor]:
    tensors: list[Tensor] = []
    for value in graph.outputs:
        net.name = value.name
        y = inputs[graph.inputs.index(value)] if value in graph.inputs else net.moved(value, identity(value))
        if y.scale:
            y = net.dequantized(y) if kind_of(value.dtype) == "f" else net.rescaled(y, value.dtype, y.scale)
        if is_half(value.dtype) and y.dtype != value.dtype:
            y = net.add("CAST", [y], y.shape, net.of_type(value.dtype))
        if y.data is not None or y in tensors or (y in inputs and y.name != value.name):
            y = net.copied(y, y.shape, y.scale)
        y.name = value.name
        tensors.append(y)
    return tensors
