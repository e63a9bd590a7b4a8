"""Elementwise steps: formulas and copies."""

from collections.abc import Sequence

from nncc.ir.types import BOOL, DTYPE_NAMES, FLOAT32
from nncc.native.codegen.lanes import MOST_INTERLEAVED
from nncc.native.kernels.elementwise import Elementwise, ElementwiseArguments
from nncc.native.kernels.space import space_words
from nncc.native.lowering.expression import Expression
from nncc.native.lowering.schedule import Schedule, even_blocks
from nncc.native.numbers import Number, typical
from nncc.native.plan import Call
from nncc.native.views import Axis, View, cells_of, lone_axis, order_ending_in, shared_axes

_FEW_CHANNELS = 4
"""As in a colour picture. So short an axis fills at most the narrowest vector."""
_TRANSPOSED_BLOCK = 32
"""Columns in one block of a transposing step, each of which keeps a cache line in use."""
_INTERLEAVED_BLOCK = 512
"""The same where the rows are only a few channels, so that neighbouring columns share their cache lines."""

# Rough costs in cycles, beside one for each term of a formula. They only decide how many items threads get.
_MAP_CYCLES = 2  # a vector's store, and the loop
_LONG_FORMULA_CYCLES = 12  # a vector's polynomial or gather


def compute(schedule: Schedule, expression: Expression, label: str = "elementwise") -> None:
    planes = shared_axes(expression.views, expression.destination.order) or [(1, expression.lone_steps)]
    columns, steps = _take_columns(planes)
    crossing = [axis for axis in planes if _crosses(axis, steps)]
    if not planes:
        planes.append(lone_axis(len(steps)))
    rows, row_strides = _take_rows(planes, crossing)
    formula, addresses, details = expression.bind(steps)

    lanes = schedule.target.lanes
    size = expression.destination.size
    vector_cycles = len(formula.terms) + _MAP_CYCLES + _LONG_FORMULA_CYCLES * formula.is_long
    cycles = size * vector_cycles // lanes
    wanted = schedule.wanted_items(cycles)
    widest = columns if wanted == 1 else size // wanted
    interleaved = _interleaved_rows(expression, rows, row_strides[0], steps[0])
    if crossing and not interleaved:
        widest = _TRANSPOSED_BLOCK if typical(rows) > _FEW_CHANNELS else _INTERLEAVED_BLOCK
    column_blocks = even_blocks(columns, widest, lanes)
    row_blocks = even_blocks(rows, rows if wanted == 1 or interleaved else size // wanted // column_blocks.length)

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
    parts = cells_of(planes) * row_blocks.number * column_blocks.number
    schedule.add_in_runs(label, Call(Elementwise(formula, interleaved), arguments, parts), cycles)


def _interleaved_rows(expression: Expression, rows: Number, row_stride: Number, step: Number) -> int:
    """Their number, if a vector of each makes one stretch of the destination."""
    is_dense = row_stride == 1 and step == rows and expression.destination.dtype != BOOL
    return rows if isinstance(rows, int) and 1 < rows <= MOST_INTERLEAVED and is_dense else 0


def _take_columns(axes: list[Axis]) -> Axis:
    """Removes the axis along which vectors are to lie."""
    chosen = axes[-1]
    innermost = typical(chosen[0])
    if innermost <= _FEW_CHANNELS:
        # A few interleaved channels would leave most lanes idle, so vectors then run along a longer axis.
        least = max(2 * innermost, _FEW_CHANNELS + 1)
        longer = [(size, strides) for size, strides in axes[:-1] if typical(size) >= least]
        chosen = min(reversed(longer), key=_slow_steps, default=chosen)
    axes.remove(chosen)
    return chosen


def _take_rows(axes: list[Axis], crossing: Sequence[Axis]) -> Axis:
    """Removes the axis of the rows. One that crosses the columns uses the rest of each cache line that they touch."""
    chosen = (crossing or axes)[-1]
    axes.remove(chosen)
    return chosen


def _crosses(axis: Axis, steps: Sequence[Number]) -> bool:
    """Whether an operand whose elements lie apart along the vectors has them side by side along this axis."""
    _, strides = axis
    pairs = zip(steps, strides, strict=True)
    return any(stride == 1 and abs(typical(step)) > 1 for step, stride in pairs)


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
    copied = schedule.temporary(view.shape, order_ending_in(axis % view.rank, view.rank), view.dtype)
    copy(schedule, view, copied, "transpose")
    return copied


def as_floats(schedule: Schedule, view: View) -> View:
    """The view, or a copy of its 16-bit floats as float32."""
    if view.dtype == FLOAT32:
        return view
    expression = Expression([schedule.temporary(view.shape)])
    expression.apply(f"from_{DTYPE_NAMES[view.dtype]}", expression.load(view))
    compute(schedule, expression, "widen")
    return expression.destination
