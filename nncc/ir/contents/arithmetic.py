"""Arithmetic on the known elements of small tensors. What would overflow is left for the interpreter."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from nncc.ir import ops
from nncc.ir.dims import (
    UNKNOWN,
    Dim,
    all_of,
    at_least,
    at_most,
    chosen,
    equal,
    is_positive,
    least,
    most,
)
from nncc.ir.guards import is_negative, provided
from nncc.ir.op import Op
from nncc.ir.ops import Binary, Compare, Reduction, Unary
from nncc.ir.ratios import Ratio
from nncc.ir.types import BOOL, FLOAT32, FLOAT64, INT32, INT64, Array, DType, TensorType

Element: TypeAlias = Dim | Ratio | float
Rule: TypeAlias = Callable[..., Element]

_INTEGERS = (INT32, INT64)
_FLOATS = (FLOAT32, FLOAT64)
_FOLLOWED = (BOOL, *_INTEGERS, *_FLOATS)

_LARGEST_CAST = np.iinfo(INT32).max
"""What becomes of a float that an integer cannot hold depends on the processor."""


def computed(op: Op, dtype: DType, result: TensorType, operands: Sequence[Array]) -> Array | None:
    """The result's elements, or None if there is no rule for the op on operands of this type."""
    if isinstance(op, ops.Reduce):
        return _reduced(op, dtype, *operands)
    if isinstance(op, ops.Range):
        return _counted(result.sizes[0], *operands) if dtype in _INTEGERS else None
    rule = _rule(op, dtype)
    if rule is None:
        return None
    return np.array([rule(*elements) for elements in np.broadcast(*operands)], object)


def _counted(count: int, start: Array, end: Array, step: Array) -> Array:
    elements = [start.item() + index * step.item() for index in range(count)]
    return np.array(elements, object)


def _rule(op: Op, dtype: DType) -> Rule | None:
    """What the op does to single elements. `dtype` is that of its first operand."""
    if isinstance(op, ops.Select):
        return _selected
    if isinstance(op, ops.Cast) and dtype in _FOLLOWED:
        return functools.partial(_cast_float if dtype in _FLOATS else _cast_size, op.to)
    if dtype in _INTEGERS and op in _ON_SIZES:
        return functools.partial(_on_sizes, op, dtype)
    if dtype in _FLOATS and op in _ON_FLOATS:
        return functools.partial(_on_floats, op, dtype)
    return _ON_FLAGS.get(op) if dtype == BOOL else None


def _reduced(op: ops.Reduce, dtype: DType, x: Array, axes: Array | None = None) -> Array | None:
    if op.kind not in _COMBINING or dtype not in _INTEGERS:
        return None
    is_list = x.ndim == 1 and x.size > 0
    has_axis = axes is None or axes.size == 1
    if not (is_list and has_axis):
        return None
    combine = functools.partial(_on_sizes, _COMBINING[op.kind], dtype)
    return np.array(functools.reduce(combine, x.flat), object)


def _on_sizes(op: Op, dtype: DType, *sizes: Dim) -> Dim:
    return _fitting(_ON_SIZES[op](*sizes), dtype)


def _fitting(size: Dim, dtype: DType) -> Dim:
    limits = np.iinfo(dtype)
    fits = all_of(at_least(size, limits.min), at_most(size, limits.max))
    return provided(fits, size)


def _selected(flag: Dim, a: Element, b: Element) -> Element:
    if isinstance(flag, int):
        return a if flag else b
    if isinstance(a, Ratio | float) or isinstance(b, Ratio | float):
        return UNKNOWN
    return chosen(flag, a, b)


def _floor_divided(dividend: Dim, divisor: Dim) -> Dim:
    return UNKNOWN if divisor == 0 else provided(at_least(divisor, 1), dividend // divisor)


def _toward_zero(dividend: Dim, divisor: Dim) -> Dim:
    return _floor_divided(dividend + is_negative(dividend) * (divisor - 1), divisor)


def _modulo(dividend: Dim, divisor: Dim) -> Dim:
    return dividend - _floor_divided(dividend, divisor) * divisor


def _is_equal(a: Dim, b: Dim) -> Dim:
    if isinstance(proved := equal(a, b), bool):
        return int(proved)
    formula = 1 - least(most(a - b, b - a), 1)
    # Exporters test each entry of a shape against -1, which a size never is.
    if isinstance(b, int) and b < 0:
        return chosen(is_negative(a), formula, 0)
    return formula


def _cast_size(to: DType, size: Dim) -> Element:
    if to in _INTEGERS:
        return _fitting(size, to)
    if to == BOOL:
        return 1 - _is_equal(size, 0)
    if to not in _FLOATS or size is UNKNOWN:
        return UNKNOWN
    return float(to.type(size)) if isinstance(size, int) else Ratio(size)


def _cast_float(to: DType, number: Element) -> Element:
    if isinstance(number, Ratio) and to in _INTEGERS:
        return chosen(is_negative(number.numerator), number.rounded_up(), number.rounded_down())
    if isinstance(number, Ratio):
        return number if to in _FLOATS and number.is_unrounded else UNKNOWN
    if isinstance(number, float) and abs(number) <= _LARGEST_CAST and to in _FOLLOWED:
        return float(to.type(number)) if to in _FLOATS else int(to.type(number))
    return UNKNOWN


def _on_floats(op: Op, dtype: DType, *elements: Element) -> Element:
    on_numbers, on_ratios = _ON_FLOATS[op]
    if all(isinstance(element, float) for element in elements):
        with np.errstate(all="ignore"):
            return float(on_numbers(*map(dtype.type, elements)))
    if UNKNOWN in elements:
        return UNKNOWN
    ratios = [Ratio.of(element, dtype) if isinstance(element, float) else element for element in elements]
    ratio = on_ratios(*ratios)
    if isinstance(ratio.numerator, int):
        # Where the names have cancelled, a rounded result would pass for a constant whose error was looked at.
        return ratio if ratio.is_unrounded else UNKNOWN
    return UNKNOWN if ratio.numerator is UNKNOWN else ratio


_COMBINING = {
    Reduction.SUM: Binary.ADD,
    Reduction.PRODUCT: Binary.MUL,
    Reduction.MAX: Binary.MAX,
    Reduction.MIN: Binary.MIN,
}
_ON_SIZES: dict[Op, Callable[..., Dim]] = {
    Unary.NEG: operator.neg,
    Unary.ABS: lambda size: most(size, -size),
    Unary.RELU: lambda size: most(size, 0),
    Binary.ADD: operator.add,
    Binary.SUB: operator.sub,
    Binary.MUL: operator.mul,
    Binary.DIV: _toward_zero,
    Binary.MOD: _modulo,
    Binary.REM: lambda dividend, divisor: dividend - _toward_zero(dividend, divisor) * divisor,
    Binary.MAX: most,
    Binary.MIN: least,
    Compare.EQUAL: _is_equal,
    Compare.LESS: lambda a, b: is_positive(b - a),
    Compare.LESS_EQUAL: lambda a, b: is_positive(b - a + 1),
}
_ON_FLAGS: dict[Op, Rule] = {
    Unary.NOT: lambda flag: 1 - flag,
    Binary.AND: least,
    Binary.OR: most,
    Binary.XOR: lambda a, b: most(a - b, b - a),
    Compare.EQUAL: _is_equal,
}
_ON_FLOATS: dict[Op, tuple[Callable[..., Any], Callable[..., Ratio]]] = {
    Unary.FLOOR: (np.floor, lambda ratio: Ratio(ratio.rounded_down())),
    Unary.CEIL: (np.ceil, lambda ratio: Ratio(ratio.rounded_up())),
    Binary.ADD: (operator.add, lambda a, b: a.combined(b, operator.add)),
    Binary.SUB: (operator.sub, lambda a, b: a.combined(b, operator.sub)),
    Binary.MAX: (np.maximum, lambda a, b: a.combined(b, most)),
    Binary.MIN: (np.minimum, lambda a, b: a.combined(b, least)),
    Binary.MUL: (operator.mul, Ratio.times),
    Binary.DIV: (operator.truediv, Ratio.over),
}
