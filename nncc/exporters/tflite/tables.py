"""What a TFLite file is made of."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from nncc.ir.scales import Scale
from nncc.ir.types import Array, DType

SIGN_OFFSET = 128


class Scaling(NamedTuple):
    """Of weights: one scale and zero point, or one for each index of an axis."""

    scales: Array
    zeros: Array
    axis: int = 0


@dataclass(eq=False)
class Tensor:
    name: str
    dtype: DType
    shape: tuple[int, ...]
    scale: Scale | None = None
    """Of an activation. Its zero point is that of the int8 form, so both forms of a value have equal scales."""
    data: Array | None = None
    scaling: Scaling | None = None
    block_scales: Tensor | None = None
    has_four_bits: bool = False
    free_axes: tuple[int, ...] = ()


@dataclass(eq=False)
class Operator:
    kind: str
    inputs: list[Tensor]
    outputs: list[Tensor]
    options: dict[str, Any] = field(default_factory=dict)
    """By their names in the schema."""


class Subgraph(NamedTuple):
    inputs: list[Tensor]
    operators: list[Operator]
    outputs: list[Tensor]

    def tensors(self) -> list[Tensor]:
        used = [tensor for operator in self.operators for tensor in (*operator.inputs, *operator.outputs)]
        scales = [tensor.block_scales for tensor in used if tensor.block_scales]
        return list(dict.fromkeys([*self.inputs, *used, *scales, *self.outputs]))
