"""The tables of the flatbuffer, slot by slot, which the exporter shares."""

from typing import NamedTuple

# A slot is `name:type`, then `=default`. A type is a `struct` code, `str`, `pair` (two inline u32), a table, a
# `[vector]`, or `*` for the table of a union, whose tag is the slot before.
_PADS = "left:I right:I top:I bottom:I"
_CONVOLUTION = f"{_PADS} stride_x:I stride_y:I dilation_x:I=1 dilation_y:I=1 has_bias:B layout:b=1"
_WEIGHTS = "weights:Const biases:Const"


class LayerKind(NamedTuple):
    tag: int
    layer_type: int
    """A second numbering, which loaders ignore."""
    descriptor: str | None = None
    constants: str = ""


LAYER_KINDS = {
    "Activation": LayerKind(1, 9, "function:b a:f b:f"),
    "Addition": LayerKind(2, 0),
    "BatchNormalization": LayerKind(4, 23, "eps:f layout:b", "mean:Const variance:Const beta:Const gamma:Const"),
    "Constant": LayerKind(5, 12, None, "input:Const"),
    "Convolution2d": LayerKind(6, 7, _CONVOLUTION, _WEIGHTS),
    "DepthwiseConvolution2d": LayerKind(7, 8, _CONVOLUTION, _WEIGHTS),
    "FullyConnected": LayerKind(8, 11, "has_bias:B transposed:B constant_weights:B=1", _WEIGHTS),
    "Input": LayerKind(9, 1),
    "Multiplication": LayerKind(10, 2),
    "Output": LayerKind(11, 3),
    "Permute": LayerKind(12, 10, "mappings:[I]"),
    "Pooling2d": LayerKind(
        13, 4, f"kind:b {_PADS} width:I height:I stride_x:I stride_y:I rounding:b excludes_padding:b layout:b"
    ),
    "Reshape": LayerKind(14, 5, "target:[i]"),
    "Softmax": LayerKind(15, 6, "beta:f axis:i=-1"),
    "Division": LayerKind(17, 15),
    "Minimum": LayerKind(18, 16),
    "Maximum": LayerKind(20, 18),
    "Normalization": LayerKind(21, 19, "within:b method:b size:I alpha:f beta:f k:f layout:b=1"),
    "Pad": LayerKind(22, 20, "pads:[I] value:f mode:b"),
    "Floor": LayerKind(24, 22),
    "Subtraction": LayerKind(27, 26),
    "Mean": LayerKind(30, 29, "axes:[I] keep:B"),
    "Quantize": LayerKind(37, 35),
    "Dequantize": LayerKind(38, 36),
    "Concat": LayerKind(41, 39, "axis:I views:I rank:I origins:[Origin]"),
    "Prelu": LayerKind(43, 41),
    "TransposeConvolution2d": LayerKind(44, 42, f"{_PADS} stride_x:I stride_y:I has_bias:B layout:b=1", _WEIGHTS),
    "Slice": LayerKind(49, 48, "begin:[I] size:[I]"),
    "DepthToSpace": LayerKind(50, 49, "block:I layout:b"),
    "StandIn": LayerKind(54, 53),
    "Transpose": LayerKind(56, 55, "mappings:[I]"),
    "ElementwiseBinary": LayerKind(70, 69, "operation:b"),
}
NHWC = 0
NCHW = 1
FLOAT32_CODE = 1
DATA_TYPES = {FLOAT32_CODE: "f32", 2: "u8", 3: "i32", 5: "i16", 6: "u8", 7: "i16", 8: "i8", 9: "i8"}
INT_DATA_TAG = 3
"""Float32 is stored as its bits, under the tag of int32."""
ACTIVATIONS = (
    "sigmoid",
    "tanh",
    "linear",
    "relu",
    "bounded",
    "softplus",
    "leaky",
    "abs",
    "sqrt",
    "square",
    "elu",
    "hard_swish",
)


def _layer_slots(name: str, kind: LayerKind) -> str:
    descriptor = f"descriptor:{name}Descriptor" if kind.descriptor else ""
    return f"base:Base {descriptor} {kind.constants}"


UNIONS = {
    "AnyLayer": {kind.tag: name for name, kind in LAYER_KINDS.items()},
    "Const": {1: "Bytes", 2: "Shorts", INT_DATA_TAG: "Ints", 4: "Longs"},
}
_TABLES = {
    "Graph": "layers:[AnyLayer] input_ids:[i] output_ids:[i] versions:Versions",
    "Versions": "binding_ids:I weights_layout:I constants_as_inputs:I",
    "AnyLayer": "tag:B layer:*",
    "Unknown": "base:Base",
    "Base": "index:I name:str layer_type:I inputs:[InputSlot] outputs:[OutputSlot]",
    "Bindable": "base:Base binding:i",
    "InputSlot": "index:I source:pair",
    "OutputSlot": "index:I info:Info",
    "Info": "shape:[I] data_type:b scale:f=1 zero:i scales:[f] axis:I",
    "Const": "info:Info tag:B data:*",
    "Origin": "corner:[I]",
    "Bytes": "numbers:[b]",
    "Shorts": "numbers:[h]",
    "Ints": "numbers:[i]",
    "Longs": "numbers:[q]",
    **{f"{name}Descriptor": kind.descriptor for name, kind in LAYER_KINDS.items() if kind.descriptor},
    **{name: _layer_slots(name, kind) for name, kind in LAYER_KINDS.items()},
    "Input": "bindable:Bindable",
    "Output": "bindable:Bindable",
}


class Slot(NamedTuple):
    name: str
    type: str
    default: int


def _slot(text: str) -> Slot:
    name, _, rest = text.partition(":")
    type, _, default = rest.partition("=")
    return Slot(name, type, int(default or 0))


TABLES = {name: list(map(_slot, slots.split())) for name, slots in _TABLES.items()}
