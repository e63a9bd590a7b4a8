"""The attributes that describe a sliding window."""

from typing import Any

from nncc.exporters.geometry import crops_and_extensions, exact_pads, is_dilated
from nncc.exporters.onnx.writer import Writer
from nncc.ir import ops
from nncc.ir.dims import is_static
from nncc.ir.graph import Node
from nncc.ir.padding import Padding, Pads, Rounding, Window

_DROPS_EMPTY_WINDOW = 22
"""The opset from which on ONNX's shape inference, like its runtimes, drops a last window that misses the input."""


def is_safe_for_auto_pad(window: Window) -> bool:
    """ONNX Runtime gets auto_pad wrong with a dilation, or a stride longer than the window. Fixed pads need none."""
    geometry = zip(window.strides, window.spans, strict=True)
    return window.fixed_pads is not None or (not is_dilated(window) and all(step <= span for step, span in geometry))


def window_attributes(w: Writer, window: Window) -> dict[str, Any]:
    attributes = _kernel_attributes(window)
    pads = window.fixed_pads
    if pads is None:
        auto_pad = "SAME_UPPER" if window.padding is Padding.SAME else "SAME_LOWER"
        return attributes | {"auto_pad": auto_pad}
    _check_last_window(w, window)
    if window.rounding is not Rounding.FLOOR:
        w.require_opset(_DROPS_EMPTY_WINDOW)
        attributes["ceil_mode"] = 1
    return attributes | {"pads": _listed(pads)}


def rounded_down_attributes(w: Writer, window: Window, node: Node) -> dict[str, Any]:
    """Where the node's sizes are known, rounding up becomes a longer last pad."""
    source = node.inputs[0].shape
    result = node.output.shape
    if not is_static(source) or not is_static(result):
        return window_attributes(w, window)
    _check_last_window(w, window)
    pads = exact_pads(window, source[2:], result[2:])
    return _kernel_attributes(window) | {"pads": _listed(pads)}


def transposed_attributes(w: Writer, op: ops.ConvTranspose) -> dict[str, Any]:
    attributes = window_attributes(w, op.window)
    if op.window.fixed_pads is None:
        return attributes | {"output_shape": op.output_shape, "output_padding": op.output_padding}
    crops, extensions = crops_and_extensions(op)
    return attributes | {"pads": _listed(crops), "output_padding": extensions}


def _kernel_attributes(window: Window) -> dict[str, Any]:
    # ONNX Runtime hands an average's dilations on to its own quantised pool, which refuses even ones.
    dilations = window.dilations if is_dilated(window) else None
    return {"kernel_shape": window.kernel, "strides": window.strides, "dilations": dilations}


def _listed(pads: Pads) -> list[int]:
    befores, afters = zip(*pads, strict=True)
    return [*befores, *afters]


def _check_last_window(w: Writer, window: Window) -> None:
    if window.rounding is not Rounding.CEIL_ALWAYS:
        return
    geometry = zip(window.filled_pads, window.strides, window.spans, strict=True)
    if any(stride + after > span for (_, after), stride, span in geometry):
        w.refuse("its last window may miss the input, which ONNX can say only for fixed sizes; use --input-shape")
