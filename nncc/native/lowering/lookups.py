"""Ops that read their input where index tables say: gathers, and resizing."""

from collections.abc import Callable, Sequence

from nncc.ir import ops
from nncc.ir.graph import Value
from nncc.ir.resampling import AxisTaps, resize_taps
from nncc.ir.types import FLOAT32, Array
from nncc.native.lowering import maps
from nncc.native.lowering.expression import Expression, IndexTable
from nncc.native.lowering.schedule import Schedule, temporary
from nncc.native.views import View

Reserve = Callable[[Sequence[int]], View]
"""Room for the result, preferably in the given order."""


def gathered(op: ops.Gather | ops.GatherElements, x: View, indices: View, reserve: Reserve) -> Expression:
    axis = op.axis % x.rank
    if isinstance(op, ops.GatherElements):
        result = Expression([reserve(x.order)])
        result.lookup(x, {axis: indices})
        return result
    result = Expression([reserve(_gathered_order(x, axis, indices.rank))])
    strides = list(x.strides)
    strides[axis : axis + 1] = [0] * indices.rank
    trailing = x.rank - axis - 1
    aligned = indices.split(indices.shape + (1,) * trailing)
    table = IndexTable(aligned, x.strides[axis], x.shape[axis])
    result.look_up_along(x.laid_out(result.shape, strides), [table])
    return result


def _gathered_order(x: View, axis: int, index_rank: int) -> list[int]:
    """The input's order, with the axes of the indices in the place of the one that they point into."""
    order = []
    for old in x.order:
        if old < axis:
            order.append(old)
        elif old == axis:
            order += range(axis, axis + index_rank)
        else:
            order.append(old + index_rank - 1)
    return order


def resized(schedule: Schedule, op: ops.Resize, x: View, target: Value, reserve: Reserve) -> Expression:
    """Nearest neighbours are one pass. Interpolation is one for each axis, of which the last is left to the caller."""
    assert target.data is not None
    tables = resize_taps(op, x.shape, target.data)
    result = Expression([reserve(x.order)])
    if op.interpolation is ops.Interpolation.NEAREST or not tables:
        nearest = {taps.axis: _along(taps.cells[:, 0], taps.axis, x) for taps in tables}
        result.lookup(x, nearest)
        return result
    *early, last = sorted(tables, key=lambda taps: -x.order.index(taps.axis))
    for taps in early:
        shape = list(x.shape)
        shape[taps.axis] = len(taps.cells)
        halfway = temporary(shape, x.order)
        maps.compute(schedule, _mixed(Expression([halfway]), x, taps), "resize")
        x = halfway
    return _mixed(result, x, last)


def _mixed(result: Expression, x: View, taps: AxisTaps) -> Expression:
    """Adds the weighted sum of one axis's taps to an empty expression."""
    total = None
    for cells, weights in zip(taps.cells.T, taps.weights.T.astype(FLOAT32), strict=True):
        cell = result.lookup(x, {taps.axis: _along(cells, taps.axis, x)})
        weight = result.load(_along(weights, taps.axis, x))
        if total is None:
            result.apply("mul", cell, weight)
        else:
            result.apply("times_plus", cell, weight, total)
        total = result.last
    return result


def _along(vector: Array, axis: int, x: View) -> View:
    trailing = x.rank - axis - 1
    return View.of(vector.reshape((-1,) + (1,) * trailing))
