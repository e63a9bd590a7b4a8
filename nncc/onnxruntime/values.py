"""`OrtValue`: on a CPU, a NumPy array under another name."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias

import numpy as np

from nncc.errors import quoted
from nncc.onnxruntime import errors
from nncc.onnxruntime.ends import type_name

if TYPE_CHECKING:
    import numpy.typing as npt

ElementType: TypeAlias = "int | npt.DTypeLike"
"""ONNX's number for a type, or NumPy's type."""


def require_cpu(device_type: str) -> None:
    if device_type != "cpu":
        raise errors.WrongUse(f'nncc has no device {quoted(str(device_type))}; use "cpu"')


def dtype_of(element_type: ElementType) -> np.dtype[Any]:
    if not isinstance(element_type, int):
        return np.dtype(element_type)
    from nncc.frontends.onnx import tensors  # which imports onnx, as a caller with such a number has

    return tensors.dtype_of(element_type)


def array_at(address: int, shape: Sequence[int], element_type: ElementType) -> npt.NDArray[Any]:
    """A view of the caller's memory, which the caller keeps alive."""
    dtype = dtype_of(element_type)
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes and not address:
        raise errors.WrongUse(f"a buffer of shape {list(shape)} has the address 0")
    return np.ndarray(shape, dtype, memoryview((ctypes.c_char * nbytes).from_address(address)))


def overwrite(target: npt.NDArray[Any], source: npt.NDArray[Any]) -> None:
    if (target.shape, target.dtype) != (source.shape, source.dtype):
        raise errors.WrongUse(f"{source.dtype} {list(source.shape)} does not fit {target.dtype} {list(target.shape)}")
    np.copyto(target, source)


class OrtDevice(NamedTuple):
    number: int

    @classmethod
    def make(cls, ort_device_name: str, device_id: int, vendor_id: int = -1) -> Self:
        require_cpu(ort_device_name)
        return cls(device_id)

    def device_id(self) -> int:
        return self.number

    def device_type(self) -> int:
        return 0


class OrtValue:
    def __init__(self, held: Any) -> None:
        self.held = held
        """An array, a list of arrays for a sequence, or None for an empty optional."""

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: npt.NDArray[Any], /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> Self:
        """Shares the array's memory, if that is contiguous."""
        require_cpu(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: npt.NDArray[Any], /, onnx_element_type: int) -> Self:
        dtype = dtype_of(onnx_element_type)
        if dtype.itemsize != data.itemsize:
            raise errors.WrongUse(f"the bits of {data.dtype} cannot be read as {dtype}")
        return cls.ortvalue_from_numpy(data.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: ElementType, device_type: str = "cpu", device_id: int = 0
    ) -> Self:
        return cls.ortvalue_from_numpy(np.zeros(shape, dtype_of(element_type)), device_type)

    @classmethod
    def from_dlpack(cls, data: Any, /) -> Self:
        return cls.ortvalue_from_numpy(np.from_dlpack(data))

    def numpy(self) -> npt.NDArray[Any]:
        if not isinstance(self.held, np.ndarray):
            raise errors.WrongUse("this OrtValue holds no tensor")
        return self.held

    def update_inplace(self, data: npt.NDArray[Any] | OrtValue) -> None:
        overwrite(self.numpy(), np.asarray(data))

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_type(self) -> str:
        if self.is_tensor_sequence() and self.held:
            return type_name(self.held[0].dtype, ("sequence",))
        return type_name(self.numpy().dtype)

    def element_type(self) -> int:
        from nncc.frontends.onnx.tensors import ELEMENT_CODES

        return ELEMENT_CODES[self.numpy().dtype]

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return self.held is not None

    def is_tensor(self) -> bool:
        return isinstance(self.held, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self.held, list)

    def is_sparse_tensor(self) -> bool:
        return False

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> npt.NDArray[Any]:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()
