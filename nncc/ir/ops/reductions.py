"""Ops that combine the elements along some axes."""

import enum
from dataclasses import dataclass

import numpy as np

from nncc.errors import ShapeError
from nncc.ir.broadcasting import broadcast_shapes
from nncc.ir.dims import UNKNOWN, Dim, describe, equal
from nncc.ir.guards import require
from nncc.ir.op import Op
from nncc.ir.types import Array, TensorType, common_dtype, normalize_axes


class Reduction(enum.Enum):
    SUM = "sum"
    MEAN = "mean"
    PRODUCT = "product"
    MAX = "max"
    MIN = "min"


@dataclass(frozen=True)
class Reduce(Op):
    """Reduces the listed axes; all of them if the operand is left out, and none if it is empty."""

    kind: Reduction
    keep_axes: bool = False
    size_operands = (1,)

    def infer(self, x: TensorType, axes: TensorType | None = None) -> TensorType:
        x.require("fib" if self.kind in (Reduction.MAX, Reduction.MIN) else "fi")
        if x.shape is None:
            return x.with_shape(() if axes is None and not self.keep_axes else None)
        listed = range(len(x.shape)) if axes is None else axes.numbers("the axes")
        if listed is None:
            return x.with_rank(x.rank if self.keep_axes else None)
        reduced = normalize_axes(listed, len(x.shape))
        if self.keep_axes:
            return x.with_shape(1 if axis in reduced else dim for axis, dim in enumerate(x.shape))
        return x.with_shape(dim for axis, dim in enumerate(x.shape) if axis not in reduced)


@dataclass(frozen=True)
class MatMul(Op):
    """NumPy's matmul: leading axes broadcast, and a vector counts as one row on the left or one column on the right."""

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        dtype = common_dtype(a, b)
        a.require("fi")
        if a.shape is None or b.shape is None:
            return TensorType(dtype, None)

        def problem() -> str:
            return f"cannot multiply matrices of shapes {describe(a.shape)} and {describe(b.shape)}"

        require(bool(a.shape and b.shape), problem)
        is_vector = len(b.shape) == 1
        depth = b.shape[0 if is_vector else -2]
        require(equal(a.shape[-1], depth), problem)
        batch = broadcast_shapes(a.shape[:-2], b.shape[:-2]) or ()
        rows = a.shape[-2:-1]
        columns = () if is_vector else b.shape[-1:]
        return TensorType(dtype, batch + rows + columns)


@dataclass(frozen=True)
class Softmax(Op):
    """Normalises over all the listed axes together. With `log`, gives the logarithm of that."""

    axes: tuple[int, ...]
    log: bool = False

    def infer(self, x: TensorType) -> TensorType:
        x.require("f")
        if x.rank is not None:
            normalize_axes(self.axes, x.rank)
        return x.with_shape(x.shape)


@dataclass(frozen=True)
class BatchNorm(Op):
    """`(x - mean) / sqrt(variance + epsilon) * gain + shift`, with one of each parameter per index of axis 1."""

    epsilon: float

    def infer(
        self, x: TensorType, gain: TensorType, shift: TensorType, mean: TensorType, variance: TensorType
    ) -> TensorType:
        channels = _channels(x)
        parameters = {"gain": gain, "shift": shift, "mean": mean, "variance": variance}
        for role, parameter in parameters.items():
            _require_one_per_channel(role, parameter, channels)
        return TensorType(common_dtype(x, gain, shift, mean, variance), x.shape)

    def as_affine(self, gain: Array, shift: Array, mean: Array, variance: Array) -> tuple[Array, Array]:
        """The float64 scale and shift per channel that do the same."""
        with np.errstate(all="ignore"):
            scale = gain / np.sqrt(variance.astype(np.float64) + self.epsilon)
            return scale, shift - mean * scale


@dataclass(frozen=True)
class Lrn(Op):
    """`x * (bias + alpha / size * sum of x² over size channels) ** -beta`. An even window reaches further forward."""

    size: int
    alpha: float
    beta: float
    bias: float

    def infer(self, x: TensorType) -> TensorType:
        _channels(x)
        if self.size < 1:
            raise ShapeError(f"size {self.size} must be at least 1")
        return x.with_shape(x.shape)


def _channels(x: TensorType) -> Dim:
    x.require("f")
    if x.shape is not None and len(x.shape) < 2:
        raise ShapeError(f"the input needs a batch and a channel axis, but its shape is {describe(x.shape)}")
    return UNKNOWN if x.shape is None else x.shape[1]


def _require_one_per_channel(role: str, parameter: TensorType, channels: Dim) -> None:
    (count,) = parameter.shape_of_rank(1, f"the {role}")
    require(equal(count, channels), lambda: f"the {role} has {count} values, but the input has {channels} channels")
