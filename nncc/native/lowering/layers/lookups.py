"""Ops that read or write where tables of indices say: gathers, scatters and resizing."""

from collections.abc import Callable, Sequence

from nncc.ir import ops
from nncc.native.kernels.scatter import Scatter, ScatterArguments
from nncc.native.kernels.space import space_words
from nncc.native.lowering.expression import Expression, IndexTable
from nncc.native.lowering.layers import maps
from nncc.native.lowering.schedule import Schedule
from nncc.native.numbers import Number, less
from nncc.native.plan import Call
from nncc.native.tracing.indexing import Indexing
from nncc.native.tracing.primitives import Resample
from nncc.native.views import Cells, View, cells_of, shared_axes

Reserve = Callable[[Sequence[int]], View]
"""Room for the result, preferably in the given order."""

_SCATTER_CYCLES = 4
"""Roughly, for each element."""


def gathered(op: Indexing, x: View, indices: View, reserve: Reserve) -> Expression:
    strides, tables = _lookup(op, x, indices)
    order: Sequence[int] = range(len(strides))
    if isinstance(op, ops.Gather):
        order = _gathered_order(x, op.axis % x.rank, indices.rank)
    elif isinstance(op, ops.GatherElements):
        order = x.order
    result = Expression([reserve(order)])
    result.look_up_along(x.laid_out(result.shape, strides), tables)
    return result


def _lookup(op: Indexing, x: View, indices: View) -> tuple[list[Number], list[IndexTable]]:
    """The strides in `x` along the axes of what is gathered or scattered, and the tables for the rest."""
    strides = list(x.strides)
    if isinstance(op, ops.GatherNd | ops.ScatterNd):
        first = op.batch_axes if isinstance(op, ops.GatherNd) else 0
        depth = indices.shape[-1]
        assert isinstance(depth, int)
        columns = [indices.sliced(-1, Cells(column, 1)).leading(indices.rank - 1) for column in range(depth)]
        own_axes = indices.rank - 1 - first
    else:
        first = op.axis % x.rank
        columns = [indices]
        own_axes = indices.rank if isinstance(op, ops.Gather) else 1
    end = first + len(columns)
    strides[first:end] = [0] * own_axes
    trailing = 0 if isinstance(op, ops.GatherElements | ops.ScatterElements) else x.rank - end
    aligned = [column.with_ones(column.shape + (1,) * trailing) for column in columns]
    return strides, list(map(IndexTable, aligned, x.strides[first:end], x.shape[first:end]))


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


def scatter(
    schedule: Schedule, op: ops.ScatterElements | ops.ScatterNd, x: View, indices: View, updates: View, result: View
) -> None:
    maps.copy(schedule, x, result)
    strides, tables = _lookup(op, result, indices)
    expression = Expression([result.laid_out(updates.shape, strides)])
    old = expression.look_up_in(0, tables)
    new = expression.load(updates)
    if op.update is not ops.Update.REPLACE:
        expression.apply(op.update.value, old, new)
    rows = shared_axes(expression.views, range(updates.rank)) or [(1, expression.lone_steps)]
    columns, steps = rows.pop()
    formula, addresses, details = expression.bind(steps)
    has_vectors = steps[0] != 0 and all(steps[table] == 0 for table in expression.indexed)
    arguments = ScatterArguments(addresses, details, space_words(rows), cells_of(rows), columns)
    call = Call(Scatter(formula, has_vectors), arguments, less(0, updates.size))
    schedule.add("scatter", call, _SCATTER_CYCLES * updates.size)


def resampled(schedule: Schedule, op: Resample, x: View, tables: Sequence[View], reserve: Reserve) -> Expression:
    """Nearest neighbours are one pass. Interpolation is one for each axis, of which the last is left to the caller."""
    result = Expression([reserve(x.order)])
    if not op.mixes:
        result.lookup(x, {axis: _along(cells, axis, x) for axis, cells in zip(op.axes, tables, strict=True)})
        return result
    taps = zip(op.axes, tables[::2], tables[1::2], strict=True)
    *early, last = sorted(taps, key=lambda own: -x.order.index(own[0]))
    for axis, cells, weights in early:
        shape = list(x.shape)
        shape[axis] = result.shape[axis]
        halfway = schedule.temporary(shape, x.order)
        maps.compute(schedule, _mixed(Expression([halfway]), x, axis, cells, weights), "resize")
        x = halfway
    return _mixed(result, x, *last)


def _mixed(result: Expression, x: View, axis: int, cells: View, weights: View) -> Expression:
    """Adds the weighted sum of one axis's taps to an empty expression."""
    total = None
    taps = cells.shape[0]
    assert isinstance(taps, int)
    for tap in range(taps):
        own_cells, own_weights = (_along(table.sliced(0, Cells(tap, 1)), axis, x) for table in (cells, weights))
        cell = result.lookup(x, {axis: own_cells})
        weight = result.load(own_weights)
        if total is None:
            result.apply("mul", cell, weight)
        else:
            result.apply("times_plus", cell, weight, total)
        total = result.last
    return result


def _along(row: View, axis: int, x: View) -> View:
    return row.with_ones((row.shape[-1],) + (1,) * (x.rank - axis - 1))
