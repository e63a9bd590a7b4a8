"""A layer that needs the rank of an operand which only the run reveals: it is imported once for each rank."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from nncc.errors import ModelError, ShapeError, quoted
from nncc.ir import ops
from nncc.ir.builder import Builder, UnknownRankError
from nncc.ir.graph import Value
from nncc.ir.scan import Body, either_way
from nncc.ir.types import TensorType

HIGHEST_RANK = 6
_MOST_OPERANDS = 2
"""Each one multiplies the cases."""

Layer: TypeAlias = Callable[[Builder, list[Value | None]], Sequence[Value]]


def for_any_rank(b: Builder, layer: Layer, inputs: list[Value | None]) -> Sequence[Value]:
    count = len(b.nodes)
    try:
        return layer(b, list(inputs))
    except UnknownRankError:
        tensors = (value for value in inputs if value and isinstance(value.type, TensorType))
        rankless = list(dict.fromkeys(value for value in tensors if value.shape is None))
        if not 0 < len(rankless) <= _MOST_OPERANDS:
            raise
    del b.nodes[count:]
    return _from_rank(b, 0, layer, inputs, inputs.index(rankless[0]))


def _from_rank(b: Builder, rank: int, layer: Layer, inputs: list[Value | None], index: int) -> Sequence[Value]:
    x = inputs[index]
    assert x is not None
    if rank > HIGHEST_RANK:
        raise ShapeError(f"it does not fit {quoted(x.name)} with its number of axes, or that is above {HIGHEST_RANK}")

    def captured(body: Body) -> list[Value | None]:
        return [value and body.capture(value) for value in inputs]

    def at_this_rank(body: Body) -> Sequence[Value]:
        own = body.capture(x)
        sizes = body.apply(ops.Reshape(), body.apply(ops.Shape(), own), [rank])
        ranked = body.apply(ops.Reshape(), own, sizes)
        try:
            return for_any_rank(body, layer, [ranked if value is own else value for value in captured(body)])
        except ModelError as error:  # at another rank, the attributes may fit
            raise ShapeError(str(error)) from None

    def at_a_higher_rank(body: Body) -> Sequence[Value]:
        return _from_rank(body, rank + 1, layer, captured(body), index)

    axes = b.apply(ops.Shape(), b.apply(ops.Shape(), x))
    return either_way(b, b.apply(ops.Compare.EQUAL, axes, rank), at_this_rank, at_a_higher_rank)
