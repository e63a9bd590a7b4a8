"""ONNX's types and tensors."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx import SparseTensorProto, TensorProto, TypeProto

from nncc.errors import DamagedError, ModelError, UnsupportedError, quoted
from nncc.files import read_range
from nncc.interpreter import evaluate
from nncc.ir.builder import Builder
from nncc.ir.dims import Dim, ceil_div, describe, named
from nncc.ir.graph import Value
from nncc.ir.input_shapes import free_size
from nncc.ir.ops import Unpack
from nncc.ir.types import DTYPES, SUB_BYTES, UINT8, Array, DType, OptionalType, SequenceType, TensorType, Type, is_half
from nncc.watching import watch

ELEMENT_TYPES: dict[int, DType] = {
    TensorProto.FLOAT: DTYPES["f32"],
    TensorProto.UINT8: DTYPES["u8"],
    TensorProto.INT8: DTYPES["i8"],
    TensorProto.UINT16: DTYPES["u16"],
    TensorProto.INT16: DTYPES["i16"],
    TensorProto.INT32: DTYPES["i32"],
    TensorProto.INT64: DTYPES["i64"],
    TensorProto.BOOL: DTYPES["bool"],
    TensorProto.FLOAT16: DTYPES["f16"],
    TensorProto.DOUBLE: DTYPES["f64"],
    TensorProto.UINT32: DTYPES["u32"],
    TensorProto.UINT64: DTYPES["u64"],
    TensorProto.BFLOAT16: DTYPES["bf16"],
    TensorProto.UINT4: DTYPES["u4"],
    TensorProto.INT4: DTYPES["i4"],
    TensorProto.UINT2: DTYPES["u2"],
    TensorProto.INT2: DTYPES["i2"],
}
ELEMENT_CODES = {dtype: code for code, dtype in ELEMENT_TYPES.items()}

# The field that lists a tensor's numbers if it has no raw bytes. All other types use int32_data.
_LISTS: dict[int, str] = {
    TensorProto.FLOAT: "float_data",
    TensorProto.INT64: "int64_data",
    TensorProto.DOUBLE: "double_data",
    TensorProto.UINT32: "uint64_data",
    TensorProto.UINT64: "uint64_data",
}
_NAMELESS_SIZES = ("", "?", "-1", "0")


def text(field: str | bytes) -> str:
    """Protobuf hands over a string that is not UTF-8 as bytes."""
    return field if isinstance(field, str) else field.decode(errors="surrogateescape")


def dtype_of(code: int) -> DType:
    if code not in ELEMENT_TYPES:
        name = TensorProto.DataType.Name(code) if code in TensorProto.DataType.values() else code
        raise UnsupportedError(f"the element type {name} is not supported")
    return ELEMENT_TYPES[code]


def type_of(proto: TypeProto, name: str, allowed: tuple[str, ...] = ("sequence_type", "optional_type")) -> Type:
    """A container of an `allowed` kind may hold those before it in the list."""
    kind = proto.WhichOneof("value")
    if kind == "tensor_type":
        return _tensor_type(proto.tensor_type, name)
    if kind not in allowed:
        raise UnsupportedError(f"{quoted(name)} has {kind or 'no type'}, which is not supported here")
    allowed_inside = allowed[: allowed.index(kind)]
    element: Any = type_of(getattr(proto, kind).elem_type, name, allowed_inside)
    return SequenceType(element) if kind == "sequence_type" else OptionalType(element)


def _tensor_type(proto: TypeProto.Tensor, name: str) -> TensorType:
    dtype = dtype_of(proto.elem_type)
    if not proto.HasField("shape"):
        return TensorType(dtype, None)
    shape = [_dim(dim, name, axis) for axis, dim in enumerate(proto.shape.dim)]
    return TensorType(dtype, tuple(shape))


def _dim(dim: Any, name: str, axis: int) -> Dim:
    if dim.dim_value > 0:
        return int(dim.dim_value)
    if dim.dim_param in _NAMELESS_SIZES:
        return free_size(name, axis)
    return named(text(dim.dim_param))


class Tensors:
    """Reads the tensors of one model. `held_back` has the raw bytes of its large initializers, by position."""

    def __init__(self, model: Path | None, held_back: dict[int, memoryview]) -> None:
        self._folder = model.parent if model else None
        self._held_back = held_back
        # Download caches link a model and its data into one store, so the model's real folder counts as well.
        self._roots = [model.parent.resolve(), model.resolve().parent] if model else []

    def distinct(self, initializers: Sequence[TensorProto], *, is_main: bool) -> list[tuple[int, TensorProto]]:
        """With their positions. Merging two graphs lists the weights that they share twice."""
        seen: dict[str, list[tuple[int, TensorProto]]] = {}
        for position, tensor in enumerate(initializers):
            held_back = self._held_back if is_main else {}
            alike = seen.setdefault(tensor.name, [])
            if not any(tensor == other and held_back.get(position) == held_back.get(at) for at, other in alike[:1]):
                alike.append((position, tensor))
        return [entry for entries in seen.values() for entry in entries]

    def value(self, b: Builder, tensor: TensorProto, position: int | None) -> Value:
        """An initializer. Weights of under 8 bits stay packed, if each row is whole bytes."""
        type, stored = self._stored(tensor, position)
        if type.dtype in SUB_BYTES and not type.is_small:
            bits, byte = SUB_BYTES[type.dtype]
            *leading, last = type.sizes
            if last * bits % 8 == 0:
                packed = b.constant(stored.reshape(*leading, -1))
                return b.cast(b.apply(Unpack(bits, byte), packed), type.dtype)
        return b.constant(_elements(type, stored))

    def array(self, tensor: TensorProto) -> Array:
        return _elements(*self._stored(tensor, None))

    def _stored(self, tensor: TensorProto, position: int | None) -> tuple[TensorType, Array]:
        """Its type, and its bytes."""
        label = f"tensor {quoted(text(tensor.name))}"
        shape = tuple(tensor.dims)
        type = _checked(TensorType(dtype_of(tensor.data_type), shape), label)
        nbytes = ceil_div(type.nbytes * SUB_BYTES[type.dtype][0], 8) if type.dtype in SUB_BYTES else type.nbytes
        raw: bytes | memoryview
        if tensor.data_location == TensorProto.EXTERNAL:
            raw = self._external(tensor, label, nbytes)
        elif position in self._held_back:
            raw = self._held_back[position]
        else:
            raw = tensor.raw_data or _listed(tensor, type.dtype).tobytes()
        if len(raw) != nbytes:
            raise ModelError(f"{label} of shape {describe(shape)} needs {nbytes} bytes, but holds {len(raw)}")
        return type, np.frombuffer(raw, UINT8)

    def dense(self, sparse: SparseTensorProto) -> Array:
        values = self.array(sparse.values)
        indices = self.array(sparse.indices)
        label = f"sparse tensor {quoted(text(sparse.values.name))}"
        type = _checked(TensorType(values.dtype, tuple(sparse.dims)), label)
        result = np.zeros(type.sizes, type.dtype)
        try:
            if indices.ndim != 1:
                indices = np.ravel_multi_index(tuple(indices.T), type.sizes)
            result.reshape(math.prod(type.sizes))[indices] = values
        except (ValueError, IndexError, TypeError):
            raise ModelError(f"the indices of {label} do not fit its shape {describe(type.shape)}") from None
        return result

    def _external(self, tensor: TensorProto, label: str, length: int) -> memoryview:
        entries = {text(entry.key): text(entry.value) for entry in tensor.external_data}
        location = entries.get("location", "")
        offset = entries.get("offset") or "0"
        stated_length = entries.get("length", str(length))
        stored = f"{label} is stored in {quoted(location)}"
        if self._folder is None:
            raise ModelError(f"{stored}; load the model by its path, so that it is found")
        if "\0" in location or not offset.isdecimal() or stated_length != str(length):
            raise ModelError(f"{label} needs {length} bytes, which its place in {quoted(location)} does not fit")
        watch(self._folder / location)  # a link may come to point elsewhere
        path = Path(os.path.realpath(self._folder / location))
        if not any(path.is_relative_to(folder) for folder in self._roots):
            raise ModelError(f"{stored}, outside the model's folder; move it inside")
        data = read_range(path, int(offset), length)
        if len(data) != length:
            found = f"holds only {len(data):,} of its {length:,} bytes"
            raise DamagedError(f"{stored}, which {found}: that file is cut short; download or copy it again")
        return data


def _elements(type: TensorType, stored: Array) -> Array:
    if type.dtype not in SUB_BYTES:
        return stored.view(type.dtype).reshape(type.sizes)
    (unpacked,) = evaluate(Unpack(*SUB_BYTES[type.dtype]), [stored])
    return np.asarray(unpacked[: type.nbytes], type.dtype).reshape(type.sizes)


def _checked(type: TensorType, label: str) -> TensorType:
    if min(type.sizes, default=0) < 0:
        raise ModelError(f"{label} has a negative size: {describe(type.shape)}")
    type.check_limits(label)
    return type


def _listed(tensor: TensorProto, dtype: DType) -> Array:
    numbers = np.array(getattr(tensor, _LISTS.get(tensor.data_type, "int32_data")))
    # These are listed as their bits.
    if is_half(dtype) or dtype in SUB_BYTES:
        return numbers.astype(f"u{dtype.itemsize}")
    return numbers.astype(dtype)
