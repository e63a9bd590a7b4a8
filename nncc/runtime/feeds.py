"""Checks the arrays that a caller gives against a model's inputs."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from nncc.errors import InputError, quoted, suggestion
from nncc.ir.dims import describe, has_fixed_sizes
from nncc.ir.graph import Value
from nncc.ir.types import DTYPE_NAMES, Array, DType, OptionalType, SequenceType, TensorType, Type, kind_of


def arrange(inputs: Sequence[Value], feeds: Mapping[str, Any], unread: Collection[str] = ()) -> list[Any]:
    """The feeds in the order and the element types of the inputs. Those that are `unread` may be left out."""
    if not isinstance(feeds, Mapping):
        given = type(feeds).__name__
        raise InputError(f"run takes a dict from input names ({_listed(inputs)}) to arrays, not a {given}")
    names = [value.name for value in inputs]
    for name in feeds:
        if name not in names:
            hint = suggestion(str(name), names)
            raise InputError(f"there is no input {quoted(str(name))}; the inputs are {_listed(inputs)}{hint}")
    blanks = {value.name: _blank(value) for value in inputs if value.name in unread and value.name not in feeds}
    return [_conform(value.name, value.type, feeds.get(value.name, blanks.get(value.name))) for value in inputs]


def _blank(input: Value) -> Array | None:
    if not isinstance(input.type, TensorType):
        return None
    return np.zeros([size if isinstance(size, int) else 1 for size in input.shape or ()], input.dtype)


def _conform(name: str, type: Type, given: Any) -> Array | list[Array] | None:
    if isinstance(type, OptionalType):
        return None if given is None else _conform(name, type.element, given)
    if given is None:
        raise InputError(f"input {quoted(name)} is missing")
    if not isinstance(type, SequenceType):
        return _tensor(name, type, given)
    if not isinstance(given, list | tuple):
        raise InputError(f"input {quoted(name)} is a sequence, so it takes a list of arrays")
    return [_tensor(name, type.element, item) for item in given]


def _tensor(name: str, type: TensorType, given: Any) -> Array:
    try:
        array = np.asarray(given)
    except (ValueError, TypeError) as error:
        raise InputError(f"input {quoted(name)} is not an array: {error}") from None
    if not has_fixed_sizes(array.shape, type.shape):
        raise InputError(_wrong_shape(name, type, array))
    return array if array.dtype == type.dtype else _converted(name, array, type.dtype)


def _wrong_shape(name: str, type: TensorType, array: Array) -> str:
    message = f"input {quoted(name)} must have shape {describe(type.shape)}, but has {describe(array.shape)}"
    if array.ndim == type.rank:
        sizes = ",".join(map(str, array.shape))
        message += f"; to run at that size, give --input-shape {sizes} (input_shapes= in Python)"
    return message


def _converted(name: str, array: Array, dtype: DType) -> Array:
    """Floats may be rounded to another width. Whole numbers must survive exactly."""
    if array.dtype.newbyteorder("=") in DTYPE_NAMES:
        with np.errstate(all="ignore"):
            converted = array.astype(dtype)
        if kind_of(dtype) == "f" or np.array_equal(converted, array):
            return converted
    raise InputError(f"input {quoted(name)} must hold {dtype}, and the given {array.dtype} values do not fit in it")


def _listed(inputs: Sequence[Value]) -> str:
    return ", ".join(quoted(value.name) for value in inputs) or "none"
