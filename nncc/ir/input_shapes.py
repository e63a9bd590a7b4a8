"""The sizes of a model's inputs: the `input_shapes` option that overrides them, and the names of the free ones."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from nncc.errors import InputError, quoted, suggestion
from nncc.ir.dims import UNKNOWN, Dim, Symbol, describe, exactly, named, usually
from nncc.ir.graph import Value
from nncc.ir.guards import TYPICAL_SIZE
from nncc.ir.types import TensorType, Type, with_usual_sizes

InputShapes: TypeAlias = Mapping[str, Sequence[int | str | None]]
"""Sizes by input name; "" stands for the only input. A name or None in place of a size leaves it free."""


def override_shapes(declared: Mapping[str, Type], input_shapes: InputShapes | None) -> dict[str, Type]:
    types = dict(declared)
    if input_shapes is not None and not isinstance(input_shapes, Mapping):
        raise InputError(f"input_shapes must map each input's name to its sizes, but is {input_shapes!r}")
    for key, sizes in (input_shapes or {}).items():
        name = _input_named(str(key), list(declared))
        types[name] = _resized(name, declared[name], sizes)
    free = FreeSizes()
    return {name: free.declare(name, type) for name, type in types.items()}


class FreeSizes:
    """Makes each name stand for one axis of one input: the first that has it.

    Files often give one name to sizes that differ in use, so any other axis only usually has that size.
    """

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def declare(self, input_name: str, type: Type) -> Type:
        if not isinstance(type, TensorType):
            return with_usual_sizes(type)  # the items of a sequence may differ
        if type.shape is None:
            return type
        sizes = enumerate(type.shape)
        return type.with_shape(self._claimed(size, input_name, axis) for axis, size in sizes)

    def _claimed(self, size: Dim, input_name: str, axis: int) -> Dim:
        if isinstance(size, int):
            return size
        if size is UNKNOWN:
            size = free_size(input_name, axis)
        if size.name is None or size.name in self._taken:
            return usually(size)
        self._taken.add(size.name)
        return exactly(size)


def free_size(input_name: str, axis: int) -> Symbol:
    """A name for a size that is left free without one."""
    return named(f"{input_name}_{axis}")


def typical_sizes(inputs: Sequence[Value]) -> dict[str, int]:
    """For each free size of the inputs, in order: 1 if it is a batch size, and else a middling one."""
    shapes = [value.shape for value in inputs if value.shape]
    leading = [shape[0] for shape in shapes if len(shape) > 1]
    batches = {size.name for size in leading if isinstance(size, Symbol)}
    free = [size for shape in shapes for size in shape if isinstance(size, Symbol)]
    names = (name for size in free for name in sorted(size.names))
    return {name: 1 if name in batches else TYPICAL_SIZE for name in names}


def _input_named(key: str, names: list[str]) -> str:
    listed = ", ".join(map(quoted, names)) or "none"
    if key in names:
        return key
    if key:
        raise InputError(f"there is no input {quoted(key)}; the model's inputs are {listed}{suggestion(key, names)}")
    if len(names) != 1:
        raise InputError(f"the model's inputs are {listed}; say which one the shape is for, as in NAME=1,3,224,224")
    return names[0]


def _resized(name: str, declared: Type, sizes: Any) -> TensorType:
    if not isinstance(declared, TensorType):
        raise InputError(f"input {quoted(name)} is a sequence or an optional, so it cannot be given a shape")
    try:
        if isinstance(sizes, str):
            raise TypeError
        shape = tuple(map(_size, sizes))
    except (TypeError, ValueError):
        raise InputError(
            f"the shape given for input {quoted(name)} must be a list of whole numbers, each at least 1, not {sizes!r}"
        ) from None
    if declared.shape is not None and len(shape) != len(declared.shape):
        raise InputError(
            f"input {quoted(name)} has {len(declared.shape)} axes ({describe(declared.shape)}),"
            f" but the shape given for it has {len(shape)} ({describe(shape)})"
        )
    return declared.with_shape(shape)


def _size(given: Any) -> Dim:
    if given is None or given is UNKNOWN:
        return UNKNOWN
    if isinstance(given, Symbol):
        return given
    if isinstance(given, str) and given.isidentifier():
        return named(given)
    if operator.index(given) < 1:
        raise ValueError
    return operator.index(given)
