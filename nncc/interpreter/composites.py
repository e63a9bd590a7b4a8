"""The rule for the composites that have none of their own: the expansion, worked out op by op."""

from collections.abc import Sequence

from nncc.interpreter.evaluation import evaluate, interpret
from nncc.interpreter.rules import computes
from nncc.ir import ops
from nncc.ir.builder import Builder, Operand
from nncc.ir.expansions import expansion
from nncc.ir.graph import Value
from nncc.ir.op import Op
from nncc.ir.types import Array, TensorType


class Calculator(Builder):
    """Gives a constant for every op that is applied, and keeps no nodes."""

    def apply_many(self, op: Op, *operands: Operand) -> tuple[Value, ...]:
        results = evaluate(op, [value.data for value in self._as_values(op, operands)])
        return tuple(map(known, results))


def known(array: Array) -> Value:
    return Value("", TensorType.of(array), data=array)


def arrays_of(values: Sequence[Value]) -> tuple[Array, ...]:
    return tuple(value.data for value in values if value.data is not None)


@computes(ops.Quantize, ops.Dequantize, ops.DynamicQuantize, ops.Quantized, ops.IntegerProduct)
@computes(ops.Attention, ops.LayerNorm, ops.Rotary, ops.Gelu, ops.Declare, ops.RoundBlocks)
def composite(op: Op, *operands: Array) -> tuple[Array, ...]:
    return arrays_of(expansion(Calculator(), op, list(map(known, operands))))


@computes(ops.Recurrent)
def composite_with_loops(op: Op, *operands: Array) -> tuple[Array, ...]:
    """A loop's body cannot be worked out as it is built."""
    b = Builder()
    inputs = [b.input(str(place), TensorType(array.dtype, array.shape)) for place, array in enumerate(operands)]
    return tuple(interpret(b.finish(expansion(b, op, inputs)), operands))
