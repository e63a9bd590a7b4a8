"""Fits a step, which is written as opset 19 has it, to an older opset."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import onnx

from nncc.ir.graph import Value
from nncc.ir.ops import END

if TYPE_CHECKING:
    from nncc.exporters.onnx.writer import Operand, Writer

_SHAPE_HAS_BOUNDS = 15
_AXES_ARE_OPERANDS = 18
_IDLE_ATTRIBUTES = {
    "antialias": False,
    "keep_aspect_ratio_policy": "stretch",
    "reduction": "none",
    "coordinate_transformation_mode": "output_half_pixel",
}
"""The values at which these do what operators did before they had them."""
_FIRST_OPSETS_OF_VALUES = {"wrap": 19, "half_pixel_symmetric": 19, "max": 18, "min": 18}


class Step(NamedTuple):
    kind: str
    operands: tuple[Operand, ...]
    attributes: dict[str, Any]


def fitted(w: Writer, step: Step, opset: int) -> Step:
    """Refuses what that opset cannot say."""
    kind, operands, attributes = _restated(w, step, opset)
    if not onnx.defs.has(kind, opset):
        w.refuse(f"opset {opset} has no {kind}; ask for a later one, or for none")
        return step
    schema = onnx.defs.get_schema(kind, opset)
    known = {name: value for name, value in attributes.items() if name in schema.attributes and value is not None}
    lacking = [name for name, value in attributes.items() if name not in known and not _is_idle(name, value)]
    lacking += [name for name, value in known.items() if kind != "RoiAlign" and _is_newer(value, opset)]
    if len(operands) > schema.max_input:
        lacking.append("computed axes")
    if lacking:
        w.refuse(f"{kind} of opset {opset} cannot have its {', '.join(lacking)}; ask for a later one, or for none")
    return Step(kind, operands, known)


def _restated(w: Writer, step: Step, opset: int) -> Step:
    kind, operands, attributes = step
    if kind == "Shape" and opset < _SHAPE_HAS_BOUNDS and attributes:
        start, end = attributes.get("start") or 0, attributes.get("end")
        return Step(
            "Slice", (w.add("Shape", *operands), np.array([start]), np.array([END if end is None else end])), {}
        )
    if kind.startswith("Reduce") and kind != "ReduceSum" and opset < _AXES_ARE_OPERANDS and len(operands) == 2:
        x, listed = operands
        axes = listed.data if isinstance(listed, Value) else listed
        if isinstance(axes, np.ndarray):
            stated = {"axes": axes.tolist(), "keepdims": attributes.get("keepdims")}
            return Step(kind, (x,), stated) if axes.size else Step("Identity", (x,), {})
    return step


def _is_idle(name: str, value: Any) -> bool:
    if name == "dilations":
        return value is None or set(value) == {1}
    # Without allowzero, a size of 0 copies the input's, which tells only on empty tensors.
    return value is None or name in ("allowzero", "noop_with_empty_axes") or value == _IDLE_ATTRIBUTES.get(name)


def _is_newer(value: Any, opset: int) -> bool:
    return isinstance(value, str) and _FIRST_OPSETS_OF_VALUES.get(value, 0) > opset
