"""Attention, layer norms and caches."""

from collections.abc import Sequence

from nncc.ir import ops
from nncc.ir.ops.transformer import HEADS_AXIS
from nncc.ir.types import DTYPE_NAMES, FLOAT32
from nncc.native.kernels.append import AppendArguments, AppendKernel
from nncc.native.kernels.attention import AttentionArguments, AttentionKernel, RowAttention, TileAttention
from nncc.native.kernels.norm import Norm, NormArguments
from nncc.native.kernels.space import space_words
from nncc.native.lowering.expression import Expression
from nncc.native.lowering.layers import maps
from nncc.native.lowering.schedule import Schedule, even_blocks
from nncc.native.numbers import Number, ceil_div, less, product
from nncc.native.plan import Call
from nncc.native.target import MULTIPLY_ADDS_A_CYCLE, Target
from nncc.native.tracing.primitives import Normalized
from nncc.native.views import Address, View, cells_of, shared_axes

_NORM_CYCLES = 4
"""For each vector."""
_ROW_CYCLES = 4
"""For each vector of keys or values that one query reads. They come from memory."""


def normalize(schedule: Schedule, op: Normalized, sources: Sequence[View], result: Expression) -> None:
    """The sources are added up."""
    *leading, columns = result.shape
    assert isinstance(columns, int)
    sources = [maps.with_innermost(schedule, source, -1).broadcast(result.shape) for source in sources]
    space = shared_axes([*result.views, *sources], range(len(leading)))
    cycles = result.destination.size * _NORM_CYCLES // schedule.target.lanes
    blocks = even_blocks(cells_of(space), cells_of(space) // schedule.wanted_items(cycles))
    formula, addresses, details = result.bind_last_axis()
    starts = [source.address for source in sources]
    arguments = NormArguments(addresses, details, starts, space_words(space), cells_of(space), blocks.length)
    kernel = Norm(formula, columns, len(sources), op.epsilon, op.rms)
    schedule.add("norm", Call(kernel, arguments, blocks.number), cycles)


def append(schedule: Schedule, axis: int, past: View, new: View, starts: View | None, cache: View) -> None:
    written = _in_cells(cache, axis) or _dense_cells(schedule, cache, axis)
    views = [written, *(_in_cells(view, axis) or _copied_cells(schedule, view, axis) for view in (past, new))]
    lengths, strides = [view.shape[axis] for view in views], [view.strides[axis] for view in views]
    if starts:
        views.append(starts.laid_out(cache.shape, (*starts.strides, *[0] * (cache.rank - 1))))
    space = shared_axes(views, range(axis))
    addresses = [view.address for view in views]
    arguments = AppendArguments(addresses, space_words(space), lengths, strides, written.shape[-1])
    call = Call(AppendKernel(cache.dtype.itemsize, starts is not None), arguments, cells_of(space))
    moved = new if cache.buffer.grows else cache
    schedule.add_in_runs("append", call, _ROW_CYCLES * moved.size // schedule.target.lanes)
    if written.buffer is not cache.buffer:
        maps.copy(schedule, View.dense(written.buffer, cache.shape, dtype=cache.dtype), cache)


def _cells_shape(view: View, axis: int) -> tuple[Number, ...]:
    return *view.shape[: axis + 1], product(view.shape[axis + 1 :])


def _in_cells(view: View, axis: int) -> View | None:
    """With all later axes as one, if their elements lie side by side."""
    cell = view.laid_out(view.shape[axis + 1 :], view.strides[axis + 1 :]).reshaped(_cells_shape(view, axis)[-1:])
    if cell is None or not cell.is_contiguous_along(0):
        return None
    return view.laid_out(_cells_shape(view, axis), (*view.strides[: axis + 1], 1))


def _dense_cells(schedule: Schedule, view: View, axis: int) -> View:
    return schedule.temporary(_cells_shape(view, axis), dtype=view.dtype)


def _copied_cells(schedule: Schedule, view: View, axis: int) -> View:
    cells = _dense_cells(schedule, view, axis)
    maps.copy(schedule, view, View.dense(cells.buffer, view.shape, dtype=view.dtype))
    return cells


def attend(schedule: Schedule, op: ops.Attention, operands: Sequence[View], result: View, *, has_bias: bool) -> None:
    queries, keys, values, bias, *bounds = operands
    *heads, rows, width = result.shape
    count, depth = keys.shape[-2], queries.shape[-1]
    assert isinstance(depth, int) and isinstance(width, int) and op.scale is not None
    queries = maps.with_innermost(schedule, queries, -1).broadcast((*heads, rows, depth))
    if has_bias:
        bias = maps.with_innermost(schedule, bias.broadcast((*bias.shape[:-1], count)), -1)
    masks = [bias.broadcast((*heads, rows, count)), *(bound.broadcast((*heads, rows, 1)) for bound in bounds)]
    settings = depth, width, op.scale, op.softcap, op.zeros_if_blind, has_bias
    target = schedule.target
    vectors = product(heads) * rows * count * (depth + width) // target.lanes

    lie_in_rows = keys.is_contiguous_along(-1) and values.is_contiguous_along(-1)
    for are_few in schedule.cases(less(rows, _least_tiled_rows(target)) if lie_in_rows else 0):
        shared = [keys, values] if are_few else [maps.as_floats(schedule, view) for view in (keys, values)]
        kernel: AttentionKernel = RowAttention(*settings, DTYPE_NAMES[shared[0].dtype])
        blocks, scratch, cycles = rows, result.address, vectors * _ROW_CYCLES
        if not are_few:
            kernel = TileAttention(*settings, DTYPE_NAMES[FLOAT32], *_tile(target))
            blocks = ceil_div(rows, kernel.vectors * target.lanes)
            scratch = Address(schedule.scratch(kernel.scratch_floats(target.lanes))[0], 0)
            cycles = vectors // MULTIPLY_ADDS_A_CYCLE
        views = _by_head(op.group, [result, queries, *masks], shared)
        space = shared_axes(views, range(views[0].rank - 2))
        arguments = AttentionArguments(
            addresses=[view.address for view in views],
            space=space_words(space),
            row_strides=[view.strides[-2] for view in views],
            column_strides=[view.strides[-1] for view in views],
            queries=rows,
            query_blocks=blocks,
            keys=count,
            scratch=scratch,
        )
        call = Call(kernel, arguments, cells_of(space) * blocks)
        schedule.add_in_runs("attention" + " by rows" * are_few, call, cycles, 2 * vectors * target.lanes)


def _least_tiled_rows(target: Target) -> int:
    return 4 if target.lanes < 16 else 6


def _tile(target: Target) -> tuple[int, int]:
    """Keys by vectors of queries. A block of 32 queries at most wastes little on a short text."""
    if target.registers < 32:
        return 4, 3
    return (8, 2) if target.lanes == 16 else (4, 4)


def _by_head(group: int, own: Sequence[View], shared: Sequence[View]) -> list[View]:
    """In the kernel's order and with the same leading axes, among which a group of heads has one."""
    *heads, _, _ = own[0].shape
    if group > 1:
        heads[-1] //= group
    shared = [view.broadcast((*heads, *view.shape[-2:])) for view in shared]
    if group > 1:
        own = [
            _in_groups(view, heads[-1], group, view.strides[HEADS_AXIS] * group, view.strides[HEADS_AXIS])
            for view in own
        ]
        shared = [_in_groups(view, heads[-1], group, view.strides[HEADS_AXIS], 0) for view in shared]
    return [*own[:2], *shared, *own[2:]]


def _in_groups(view: View, groups: Number, group: int, *strides: Number) -> View:
    shape = *view.shape[:HEADS_AXIS], groups, group, *view.shape[-2:]
    return view.laid_out(shape, (*view.strides[:HEADS_AXIS], *strides, *view.strides[-2:]))
