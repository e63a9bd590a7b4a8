"""Operators that make a tensor from nothing but sizes: constants, ranges and random draws."""

import math

import numpy as np
from onnx import TensorProto

from nncc.errors import ModelError, UnsupportedError
from nncc.frontends.onnx.operators.registry import Floats, Ints, imports
from nncc.frontends.onnx.tensors import dtype_of
from nncc.frontends.shapes import broadcast_like, categorical
from nncc.ir import compose, ops
from nncc.ir.builder import Builder, Operand
from nncc.ir.graph import Value
from nncc.ir.ops import Compare
from nncc.ir.types import FLOAT32, INT64, Array, DType

_DEFAULT_DROPOUT_RATIO = 0.5
_SEEDS = 2**63


@imports("Constant")
def constant(
    b: Builder,
    *,
    value: Array | None = None,
    sparse_value: Array | None = None,
    value_float: float | None = None,
    value_floats: Floats | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
) -> Value:
    forms = [
        (value, None),
        (sparse_value, None),
        (value_float, FLOAT32),
        (value_floats, FLOAT32),
        (value_int, INT64),
        (value_ints, INT64),
    ]
    given = [(data, dtype) for data, dtype in forms if data is not None]
    if len(given) != 1:
        raise ModelError(f"it needs exactly one value, but has {len(given)}")
    return b.constant(*given[0])


@imports("ConstantOfShape", since=9)
def constant_of_shape(b: Builder, shape: Value, *, value: Array | None = None) -> Value:
    if value is None:
        value = np.zeros((), FLOAT32)
    if value.size != 1:
        raise ModelError(f"its value must be one number, but has {value.size}")
    return b.apply(ops.Broadcast(), value.reshape(()), shape)


@imports("Range", since=11, in_float32=True)
def arange(b: Builder, start: Value, end: Value, step: Value, *, stash_type: int = TensorProto.FLOAT) -> Value:
    if stash_type != TensorProto.FLOAT:
        raise UnsupportedError("stash_type must be float32")
    return b.apply(ops.Range(), start, end, step)


@imports("EyeLike", since=9)
def eye_like(b: Builder, x: Value, *, dtype: int = 0, k: int = 0) -> Value:
    x.tensor.shape_of_rank(2)
    is_on_diagonal = b.apply(Compare.EQUAL, diagonal_numbers(b, x), k)
    return b.cast(is_on_diagonal, _dtype(dtype, x))


def diagonal_numbers(b: Builder, x: Value) -> Value:
    """Column less row, for each cell of the last two axes."""
    rows = compose.indices_of(b, x, -2)
    columns = compose.indices_of(b, x, -1)
    return b.sub(columns, compose.unsqueeze(b, rows, 1))


@imports("RandomNormal")
def random_normal(
    b: Builder, *, shape: Ints, dtype: int = 1, mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> Value:
    noise = _draw(b, shape, seed, normal=True)
    y = compose.affine(b, noise, scale, mean)
    return b.cast(y, dtype_of(dtype))


@imports("RandomUniform")
def random_uniform(
    b: Builder, *, shape: Ints, dtype: int = 1, low: float = 0.0, high: float = 1.0, seed: float | None = None
) -> Value:
    noise = _draw(b, shape, seed)
    y = compose.affine(b, noise, high - low, low)
    return b.cast(y, dtype_of(dtype))


@imports("RandomNormalLike")
def random_normal_like(
    b: Builder, x: Value, *, dtype: int = 0, mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> Value:
    noise = _draw_like(b, x, seed, normal=True)
    y = compose.affine(b, noise, scale, mean)
    return b.cast(y, _dtype(dtype, x))


@imports("RandomUniformLike")
def random_uniform_like(
    b: Builder, x: Value, *, dtype: int = 0, low: float = 0.0, high: float = 1.0, seed: float | None = None
) -> Value:
    noise = _draw_like(b, x, seed)
    y = compose.affine(b, noise, high - low, low)
    return b.cast(y, _dtype(dtype, x))


@imports("Bernoulli", since=15)
def bernoulli(b: Builder, x: Value, *, dtype: int = 0, seed: float | None = None) -> Value:
    noise = _draw_like(b, x, seed)
    y = compose.less(b, noise, b.cast(x, FLOAT32))
    return b.cast(y, _dtype(dtype, x))


@imports("Multinomial", since=7)
def multinomial(
    b: Builder, x: Value, *, dtype: int = TensorProto.INT32, sample_size: int = 1, seed: float | None = None
) -> Value:
    batch = compose.size(b, x, 0)
    classes = compose.size(b, x, 1)
    noise = _draw(b, compose.joined(b, batch, sample_size, classes), seed)
    return b.cast(categorical(b, b.cast(x, FLOAT32), noise), dtype_of(dtype))


@imports("Dropout", since=12)
def dropout(
    b: Builder,
    x: Value,
    ratio: Value | None = None,
    training: Value | None = None,
    *,
    seed: int | None = None,
    outputs: int,
) -> list[Value]:
    if training is None or (training.data is not None and not training.data.any()):
        masks = [broadcast_like(b, np.array(True), x) for _ in range(outputs - 1)]
        return [x, *masks]
    # Outside training the share is 0, so that all is kept.
    is_training = b.cast(training, FLOAT32)
    share = b.mul(is_training, b.cast(ratio, FLOAT32) if ratio else _DEFAULT_DROPOUT_RATIO)
    kept = b.apply(Compare.LESS_EQUAL, share, _draw_like(b, x, seed))
    kept_share = b.cast(b.sub(1, share), x.dtype)
    y = compose.where(b, kept, b.div(x, kept_share), 0)
    return [y, kept]


@imports("Dropout", since=10)
def dropout_with_ratio(b: Builder, x: Value, *, ratio: float = 0.5, outputs: int) -> list[Value]:
    return dropout(b, x, outputs=outputs)


@imports("Dropout")
def dropout_with_float_mask(
    b: Builder, x: Value, *, ratio: float = 0.5, is_test: bool = True, outputs: int
) -> list[Value]:
    return [b.cast(value, x.dtype) for value in dropout(b, x, outputs=outputs)]


def _draw(b: Builder, shape: Operand, seed: float | None, *, normal: bool = False) -> Value:
    if seed is None or not math.isfinite(seed):
        return b.apply(ops.Random(normal), shape)
    return b.apply(ops.Random(normal, int(seed) % _SEEDS), shape)


def _draw_like(b: Builder, x: Value, seed: float | None, *, normal: bool = False) -> Value:
    shape = b.apply(ops.Shape(), x)
    return _draw(b, shape, seed, normal=normal)


def _dtype(code: int, like: Value) -> DType:
    return dtype_of(code) if code else like.dtype
