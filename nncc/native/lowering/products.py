"""Matrix products: laying out the right matrix, and blocking for the caches and the threads."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from nncc.ir.dims import ceil_div
from nncc.ir.types import Array
from nncc.native.codegen.lanes import VARIES
from nncc.native.kernels.product import CACHE_LINE, MOST_BLOCK_ROWS, Product, ProductArguments
from nncc.native.kernels.space import space_words
from nncc.native.lowering import maps
from nncc.native.lowering.expression import Expression
from nncc.native.lowering.memo import elements
from nncc.native.lowering.packing import packed_panels
from nncc.native.lowering.schedule import MULTIPLY_ADDS_A_CYCLE, Blocks, Schedule, even_blocks, temporary
from nncc.native.lowering.tiles import RegisterTile, best_tile
from nncc.native.plan import Call
from nncc.native.target import Target
from nncc.native.views import FLOAT_BYTES, Axis, View, lone_axis, merged_axes

_FINISH_DEPTH = 8
"""Roughly, starting and storing a tile takes as long as this many more steps along the depth."""

_MOST_UNROLLED_DEPTH = 9
"""A row of a first layer's window, three taps of three channels, then needs no loop."""
_UNROLLS = (4, 3, 2, 5, 7, 1)
"""The first that divides the depth is taken, because the inner loop has no code for a remainder."""

# Small weights stay in cache while a few rows pass all of them. These numbers are measured.
_SMALL_WEIGHTS_SHARE = 1 / 4  # of the second-level cache
_FIRST_LEVEL_BYTES = 16 << 10  # of the left matrix, which stay in the first-level cache
_LEAST_CACHED_TILES = 4  # in a block, however deep the rows are
_LEAST_SHARED_TILES = 2  # in a block, however many items the threads want
_MOST_CACHED_ROWS = 96

# Large weights stream past as many rows as stay in the second-level cache. These are measured too.
_STREAMED_ROWS_SHARE = 1 / 2  # of that cache
_LEAST_STREAMED_TILES = 8  # that use a panel once it has been fetched


class Right(NamedTuple):
    """The right matrices as the kernel reads them."""

    matrices: View
    """The first element of each."""
    tile: RegisterTile
    stride: int
    is_packed: bool


def prepare_right(schedule: Schedule, right: View, batch_rank: int, rows: int) -> Right:
    """`right` is (batch..., depth..., columns). A constant is packed, once for all sizes."""

    def choose_tile() -> RegisterTile:
        return best_tile(schedule.target, rows, right.shape[-1])

    if not right.is_constant:
        matrices = _with_contiguous_rows(schedule, right, batch_rank)
        tile = schedule.memo.of_layer((schedule.layer, "tile"), choose_tile)
        return Right(matrices.leading(batch_rank), tile, matrices.strides[-2], is_packed=False)

    tile = schedule.memo.of_weights(right, "tile", choose_tile)

    def pack() -> Array:
        return packed_panels(elements(right), batch_rank, tile.vectors, schedule.target.lanes, schedule.threads)

    packed = schedule.memo.packed(right, ("panels", batch_rank, tile.vectors, schedule.target.lanes), pack)
    return packed_right(packed, batch_rank, tile)


def packed_right(packed: View, batch_rank: int, tile: RegisterTile) -> Right:
    return Right(packed.leading(batch_rank), tile, packed.strides[batch_rank], is_packed=True)


def _with_contiguous_rows(schedule: Schedule, right: View, batch_rank: int) -> View:
    """The view, or a copy, with one axis for the depth, and its columns side by side."""
    *depth, columns = right.shape[batch_rank:]
    shape = (*right.shape[:batch_rank], math.prod(depth), columns)
    matrices = right.reshaped(shape)
    if matrices is None or not matrices.is_contiguous_along(-1):
        matrices = temporary(shape)
        maps.copy(schedule, right, matrices.split(right.shape), "transpose")
    return matrices


def product_call(
    schedule: Schedule,
    left: View,
    taps: Sequence[int],
    depth: int,
    right: Right,
    result: Expression,
    *,
    is_shared: bool = True,
) -> tuple[Call, int]:
    """The call and its number of items. `left` has the first element of each row of the result."""
    target = schedule.target
    tile = right.tile
    *shape, columns = result.shape
    matrices = math.prod(shape[: right.matrices.rank])
    rows = math.prod(shape[right.matrices.rank :])
    width = tile.vectors * target.lanes
    panels = ceil_div(columns, width)
    total_depth = len(taps) * depth

    vectors = matrices * rows * panels * tile.vectors
    cycles = vectors * (total_depth + _FINISH_DEPTH) / MULTIPLY_ADDS_A_CYCLE
    wanted = schedule.wanted_items(cycles) if is_shared else 1
    row_blocks, panel_blocks = _blocks(target, tile, rows, panels, total_depth, ceil_div(wanted, matrices))

    unroll = _unroll(depth) if right.is_packed else 1
    live_lanes = min(columns, target.lanes) if right.is_packed else VARIES
    formula, addresses, details = result.bind_last_axis()
    kernel = Product(formula, tile.rows, tile.vectors, unroll, live_lanes)
    arguments = ProductArguments(
        addresses=addresses,
        details=details,
        left=left.address,
        right=right.matrices.address,
        space=space_words(_row_space(left, right, result)),
        rows=rows,
        block_rows=row_blocks.length,
        row_blocks=row_blocks.number,
        columns=columns,
        block_panels=panel_blocks.length,
        panel_blocks=panel_blocks.number,
        taps=list(taps),
        tap_count=len(taps),
        depth=depth,
        right_stride=right.stride,
        prefetch_step=_prefetch_step(kernel, width, total_depth, row_blocks.length),
    )
    return Call(kernel, arguments), matrices * row_blocks.number * panel_blocks.number


def _row_space(left: View, right: Right, result: Expression) -> list[Axis]:
    shape = result.shape[:-1]
    batch_rank = right.matrices.rank
    between_matrices = right.matrices.broadcast(shape[:batch_rank]).strides
    between_rows = (0,) * (len(shape) - batch_rank)
    strides = [view.strides[:-1] for view in result.views]
    strides += [left.strides, between_matrices + between_rows]
    return merged_axes(shape, strides) or [lone_axis(len(strides))]


def _blocks(
    target: Target, tile: RegisterTile, rows: int, panels: int, depth: int, wanted: int
) -> tuple[Blocks, Blocks]:
    """Those of the rows, which the caches decide, and those of the panels, which make up the `wanted` items."""
    row_bytes = FLOAT_BYTES * depth
    weight_bytes = row_bytes * panels * tile.vectors * target.lanes
    if weight_bytes <= _SMALL_WEIGHTS_SHARE * target.cache_bytes:
        for_cache = max(_FIRST_LEVEL_BYTES // row_bytes, _LEAST_CACHED_TILES * tile.rows)
        for_threads = max(rows / wanted, _LEAST_SHARED_TILES * tile.rows)
        most_rows = min(for_cache, for_threads, _MOST_CACHED_ROWS)
    else:
        staying = int(_STREAMED_ROWS_SHARE * target.cache_bytes) // row_bytes
        most_rows = min(max(staying, _LEAST_STREAMED_TILES * tile.rows), MOST_BLOCK_ROWS)
    row_blocks = even_blocks(rows, most_rows, tile.rows)
    panel_parts = ceil_div(wanted, row_blocks.number)
    return row_blocks, even_blocks(panels, ceil_div(panels, panel_parts))


def _unroll(depth: int) -> int:
    if depth <= _MOST_UNROLLED_DEPTH:
        return depth
    return next(count for count in _UNROLLS if depth % count == 0)


def _prefetch_step(kernel: Product, width: int, depth: int, block_rows: int) -> int:
    """The bytes between prefetches that spread the next panel over all of a block's tiles, and skip no line."""
    rounds = block_rows // kernel.rows * depth // kernel.unroll
    prefetches = rounds * Product.prefetches(width, kernel.unroll)
    return min(ceil_div(FLOAT_BYTES * depth * width, prefetches), CACHE_LINE)


def matmul(schedule: Schedule, left: View, right: View, result: Expression) -> None:
    left, right = _as_matrices(left, right)
    *left_batch, rows, depth = left.shape
    *right_batch, _, columns = right.shape
    batch = tuple(map(max, left_batch, right_batch))
    # Batch axes that share one right matrix are only more rows.
    while right_batch and right_batch[-1] == 1:
        right_batch.pop()
    batch_rank = len(right_batch)
    right = right.split((*right_batch, depth, columns))
    prepared = prepare_right(schedule, right, batch_rank, rows * math.prod(batch[batch_rank:]))

    left = maps.with_innermost(schedule, left, -1).broadcast((*batch, rows, depth))
    result = result.mapped(lambda view: view.split((*batch, rows, columns)))
    row_starts = left.leading(left.rank - 1)
    call, items = product_call(schedule, row_starts, [0], depth, prepared, result)
    flops = 2 * result.destination.size * depth
    schedule.add("matmul {}x{}".format(*prepared.tile), items, [call], flops)


def _as_matrices(left: View, right: View) -> tuple[View, View]:
    """Both with one rank, of at least 2. A vector is a row on the left, and a column on the right."""
    if right.rank == 1:
        right = right.split((*right.shape, 1))
    rank = max(left.rank, right.rank)
    return _with_rank(left, rank), _with_rank(right, rank)


def _with_rank(view: View, rank: int) -> View:
    return view.split((1,) * (rank - view.rank) + view.shape)
