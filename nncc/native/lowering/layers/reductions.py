"""Reductions and running totals."""

from collections.abc import Sequence

from nncc.ir.ops import Cumulative
from nncc.ir.types import DTYPE_NAMES
from nncc.native.kernels.reduction import CHAINS, ReductionArguments, ReductionKernel
from nncc.native.kernels.running_total import RunningTotal, RunningTotalArguments
from nncc.native.kernels.space import space_words
from nncc.native.lowering.expression import Expression
from nncc.native.lowering.schedule import Schedule, even_blocks
from nncc.native.numbers import Number, ceil_div, less
from nncc.native.plan import Call
from nncc.native.views import Cells, View, cells_of, lone_axis, shared_axes

# Rough costs in cycles, beside one for each term of a formula. They only decide how many items threads get.
_REDUCE_CYCLES = 1  # combining a vector with the total
_RESULT_CYCLES = 20  # finding a result's place, and combining its lanes
_RUNNING_TERM_CYCLES = 4  # waiting for the addition before


def reduce(schedule: Schedule, expression: Expression, operation: str, reduced: Sequence[int], divisor: Number) -> None:
    """The destination is broadcast along the reduced axes."""
    views = expression.views
    widest = max(views[1:] or views, key=_varying_axes)
    order = widest.order
    kept = shared_axes(views, [axis for axis in order if axis not in reduced])
    summed = shared_axes(views, [axis for axis in order if axis in reduced])
    if not summed:
        summed.append(lone_axis(len(views)))

    lanes = schedule.target.lanes
    reduces_columns = not kept or order[-1] in reduced
    column_blocks: Number = 1
    if reduces_columns:
        columns, steps = summed.pop()
        runs = cells_of(summed)
    else:
        columns, steps = kept.pop()
        runs = cells_of(summed[:-1]) * less(0, summed[-1][0])
        column_blocks = ceil_div(columns, CHAINS * lanes)
    formula, addresses, details = expression.bind(steps)

    results = cells_of(kept)
    vector_cycles = len(formula.terms) + _REDUCE_CYCLES
    cycles = widest.size * vector_cycles // lanes + _RESULT_CYCLES * results
    blocks = even_blocks(results, results * column_blocks // schedule.wanted_items(cycles))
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
    call = Call(ReductionKernel(formula, operation, reduces_columns), arguments, blocks.number * column_blocks)
    schedule.add_in_runs("reduce", call, cycles)


def _varying_axes(view: View) -> int:
    return sum(stride != 0 for stride in view.strides)


def running_totals(schedule: Schedule, op: Cumulative, axis: int, source: View, destination: View) -> None:
    axis %= source.rank
    size = source.shape[axis]
    across = [other for other in destination.order if other != axis]
    if op.reverse:
        backwards = Cells(size - 1, size, -1)
        source = source.sliced(axis, backwards)
        destination = destination.sliced(axis, backwards)
    lines = shared_axes([destination, source], across)
    walked = size, (destination.strides[axis], source.strides[axis])
    space = space_words([*lines, walked])
    arguments = RunningTotalArguments(destination=destination.address, source=source.address, space=space)
    kernel = RunningTotal(op.product, op.exclusive, DTYPE_NAMES[source.dtype])
    call = Call(kernel, arguments, cells_of(lines) * less(0, size))
    schedule.add_in_runs("running total", call, _RUNNING_TERM_CYCLES * source.size)
