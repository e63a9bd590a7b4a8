"""Elementwise steps and reductions."""

import math
from collections.abc import Sequence

from nncc.ir.dims import ceil_div
from nncc.ir.ops import Cumulative
from nncc.native.kernels.elementwise import Elementwise, ElementwiseArguments
from nncc.native.kernels.reduction import CHAINS, ReductionArguments, ReductionKernel
from nncc.native.kernels.running_total import RunningTotal, RunningTotalArguments
from nncc.native.kernels.space import space_words
from nncc.native.lowering.expression import Expression
from nncc.native.lowering.schedule import Schedule, even_blocks, temporary
from nncc.native.plan import Call
from nncc.native.views import Axis, View, lone_axis, merged_axes, order_ending_in

_FEW_CHANNELS = 4
"""As in a colour picture. So short an axis fills at most the narrowest vector."""
_TRANSPOSED_BLOCK = 32
"""Columns in one block of a transposing step, each of which keeps a cache line in use."""
_INTERLEAVED_BLOCK = 512
"""The same where the rows are only a few channels, so that neighbouring columns share their cache lines."""

# Rough costs in cycles, beside one for each term of a formula. They only decide how many items threads get.
_MAP_CYCLES = 2  # a vector's store, and the loop
_LONG_FORMULA_CYCLES = 12  # a vector's polynomial or gather
_REDUCE_CYCLES = 1  # combining a vector with the total
_RESULT_CYCLES = 20  # finding a result's place, and combining its lanes
_RUNNING_TERM_CYCLES = 4  # waiting for the addition before


def compute(schedule: Schedule, expression: Expression, label: str = "elementwise") -> None:
    planes = _axes(expression.views, expression.destination.order) or [(1, expression.lone_steps)]
    columns, steps = _take_columns(planes)
    crossing = [axis for axis in planes if _crosses(axis, steps)]
    if not planes:
        planes.append(lone_axis(len(steps)))
    rows, row_strides = _take_rows(planes, crossing)
    formula, addresses, details = expression.bind(steps)

    lanes = schedule.target.lanes
    size = expression.destination.size
    vector_cycles = len(formula.terms) + _MAP_CYCLES + _LONG_FORMULA_CYCLES * formula.is_long
    cycles = size * vector_cycles / lanes
    item_size = size / schedule.wanted_items(cycles)
    widest = item_size
    if crossing:
        widest = _TRANSPOSED_BLOCK if rows > _FEW_CHANNELS else _INTERLEAVED_BLOCK
    column_blocks = even_blocks(columns, widest, lanes)
    row_blocks = even_blocks(rows, item_size / column_blocks.length)

    arguments = ElementwiseArguments(
        addresses=addresses,
        details=details,
        planes=space_words(planes),
        rows=rows,
        row_strides=list(row_strides),
        block_rows=row_blocks.length,
        row_blocks=row_blocks.number,
        columns=columns,
        block_columns=column_blocks.length,
        column_blocks=column_blocks.number,
    )
    items = _cells(planes) * row_blocks.number * column_blocks.number
    _add_in_runs(schedule, label, Call(Elementwise(formula), arguments), items, cycles)


def _take_columns(axes: list[Axis]) -> Axis:
    """Removes the axis along which vectors are to lie."""
    chosen = axes[-1]
    innermost, _ = chosen
    if innermost <= _FEW_CHANNELS:
        # A few interleaved channels would leave most lanes idle, so vectors then run along a longer axis.
        least = max(2 * innermost, _FEW_CHANNELS + 1)
        longer = [(size, strides) for size, strides in axes[:-1] if size >= least]
        chosen = min(reversed(longer), key=_slow_steps, default=chosen)
    axes.remove(chosen)
    return chosen


def _take_rows(axes: list[Axis], crossing: Sequence[Axis]) -> Axis:
    """Removes the axis of the rows. One that crosses the columns uses the rest of each cache line that they touch."""
    chosen = (crossing or axes)[-1]
    axes.remove(chosen)
    return chosen


def _crosses(axis: Axis, steps: Sequence[int]) -> bool:
    """Whether an operand whose elements lie apart along the vectors has them side by side along this axis."""
    _, strides = axis
    pairs = zip(steps, strides, strict=True)
    return any(abs(step) > 1 and stride == 1 for step, stride in pairs)


def _slow_steps(axis: Axis) -> int:
    """How many operands would be gathered or scattered, with vectors along this axis."""
    _, strides = axis
    return sum(stride not in (0, 1) for stride in strides)


def copy(schedule: Schedule, source: View, destination: View, label: str = "copy") -> None:
    if not source.same_cells(destination):
        expression = Expression([destination])
        expression.load(source)
        compute(schedule, expression, label)


def with_innermost(schedule: Schedule, view: View, axis: int) -> View:
    """The view, or a copy, with its elements side by side along an axis."""
    if view.is_contiguous_along(axis):
        return view
    copied = temporary(view.shape, order_ending_in(axis % view.rank, view.rank))
    copy(schedule, view, copied, "transpose")
    return copied


def reduce(schedule: Schedule, expression: Expression, operation: str, reduced: Sequence[int], divisor: int) -> None:
    """The destination is broadcast along the reduced axes."""
    views = expression.views
    widest = max(views[1:] or views, key=_varying_axes)
    order = widest.order
    kept = _axes(views, [axis for axis in order if axis not in reduced])
    summed = _axes(views, [axis for axis in order if axis in reduced])
    if not summed:
        summed.append(lone_axis(len(views)))

    lanes = schedule.target.lanes
    reduces_columns = not kept or order[-1] in reduced
    if reduces_columns:
        columns, steps = summed.pop()
        runs = _cells(summed)
        column_blocks = 1
    else:
        columns, steps = kept.pop()
        runs = _cells(summed[:-1])
        column_blocks = ceil_div(columns, CHAINS * lanes)
    formula, addresses, details = expression.bind(steps)

    results = _cells(kept)
    vector_cycles = len(formula.terms) + _REDUCE_CYCLES
    cycles = widest.size * vector_cycles / lanes + _RESULT_CYCLES * results
    blocks = even_blocks(results, results * column_blocks / schedule.wanted_items(cycles))
    arguments = ReductionArguments(
        addresses=addresses,
        details=details,
        kept=space_words(kept),
        results=results,
        block_results=blocks.length,
        reduced=space_words(summed),
        runs=runs,
        columns=columns,
        column_blocks=column_blocks,
        divisor=divisor,
    )
    call = Call(ReductionKernel(formula, operation, reduces_columns), arguments)
    _add_in_runs(schedule, "reduce", call, blocks.number * column_blocks, cycles)


def _varying_axes(view: View) -> int:
    return sum(stride != 0 for stride in view.strides)


def running_totals(schedule: Schedule, op: Cumulative, axis: int, source: View, destination: View) -> None:
    axis %= source.rank
    size = source.shape[axis]
    across = [other for other in destination.order if other != axis]
    if op.reverse:
        backwards = range(size)[::-1]
        source = source.sliced(axis, backwards)
        destination = destination.sliced(axis, backwards)
    lines = _axes([destination, source], across)
    walked = size, (destination.strides[axis], source.strides[axis])
    space = space_words([*lines, walked])
    arguments = RunningTotalArguments(destination=destination.address, source=source.address, space=space)
    call = Call(RunningTotal(op.product, op.exclusive), arguments)
    _add_in_runs(schedule, "running total", call, source.size // size, _RUNNING_TERM_CYCLES * source.size)


def _axes(views: Sequence[View], order: Sequence[int]) -> list[Axis]:
    """The fewest axes that walk views of one shape along the listed axes."""
    shape = [views[0].shape[axis] for axis in order]
    strides = [[view.strides[axis] for axis in order] for view in views]
    return merged_axes(shape, strides)


def _cells(axes: Sequence[Axis]) -> int:
    return math.prod(size for size, _ in axes)


def _add_in_runs(schedule: Schedule, label: str, call: Call, items: int, cycles: float) -> None:
    """Joins small items into runs, so that threads are handed only work that is worth it."""
    run = max(items // schedule.wanted_items(cycles), 1)
    while items % run:  # all the runs of a step have one length
        run -= 1
    schedule.add(label, items // run, [call._replace(count=run, stride=run)])
