"""The layer table of `nncc inspect`, as plain data."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

from nncc.analysis.costs import Costs
from nncc.analysis.layers import Layer, layers_of, with_fixed_layers
from nncc.analysis.receptive_fields import Field, Fields, receptive_fields
from nncc.analysis.sizes import FreeSizeSurvey, survey_free_sizes
from nncc.interpreter.stored import packed_bits
from nncc.ir import guards, ops
from nncc.ir.dims import LONGEST_AXIS, Dim, Shape, Symbol, named
from nncc.ir.graph import Graph, Node, Value
from nncc.ir.opaque import Opaque, refusals_in
from nncc.ir.scales import Scale, scales_of


def _stated(size: Dim) -> int:
    """Where the stated sizes do not fit the model, a formula can give what no axis has."""
    return min(max(guards.typical(size), 0), ops.END)


_FORMULAS = Costs(lambda size: size)
_NUMBERS = Costs(_stated)


def report(graph: Graph) -> dict[str, Any]:
    """A figure that depends on free sizes is given for the `sizes` that the report states, and as a formula."""
    survey = survey_free_sizes(graph)
    typed = survey.case.graph or graph
    layers = layers_of(typed)
    listed = with_fixed_layers(typed, layers)
    fields = receptive_fields(typed)
    scales = scales_of(typed)
    with guards.recording(known={}, typical=survey.stated):
        return {
            "model": graph.source,
            "inputs": [_tensor(value, scales) for value in typed.inputs],
            "outputs": [_tensor(value, scales) for value in typed.outputs],
            "layers": [_row(layer, fields.get(layer.results[0], {}), scales) for layer in listed],
            "unsupported": [{"name": at.name, "type": at.kind, "reason": reason} for at, reason in refusals_in(graph)],
            "totals": _totals(typed, layers) | {"layers": len(listed)},
            **_free_sizes(survey),
        }


def _totals(graph: Graph, layers: list[Layer]) -> dict[str, Any]:
    parameters = list(dict.fromkeys(value for layer in layers for value in layer.parameters))
    nodes = [node for layer in layers for node in layer.nodes]
    results = [value for layer in layers for value in layer.results]
    return {
        "parameters": sum(map(_NUMBERS.elements, parameters)),
        "parameter_bytes": _stored_bytes(parameters),
        "flops": _NUMBERS.flops(nodes),
        "activation_bytes": _NUMBERS.bytes(results),
        "peak_activation_bytes": _NUMBERS.peak_bytes(graph, layers),
        "formulas": _formulas(nodes, results),
    }


def _free_sizes(survey: FreeSizeSurvey) -> dict[str, Any]:
    revealed = survey.case.revealed
    names = [*survey.stated, *revealed]
    return {
        "sizes": {name: guards.typical(named(name)) for name in names},
        "accepted_sizes": {name: {"text": str(sizes), **vars(sizes)} for name, sizes in survey.accepted.items()},
        "joint_conditions": [condition.spelt(str) for condition in survey.joint],
        "sizes_from_data": {name: {"value": value.name, "axis": axis} for name, (value, axis) in revealed.items()},
    }


def _row(layer: Layer, fields: Fields, scales: Mapping[Value, Scale]) -> dict[str, Any]:
    padding, pads = _padding(layer)
    nodes, results = ([], []) if layer.is_fixed else (layer.nodes, layer.results)
    return {
        "name": layer.origin.name,
        "type": layer.origin.kind,
        "opaque": isinstance(layer.main.op, Opaque),
        "inputs": [value.name for value in layer.sources],
        "outputs": [value.name for value in layer.results],
        "shape": _sizes(layer.results[0].shape),
        **_elements(layer.results[0], scales),
        "kernel": layer.window and list(layer.window.kernel),
        "padding": padding,
        "pads": pads and list(map(list, pads)),
        "parameters": sum(map(_NUMBERS.elements, layer.parameters)),
        "parameter_bytes": _stored_bytes(layer.parameters),
        "flops": _NUMBERS.flops(nodes),
        "activation_bytes": _NUMBERS.bytes(results),
        "formulas": _formulas(nodes, results),
        "receptive_field": _receptive_field(fields) if fields else None,
    }


def _padding(layer: Layer) -> tuple[str | None, list[tuple[int, int]] | None]:
    """The padding type and the pads of a window at the stated sizes, or the mode and the amounts of a Pad."""
    node = layer.main
    if isinstance(node.op, ops.Pad):
        return node.op.mode.value, ops.Pad.amounts(node)
    if layer.window is None:
        return None, None
    pads = [(guards.typical(before), guards.typical(after)) for before, after in layer.window.pads or ()]
    return layer.window.padding.value, pads or None


def _formulas(nodes: Sequence[Node], results: Sequence[Value]) -> dict[str, str]:
    figures = {"flops": _FORMULAS.flops(nodes), "activation_bytes": _FORMULAS.bytes(results)}
    return {name: str(figure) for name, figure in figures.items() if isinstance(figure, Symbol)}


def _receptive_field(fields: Fields) -> dict[str, Any]:
    axes = list(map(_unless_endless, fields.values()))
    return {
        "size": [field and field.size for field in axes],
        "stride": [field and _number(field.stride) for field in axes],
        "offset": [field and _number(field.first) for field in axes],
    }


def _unless_endless(field: Field | None) -> Field | None:
    """A field that reaches beyond any input counts as all of it."""
    if field is None or max(-field.first, field.last, abs(field.stride)) > LONGEST_AXIS:
        return None
    return field


def _stored_bytes(parameters: Sequence[Value]) -> Dim:
    return sum(_NUMBERS.bytes([value]) * packed_bits(value) // 8 for value in parameters)


def _tensor(value: Value, scales: Mapping[Value, Scale]) -> dict[str, Any]:
    return {"name": value.name, **_elements(value, scales), "shape": _sizes(value.shape)}


def _elements(value: Value, scales: Mapping[Value, Scale]) -> dict[str, Any]:
    scale = scales.get(value)
    return {"dtype": str(value.dtype), **({"scale": scale.step, "zero_point": scale.zero_point} if scale else {})}


def _sizes(shape: Shape | None) -> list[int | str] | None:
    if shape is None:
        return None
    return [size if isinstance(size, int) else str(size) for size in shape]


def _number(fraction: Fraction) -> float:
    return int(fraction) if fraction.denominator == 1 else float(fraction)
