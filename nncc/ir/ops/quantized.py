"""Ops on integers that stand for real numbers: `scale * (integer - zero)`. Scales and zero points are operands."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, Self, TypeVar

from nncc.errors import ShapeError
from nncc.ir.broadcasting import broadcast_shapes
from nncc.ir.dims import UNKNOWN, Dim, ceil_div, describe
from nncc.ir.guards import require_equal
from nncc.ir.op import Op, resolve
from nncc.ir.ops.elementwise import Binary, Elementwise
from nncc.ir.ops.reductions import MatMul
from nncc.ir.ops.shaping import Identity
from nncc.ir.ops.windowed import Conv, ConvTranspose, Pool, Pooling
from nncc.ir.types import FLOAT32, INT32, UINT8, DType, TensorType, common_dtype, is_byte, normalize_axis, replace_axis

Operand = TypeVar("Operand")

COLUMN_AXES: dict[type[Op], int] = {Conv: 0, ConvTranspose: 1, MatMul: -1}
"""The products, each with the axis of its weights along which its results lie."""

ARITHMETIC = (Binary.ADD, Binary.SUB, Binary.MUL)
"""The binary ops that have a quantised form."""


class StepRounding(enum.Enum):
    """How a real number becomes a whole number of steps."""

    EVEN = "even"  # halves go to the even neighbour, as in ONNX
    AWAY = "away"  # halves go away from zero
    FIXED_POINT = "fixed_point"  # TFLite's integer arithmetic, which rounds twice; of floats, as AWAY


class Scaled(NamedTuple, Generic[Operand]):
    """A tensor with its scale and its zero point. Each is a scalar, or a list along `axis`.

    With a `block`, it has the tensor's rank instead, and one entry serves so many cells of that axis.
    """

    tensor: Operand
    scale: Operand
    zero: Operand
    axis: int | None = None
    block: int = 0


class Quantizing(Op, family=True):
    format_version = 2

    def sources(self, operands: Sequence[Operand]) -> list[Scaled[Operand]]:
        """The integers that it reads as real numbers."""
        return []

    def target(self, operands: Sequence[Operand]) -> Scaled[Operand] | None:
        """How its result is scaled. The first operand stands in for the result."""
        return None


@dataclass(frozen=True)
class Quantize(Quantizing):
    """`round(x / scale) + zero`, held to the range of the zero point's type. NaN gives the lowest integer."""

    axis: int | None = None
    block: int = 0
    rounding: StepRounding = StepRounding.EVEN

    def infer(self, x: TensorType, scale: TensorType, zero: TensorType) -> TensorType:
        common_dtype(x, scale)
        require_fit(self.target([x, scale, zero]))
        return TensorType(zero.dtype, x.shape)

    def target(self, operands: Sequence[Operand]) -> Scaled[Operand]:
        x, scale, zero = operands
        return Scaled(x, scale, zero, self.axis, self.block)


@dataclass(frozen=True)
class Dequantize(Quantizing):
    """`(x - zero) * scale`, in the scale's type."""

    axis: int | None = None
    block: int = 0
    folds = False  # weights stay as narrow as they were stored

    def infer(self, x: TensorType, scale: TensorType, zero: TensorType) -> TensorType:
        _require_sources(self.sources([x, scale, zero]))
        return TensorType(scale.dtype, x.shape)

    def sources(self, operands: Sequence[Operand]) -> list[Scaled[Operand]]:
        x, scale, zero = operands
        return [Scaled(x, scale, zero, self.axis, self.block)]


@dataclass(frozen=True)
class DynamicQuantize(Quantizing):
    """Gives uint8, and the scale and the zero point that spread 0 and all of `x` over that type's range."""

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        x.require("f")
        return TensorType(UINT8, x.shape), TensorType(x.dtype, ()), TensorType(UINT8, ())


@dataclass(frozen=True)
class Quantized(Quantizing):
    """A product, an elementwise sum or product, an average pool or an identity, from integers to integers.

    The operands are each input with its float32 scale and its zero point, then those two for the result, and last
    a product's bias, if it has one. That is float32, or int32 in steps of the inputs' two scales multiplied.
    Only weights may have a list of scales, one for each column. Padding stands for 0.
    """

    op: Op
    rounding: StepRounding = StepRounding.EVEN

    def __post_init__(self) -> None:
        is_average = isinstance(self.op, Pool) and self.op.kind is not Pooling.MAX
        if not (self.is_product or is_average or self.op in (*ARITHMETIC, Identity())):
            raise ShapeError(f"{self.op.mnemonic} has no quantised form; put it between dequantize and quantize")

    @property
    def is_product(self) -> bool:
        return type(self.op) in COLUMN_AXES

    def infer(self, *operands: TensorType) -> TensorType:
        sources = self.sources(operands)
        target = self.target(operands)
        _require_sources(sources)
        require_fit(target)
        if common_dtype(target.scale, *(source.scale for source in sources)) != FLOAT32:
            raise ShapeError(f"the scales must hold float32, not {target.scale.dtype}")
        tensors = [source.tensor for source in sources]
        if self.op != Identity():
            _require_bytes(*tensors, target.zero)
        _, result = _on_reals(self.op, tensors)
        _require_bias(self.op, result, self.bias(operands))
        return TensorType(target.zero.dtype, result.shape)

    def filled(self, *operands: TensorType) -> Self:
        op, _ = _on_reals(self.op, [source.tensor for source in self.sources(operands)])
        return replace(self, op=op)

    def sources(self, operands: Sequence[Operand]) -> list[Scaled[Operand]]:
        if not 0 <= len(operands) - self._bias_place <= self.is_product:
            raise ShapeError(f"a quantised {self.op.mnemonic} cannot take {len(operands)} operands")
        axes = None, COLUMN_AXES.get(type(self.op))
        triples = zip(operands[0::3], operands[1::3], operands[2::3], axes[: self._inputs], strict=False)
        return [Scaled(*triple) for triple in triples]

    def target(self, operands: Sequence[Operand]) -> Scaled[Operand]:
        scale, zero = operands[self._bias_place - 2 : self._bias_place]
        return Scaled(operands[0], scale, zero)

    def bias(self, operands: Sequence[Operand]) -> Operand | None:
        return next(iter(operands[self._bias_place :]), None)

    @property
    def _inputs(self) -> int:
        return 1 if isinstance(self.op, Pool | Identity) else 2

    @property
    def _bias_place(self) -> int:
        return 3 * self._inputs + 2


@dataclass(frozen=True)
class IntegerProduct(Quantizing):
    """A product of 8-bit tensors less their zero points, in int32. The weights may have one for each column."""

    op: Op

    def __post_init__(self) -> None:
        if type(self.op) not in COLUMN_AXES:
            raise ShapeError(f"{self.op.mnemonic} is no product")

    def infer(
        self, x: TensorType, x_zero: TensorType, weights: TensorType, w_zero: TensorType, bias: TensorType | None = None
    ) -> TensorType:
        _require_bytes(x, weights)
        for tensor, zero, axis in ((x, x_zero, None), (weights, w_zero, COLUMN_AXES[type(self.op)])):
            common_dtype(tensor, zero)
            _require_count("zero point", zero, tensor, axis, block=0)
        _, result = _on_reals(self.op, [x, weights])
        _require_bias(self.op, result, bias)
        return TensorType(common_dtype(TensorType(INT32, ()), bias), result.shape)

    def filled(self, x: TensorType, x_zero: TensorType, weights: TensorType, *others: TensorType) -> Self:
        op, _ = _on_reals(self.op, [x, weights])
        return replace(self, op=op)


@dataclass(frozen=True)
class Unpack(Op):
    """Each byte along the last axis becomes `8 // bits` of the type `to`, its lowest bits first."""

    bits: int
    to: DType = UINT8
    folds = False  # weights stay as narrow as they were stored
    format_version = 2

    def __post_init__(self) -> None:
        if self.bits not in (2, 4) or not is_byte(self.to):
            raise ShapeError(f"bytes can be unpacked to 2 or 4 bits of int8 or uint8, not {self.bits} of {self.to}")

    def infer(self, x: TensorType) -> TensorType:
        common_dtype(x, TensorType(UINT8, ()))
        if x.shape is None:
            return TensorType(self.to, None)
        normalize_axis(-1, len(x.shape))
        return TensorType(self.to, replace_axis(x.shape, -1, x.shape[-1] * (8 // self.bits)))


@dataclass(frozen=True)
class RoundBlocks(Op):
    """Rounds floats to steps of 1/127 of the largest size in their block of the last axis, so that bytes hold them."""

    block: int
    format_version = 2

    def infer(self, x: TensorType) -> TensorType:
        x.require("f")
        if self.block < 1 or x.shape == ():
            raise ShapeError(f"{x} has no blocks of {self.block}")
        return x.with_shape(x.shape)


@dataclass(frozen=True)
class Requantize(Elementwise):
    """`x * multiplier / 2**31 * 2**shift` on int32, with broadcasting, rounded twice as TFLite does.

    A positive shift is applied first. Dividing by 2**31 rounds halves up; a negative shift then rounds halves away
    from zero. Shifts are held to the range from -31 to 31.
    """

    def infer(self, x: TensorType, multiplier: TensorType, shift: TensorType) -> TensorType:
        if common_dtype(x, multiplier, shift) != INT32:
            raise ShapeError(f"the operands must hold int32, not {x.dtype}")
        return x.with_shape(broadcast_shapes(x.shape, multiplier.shape, shift.shape))


def require_fit(scaled: Scaled[TensorType]) -> None:
    tensor, scale, zero, axis, block = scaled
    scale.require("f", "the scale")
    zero.require("i", "quantised values")
    if block < 0 or (block and axis is None):
        raise ShapeError(f"the block size {block} must not be negative, and needs an axis")
    _require_count("scale", scale, tensor, axis, block)
    _require_count("zero point", zero, tensor, axis, block)


def _require_sources(sources: Sequence[Scaled[TensorType]]) -> None:
    for source in sources:
        common_dtype(source.tensor, source.zero)
        require_fit(source)


def _require_count(role: str, parameter: TensorType, tensor: TensorType, axis: int | None, block: int) -> None:
    if parameter.shape == ():
        return
    if axis is None:
        parameter.shape_of_rank(0, f"the {role}")
    elif tensor.shape is not None:
        size = tensor.shape[normalize_axis(axis, len(tensor.shape))]
        needed = replace_axis(tensor.shape, axis, ceil_div(size, block)) if block else (size,)

        def problem() -> str:
            given = f"the {role} has shape {describe(parameter.shape)}"
            return f"{given}, but axis {axis} of {describe(tensor.shape)} needs {describe(needed)}, or one number"

        require_equal(parameter.shape, needed, problem)


def _require_bytes(*tensors: TensorType) -> None:
    for tensor in tensors:
        if not is_byte(tensor.dtype):
            raise ShapeError(f"the operands must hold 8-bit integers, not {tensor.dtype}")


def _require_bias(op: Op, result: TensorType, bias: TensorType | None) -> None:
    if bias is None:
        return
    if bias.dtype not in (INT32, FLOAT32):
        raise ShapeError(f"the bias must hold int32 or float32, not {bias.dtype}")
    columns: tuple[Dim, ...] = (UNKNOWN,)
    if result.shape is not None:
        columns = result.shape[-1:] if isinstance(op, MatMul) else result.shape[1:2]
    require_equal(bias.shape, columns, lambda: f"the bias has shape {describe(bias.shape)}, not {describe(columns)}")


def _on_reals(op: Op, tensors: Sequence[TensorType]) -> tuple[Op, TensorType]:
    """The op with its pads filled, and its result."""
    filled, (result,) = resolve(op, [TensorType(FLOAT32, tensor.shape) for tensor in tensors])
    assert isinstance(result, TensorType)
    return filled, result
