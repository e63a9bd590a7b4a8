"""Ops that slide a window over a channels-first tensor: batch, channels, then any number of spatial axes."""

import enum
import operator
from dataclasses import dataclass, replace
from typing import Any, Self

from nncc.errors import ShapeError
from nncc.ir.dims import Dim, Shape, describe, divides, equal
from nncc.ir.guards import require, require_equal
from nncc.ir.op import Op
from nncc.ir.padding import Window
from nncc.ir.types import INT64, TensorType, common_dtype


class Windowed(Op, family=True):
    """Slides its window over its first operand."""

    window: Window

    def filled(self, x: TensorType, *parameters: TensorType) -> Self:
        return self.with_window(self.window.filled(_split(x, self.window)[2]))

    def with_window(self, window: Window) -> Self:
        own: Any = self
        changed: Self = replace(own, window=window)
        return changed


@dataclass(frozen=True)
class Conv(Windowed):
    """Weights are (outputs, inputs / groups, kernel...). Padding holds zeros."""

    window: Window
    groups: int = 1

    def infer(self, x: TensorType, weights: TensorType, bias: TensorType | None = None) -> TensorType:
        batch, channels, sizes = _split(x, self.window)
        outputs, depth = _check_weights(weights, self.window, self.groups)
        _check_channels(channels, depth * self.groups, weights, self.groups)
        _check_bias(bias, outputs)
        x.require("fi")
        return TensorType(common_dtype(x, weights, bias), (batch, outputs, *self.window.output_sizes(sizes)))


@dataclass(frozen=True)
class ConvTranspose(Windowed):
    """Weights are (inputs, outputs / groups, kernel...). Pads crop the output, and a negative last pad extends it."""

    window: Window
    groups: int = 1
    output_padding: tuple[int, ...] | None = None
    output_shape: tuple[int, ...] | None = None
    """The spatial sizes that Same padding crops to."""

    def infer(self, x: TensorType, weights: TensorType, bias: TensorType | None = None) -> TensorType:
        batch, channels, sizes = _split(x, self.window)
        inputs, group_outputs = _check_weights(weights, self.window, self.groups)
        _check_channels(channels, inputs, weights, self.groups)
        _check_bias(bias, group_outputs * self.groups)
        x.require("fi")
        shape = (batch, group_outputs * self.groups, *self._geometry(sizes)[1])
        return TensorType(common_dtype(x, weights, bias), shape)

    def filled(self, x: TensorType, *parameters: TensorType) -> Self:
        window, _ = self._geometry(_split(x, self.window)[2])
        return self.with_window(window)

    def _geometry(self, sizes: Shape) -> tuple[Window, Shape]:
        window, wanted = self.window, self.output_shape
        extra = self.output_padding or (0,) * window.rank
        if len(extra) != window.rank or min(extra) < 0 or any(map(operator.ge, extra, window.strides)):
            raise ShapeError(f"output_padding {list(extra)} must lie from 0 to below strides {list(window.strides)}")
        if wanted is not None and (len(wanted) != window.rank or min(wanted) < 1):
            raise ShapeError(f"output_shape {list(wanted)} must be {window.rank} sizes, without batch and channels")
        if wanted is not None and not window.padding.is_same:
            raise ShapeError("output_shape needs Same padding, which says on which side an odd cell is cropped")
        return window.transposed(sizes, extra, wanted)


class Pooling(enum.Enum):
    MAX = "max"  # of the real cells; the lowest finite number if the window has none
    AVERAGE = "average"  # over the real cells; 0 if the window has none
    AVERAGE_PADDED = "average_padded"  # padding counts as zeros, but the overhang of rounding up does not


@dataclass(frozen=True)
class Pool(Windowed):
    kind: Pooling
    window: Window

    def infer(self, x: TensorType) -> TensorType:
        x.require("fi" if self.kind is Pooling.MAX else "f")
        return x.with_shape(_pooled_shape(x, self.window))


@dataclass(frozen=True)
class PoolArgMax(Windowed):
    """Where in its flattened spatial plane each window's first maximum is; -1 if the window has no real cell."""

    window: Window

    def infer(self, x: TensorType) -> TensorType:
        x.require("fi")
        return TensorType(INT64, _pooled_shape(x, self.window))


def _split(x: TensorType, window: Window) -> tuple[Dim, Dim, Shape]:
    shape = x.shape_of_rank(window.rank + 2, f"the input of a {window.rank}-D window")
    return shape[0], shape[1], shape[2:]


def _pooled_shape(x: TensorType, window: Window) -> Shape:
    batch, channels, sizes = _split(x, window)
    return (batch, channels, *window.output_sizes(sizes, clip=True))


def _check_weights(weights: TensorType, window: Window, groups: int) -> tuple[Dim, Dim]:
    shape = weights.shape_of_rank(window.rank + 2, "the weights")
    require_equal(
        shape[2:],
        window.kernel,
        lambda: f"weights {describe(shape)} do not fit the kernel {describe(window.kernel)}",
    )
    require(
        groups >= 1 and divides(groups, shape[0]),
        lambda: f"group={groups} does not divide the first axis of the weights {describe(shape)}",
    )
    return shape[0], shape[1]


def _check_channels(channels: Dim, needed: Dim, weights: TensorType, groups: int) -> None:
    def problem() -> str:
        return (
            f"weights {describe(weights.shape)} with group={groups} need {needed} input channels,"
            f" but the input has {channels}"
        )

    require(equal(channels, needed), problem)


def _check_bias(bias: TensorType | None, outputs: Dim) -> None:
    shape = bias.shape if bias else None
    require_equal(
        shape,
        (outputs,),
        lambda: f"the bias has shape {describe(shape)}, but there are {outputs} output channels",
    )
