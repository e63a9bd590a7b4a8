"""Refuses a scale that makes no sense. The type rules see neither its numbers nor the name of its tensor."""

from collections.abc import Sequence

import numpy as np

from nncc.errors import ModelError, located, quoted
from nncc.ir.graph import Value
from nncc.ir.op import check_operand_count
from nncc.ir.ops.quantized import Quantizing, Scaled, require_fit


def check_scales(op: Quantizing, operands: Sequence[Value]) -> None:
    check_operand_count(op, len(operands))
    for scaled in filter(None, [*op.sources(operands), op.target(operands)]):
        check_scale(scaled)


def check_scale(scaled: Scaled[Value]) -> None:
    """A scale of 0 is allowed: quantisers give it to a channel of zeros. Those of blocks store a sign in it."""
    tensor, scale, zero, axis, block = scaled
    with located(f"tensor {quoted(tensor.name)} with the scale {quoted(scale.name)}"):
        require_fit(Scaled(tensor.tensor, scale.tensor, zero.tensor, axis, block))
        numbers = np.zeros(0) if scale.data is None else scale.data
        wrong = numbers[~(np.isfinite(numbers) & ((numbers >= 0) | bool(block)))]
        if wrong.size:
            raise ModelError(
                f"a scale must be finite and not negative, but is {float(wrong[0]):g}; quantise the model again"
            )
