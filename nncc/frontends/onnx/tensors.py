"""ONNX's types and tensors."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
from onnx import SparseTensorProto, TensorProto, TypeProto

from nncc.errors import ModelError, UnsupportedError, quoted
from nncc.files import read_range
from nncc.frontends.inputs import free_size
from nncc.ir.dims import Dim, describe, named
from nncc.ir.types import DTYPES, Array, DType, OptionalType, SequenceType, TensorType, Type

_NAMES = {1: "f32", 2: "u8", 3: "i8", 4: "u16", 5: "i16", 6: "i32", 7: "i64", 9: "bool", 10: "f16", 11: "f64"}
ELEMENT_TYPES = {code: DTYPES[name] for code, name in (_NAMES | {12: "u32", 13: "u64", 16: "bf16"}).items()}
ELEMENT_CODES = {dtype: code for code, dtype in ELEMENT_TYPES.items()}
_LISTS = {1: "float_data", 7: "int64_data", 11: "double_data", 12: "uint64_data", 13: "uint64_data"}


def text(field: str | bytes) -> str:
    """Protobuf hands over a string that is not UTF-8 as bytes."""
    return field if isinstance(field, str) else field.decode(errors="surrogateescape")


def dtype_of(code: int) -> DType:
    if code not in ELEMENT_TYPES:
        name = TensorProto.DataType.Name(code) if code in TensorProto.DataType.values() else code
        raise UnsupportedError(f"the element type {name} is not supported")
    return ELEMENT_TYPES[code]


def type_of(proto: TypeProto, name: str, allowed: tuple[str, ...] = ("sequence_type", "optional_type")) -> Type:
    kind = proto.WhichOneof("value")
    if kind == "tensor_type":
        dims = enumerate(proto.tensor_type.shape.dim)
        shape = tuple(_dim(dim, name, axis) for axis, dim in dims) if proto.tensor_type.HasField("shape") else None
        return TensorType(dtype_of(proto.tensor_type.elem_type), shape)
    if kind not in allowed:
        raise UnsupportedError(f"{quoted(name)} has {kind or 'no type'}, which is not supported here")
    element: Any = type_of(getattr(proto, kind).elem_type, name, allowed[: allowed.index(kind)])
    return SequenceType(element) if kind == "sequence_type" else OptionalType(element)


def _dim(dim: Any, name: str, axis: int) -> Dim:
    if dim.dim_value > 0:
        return int(dim.dim_value)
    return free_size(name, axis) if dim.dim_param in ("", "?", "-1", "0") else named(text(dim.dim_param))


class Tensors:
    """Reads the tensors of one model. `held_back` has the raw bytes of its large initializers, by position."""

    def __init__(self, model: Path | None, held_back: dict[int, memoryview]) -> None:
        self._folder, self._held_back = model and model.parent, held_back
        # Download caches link a model and its data into one store, so the model's real folder counts as well.
        self._roots = [model.parent.resolve(), model.resolve().parent] if model else []

    def array(self, tensor: TensorProto, position: int | None = None) -> Array:
        label, shape = f"tensor {quoted(text(tensor.name))}", tuple(tensor.dims)
        type = _checked(TensorType(dtype_of(tensor.data_type), shape), label)
        raw: bytes | memoryview
        if tensor.data_location == TensorProto.EXTERNAL:
            raw = self._external(tensor, label, type.nbytes)
        elif position in self._held_back:
            raw = self._held_back[position]
        else:
            raw = tensor.raw_data or _listed(tensor, type.dtype).tobytes()
        if len(raw) != type.nbytes:
            raise ModelError(f"{label} of shape {describe(shape)} needs {type.nbytes} bytes, but holds {len(raw)}")
        return np.frombuffer(raw, type.dtype).reshape(shape)

    def dense(self, sparse: SparseTensorProto) -> Array:
        values, indices = self.array(sparse.values), self.array(sparse.indices)
        label = f"sparse tensor {quoted(text(sparse.values.name))}"
        type = _checked(TensorType(values.dtype, tuple(sparse.dims)), label)
        result = np.zeros(type.sizes, type.dtype)
        try:
            flat = indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), type.sizes)
            result.reshape(math.prod(type.sizes))[flat] = values
        except (ValueError, IndexError, TypeError):
            raise ModelError(f"the indices of {label} do not fit its shape {describe(type.shape)}") from None
        return result

    def _external(self, tensor: TensorProto, label: str, length: int) -> memoryview:
        entries = {text(entry.key): text(entry.value) for entry in tensor.external_data}
        location, offset = entries.get("location", ""), entries.get("offset") or "0"
        if self._folder is None:
            raise ModelError(
                f"{label} is stored in {quoted(location)}; load the model by its path, so that it is found"
            )
        if "\0" in location or not offset.isdecimal() or entries.get("length", str(length)) != str(length):
            raise ModelError(f"{label} needs {length} bytes, which its place in {quoted(location)} does not fit")
        path = Path(os.path.realpath(self._folder / location))
        if not any(path.is_relative_to(folder) for folder in self._roots):
            raise ModelError(f"{label} is stored in {quoted(location)}, outside the model's folder; move it inside")
        return read_range(path, int(offset), length)


def _checked(type: TensorType, label: str) -> TensorType:
    if min(type.sizes, default=0) < 0:
        raise ModelError(f"{label} has a negative size: {describe(type.shape)}")
    type.check_limits(label)
    return type


def _listed(tensor: TensorProto, dtype: DType) -> Array:
    numbers = np.array(getattr(tensor, _LISTS.get(tensor.data_type, "int32_data")))
    is_bit_pattern = tensor.data_type in (TensorProto.FLOAT16, TensorProto.BFLOAT16)
    return numbers.astype(np.uint16 if is_bit_pattern else dtype)
