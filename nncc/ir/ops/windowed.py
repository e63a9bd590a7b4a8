"""Ops that slide a window over a channels-first tensor: batch, channels, then any number of spatial axes."""

import enum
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
        _, _, sizes = _split(x, self.window)
        return self.with_window(self.window.filled(sizes))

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
        dtype = common_dtype(x, weights, bias)
        return TensorType(dtype, (batch, outputs, *self.window.output_sizes(sizes)))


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
        outputs = group_outputs * self.groups
        _check_bias(bias, outputs)
        x.require("fi")
        _, new_sizes = self._geometry(sizes)
        return TensorType(common_dtype(x, weights, bias), (batch, outputs, *new_sizes))

    def filled(self, x: TensorType, *parameters: TensorType) -> Self:
        _, _, sizes = _split(x, self.window)
        window, _ = self._geometry(sizes)
        return self.with_window(window)

    def _geometry(self, sizes: Shape) -> tuple[Window, Shape]:
        window = self.window
        wanted = self.output_shape
        extra = self.output_padding or (0,) * window.rank
        pairs = zip(extra, window.strides, strict=True)
        if len(extra) != window.rank or not all(0 <= more < stride for more, stride in pairs):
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
    kernel = window.kernel
    require_equal(shape[2:], kernel, lambda: f"weights {describe(shape)} do not fit the kernel {describe(kernel)}")
    is_even = groups >= 1 and divides(groups, shape[0])
    require(is_even, lambda: f"group={groups} does not divide the first axis of the weights {describe(shape)}")
    return shape[0], shape[1]


def _check_channels(channels: Dim, needed: Dim, weights: TensorType, groups: int) -> None:
    def problem() -> str:
        return (
            f"weights {describe(weights.shape)} with group={groups} need {needed} input channels,"
            f" but the input has {channels}"
        )

    require(equal(channels, needed), problem)


def _check_bias(bias: TensorType | None, outputs: Dim) -> None:
    if bias is None:
        return

    def problem() -> str:
        return f"the bias has shape {describe(bias.shape)}, but there are {outputs} output channels"

    require_equal(bias.shape, (outputs,), problem)
