"""Elementwise steps and reductions."""

import math
from collections.abc import Sequence

from nncc.ir.ops import Cumulative
from nncc.native.kernels.elementwise import Elementwise
from nncc.native.kernels.reduction import CHAINS, ReductionKernel
from nncc.native.kernels.running_total import RunningTotal
from nncc.native.kernels.space import space_words
from nncc.native.lowering.expression import Expression
from nncc.native.lowering.schedule import Schedule, even_blocks, temporary
from nncc.native.plan import Call
from nncc.native.views import Axis, View, merged_axes

_TRANSPOSED_BLOCK = 32
"""Columns in one block of a transposing step, each of which keeps a cache line in use."""


def compute(schedule: Schedule, expression: Expression, label: str = "elementwise") -> None:
    axes = _axes(expression, expression.views[0].order)
    if not axes:
        axes.append((1, (1,) + (0,) * (len(expression.views) - 1)))
    # A few interleaved channels would leave most lanes idle, so vectors then run along a longer axis.
    longer = [axis for axis in axes[:-1] if axes[-1][0] <= 4 and axis[0] >= 2 * axes[-1][0] and axis[0] > 4]
    inner = min(reversed(longer), key=_slow_steps) if longer else axes[-1]
    axes.remove(inner)
    (columns, steps), is_transposing = inner, _slow_steps(inner) > 0
    crossing = [
        axis for axis in axes if any(abs(step) > 1 == across for step, across in zip(steps, axis[1], strict=True))
    ]
    rows, row_strides = middle = (crossing or axes or [(1, (0,) * len(steps))])[-1]
    if axes:
        axes.remove(middle)

    formula, addresses, details = expression.bind(steps)
    lanes, planes, size = schedule.target.lanes, math.prod(size for size, _ in axes), expression.views[0].size
    cycles = size * (len(formula.terms) + 2 + 12 * formula.is_long) / lanes
    item_size = size / schedule.wanted_items(cycles)
    widest = _TRANSPOSED_BLOCK * (1 if rows > 4 else 16) if is_transposing and crossing else item_size
    block_columns, column_blocks = even_blocks(columns, widest, lanes)
    block_rows, row_blocks = even_blocks(rows, item_size / block_columns)
    blocks = block_rows, row_blocks, columns, block_columns, column_blocks
    arguments = Elementwise.Arguments(addresses, details, space_words(axes), rows, list(row_strides), *blocks)
    _add_in_runs(schedule, label, Call(Elementwise(formula), arguments), planes * row_blocks * column_blocks, cycles)


def copy(schedule: Schedule, source: View, destination: View, label: str = "copy") -> None:
    if not source.same_cells(destination):
        expression = Expression([destination])
        expression.load(source)
        compute(schedule, expression, label)


def with_innermost(schedule: Schedule, view: View, axis: int) -> View:
    """The view, or a copy, with its elements side by side along an axis."""
    if view.is_contiguous_along(axis):
        return view
    rank = len(view.shape)
    copied = temporary(view.shape, sorted(range(rank), key=lambda other: other == axis % rank))
    copy(schedule, view, copied, "transpose")
    return copied


def reduce(schedule: Schedule, expression: Expression, operation: str, reduced: Sequence[int], divisor: int) -> None:
    """The destination is broadcast along the reduced axes."""
    widest = max(expression.views[1:] or expression.views, key=lambda view: sum(map(bool, view.strides)))
    order, idle = widest.order, (1, (0,) * len(expression.views))
    kept = _axes(expression, [axis for axis in order if axis not in reduced])
    summed = _axes(expression, [axis for axis in order if axis in reduced]) or [idle]
    reduces_columns = not kept or order[-1] in reduced
    columns, steps = (summed if reduces_columns else kept).pop()
    formula, addresses, details = expression.bind(steps)
    results, lanes = math.prod(size for size, _ in kept), schedule.target.lanes
    runs = math.prod(size for size, _ in (summed if reduces_columns else summed[:-1]))
    column_blocks = 1 if reduces_columns else -(-columns // (CHAINS * lanes))
    cycles = widest.size * (len(formula.terms) + 1) / lanes + 20 * results
    block_results, blocks = even_blocks(results, results * column_blocks / schedule.wanted_items(cycles))
    arguments = ReductionKernel.Arguments(
        addresses,
        details,
        space_words(kept),
        results,
        block_results,
        space_words(summed),
        runs,
        columns,
        column_blocks,
        divisor,
    )
    call = Call(ReductionKernel(formula, operation, reduces_columns), arguments)
    _add_in_runs(schedule, "reduce", call, blocks * column_blocks, cycles)


def running_totals(schedule: Schedule, op: Cumulative, axis: int, source: View, destination: View) -> None:
    size, axis = source.shape[axis], axis % len(source.shape)
    views = [view.sliced(axis, range(size)[:: -1 if op.reverse else 1]) for view in (destination, source)]
    lines = _axes(Expression(views), [other for other in destination.order if other != axis])
    space = space_words([*lines, (size, tuple(view.strides[axis] for view in views))])
    call = Call(
        RunningTotal(op.product, op.exclusive), RunningTotal.Arguments(views[0].address, views[1].address, space)
    )
    _add_in_runs(schedule, "running total", call, source.size // size, 4 * source.size)


def _axes(expression: Expression, order: Sequence[int]) -> list[Axis]:
    strides = [[view.strides[axis] for axis in order] for view in expression.views]
    return merged_axes([expression.shape[axis] for axis in order], strides)


def _slow_steps(axis: Axis) -> int:
    return sum(step not in (0, 1) for step in axis[1])


def _add_in_runs(schedule: Schedule, label: str, call: Call, items: int, cycles: float) -> None:
    """Joins small items into runs, so that threads are handed only work that is worth it."""
    wanted = schedule.wanted_items(cycles)
    run = next(run for run in range(max(items // wanted, 1), 0, -1) if items % run == 0)
    schedule.add(label, items // run, [call._replace(count=run, stride=run)])
