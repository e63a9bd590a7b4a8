"""Operators that normalise. Narrow floats are always widened, which is what stash_type asks by default."""

from collections.abc import Sequence

from nncc.errors import ModelError
from nncc.frontends.onnx.operators.registry import Ints, choose, declared, imports
from nncc.frontends.onnx.tensors import dtype_of
from nncc.frontends.shapes import per_channel, reshaped_like
from nncc.ir import compose, ops
from nncc.ir.builder import Builder
from nncc.ir.graph import Value
from nncc.ir.ops import Compare, Reduction, Unary
from nncc.ir.types import FLOAT32, FLOAT64, DType


@imports("BatchNormalization", in_float32=True)
def batch_normalization(
    b: Builder,
    x: Value,
    gain: Value,
    shift: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: bool = False,
    is_test: bool = True,
    spatial: bool = True,
    outputs: int,
) -> Sequence[Value]:
    """Before opset 14, training mode shows only in the outputs."""
    op = ops.BatchNorm(epsilon)
    given = x
    x = compose.unsqueeze(b, x, 1) if x.tensor.rank == 1 else x  # it then has one channel
    parameters = [b.cast(value, x.dtype) for value in (gain, shift, mean, variance)]
    if training_mode or outputs > 1:
        seen = _batch_statistics(b, x)
        y = b.apply(op, x, *parameters[:2], *seen)
        running_mean = _running(b, mean, seen[0], momentum)
        running_variance = _running(b, variance, seen[1], momentum)
        inverse_deviation = b.div(1, b.apply(Unary.SQRT, b.add(seen[1], epsilon)))  # as ONNX Runtime saves it
        y = y if x is given else compose.squeeze(b, y, 1)
        return [y, running_mean, running_variance, seen[0], inverse_deviation]
    if not spatial and gain.tensor.rank != 1:
        # Every cell has parameters of its own, so it counts as a channel.
        cells = b.apply(ops.Flatten(1), x)
        parameters = [b.apply(ops.Flatten(), parameter) for parameter in parameters]
        return [reshaped_like(b, b.apply(op, cells, *parameters), x)]
    y = b.apply(op, x, *parameters)
    return [y if x is given else compose.squeeze(b, y, 1)]


def _batch_statistics(b: Builder, x: Value) -> list[Value]:
    """The mean and the variance of each channel."""
    axes = [0, *range(2, b.rank(x))]
    mean, _, variance = compose.moments(b, x, axes)
    return [b.apply(ops.Flatten(), moment) for moment in (mean, variance)]


def _running(b: Builder, old: Value, new: Value, momentum: float) -> Value:
    kept = b.mul(old, momentum)
    added = b.mul(new, 1 - momentum)
    return b.add(kept, b.cast(added, old.dtype))


@imports("InstanceNormalization", in_float32=True)
def instance_normalization(b: Builder, x: Value, gain: Value, shift: Value, *, epsilon: float = 1e-5) -> Value:
    y = compose.standardize(b, x, range(2, b.rank(x)), epsilon)
    return per_channel(b, y, gain, shift)


@imports("GroupNormalization", since=18, in_float32=True)
def group_normalization(
    b: Builder, x: Value, gain: Value, shift: Value, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    given = x
    x, gain, shift = (_stashed(b, value, stash_type) for value in (x, gain, shift))
    if num_groups < 1:
        raise ModelError(f"num_groups {num_groups} must be at least 1")
    channels = compose.size(b, x, 1)
    batch = compose.size(b, x, 0)
    group_size = b.div(channels, num_groups)
    spatial_sizes = b.apply(ops.Shape(2), x)
    groups = compose.reshape(b, x, batch, num_groups, group_size, spatial_sizes)
    within_group = range(2, b.rank(x) + 1)
    y = compose.standardize(b, groups, within_group, epsilon)
    # Opset 18 has one gain for each group, later ones one for each channel.
    gain = compose.reshape(b, gain, num_groups, -1)
    shift = compose.reshape(b, shift, num_groups, -1)
    y = per_channel(b, y, gain, shift)
    return b.cast(b.apply(ops.Flatten(1, 3), y), given.dtype)


# ONNX Runtime's optimiser writes this and the simplified one into models of any opset.
@imports("LayerNormalization")
def layer_normalization(
    b: Builder,
    x: Value,
    gain: Value,
    shift: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    outputs: int,
) -> Sequence[Value]:
    op = ops.LayerNorm(epsilon, axis)
    x, *parameters = (_stashed(b, value, stash_type) for value in filter(None, (x, gain, shift)))
    y = b.cast(normalized(b, op, x, *parameters), gain.dtype)
    return [y, *(statistics(b, op, x, _statistics_type(stash_type)) if outputs > 1 else ())]


@imports("SimplifiedLayerNormalization")
@imports("RMSNormalization", since=23)
def rms_normalization(
    b: Builder, x: Value, gain: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1, outputs: int
) -> Sequence[Value]:
    op = ops.LayerNorm(epsilon, axis, rms=True)
    x, wide_gain = (_stashed(b, value, stash_type) for value in (x, gain))
    y = b.cast(normalized(b, op, x, wide_gain), gain.dtype)
    return [y, *(statistics(b, op, x, _statistics_type(stash_type))[1:] if outputs > 1 else ())]


def normalized(b: Builder, op: ops.LayerNorm, x: Value, gain: Value, shift: Value | None = None) -> Value:
    """In the gain's type."""
    operands = [x, gain, *filter(None, [shift])]
    if x.dtype == gain.dtype:
        return b.apply(op, *operands)
    return declared(b, b.apply(op, *(b.cast(value, FLOAT32) for value in operands)), gain.dtype)


def statistics(b: Builder, op: ops.LayerNorm, x: Value, dtype: DType = FLOAT32) -> list[Value]:
    """The mean, and 1 over the deviation."""
    axes = compose.trailing_axes(b, x, op.axis)
    wide = b.cast(x, dtype)
    mean, _, variance = compose.moments(b, wide, axes)
    if op.rms:
        variance = compose.reduce(b, Reduction.MEAN, b.mul(wide, wide), axes)
    return [mean, b.div(1, b.apply(Unary.SQRT, b.add(variance, op.epsilon)))]


@imports("MeanVarianceNormalization", since=9, in_float32=True)
def mean_variance_normalization(b: Builder, x: Value, *, axes: Ints = (0, 2, 3), epsilon: float = 1e-9) -> Value:
    _, centred, variance = compose.moments(b, x, axes or range(b.rank(x)))
    return b.div(centred, b.add(b.apply(Unary.SQRT, variance), epsilon))


@imports("LpNormalization", in_float32=True)
def lp_normalization(b: Builder, x: Value, *, axis: int = -1, p: int = 2) -> Value:
    squared = choose("p", p, {1: False, 2: True})
    terms = b.mul(x, x) if squared else b.apply(Unary.ABS, x)
    total = compose.reduce(b, Reduction.SUM, terms, [axis])
    norm = b.apply(Unary.SQRT, total) if squared else total
    is_zero = b.apply(Compare.EQUAL, norm, 0)
    return b.div(x, compose.where(b, is_zero, 1, norm))


@imports("LRN")
def lrn(b: Builder, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Value:
    return b.apply(ops.Lrn(size, alpha, beta, bias), x)


def _statistics_type(stash_type: int) -> DType:
    return FLOAT64 if dtype_of(stash_type) == FLOAT64 else FLOAT32


def _stashed(b: Builder, x: Value, stash_type: int) -> Value:
    return b.cast(x, FLOAT64) if dtype_of(stash_type) == FLOAT64 else x
