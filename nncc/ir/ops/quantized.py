"""The fixed-point arithmetic of quantised models, which floats can only approximate."""

from dataclasses import dataclass

from nncc.errors import ShapeError
from nncc.ir.broadcasting import broadcast_shapes
from nncc.ir.ops.elementwise import Elementwise
from nncc.ir.types import INT32, TensorType, common_dtype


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
