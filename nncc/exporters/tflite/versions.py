"""The lowest version of each operator that has what is used of it. Delegates refuse higher ones."""

from nncc.exporters.tflite.tables import Operator
from nncc.ir.types import FLOAT16, INT8, INT64

_ON_INT8 = {
    **dict.fromkeys(
        "RESHAPE QUANTIZE LEAKY_RELU MIRROR_PAD RELU_N1_TO_1 GATHER_ND CAST HARD_SWISH NEG PRELU".split(), 1
    ),
    **dict.fromkeys(["CONV_2D", "DEPTHWISE_CONV_2D", "BROADCAST_TO"], 3),
    "FULLY_CONNECTED": 4,
}
"""All others got int8 with version 2."""
_ON_INT64 = {"ADD": 4, "SUB": 4, "MUL": 5}
_ALWAYS = {"BROADCAST_TO": 2, "TRANSPOSE_CONV": 3}
"""The first has no version 1, and the second is given a bias."""
_WITH_FIVE_AXES = {"TRANSPOSE": 4, "STRIDED_SLICE": 4, "SLICE": 5, "PAD": 4, "PADV2": 4, "SUB": 3}


def version_of(operator: Operator) -> int:
    kind, options = operator.kind, operator.options
    x, *others = operator.inputs
    versions = [_ALWAYS.get(kind, 1)]
    if x.dtype == INT8:
        versions.append(_ON_INT8.get(kind, 2))
    if x.dtype == INT64:
        versions.append(_ON_INT64.get(kind, 1))
    if len(x.shape) > 4:
        versions.append(_WITH_FIVE_AXES.get(kind, 1))
    match kind:
        case "CONV_2D" if others[0].shape[-1] != x.shape[-1]:
            versions.append(6)  # groups
        case "DEPTHWISE_CONV_2D" if options["dilation_h_factor"] * options["dilation_w_factor"] > 1:
            versions.append(2)
        case "RESIZE_BILINEAR" if options.get("half_pixel_centers"):
            versions.append(3)
        case "FULLY_CONNECTED" if others[0].block_scales:
            versions.append(13)
        case "FULLY_CONNECTED" if others[0].scaling and others[0].scaling.scales.size > 1:
            versions.append(12)
        case "DEQUANTIZE" if x.has_four_bits:
            versions.append(6)
        case "DEQUANTIZE" if x.scaling and x.scaling.scales.size > 1:
            versions.append(5)
        case "DEQUANTIZE" if x.dtype == FLOAT16:
            versions.append(3)
    return max(versions)
