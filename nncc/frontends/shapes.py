"""Short steps with shapes and indices that importers share. None needs fixed sizes."""

from collections.abc import Iterable, Sequence

from nncc.ir import compose, ops
from nncc.ir.builder import Builder, Operand
from nncc.ir.dims import UNKNOWN, Shape
from nncc.ir.graph import Value
from nncc.ir.input_shapes import free_size
from nncc.ir.types import normalize_axis


def declared_shape(input_name: str, sizes: Iterable[int]) -> Shape:
    """An input's shape, from a file that marks a free size with 0 or a negative number."""
    return tuple(size if size > 0 else free_size(input_name, axis) for axis, size in enumerate(sizes))


def ranked_shape(b: Builder, x: Value) -> Shape:
    """The shape of a tensor whose rank must be known. Its sizes may be free."""
    return x.tensor.shape_of_rank(b.rank(x))


def channels_of(b: Builder, x: Value) -> Shape:
    """The shape of a parameter that has a number for each channel of a channels-first tensor."""
    rank = max(b.rank(x), 2)
    return x.tensor.shape_of_rank(rank)[1:2]


def reshaped_like(b: Builder, x: Value, like: Value) -> Value:
    shape = b.apply(ops.Shape(), like)
    return b.apply(ops.Reshape(), x, shape)


def broadcast_like(b: Builder, x: Operand, like: Value) -> Value:
    shape = b.apply(ops.Shape(), like)
    return b.apply(ops.Broadcast(), x, shape)


def lined_up(b: Builder, vector: Value, axis: int, rank: int) -> Value:
    """As `compose.along`, for an axis from a model, which may be negative or out of range."""
    return compose.along(b, vector, normalize_axis(axis, rank), rank)


def per_channel(b: Builder, x: Value, gain: Value, shift: Value) -> Value:
    """`x * gain + shift`, with both lined up from axis 1 on."""
    rank = b.rank(x)
    y = b.mul(x, compose.along(b, gain, 1, rank))
    return b.add(y, compose.along(b, shift, 1, rank))


def stated_shape(sizes: Sequence[int]) -> Shape:
    """What a file says of a layer's result, where nothing better is known."""
    return tuple(size if size > 0 else UNKNOWN for size in sizes)


def linear(b: Builder, x: Value, weights: Value) -> Value:
    """The weights have a row for each output."""
    return b.apply(ops.MatMul(), x, compose.transpose(b, weights, 1, 0))


def categorical(b: Builder, logits: Value, uniform: Value) -> Value:
    """Draws from the softmax of each row: the largest logit after Gumbel noise. `uniform` is [rows, draws, classes]."""
    exponential = b.apply(ops.Unary.NEG, b.apply(ops.Unary.LOG, uniform))
    noisy = b.sub(compose.unsqueeze(b, logits, 1), b.apply(ops.Unary.LOG, exponential))
    return compose.squeeze(b, b.apply(ops.ArgMax(2), noisy), 2)
