"""The rules by which TFLite's own Core ML delegate takes or leaves a node, as its source states them."""

from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

from nncc.files import read_range
from nncc.frontends.tflite.quantization import Activation
from nncc.frontends.tflite.reader import File, Operator
from nncc.frontends.tflite.tensors import Tensor
from nncc.frontends.tflite.walk import origin_of
from nncc.ir.graph import Origin
from nncc.ir.types import FLOAT32

_ALWAYS = {"RELU", "RELU6", "RELU_N1_TO_1", "LOGISTIC", "TANH", "HARD_SWISH"}
_NEWEST_VERSIONS = {"DEPTHWISE_CONV_2D": 2, "FULLY_CONNECTED": 6}
_LARGEST_KERNEL = 16384

Rules: TypeAlias = list[tuple[bool, str]]
"""Whether each rule holds, and the reason to give if it does not."""


def delegated_nodes(path: Path) -> Iterator[tuple[Origin, str | None, list[Tensor], list[Tensor]]]:
    """Each node with the reason that the delegate leaves it, if it does, and the tensors that it reads and gives."""
    constants: dict[Tensor | None, Tensor] = {}
    for operator in File(read_range(path)).subgraph(0).operators:
        inputs = [constants.get(tensor, tensor) for tensor in operator.inputs if tensor]
        if operator.kind == "DEQUANTIZE" and _is_float16_constant(inputs[0]):
            constants[operator.outputs[0]] = inputs[0]
        else:
            yield origin_of(operator), _why_left(operator, inputs), inputs, operator.outputs


def _is_float16_constant(tensor: Tensor) -> bool:
    return tensor.data is not None and tensor.dtype.name == "float16"


def _why_left(operator: Operator, inputs: list[Tensor]) -> str | None:
    others = list(inputs)
    x = others.pop(2 if operator.kind == "TRANSPOSE_CONV" else 0)
    if x.dtype != FLOAT32 and x.data is None:
        return f"its input holds {x.dtype}, not float32"
    for holds, reason in _rules(operator, x, others):
        if not holds:
            return reason
    newest = _NEWEST_VERSIONS.get(operator.kind, 1)
    return f"its version {operator.version} is above {newest}" if operator.version > newest else None


def _rules(operator: Operator, x: Tensor, others: list[Tensor]) -> Rules:
    options = operator.options
    activation = options.get("fused_activation_function", Activation.NONE)
    has_no_activation = (activation == Activation.NONE, "it has a fused activation")
    is_constant = all(tensor.data is not None for tensor in others)
    rank = len(x.shape)
    match operator.kind:
        case "PAD" | "PADV2" | "MIRROR_PAD":
            return _pad_rules(operator, others[0])
        case "CONV_2D" | "DEPTHWISE_CONV_2D" | "TRANSPOSE_CONV":
            weights = others[1 if operator.kind == "TRANSPOSE_CONV" else 0]
            return [
                (is_constant, "its weights, bias or output shape are not constant"),
                (max(weights.shape[1:3]) <= _LARGEST_KERNEL, f"its kernel is larger than {_LARGEST_KERNEL}"),
                (activation != Activation.SIGN_BIT, "its activation is SIGN_BIT"),
            ]
        case "AVERAGE_POOL_2D" | "MAX_POOL_2D":
            return [has_no_activation]
        case "FULLY_CONNECTED":
            return [
                (is_constant and others[0].dtype.kind == "f", "its weights and bias are not constant floats"),
                (set(x.shape[:-1]) <= {1}, "its input has an axis above 1 before the last"),
            ]
        case "ADD" | "MUL":
            return [(_broadcasts_simply(x, others[0]), "its inputs broadcast in a way that Core ML's layer cannot")]
        case "CONCATENATION":
            is_last = options.get("axis", 0) in (-1, rank - 1)
            return [(rank in (3, 4) and is_last, "it does not join the last of 3 or 4 axes"), has_no_activation]
        case "MEAN":
            is_taken = rank == 4 and _is_spatial(others[0]) and bool(options.get("keep_dims"))
            return [(is_taken, "it is not over height and width with keep_dims")]
        case "RESHAPE":
            new_rank = len(operator.outputs[0].shape)
            return [(is_constant and new_rank in (3, 4), "its shape is not a constant of 3 or 4 axes")]
        case "RESIZE_BILINEAR":
            return [(is_constant, "its size is not constant")]
        case "SOFTMAX":
            return [(options.get("beta") == 1, "its beta is not 1")]
    return [(operator.kind in _ALWAYS, "the delegate has no such operator")]


def _pad_rules(operator: Operator, paddings: Tensor) -> Rules:
    pads = paddings.data
    return [
        (not operator.options.get("mode"), "it is a SYMMETRIC mirror pad, and only REFLECT is taken"),
        (pads is not None, "its paddings are not constant"),
        (pads is not None and pads.shape == (4, 2), "its paddings are not shaped [4, 2]"),
        (pads is not None and not pads[[0, -1]].any(), "it pads the batch or the channels"),
    ]


def _is_spatial(axes: Tensor) -> bool:
    return axes.data is not None and all(axis % 4 in (1, 2) for axis in axes.data.flat)


def _broadcasts_simply(a: Tensor, b: Tensor) -> bool:
    if max(len(a.shape), len(b.shape)) > 4:
        return False
    if any(tensor.data is not None and tensor.data.size == 1 for tensor in (a, b)):
        return True
    a_batch, *a_plane, a_channels = _with_four_axes(a)
    b_batch, *b_plane, b_channels = _with_four_axes(b)
    planes_fit = a_plane == b_plane or [1, 1] in (a_plane, b_plane)
    channels_fit = a_channels == b_channels or 1 in (a_channels, b_channels)
    return a_batch == b_batch and planes_fit and channels_fit


def _with_four_axes(tensor: Tensor) -> tuple[int, ...]:
    return (1,) * (4 - len(tensor.shape)) + tensor.shape
