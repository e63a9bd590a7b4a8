"""Builds the graph of a `.armnn` file."""

import functools
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import networkx

from nncc.errors import ModelError, NnccError, located, quoted
from nncc.files import Readable, read_range
from nncc.frontends.armnn.layers import LAYERS, MOVERS
from nncc.frontends.armnn.reader import read
from nncc.frontends.armnn.tensors import as_real, as_stored, dtype_of
from nncc.frontends.importing import ANY_TENSOR, Choices, Importing
from nncc.frontends.shapes import declared_shape, stated_shape
from nncc.ir.builder import Builder
from nncc.ir.graph import Graph, Origin, Value
from nncc.ir.names import Names
from nncc.ir.types import TensorType

_MOST_IDS_LISTED = 20
_MOST_NAMED_IN_A_CYCLE = 10


def load(path: Readable, choices: Choices) -> Graph:
    with located(path):
        file = read(read_range(path))
        layers = _indexed_layers(file)
        sources = _bound(layers, "Input", file.input_ids.tolist(), file.versions)
        sinks = _bound(layers, "Output", file.output_ids.tolist(), file.versions)
        # Names may repeat, and the graph's ends choose first.
        ends_first = dict.fromkeys([*sources, *sinks, *layers])
        namer = Names()
        names = {index: namer.fresh(layers[index].origin.name) for index in ends_first}
        b = Importing(choices, names.values())
        declared = {names[index]: _input_type(layers[index]) for index in sources}
        inputs = b.declare_inputs(declared)
        values = {(index, 0): inputs[names[index]] for index in sources}
        for index in _in_order(layers):
            if index not in sources:
                first, *others = _attempt(b, layers[index], layers, values)
                with b.layer(layers[index].origin):
                    values[index, 0] = b.named(first, names[index])
                values |= {(index, slot): result for slot, result in enumerate(others, 1)}
        outputs = [values[index, 0] for index in sinks]
        return b.graph(outputs, str(path))


def _indexed_layers(file: Any) -> dict[int, Any]:
    """The layers by their index."""
    unwrapped = [_unwrapped(entry, file.versions) for entry in file.layers]
    layers = {layer.base.index: layer for layer in unwrapped}
    if len(layers) != len(unwrapped):
        raise ModelError("two layers have one index")
    return layers


def _unwrapped(entry: Any, versions: Any) -> Any:
    layer = entry.layer
    if hasattr(layer, "bindable"):
        layer.base = layer.bindable.base
    kind = f"tag {entry.tag}" if layer.table_kind == "Unknown" else layer.table_kind
    layer.origin = Origin(layer.base.name or f"layer{layer.base.index}", kind)
    layer.versions = versions
    return layer


def _bound(layers: dict[int, Any], kind: str, ids: list[int], versions: Any) -> list[int]:
    """The indices of the Input or Output layers, in the graph's order."""
    indices = [index for index, layer in layers.items() if layer.table_kind == kind]
    by_id = {}
    for index in indices:
        # Old files list the layers' indices, and later ones their binding ids.
        number = layers[index].bindable.binding if versions.binding_ids else index
        by_id[number] = index
    if sorted(by_id) != sorted(ids) or len(by_id) != len(indices):
        raise ModelError(f"its {kind} layers do not have the ids that it lists, {ids[:_MOST_IDS_LISTED]}")
    return [by_id[number] for number in ids]


def _input_type(layer: Any) -> TensorType:
    with located(layer.origin):
        info = _info(layer)
        dtype = dtype_of(info)
    return TensorType(dtype, declared_shape(layer.origin.name, info.shape.tolist()))


def _in_order(layers: dict[int, Any]) -> list[int]:
    order: networkx.DiGraph[int] = networkx.DiGraph()
    order.add_nodes_from(layers)
    for index, layer in layers.items():
        writers = [slot.source[0] for slot in layer.base.inputs if slot.source]
        order.add_edges_from((writer, index) for writer in writers if writer in layers)
    try:
        return list(networkx.lexicographical_topological_sort(order))
    except networkx.NetworkXUnfeasible:
        cycle = networkx.find_cycle(order)[:_MOST_NAMED_IN_A_CYCLE]
        names = [quoted(layers[edge[0]].origin.name) for edge in cycle]
        raise ModelError(f"the layers {', '.join(names)} feed each other in a cycle") from None


def _attempt(b: Importing, layer: Any, layers: dict[int, Any], values: dict[tuple[int, int], Value]) -> Sequence[Value]:
    refusals = [] if layer.table_kind in LAYERS else [(layer.origin, "this layer is not supported")]
    operands = [values.get(slot.source) for slot in layer.base.inputs]
    add_layer = functools.partial(_add_layer, b, layer, layers, values)
    return b.attempt(layer.origin, add_layer, operands, map(_stated_type, layer.base.outputs), refusals)


def _stated_type(slot: Any) -> TensorType:
    with suppress(NnccError):
        return TensorType(dtype_of(slot.info), stated_shape(slot.info.shape.tolist()))
    return ANY_TENSOR


def _add_layer(b: Builder, layer: Any, layers: dict[int, Any], values: dict[tuple[int, int], Value]) -> Value:
    sources = _sources(layer, values)
    operands = [values[source] for source in sources]
    if layer.table_kind in MOVERS:
        result = LAYERS[layer.table_kind](b, layer, operands)
        if layer.table_kind != "Output" and dtype_of(_info(layer), is_constant=True) != result.dtype:
            raise ModelError(f"its result holds {result.dtype}, but is stated to have another data type")
        return result
    reals = [as_real(b, value, _info(layers[index])) for value, (index, _) in zip(operands, sources, strict=True)]
    return as_stored(b, LAYERS[layer.table_kind](b, layer, reals), _info(layer))


def _info(layer: Any) -> Any:
    """That of its result."""
    if len(layer.base.outputs) != 1:
        raise ModelError(f"{layer.origin} needs one output slot")
    return layer.base.outputs[0].info


def _sources(layer: Any, values: dict[tuple[int, int], Value]) -> Sequence[tuple[int, int]]:
    slots = sorted(layer.base.inputs, key=lambda slot: slot.index)
    for slot in slots:
        if slot.source not in values:
            raise ModelError(f"its input {slot.index} is connected to nothing")
    return [slot.source for slot in slots]
