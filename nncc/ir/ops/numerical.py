"""Numerical routines that cannot be composed from the other ops."""

from dataclasses import dataclass

from nncc.errors import ShapeError
from nncc.ir.dims import at_least, describe, equal
from nncc.ir.guards import require
from nncc.ir.op import Op
from nncc.ir.types import FLOAT32, DType, TensorType, normalize_axis


@dataclass(frozen=True)
class Determinant(Op):
    def infer(self, x: TensorType) -> TensorType:
        x.require("f")
        if x.shape is None:
            return x.with_shape(None)
        is_square = len(x.shape) >= 2 and equal(x.shape[-2], x.shape[-1])
        require(is_square, lambda: f"a determinant needs square matrices, but the shape is {describe(x.shape)}")
        return x.with_shape(x.shape[:-2])


@dataclass(frozen=True)
class Fourier(Op):
    """The discrete Fourier transform along an axis. The last axis holds each number's real and imaginary part."""

    inverse: bool = False
    size_operands = (1,)

    def infer(self, x: TensorType, axis: TensorType) -> TensorType:
        x.require("f")
        axis.shape_of_rank(0, "the axis")
        axes = axis.numbers("the axis")
        if x.shape is None:
            return x.with_shape(None)

        def problem() -> str:
            return f"the last axis of {describe(x.shape)} must hold the two parts of complex numbers"

        rank = len(x.shape)
        require(rank >= 2 and equal(x.shape[-1], 2), problem)
        require(not axes or normalize_axis(axes[0], rank) != rank - 1, problem)
        return x.with_shape(x.shape)


@dataclass(frozen=True)
class Random(Op):
    """Float32 draws: standard normal, or uniform from 0 to 1. With a seed they are the same on every run."""

    normal: bool
    seed: int | None = None
    size_operands = (0,)
    folds = False

    def infer(self, shape: TensorType) -> TensorType:
        sizes = shape.entries("the shape")
        for size in sizes or ():
            require(at_least(size, 0), lambda: f"the shape {describe(sizes)} has a negative size")
        return TensorType(FLOAT32, sizes)


@dataclass(frozen=True)
class BitCast(Op):
    """The same bits, read as another type of the same width."""

    to: DType

    def infer(self, x: TensorType) -> TensorType:
        if x.dtype.itemsize != self.to.itemsize:
            raise ShapeError(f"{x.dtype} and {self.to} differ in width")
        return TensorType(self.to, x.shape)
