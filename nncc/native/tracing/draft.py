"""The builder that `decompose` writes to, and how a decomposition declines."""

import abc
from collections.abc import Collection, Sequence

import numpy as np

from nncc.ir.builder import Builder
from nncc.ir.dims import Condition, Dim, is_static
from nncc.ir.graph import Value
from nncc.ir.guards import assume
from nncc.ir.op import Op
from nncc.ir.types import INT64, DType, TensorType, exact_array
from nncc.native.target import Target
from nncc.native.tracing.primitives import Numbers, Reshaped, Strided


class NoKernelError(Exception):
    """The node is left to the interpreter."""


def insist(condition: Condition) -> None:
    """For what a kernel needs, and what usually holds."""
    if assume(condition) is not True:
        raise NoKernelError


class Draft(Builder, abc.ABC):
    """An op of the IR that is applied here is decomposed in its turn."""

    target: Target
    delicate: Collection[str]
    """The results whose zeros must be exact."""
    in_bf16: dict[Value, Value]
    """The values that products read rounded."""

    @abc.abstractmethod
    def emit(self, op: Op, operands: Sequence[Value], type: TensorType) -> Value:
        """Adds a node as it is."""

    @abc.abstractmethod
    def counted(self, listed: Value, highest: Dim) -> Dim:
        """The first element of an int64 list, which is known to lie between 0 and `highest`."""

    def numbers(self, entries: Sequence[Dim], shape: tuple[int, ...], dtype: DType = INT64) -> Value:
        entries = tuple(entries)
        if is_static(entries):
            return self.constant(exact_array(entries, dtype).reshape(shape))
        return self.emit(Numbers(entries), [], TensorType(dtype, shape, entries))

    def size(self, size: Dim, dtype: DType = INT64) -> Value:
        """As a scalar."""
        return self.cast(self.numbers([size], ()), dtype)

    def reshaped(self, x: Value, shape: Sequence[Dim]) -> Value:
        sizes = tuple(shape)
        if x.data is not None and is_static(sizes):
            return self.constant(np.reshape(x.data, sizes))
        return x if x.shape == sizes else self.emit(Reshaped(), [x], x.tensor.with_shape(sizes))

    def part(self, x: Value, starts: Sequence[Dim], shape: Sequence[Dim]) -> Value:
        return self.emit(Strided(tuple(starts), (1,) * len(starts)), [x], x.tensor.with_shape(shape))


def shape_of(value: Value) -> tuple[Dim, ...]:
    """Of an operand or a result of a node that has a kernel."""
    assert value.shape is not None
    return value.shape
