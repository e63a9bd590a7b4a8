"""A model's own variables, which keep their values from one call of a stream to the next."""

from dataclasses import dataclass

from nncc.ir.op import Op
from nncc.ir.types import TensorType


@dataclass(frozen=True)
class Recall(Op):
    """What the last call of a stream remembered under this name. At the first, and outside a stream, its operand."""

    name: str

    folds = False
    format_version = 2

    def infer(self, first: TensorType) -> TensorType:
        return TensorType(first.dtype, first.shape)


@dataclass(frozen=True)
class Remember(Op):
    """Keeps its operand for the next call, and gives it. It is needed as long as its `Recall` is."""

    name: str

    folds = False
    format_version = 2

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(x.dtype, x.shape)
