"""Reports where and how two models, or two back ends, disagree."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nncc.analysis.noise import Noise, noise_by_layer
from nncc.analysis.pairing import Culprit, Pairing, Run, wrong_elements
from nncc.analysis.samples import aligned, carried_over, largest_error, magnitude
from nncc.errors import printable, quoted
from nncc.ir import ops
from nncc.ir.dims import ceil_div, describe
from nncc.ir.graph import Graph, Node
from nncc.ir.op import Op
from nncc.ir.scales import Scale
from nncc.ir.text.printer import attributes, format_attribute
from nncc.ir.types import Array, kind_of

_LEAST_WRONG_AT_BORDER = 0.02
"""As a share of an edge. A few stray elements may all miss the middle by chance, and say nothing about padding."""

_LEAST_WRONG_EVERYWHERE = 0.2
"""As a share of the tensor. Well under a half, as a Relu makes the same 0 of many elements that differed."""

_CONSTANT_TOLERANCE = 1e-6
"""As a share of a constant's largest value: a few roundings to float32."""

_MOST_LISTED = 8
"""A constant with more elements is summed up, not spelt out."""

_PLACES = {"border": "only at the border", "everywhere": "everywhere", "scattered": "here and there"}
_PARAMETER_ROLES = {1: "weights", 2: "bias"}


@dataclass(frozen=True)
class Comparison:
    """The result of `nncc.diff`. Printing it gives the report."""

    same: bool
    compared: int
    """How many of the first model's tensors were paired and found to agree."""
    largest_error: float
    """At the layer that differs, or else among the outputs."""
    layer: str | None = None
    other_layer: str | None = None
    where: str | None = None
    """"border", "everywhere" or "scattered"."""
    attributes: tuple[str, ...] = ()
    message: str = field(default="", repr=False)
    noise: tuple[Noise, ...] = ()
    """If one model is quantised and the other is not: each layer with its signal-to-noise ratio, worst first."""

    def __str__(self) -> str:
        return self.message


def compare(
    first: Graph, second: Graph | None, feeds: dict[str, Array], tolerance: float, precision: str
) -> Comparison:
    """Without a second graph, the native back end is held against the interpreter."""
    run = Run(first, feeds, "interpreter")
    if second is None:
        other_run = Run(first, feeds, "native", followed=run, precision=precision)
    else:
        other_run = Run(second, carried_over(feeds, first, second), "interpreter", followed=run)
    if run.knows_its_scales and other_run.knows_its_scales:
        for each in (run, other_run):
            each.arrays = {value: each.real(value) for value in each.arrays}
    comparison = _verdict(run, other_run, tolerance, by_values=second is not None)
    if run.is_quantized == other_run.is_quantized:
        return comparison
    noise = noise_by_layer(*sorted((run, other_run), key=lambda each: each.is_quantized))
    lines = [f"{decibels:8.1f} dB  {printable(layer)}" for layer, decibels in noise]
    heading = ["signal-to-noise ratio after each layer, worst first:"] if noise else []
    return replace(comparison, noise=noise, message="\n".join([comparison.message, *heading, *lines]))


def _verdict(run: Run, other_run: Run, tolerance: float, *, by_values: bool) -> Comparison:
    pairing = Pairing(run, other_run, tolerance, by_values=by_values)
    compared = len(pairing.agreeing)

    if culprits := pairing.culprits():
        scale = run.scales.get(culprits[0].value) or other_run.scales.get(culprits[1].value)
        return _described(*culprits, compared, tolerance, scale)
    if len(run.outputs) != len(other_run.outputs):
        message = f"different: one model has {len(run.outputs)} outputs and the other {len(other_run.outputs)}"
        return Comparison(same=False, compared=compared, largest_error=np.inf, message=message)
    largest = pairing.largest_output_error()
    message = f"same: {compared} tensors agree; the outputs differ by at most {largest:.3g}"
    if other_run.ties:
        message += f", but for {other_run.ties} ties that rounded the other way, by one step"
    return Comparison(same=True, compared=compared, largest_error=largest, message=message)


def _described(culprit: Culprit, other: Culprit, compared: int, tolerance: float, scale: Scale | None) -> Comparison:
    headline = f"different: first at {_title(culprit)}"
    if _title(other) != _title(culprit):
        headline += f", against {_title(other)}"

    error = largest_error(culprit.array, other.array)
    if aligned(culprit.array, other.array) is None:
        where = None
        extent = f"shape {describe(culprit.array.shape)} against {describe(other.array.shape)}"
    else:
        wrong = wrong_elements(culprit.array, other.array, tolerance)
        where = _where(wrong)
        in_steps = f" ({error / scale.step:.3g} steps)" if scale and kind_of(culprit.array.dtype) == "f" else ""
        extent = f"error up to {error:.3g}{in_steps} in values up to {magnitude(culprit.array):.3g}"
        extent += f", {_PLACES[where]} ({wrong.sum()} of {wrong.size})"

    changes: tuple[str, ...] = ()
    if culprit.layer and other.layer:
        changes = _changes(culprit.layer.main, other.layer.main)
    return Comparison(
        same=False,
        compared=compared,
        largest_error=error,
        layer=_name(culprit),
        other_layer=_name(other),
        where=where,
        attributes=changes,
        message="\n  ".join(map(printable, (headline, extent, *changes))),
    )


def _title(culprit: Culprit) -> str:
    return str(culprit.layer.origin) if culprit.layer else f"output {quoted(culprit.value.name)}"


def _name(culprit: Culprit) -> str:
    return culprit.layer.origin.name if culprit.layer else culprit.value.name


def _where(wrong: Array) -> str:
    if wrong.ndim >= 3:
        # The spatial axes in either layout, as a tensor does not say which it has.
        channels_first = range(2, wrong.ndim)
        channels_last = range(1, wrong.ndim - 1)
        if _is_at_border(wrong, channels_first) or _is_at_border(wrong, channels_last):
            return "border"
    return "everywhere" if wrong.mean() > _LEAST_WRONG_EVERYWHERE else "scattered"


def _is_at_border(wrong: Array, spatial_axes: range) -> bool:
    """Whether the middle is right, and the edges of some axis are more often wrong than the whole."""
    middle = [slice(None)] * wrong.ndim
    worst_edges = 0.0
    for axis in spatial_axes:
        size = wrong.shape[axis]
        if margin := _margin(size):
            middle[axis] = slice(margin, size - margin)
            worst_edges = max(worst_edges, wrong.take([0, -1], axis).mean())
    if wrong[tuple(middle)].any():
        return False
    return bool(worst_edges > max(wrong.mean(), _LEAST_WRONG_AT_BORDER))


def _margin(size: int) -> int:
    """How many cells at each end count as border: a third, or fewer where that would leave no middle."""
    return max(min(ceil_div(size, 3), (size - 1) // 2), 0)


def _changes(node: Node, other: Node) -> tuple[str, ...]:
    if node.op.mnemonic != other.op.mnemonic:
        return (f"{node.op.mnemonic} against {other.op.mnemonic}",)
    return (*_changed_attributes(node.op, other.op), *_changed_constants(node, other))


def _changed_attributes(op: Op, other: Op) -> Iterator[str]:
    ours, theirs = dict(attributes(op)), dict(attributes(other))
    for name in ours | theirs:
        # Equal filled pads mean the same, whatever each format calls them.
        if name == "padding" or isinstance(ours.get(name), Graph):
            continue
        if ours.get(name) != theirs.get(name):
            yield f"{name} {_spelt(ours.get(name))} against {_spelt(theirs.get(name))}"


def _changed_constants(node: Node, other: Node) -> Iterator[str]:
    has_parameters = isinstance(node.op, ops.Conv | ops.ConvTranspose | ops.MatMul)
    roles = _PARAMETER_ROLES if has_parameters else {}
    operands = zip(node.inputs, other.inputs, strict=False)
    for index, (ours, theirs) in enumerate(operands):
        if ours.data is None or theirs.data is None:
            continue
        error = largest_error(ours.data, theirs.data)
        if error <= _CONSTANT_TOLERANCE * magnitude(ours.data):
            continue
        role = roles.get(index, f"operand {index}")
        if index in roles or ours.data.size > _MOST_LISTED:
            yield f"{role}: values differ by up to {error:.3g}"
        else:
            yield f"{role} {ours.data.tolist()} against {theirs.data.tolist()}"


def _spelt(attribute: Any) -> str:
    match attribute:
        case None:
            return "the default"
        case (tuple(), *_):
            # Pads: one pair stands for all if they are equal, and the list's brackets are left off.
            pairs = attribute[:1] if len(set(attribute)) == 1 else attribute
            return format_attribute(pairs)[1:-1]
    return format_attribute(attribute)
