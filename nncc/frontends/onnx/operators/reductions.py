"""Operators that combine elements along axes."""

import math
from collections.abc import Callable

from nncc.frontends.onnx.operators.registry import Ints, imports
from nncc.ir import compose, ops
from nncc.ir.builder import Builder, Operand
from nncc.ir.dims import is_static
from nncc.ir.graph import Value
from nncc.ir.ops import Compare, Reduce, Reduction, Unary
from nncc.ir.types import FLOAT64, INT64, kind_of

Reducer = Callable[[Builder, Value, list[Operand], bool], Value]
"""Takes the input, a list that holds the axes unless all are meant, and whether to keep them."""


def _register(name: str, reducer: Reducer, axes_operand_since: int = 18) -> None:
    def with_attribute(b: Builder, x: Value, *, axes: Ints = (), keepdims: bool = True) -> Value:
        return reducer(b, x, [axes] if axes else [], keepdims)

    def with_operand(
        b: Builder, x: Value, axes: Value | None = None, *, keepdims: bool = True, noop_with_empty_axes: bool = False
    ) -> Value:
        if axes is None or axes.shape == (0,):
            return reducer(b, x, [()] if noop_with_empty_axes else [], keepdims)
        if not is_static(axes.shape) and not noop_with_empty_axes:
            axes = _all_if_empty(b, x, axes)
        return reducer(b, x, [axes], keepdims)

    imports(name, in_float32=True)(with_attribute)
    imports(name, since=axes_operand_since, in_float32=True)(with_operand)


def _all_if_empty(b: Builder, x: Value, axes: Value) -> Value:
    """The axes, or all those of `x` if the list turns out to be empty when the model runs."""
    is_empty = b.apply(Compare.EQUAL, compose.size(b, axes, 0), 0)
    is_empty = b.cast(is_empty, INT64)
    rank = compose.size(b, b.apply(ops.Shape(), x), 0)
    added = compose.positions(b, b.mul(rank, is_empty))
    return compose.joined(b, axes, added)


def _plain(kind: Reduction) -> Reducer:
    return lambda b, x, axes, keep: b.apply(Reduce(kind, keep), x, *axes)


_sum = _plain(Reduction.SUM)


def _in_floats(reducer: Reducer) -> Reducer:
    def on_any_numbers(b: Builder, x: Value, axes: list[Operand], keep: bool) -> Value:
        reals = x if kind_of(x.dtype) == "f" else b.cast(x, FLOAT64)
        return b.cast(reducer(b, reals, axes, keep), x.dtype)

    return on_any_numbers


def _followed_by(reducer: Reducer, op: Unary) -> Reducer:
    return lambda b, *arguments: b.apply(op, reducer(b, *arguments))


def _sum_of_magnitudes(b: Builder, x: Value, axes: list[Operand], keep: bool) -> Value:
    return _sum(b, b.apply(Unary.ABS, x), axes, keep)


def _sum_of_squares(b: Builder, x: Value, axes: list[Operand], keep: bool) -> Value:
    return _sum(b, b.mul(x, x), axes, keep)


def _log_sum_exp(b: Builder, x: Value, axes: list[Operand], keep: bool) -> Value:
    # The peak is taken out so that exp cannot overflow, unless it is infinite: inf - inf would be NaN.
    peak = b.apply(Reduce(Reduction.MAX, keep_axes=True), x, *axes)
    is_finite = compose.less(b, b.apply(Unary.ABS, peak), math.inf)
    peak = compose.where(b, is_finite, peak, 0)
    powers = b.apply(Unary.EXP, b.sub(x, peak))
    logarithm = b.apply(Unary.LOG, _sum(b, powers, axes, keep))
    if not keep:
        peak = _sum(b, peak, axes, keep)  # only drops the axes, which have size 1
    return b.add(logarithm, peak)


_register("ReduceSum", _sum, axes_operand_since=13)
_register("ReduceMean", _plain(Reduction.MEAN))
_register("ReduceProd", _plain(Reduction.PRODUCT))
_register("ReduceMax", _plain(Reduction.MAX))
_register("ReduceMin", _plain(Reduction.MIN))
_register("ReduceL1", _sum_of_magnitudes)
_register("ReduceSumSquare", _sum_of_squares)
_register("ReduceL2", _in_floats(_followed_by(_sum_of_squares, Unary.SQRT)))
_register("ReduceLogSum", _in_floats(_followed_by(_sum, Unary.LOG)))
_register("ReduceLogSumExp", _in_floats(_log_sum_exp))


@imports("ArgMax")
def arg_max(b: Builder, x: Value, *, axis: int = 0, keepdims: bool = True, select_last_index: bool = False) -> Value:
    best = b.apply(ops.ArgMax(axis, last_of_equals=select_last_index), x)
    return best if keepdims else compose.squeeze(b, best, axis)


@imports("ArgMin")
def arg_min(b: Builder, x: Value, *, axis: int = 0, keepdims: bool = True, select_last_index: bool = False) -> Value:
    best = b.apply(ops.ArgMax(axis, smallest=True, last_of_equals=select_last_index), x)
    return best if keepdims else compose.squeeze(b, best, axis)


@imports("CumSum", since=11)
def cumulative_sum(b: Builder, x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False) -> Value:
    op = ops.Cumulative(exclusive=exclusive, reverse=reverse)
    return b.apply(op, x, axis)


@imports("CumProd", since=26)
def cumulative_product(b: Builder, x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False) -> Value:
    op = ops.Cumulative(product=True, exclusive=exclusive, reverse=reverse)
    return b.apply(op, x, axis)
