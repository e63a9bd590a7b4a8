"""Elementwise arithmetic, comparisons, casts and matrix products."""

import functools
import math
from collections.abc import Callable
from typing import Any

from onnx import TensorProto

from nncc.errors import UnsupportedError
from nncc.frontends.onnx.operators.registry import choose, imports
from nncc.frontends.onnx.tensors import dtype_of
from nncc.frontends.shapes import lined_up
from nncc.ir import compose, ops
from nncc.ir.builder import Builder
from nncc.ir.graph import Value
from nncc.ir.op import Op
from nncc.ir.ops import Binary, Compare, Unary
from nncc.ir.types import FLOAT64, kind_of

Pairwise = Callable[[Builder, Value, Value], Value]


def _register_unary(name: str, op: Unary) -> None:
    def unary(b: Builder, x: Value) -> Value:
        if op is Unary.ERF and kind_of(x.dtype) == "i":
            y = b.apply(op, b.cast(x, FLOAT64))
            return b.cast(y, x.dtype)
        return b.apply(op, x)

    imports(name)(unary)


def _register_pairwise(name: str, function: Pairwise) -> None:
    def before_numpy_broadcasting(
        b: Builder, x: Value, y: Value, *, broadcast: bool = False, axis: int | None = None
    ) -> Value:
        if broadcast and axis is not None:
            y = lined_up(b, y, axis, b.rank(x))
        return function(b, x, y)

    imports(name, since=7)(function)
    imports(name)(before_numpy_broadcasting)


def _register_variadic(name: str, op: Binary) -> None:
    def variadic(b: Builder, first: Value, *others: Value) -> Value:
        return functools.reduce(functools.partial(b.apply, op), others, first)

    imports(name)(variadic)


def _applying(op: Op, *, swapped: bool = False) -> Pairwise:
    def pairwise(b: Builder, x: Value, y: Value) -> Value:
        return b.apply(op, y, x) if swapped else b.apply(op, x, y)

    return pairwise


def power(b: Builder, x: Value, y: Value) -> Value:
    if kind_of(x.dtype) == "i" and kind_of(y.dtype) == "f":
        base = b.cast(x, FLOAT64)
        exponent = b.cast(y, FLOAT64)
        return b.cast(b.apply(Binary.POW, base, exponent), x.dtype)
    return b.apply(Binary.POW, x, b.cast(y, x.dtype))


for _unary in Unary:
    _register_unary(_unary.value.capitalize(), _unary)
_register_unary("BitwiseNot", Unary.NOT)
for _binary in (Binary.ADD, Binary.SUB, Binary.MUL, Binary.DIV, Binary.AND, Binary.OR, Binary.XOR):
    _register_pairwise(_binary.value.capitalize(), _applying(_binary))
for _binary in (Binary.AND, Binary.OR, Binary.XOR):
    imports(f"Bitwise{_binary.value.capitalize()}", since=18)(_applying(_binary))
_register_pairwise("Pow", power)
_register_pairwise("Equal", _applying(Compare.EQUAL))
_register_pairwise("Less", _applying(Compare.LESS))
_register_pairwise("Greater", _applying(Compare.LESS, swapped=True))
imports("LessOrEqual", since=12)(_applying(Compare.LESS_EQUAL))
imports("GreaterOrEqual", since=12)(_applying(Compare.LESS_EQUAL, swapped=True))
imports("MatMul")(_applying(ops.MatMul()))
_register_variadic("Sum", Binary.ADD)
_register_variadic("Max", Binary.MAX)
_register_variadic("Min", Binary.MIN)


@imports("Mean", in_float32=True)
def mean(b: Builder, first: Value, *others: Value) -> Value:
    total = functools.reduce(b.add, others, first)
    return b.div(total, 1 + len(others))


@imports("Reciprocal")
def reciprocal(b: Builder, x: Value) -> Value:
    return b.div(1, x)


@imports("Mod", since=10)
def mod(b: Builder, x: Value, y: Value, *, fmod: int = 0) -> Value:
    op = choose("fmod", fmod, {0: Binary.MOD, 1: Binary.REM})
    return b.apply(op, x, y)


@imports("BitShift", since=11)
def bit_shift(b: Builder, x: Value, y: Value, *, direction: str) -> Value:
    op = choose("direction", direction, {"LEFT": Binary.SHIFT_LEFT, "RIGHT": Binary.SHIFT_RIGHT})
    return b.apply(op, x, y)


@imports("IsNaN", since=9)
def is_nan(b: Builder, x: Value) -> Value:
    return b.apply(Unary.NOT, b.apply(Compare.EQUAL, x, x))


@imports("IsInf", since=10)
def is_inf(b: Builder, x: Value, *, detect_negative: bool = True, detect_positive: bool = True) -> Value:
    if detect_negative and detect_positive:
        return b.apply(Compare.EQUAL, b.apply(Unary.ABS, x), math.inf)
    if detect_positive:
        return b.apply(Compare.EQUAL, x, math.inf)
    if detect_negative:
        return b.apply(Compare.EQUAL, x, -math.inf)
    return b.apply(Compare.EQUAL, x, math.nan)  # false everywhere


@imports("Where", since=9)
def where(b: Builder, condition: Value, x: Value, y: Value) -> Value:
    return compose.where(b, condition, x, y)


# `saturate` and `round_mode` concern only 8-bit floats, which are refused as types.
@imports("Cast")
def cast(b: Builder, x: Value, *, to: Any, saturate: bool = True, round_mode: str = "up") -> Value:
    if isinstance(to, str):  # opset 1 names the type
        to = choose("to", to, dict(TensorProto.DataType.items()))
    if not isinstance(to, int):
        raise UnsupportedError("the attribute to must be an element type")
    return b.cast(x, dtype_of(to))


@imports("CastLike", since=15)
def cast_like(b: Builder, x: Value, like: Value, *, saturate: bool = True, round_mode: str = "up") -> Value:
    return b.cast(x, like.dtype)


@imports("BitCast", since=26)
def bit_cast(b: Builder, x: Value, *, to: int) -> Value:
    return b.apply(ops.BitCast(dtype_of(to)), x)


@imports("Gemm", in_float32=True)
def gemm(
    b: Builder,
    x: Value,
    y: Value,
    addend: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: bool = False,
    transB: bool = False,
    broadcast: bool = True,
) -> Value:
    y.tensor.shape_of_rank(2, "the second matrix")
    if transA and b.rank(x) > 1:
        x = compose.move_axis(b, x, -1, -2)
    if transB:
        y = compose.transpose(b, y, 1, 0)
    product = b.apply(ops.MatMul(), x, y)
    product = compose.affine(b, product, alpha)
    if addend is None or beta == 0:
        return product
    return b.add(product, compose.affine(b, addend, beta))


@imports("Det", since=11)
def determinant(b: Builder, x: Value) -> Value:
    return b.apply(ops.Determinant(), x)
