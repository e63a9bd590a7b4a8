"""A file's tensors: their types, their contents and their scales."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tflite

from nncc import limits
from nncc.errors import ModelError, UnsupportedError, located, quoted
from nncc.frontends.tflite.accessors import has_newer_fields, listed, names_in, number_in, text, vector
from nncc.frontends.tflite.sparse import densified
from nncc.frontends.wire import damaged
from nncc.interpreter import evaluate
from nncc.ir.dims import ceil_div, describe
from nncc.ir.ops import Unpack
from nncc.ir.types import DTYPES, FLOAT32, INT8, UINT8, Array, DType, TensorType

RESOURCE = tflite.TensorType.RESOURCE
COMPLEX = tflite.TensorType.COMPLEX64
_TYPES = {
    tflite.TensorType.FLOAT32: "f32",
    tflite.TensorType.FLOAT16: "f16",
    tflite.TensorType.INT32: "i32",
    tflite.TensorType.UINT8: "u8",
    tflite.TensorType.INT64: "i64",
    tflite.TensorType.BOOL: "bool",
    tflite.TensorType.INT16: "i16",
    COMPLEX: "u64",  # carried as its bits
    tflite.TensorType.INT8: "i8",
    tflite.TensorType.FLOAT64: "f64",
    tflite.TensorType.UINT64: "u64",
    tflite.TensorType.UINT32: "u32",
    tflite.TensorType.UINT16: "u16",
    tflite.TensorType.BFLOAT16: "bf16",
}
TYPE_CODES = {DTYPES[name]: code for code, name in _TYPES.items() if code != COMPLEX}

# The `tflite` package lags LiteRT's schema, from which these numbers are.
_INT2, _UINT4 = 19, 20
BLOCKWISE = 2
_BLOCKWISE_FIELDS = 3  # the tensors of the scales and of the zero points, and the block's size
NO_TENSOR = -1

_PACKED = {tflite.TensorType.INT4: Unpack(4, INT8), _INT2: Unpack(2, INT8), _UINT4: Unpack(4, UINT8)}
"""Weights of these types are widened to bytes when they are read."""


@dataclass(frozen=True, eq=False)
class Quantization:
    """real = scale * (q - zero), with one pair for the tensor, for each index of `axis`, or for each `block` of it."""

    scales: Array
    zeros: Array
    axis: int
    block: int = 0


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    type_code: int
    shape: tuple[int, ...]
    """With -1 for a free size."""
    data: Array | None
    quantization: Quantization | None
    is_variable: bool
    refusal: str = ""
    """Why no operator may use it."""

    @property
    def dtype(self) -> DType:
        return dtype_of(self.type_code) if self.data is None else self.data.dtype

    def as_signed(self) -> "Tensor":
        """The same bytes as int8, with zero points of 0."""
        found = self.quantization and replace(self.quantization, zeros=np.zeros_like(self.quantization.zeros))
        data = None if self.data is None else self.data.view(INT8)
        return replace(self, type_code=tflite.TensorType.INT8, data=data, quantization=found)


def dtype_of(code: int) -> DType:
    if code not in _TYPES:
        raise UnsupportedError(f"the element type {names_in(tflite.TensorType).get(code, code)} is not supported")
    return DTYPES[_TYPES[code]]


def read_tensors(tables: list[Any], model: Any, data: memoryview) -> dict[int, Tensor]:
    """In a dict, a negative index is an error too."""
    tensors = {index: _tensor(table, model, data) for index, table in enumerate(tables)}
    for index, table in enumerate(tables):
        parameters = table.Quantization()
        if parameters is not None and parameters.DetailsType():
            tensors[index] = _with_details(tensors[index], parameters, tensors)
    return tensors


def _tensor(tensor: Any, model: Any, data: memoryview) -> Tensor:
    name = text(tensor.Name())
    shape = tuple(listed(tensor.ShapeAsNumpy()))
    code = tensor.Type()
    array = None
    with located(f"tensor {quoted(name)}"):
        limits.RANK.check(len(shape), "it")
        raw = _buffer(model, tensor.Buffer(), data)
        if code in _TYPES and (len(raw) > 0 or 0 in shape):
            array = _array(raw, _checked(dtype_of(code), shape), tensor.Sparsity())
        elif code in _PACKED and len(raw) > 0 and tensor.Sparsity() is None:
            array = _unpacked(raw, _PACKED[code], shape)
    # Where the signature has -1, the shape has a placeholder.
    signature = tuple(listed(tensor.ShapeSignatureAsNumpy()))
    parameters = tensor.Quantization()
    is_newer = has_newer_fields(tensor) or (parameters is not None and has_newer_fields(parameters))
    refusal = "lies in another file, or has other fields that are newer than nncc" if is_newer else ""
    return Tensor(name, code, signature or shape, array, _quantization(parameters), bool(tensor.IsVariable()), refusal)


def _buffer(model: Any, index: int, data: memoryview) -> Any:
    if index >= max(model.BuffersLength(), 1):
        raise damaged()
    if index == 0:  # always empty, and not always stored
        return b""
    buffer = model.Buffers(index)
    offset = buffer.Offset()
    if offset > 1:  # the data lies outside the flatbuffer
        return data[offset : offset + buffer.Size()]
    return vector(buffer.DataAsNumpy())


def _checked(dtype: DType, shape: tuple[int, ...]) -> TensorType:
    if min(shape, default=0) < 0:
        raise damaged()
    type = TensorType(dtype, shape)
    type.check_limits("it")
    return type


def _check_length(raw: Any, type: TensorType, nbytes: int) -> None:
    if len(raw) != nbytes:
        raise ModelError(f"its shape {describe(type.shape)} needs {nbytes} bytes, but it holds {len(raw)}")


def _array(raw: Any, type: TensorType, sparsity: Any) -> Array:
    if sparsity is not None:
        return densified(np.frombuffer(raw, type.dtype), type.sizes, sparsity)
    _check_length(raw, type, type.nbytes)
    array = np.frombuffer(raw, type.dtype).reshape(type.sizes)
    return array.view(np.uint8) != 0 if type.dtype == DTYPES["bool"] else array


def _unpacked(raw: Any, unpack: Unpack, shape: tuple[int, ...]) -> Array:
    type = _checked(unpack.to, shape)
    _check_length(raw, type, ceil_div(type.nbytes * unpack.bits, 8))
    (elements,) = evaluate(unpack, [np.frombuffer(raw, UINT8)])
    return np.asarray(elements[: type.nbytes]).reshape(shape)


def _quantization(parameters: Any) -> Quantization | None:
    if parameters is None:
        return None
    scales = vector(parameters.ScaleAsNumpy())
    if not len(scales):
        return None
    stated = vector(parameters.ZeroPointAsNumpy())
    zeros = np.broadcast_to(stated if len(stated) else 0, scales.shape)
    return Quantization(scales, zeros, parameters.QuantizedDimension())


def _with_details(tensor: Tensor, parameters: Any, tensors: dict[int, Tensor]) -> Tensor:
    """Of the other ways to scale, LiteRT's kernels know only blocks along the rows of a 4-bit matrix."""
    details = parameters.Details()
    if parameters.DetailsType() != BLOCKWISE or has_newer_fields(details, _BLOCKWISE_FIELDS):
        return replace(
            tensor, refusal="has custom scales, or scales for blocks of several axes, which is not supported"
        )
    scales, zeros, block = (number_in(details, field) for field in range(_BLOCKWISE_FIELDS))
    if tensor.type_code != tflite.TensorType.INT4 or len(tensor.shape) != 2 or zeros != NO_TENSOR:
        return replace(tensor, refusal="has block scales, which are supported only for a symmetric 4-bit matrix")
    rows, columns = tensor.shape
    stored = tensors[scales].data
    if stored is None or block < 1 or stored.size * block != rows * columns or columns % block:
        raise ModelError(f"tensor {quoted(tensor.name)} lacks a scale for each block of {block}")
    by_block = stored.astype(FLOAT32).reshape(rows, -1)
    return replace(tensor, quantization=Quantization(by_block, np.zeros(1, np.int64), axis=1, block=block))
