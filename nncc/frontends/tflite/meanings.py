"""When a tensor's scale makes real numbers of it. A kernel that does not read the scale sees the stored integers."""

from dataclasses import replace

import tflite

from nncc.frontends.tflite.quantization import is_quantized
from nncc.frontends.tflite.reader import Operator
from nncc.frontends.tflite.tensors import Quantization, Tensor
from nncc.ir.types import kind_of

_WIDEST_ACTIVATION = 2
"""Bytes. Wider integers are sizes or plain numbers, unless they are a bias."""
_FIRST_BIAS = 2

_AT_ANY_WIDTH = {"QUANTIZE", "DEQUANTIZE"}
_UNSCALED = (
    "CAST BITCAST IF WHILE STABLEHLO_COMPOSITE DENSIFY ZEROS_LIKE SHAPE RANK SCATTER_ND MATRIX_DIAG MATRIX_SET_DIAG"
    " SPARSE_TO_DENSE ONE_HOT DILATE WHERE"
).split()
_WEIGHTED = (
    "CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV FULLY_CONNECTED EMBEDDING_LOOKUP SVDF LSTM RNN"
    " UNIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_LSTM UNIDIRECTIONAL_SEQUENCE_RNN BIDIRECTIONAL_SEQUENCE_RNN"
).split()
_COPYING_THE_FIRST = (
    "RESHAPE SQUEEZE EXPAND_DIMS TRANSPOSE SLICE STRIDED_SLICE GATHER GATHER_ND TILE BROADCAST_TO SPLIT_V UNPACK"
    " REVERSE_V2 REVERSE_SEQUENCE DEPTH_TO_SPACE SPACE_TO_DEPTH BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND MIRROR_PAD"
    " RESIZE_NEAREST_NEIGHBOR RESIZE_BILINEAR MAX_POOL_2D REDUCE_MAX REDUCE_MIN TOPK_V2 UNIQUE"
).split()
_COPIED_INPUTS = {
    **dict.fromkeys(_COPYING_THE_FIRST, slice(0, 1)),
    **dict.fromkeys(["SPLIT", "FILL", "EMBEDDING_LOOKUP", "SELECT", "SELECT_V2"], slice(1, None)),
    **dict.fromkeys(["MAXIMUM", "MINIMUM", "DYNAMIC_UPDATE_SLICE"], slice(0, 2)),
    **dict.fromkeys(["PAD", "PADV2"], slice(0, None, 2)),
    "PACK": slice(None),
}
"""The inputs whose integers reach the first output as they are, and so in effect have its scale."""


def as_its_kernel_sees_it(operator: Operator) -> Operator:
    """The operator, with only those scales on its tensors that count."""
    outputs = [_seen(operator, tensor, is_bias=False) for tensor in operator.outputs]
    inputs = [
        tensor and _seen(operator, tensor, is_bias=index >= _FIRST_BIAS and operator.kind in _WEIGHTED)
        for index, tensor in enumerate(operator.inputs)
    ]
    if operator.kind in _COPIED_INPUTS and kind_of(outputs[0].dtype) == "i":
        found = outputs[0].quantization
        scale = found if found and found.scales.size == 1 and found.scales.all() else None
        copied = _COPIED_INPUTS[operator.kind]
        inputs[copied] = [tensor and _rescaled(tensor, outputs[0], scale) for tensor in inputs[copied]]
        outputs = [_rescaled(tensor, outputs[0], scale) for tensor in outputs]
    elif operator.kind in _WEIGHTED and kind_of(outputs[0].dtype) == "f":
        inputs = [tensor and _as_hybrid_weights(tensor) for tensor in inputs]
    return replace(operator, inputs=inputs, outputs=outputs)


def _seen(operator: Operator, tensor: Tensor, *, is_bias: bool) -> Tensor:
    if not is_quantized(tensor):
        return tensor
    may_be_real = tensor.dtype.itemsize <= _WIDEST_ACTIVATION or is_bias or operator.kind in _AT_ANY_WIDTH
    return tensor if may_be_real and operator.kind not in _UNSCALED else replace(tensor, quantization=None)


def _rescaled(tensor: Tensor, like: Tensor, scale: Quantization | None) -> Tensor:
    return replace(tensor, quantization=scale) if tensor.dtype == like.dtype else tensor


def _as_hybrid_weights(tensor: Tensor) -> Tensor:
    """The converter of TensorFlow 1.12 typed the signed bytes of a float layer as uint8."""
    return tensor.as_signed() if tensor.quantization and tensor.type_code == tflite.TensorType.UINT8 else tensor
