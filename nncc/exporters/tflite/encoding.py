"""A subgraph as a flatbuffer, through the builder functions of the `tflite` package."""

from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
import tflite

from nncc.errors import UnsupportedError
from nncc.exporters.tflite.tables import SIGN_OFFSET, Operator, Scaling, Subgraph, Tensor
from nncc.exporters.tflite.versions import version_of
from nncc.frontends.tflite.tensors import BLOCKWISE, NO_TENSOR, TYPE_CODES
from nncc.ir.names import Names
from nncc.ir.types import UINT8, Array

_SCHEMA_VERSION = 3
_LAST_OLD_CODE = 127
_BUFFER_ALIGNMENT = 16
_MOST_BYTES = 2**31 - 2**24
_OPTIONS = {
    **{
        kind: f"{kind.capitalize()}Options"
        for kind in "ADD SUB MUL DIV CONCATENATION SOFTMAX GATHER CUMSUM GELU".split()
    },
    **dict.fromkeys("SUM MEAN REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL".split(), "ReducerOptions"),
    **dict.fromkeys(["MAX_POOL_2D", "AVERAGE_POOL_2D"], "Pool2DOptions"),
    "ARG_MAX": "ArgMaxOptions",
    "ARG_MIN": "ArgMinOptions",
    "BATCH_MATMUL": "BatchMatMulOptions",
    "CONV_2D": "Conv2DOptions",
    "CONV_3D": "Conv3DOptions",
    "CONV_3D_TRANSPOSE": "Conv3DOptions",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2DOptions",
    "FULLY_CONNECTED": "FullyConnectedOptions",
    "LEAKY_RELU": "LeakyReluOptions",
    "LOCAL_RESPONSE_NORMALIZATION": "LocalResponseNormalizationOptions",
    "MIRROR_PAD": "MirrorPadOptions",
    "RESIZE_BILINEAR": "ResizeBilinearOptions",
    "RESIZE_NEAREST_NEIGHBOR": "ResizeNearestNeighborOptions",
    "STRIDED_SLICE": "StridedSliceOptions",
    "TRANSPOSE_CONV": "TransposeConvOptions",
}


def encoded(graph: Subgraph) -> bytearray:
    nbytes = sum(tensor.data.nbytes for tensor in graph.tensors() if tensor.data is not None)
    if nbytes > _MOST_BYTES:
        raise UnsupportedError("its weights are more than the 2 GiB that a flatbuffer can hold")
    return _Encoder(graph, nbytes).model()


class _Encoder:
    def __init__(self, graph: Subgraph, nbytes: int) -> None:
        self._graph = graph
        self._builder = flatbuffers.Builder(nbytes + nbytes // 64 + 1024)
        self._numbers = {tensor: number for number, tensor in enumerate(graph.tensors())}
        self._buffers = [self._table("Buffer")]  # the first is always empty
        names = Names()
        self._names = {
            tensor: names.fresh(tensor.name)
            for tensor in dict.fromkeys([*graph.inputs, *graph.outputs, *self._numbers])
        }

    def model(self) -> bytearray:
        graph = self._graph
        codes = list(dict.fromkeys((operator.kind, version_of(operator)) for operator in graph.operators))
        main = self._table(
            "SubGraph",
            tensors=self._tables([self._tensor(tensor) for tensor in self._numbers]),
            operators=self._tables([self._operator(operator, codes) for operator in graph.operators]),
            inputs=self._listed(graph.inputs),
            outputs=self._listed(graph.outputs),
            name=self._text("main"),
        )
        ends = {"inputs": self._named(graph.inputs), "outputs": self._named(graph.outputs)}
        root = self._table(
            "Model",
            version=_SCHEMA_VERSION,
            operator_codes=self._tables([self._code(*code) for code in codes]),
            subgraphs=self._tables([main]),
            description=self._text("nncc"),
            buffers=self._tables(self._buffers),
            signature_defs=self._tables(
                [self._table("SignatureDef", signature_key=self._text("serving_default"), **ends)]
            ),
        )
        self._builder.Finish(root, b"TFL3")
        output: bytearray = self._builder.Output()
        return output

    def _code(self, kind: str, version: int) -> int:
        number = getattr(tflite.BuiltinOperator, kind)
        return self._table(
            "OperatorCode", builtin_code=number, deprecated_builtin_code=min(number, _LAST_OLD_CODE), version=version
        )

    def _operator(self, operator: Operator, codes: list[tuple[str, int]]) -> int:
        fields = {"inputs": self._listed(operator.inputs), "outputs": self._listed(operator.outputs)}
        if name := _OPTIONS.get(operator.kind):
            options = {
                key: TYPE_CODES[value] if isinstance(value, np.dtype) else value
                for key, value in operator.options.items()
            }
            fields["builtin_options_type"] = getattr(tflite.BuiltinOptions, name)
            fields["builtin_options"] = self._table(name, **options)
        return self._table("Operator", opcode_index=codes.index((operator.kind, version_of(operator))), **fields)

    def _tensor(self, tensor: Tensor) -> int:
        fields = {"name": self._text(self._names[tensor]), "shape": self._vector(tensor.shape, "<i4")}
        if tensor.free_axes:
            signature = [-1 if axis in tensor.free_axes else size for axis, size in enumerate(tensor.shape)]
            fields["shape_signature"] = self._vector(signature, "<i4")
        if tensor.data is not None:
            fields["buffer"] = len(self._buffers)
            self._buffers.append(self._buffer(_two_to_a_byte(tensor.data) if tensor.has_four_bits else tensor.data))
        if quantization := self._quantization(tensor):
            fields["quantization"] = quantization
        type = tflite.TensorType.INT4 if tensor.has_four_bits else TYPE_CODES[tensor.dtype]
        return self._table("Tensor", type=type, has_rank=True, **fields)

    def _quantization(self, tensor: Tensor) -> int | None:
        if tensor.block_scales:
            return self._table(
                "QuantizationParameters", details_type=BLOCKWISE, details=self._blocks(tensor, tensor.block_scales)
            )
        scaling = tensor.scaling
        if tensor.scale:
            zero = tensor.scale.zero_point + SIGN_OFFSET * (tensor.dtype == UINT8)
            scaling = Scaling(np.array([tensor.scale.step]), np.array([zero]))
        if scaling is None:
            return None
        lists = {"scale": self._vector(scaling.scales, "<f4"), "zero_point": self._vector(scaling.zeros, "<i8")}
        return self._table("QuantizationParameters", quantized_dimension=scaling.axis, **lists)

    def _blocks(self, tensor: Tensor, scales: Tensor) -> int:
        """The package does not know this table yet."""
        fields = self._numbers[scales], NO_TENSOR, tensor.shape[-1] // scales.shape[-1]
        self._builder.StartObject(len(fields))
        for place, number in enumerate(fields):
            self._builder.PrependInt32Slot(place, number, 0)
        return int(self._builder.EndObject())

    def _buffer(self, data: Array) -> int:
        self._builder.Prep(_BUFFER_ALIGNMENT, data.nbytes)
        return self._table("Buffer", data=self._builder.CreateByteVector(data.tobytes()))

    def _named(self, tensors: Sequence[Tensor]) -> int:
        entries = [
            self._table("TensorMap", name=self._text(self._names[each]), tensor_index=self._numbers[each])
            for each in tensors
        ]
        return self._tables(entries)

    def _listed(self, tensors: Sequence[Tensor]) -> int:
        return self._vector([self._numbers[tensor] for tensor in tensors], "<i4")

    def _table(self, kind: str, **fields: Any) -> int:
        getattr(tflite, f"{kind}Start")(self._builder)
        for name, value in fields.items():
            getattr(tflite, f"{kind}Add{name.title().replace('_', '')}")(self._builder, value)
        return int(getattr(tflite, f"{kind}End")(self._builder))

    def _tables(self, offsets: Sequence[int]) -> int:
        self._builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self._builder.PrependUOffsetTRelative(offset)
        return int(self._builder.EndVector())

    def _vector(self, numbers: object, dtype: str) -> int:
        return int(self._builder.CreateNumpyVector(np.array(numbers, dtype)))

    def _text(self, text: str) -> int:
        return int(self._builder.CreateString(text, errors="surrogateescape"))


def _two_to_a_byte(codes: Array) -> Array:
    nibbles = np.pad(codes.ravel(), (0, codes.size % 2)).view(UINT8) & 15
    return np.asarray(nibbles[::2] | nibbles[1::2] << 4)
