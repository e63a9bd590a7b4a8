"""Copies what nncc needs out of the flatbuffer. Its accessors verify nothing, so all of them are called from `read`."""

import functools
import inspect
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import tflite

from nncc import limits
from nncc.errors import ModelError, UnsupportedError, located, quoted
from nncc.frontends.tflite.accessors import listed, names_in, text, vector
from nncc.frontends.tflite.sparse import densified
from nncc.frontends.wire import damaged
from nncc.ir.dims import describe
from nncc.ir.types import DTYPES, Array, DType, TensorType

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
_BUILTIN_CODE_SLOT = 10
_OFFSET_BYTES = 4
_ABSENT_INPUT = -1


@dataclass(frozen=True, eq=False)
class Quantization:
    """real = scale * (q - zero), with one pair for the tensor or for each index of `axis`."""

    scales: Array
    zeros: Array
    axis: int


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    type_code: int
    shape: tuple[int, ...]
    """With -1 for a free size."""
    data: Array | None
    quantization: Quantization | None
    is_variable: bool

    @property
    def dtype(self) -> DType:
        return dtype_of(self.type_code)


@dataclass(frozen=True, eq=False)
class Operator:
    kind: str
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    options: dict[str, Any]
    custom_options: bytes
    version: int


@dataclass(frozen=True, eq=False)
class File:
    inputs: list[Tensor]
    operators: list[Operator]
    outputs: list[Tensor]


def dtype_of(code: int) -> DType:
    if code not in _TYPES:
        raise UnsupportedError(f"the element type {names_in(tflite.TensorType).get(code, code)} is not supported")
    return DTYPES[_TYPES[code]]


def read(data: memoryview) -> File:
    if bytes(data[4:8]) != b"TFL3":
        raise ModelError("this is not a TFLite file: it lacks the mark TFL3")
    try:
        return _file(data)
    except (struct.error, LookupError, TypeError, ValueError, OverflowError, AttributeError):
        raise damaged() from None


def _file(data: memoryview) -> File:
    model = tflite.Model.GetRootAs(data, 0)
    if not model.SubgraphsLength():
        raise damaged()
    graph = model.Subgraphs(0)
    codes = _items(data, model.OperatorCodes, model.OperatorCodesLength())
    kinds = [(_kind(code), code.Version()) for code in codes]
    # In a dict, a negative index is an error too.
    tensors = {}
    for index, tensor in enumerate(_items(data, graph.Tensors, graph.TensorsLength())):
        tensors[index] = _tensor(tensor, model, data)
    operators = []
    for operator in _items(data, graph.Operators, graph.OperatorsLength()):
        kind, version = kinds[operator.OpcodeIndex()]
        operators.append(_operator(operator, kind, version, tensors))
    inputs = [tensors[index] for index in listed(graph.InputsAsNumpy())]
    outputs = [tensors[index] for index in listed(graph.OutputsAsNumpy())]
    return File(inputs, operators, outputs)


def _operator(operator: Any, kind: str, version: int, tensors: dict[int, Tensor]) -> Operator:
    inputs = listed(operator.InputsAsNumpy())
    return Operator(
        kind=kind,
        inputs=[None if index == _ABSENT_INPUT else tensors[index] for index in inputs],
        outputs=[tensors[index] for index in listed(operator.OutputsAsNumpy())],
        options=_options(operator),
        custom_options=vector(operator.CustomOptionsAsNumpy()).tobytes(),
        version=version,
    )


def _items(data: memoryview, item: Callable[[int], Any], count: int) -> list[Any]:
    if count * _OFFSET_BYTES > len(data):
        raise damaged()
    return list(map(item, range(count)))


def _kind(code: Any) -> str:
    # Writers fill the old field, the new one or both, and the package's accessor misreads the second kind.
    table = code._tab
    new = 0
    if slot := table.Offset(_BUILTIN_CODE_SLOT):
        (new,) = struct.unpack_from("<i", table.Bytes, table.Pos + slot)
    number = max(code.DeprecatedBuiltinCode(), new)
    name = names_in(tflite.BuiltinOperator).get(number, f"builtin {number}")
    return f"CUSTOM {text(code.CustomCode())}" if name == "CUSTOM" else name


def _options(operator: Any) -> dict[str, Any]:
    """Every field of the options table, by its name in the schema."""
    table = operator.BuiltinOptions()
    name = names_in(tflite.BuiltinOptions).get(operator.BuiltinOptionsType(), "NONE")
    if table is None or name == "NONE":
        return {}
    kind = getattr(tflite, name)
    options = kind()
    options.Init(table.Bytes, table.Pos)
    values = {}
    for field, accessor in _accessors(kind).items():
        value = getattr(options, accessor)()
        values[field] = value.tolist() if isinstance(value, np.ndarray) else value
    return values


@functools.cache
def _accessors(options: Any) -> dict[str, str]:
    """For each field of an options class, the method that reads all of it."""
    accessors = {}
    for name, member in vars(options).items():
        if inspect.isfunction(member) and member.__code__.co_argcount == 1:
            camel_case = name.removesuffix("AsNumpy")
            field = re.sub(r"(?<!^)(?=[A-Z])", "_", camel_case).lower()
            accessors[field] = name
    return accessors


def _tensor(tensor: Any, model: Any, data: memoryview) -> Tensor:
    name = text(tensor.Name())
    shape = tuple(listed(tensor.ShapeAsNumpy()))
    code = tensor.Type()
    array = None
    with located(f"tensor {quoted(name)}"):
        limits.RANK.check(len(shape), "it")
        raw = _buffer(model, tensor.Buffer(), data)
        is_constant = len(raw) > 0 or 0 in shape
        if code in _TYPES and is_constant:
            array = _array(raw, TensorType(dtype_of(code), shape), tensor.Sparsity())
    # Where the signature has -1, the shape has a placeholder.
    signature = tuple(listed(tensor.ShapeSignatureAsNumpy()))
    quantization = _quantization(tensor.Quantization())
    return Tensor(name, code, signature or shape, array, quantization, bool(tensor.IsVariable()))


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


def _array(raw: Any, type: TensorType, sparsity: Any) -> Array:
    if min(type.sizes, default=0) < 0:
        raise damaged()
    type.check_limits("it")
    if sparsity is not None:
        return densified(np.frombuffer(raw, type.dtype), type.sizes, sparsity)
    if len(raw) != type.nbytes:
        raise ModelError(f"its shape {describe(type.shape)} needs {type.nbytes} bytes, but it holds {len(raw)}")
    array = np.frombuffer(raw, type.dtype).reshape(type.sizes)
    return array.view(np.uint8) != 0 if type.dtype == DTYPES["bool"] else array


def _quantization(parameters: Any) -> Quantization | None:
    if parameters is None:
        return None
    scales = vector(parameters.ScaleAsNumpy())
    if not len(scales):
        return None
    stated = vector(parameters.ZeroPointAsNumpy())
    zeros = np.broadcast_to(stated if len(stated) else 0, scales.shape)
    return Quantization(scales, zeros, parameters.QuantizedDimension())
