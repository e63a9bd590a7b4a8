"""Short steps with shapes and indices that the importers of several formats take. None needs fixed sizes."""

from nncc.ir import compose, ops
from nncc.ir.builder import Builder, Operand
from nncc.ir.dims import Shape
from nncc.ir.graph import Value
from nncc.ir.types import normalize_axis


def ranked_shape(b: Builder, x: Value) -> Shape:
    """The shape of a tensor whose rank must be known. Its sizes may be free."""
    return x.tensor.shape_of_rank(b.rank(x))


def reshaped_like(b: Builder, x: Value, like: Value) -> Value:
    shape = b.apply(ops.Shape(), like)
    return b.apply(ops.Reshape(), x, shape)


def broadcast_like(b: Builder, x: Operand, like: Value) -> Value:
    shape = b.apply(ops.Shape(), like)
    return b.apply(ops.Broadcast(), x, shape)


def indices_of(b: Builder, x: Value, axis: int) -> Value:
    """0, 1, 2 and so on, for the length of one axis."""
    return compose.positions(b, compose.size(b, x, axis))


def lined_up(b: Builder, vector: Value, axis: int, rank: int) -> Value:
    """As `compose.along`, for an axis from a model, which may be negative or out of range."""
    return compose.along(b, vector, normalize_axis(axis, rank), rank)
