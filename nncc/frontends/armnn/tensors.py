"""Arm NN's tensors: their types, their constants, and the real numbers that quantised ones stand for."""

import math
from typing import Any

from nncc import limits
from nncc.errors import ModelError, UnsupportedError
from nncc.frontends.armnn import schema
from nncc.ir import ops, steps
from nncc.ir.builder import Builder
from nncc.ir.dims import describe
from nncc.ir.graph import Value
from nncc.ir.ops import Scaled
from nncc.ir.types import DTYPES, FLOAT32, INT32, DType, exact_array


def dtype_of(info: Any, *, is_constant: bool = False) -> DType:
    """Only a bias may hold int32."""
    dtype = DTYPES.get(schema.DATA_TYPES.get(info.data_type, ""))
    if dtype is None or (dtype == INT32 and not is_constant):
        raise UnsupportedError(
            f"it has a tensor of data type {info.data_type}, but only float32 (1) and quantised ones are supported"
        )
    return dtype


def constant(b: Builder, stored: Any) -> Value:
    """As the file holds it. Its elements lie in a list of signed integers of their width."""
    if not stored.is_present or stored.data.table_kind == "Unknown":
        raise ModelError("some of its weights are missing")
    dtype = dtype_of(stored.info, is_constant=True)
    shape = stored.info.shape.tolist()
    bits = stored.data.numbers
    limits.RANK.check(len(shape), "a constant")
    if math.prod(shape) != len(bits) or not len(bits) or bits.itemsize != dtype.itemsize:
        raise ModelError(f"{dtype} weights of shape {describe(shape)} hold {len(bits)} values of {bits.itemsize} bytes")
    return b.constant(bits.view(dtype).reshape(shape))


def as_real(b: Builder, x: Value, info: Any) -> Value:
    return x if x.dtype == FLOAT32 else steps.dequantized(b, _scaled(b, x, info))


def as_stored(b: Builder, y: Value, info: Any) -> Value:
    if dtype_of(info) == FLOAT32:
        return y
    _, scale, zero, *_ = _scaled(b, y, info)
    return b.apply(ops.Quantize(rounding=ops.StepRounding.AWAY), y, scale, zero)


def _scaled(b: Builder, x: Value, info: Any) -> Scaled[Value]:
    dtype = dtype_of(info, is_constant=True)
    if len(info.scales) > 1:
        return Scaled(x, b.constant(info.scales), b.constant(0, dtype), 0 if b.rank(x) == 1 else info.axis)
    is_unscaled = dtype == INT32 and not info.scale
    return Scaled(x, b.constant(1 if is_unscaled else info.scale, FLOAT32), b.constant(exact_array(info.zero, dtype)))
