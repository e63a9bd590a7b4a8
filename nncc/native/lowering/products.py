"""Matrix products: choosing the register tile, and blocking for the caches and the threads."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from nncc.ir.dims import ceil_div
from nncc.native.codegen.lanes import VARIES
from nncc.native.kernels.product import CACHE_LINE, MOST_BLOCK_ROWS, Product
from nncc.native.kernels.space import space_words
from nncc.native.lowering import maps
from nncc.native.lowering.expression import Expression
from nncc.native.lowering.memo import elements
from nncc.native.lowering.packing import packed_panels
from nncc.native.lowering.schedule import Schedule, even_blocks, temporary
from nncc.native.plan import Call
from nncc.native.target import Target
from nncc.native.views import Region, View, merged_axes

_FIRST_LEVEL_SHARE = 16 << 10
"""The bytes of the left matrix that stay in the first-level cache while weights stream past."""


class RegisterTile(NamedTuple):
    rows: int
    vectors: int


class Right(NamedTuple):
    """The right matrices as the kernel reads them."""

    matrices: View
    """The first element of each."""
    tile: RegisterTile
    stride: int
    is_packed: bool


@functools.lru_cache(4096)
def best_tile(target: Target, rows: int, columns: int) -> RegisterTile:
    """Two multiply-adds and almost two loads issue each cycle, and a sum can be added to again after four."""

    def cycles(tile: RegisterTile) -> float:
        each = max(tile.rows * tile.vectors / 2, (tile.rows + tile.vectors) * 0.65, 4.25) + 0.15 * tile.vectors
        return ceil_div(rows, tile.rows) * ceil_div(columns, tile.vectors * target.lanes) * each

    # The tile stays when sizes change, so it has two rows at least: one costs as much, and would be slow on many.
    # Beyond eight rows, their pointers no longer fit in the general registers.
    return min(
        (RegisterTile(r, v) for v in range(1, 6) for r in range(2, min((target.registers - 1) // v - 1, 8) + 1)),
        key=cycles,
    )


def prepare_right(schedule: Schedule, right: View, batch_rank: int, rows: int) -> Right:
    """`right` is (batch..., depth..., columns). A constant is packed, once for all sizes."""
    target, memo, columns, batch = schedule.target, schedule.memo, right.shape[-1], right.shape[:batch_rank]
    if right.buffer.region is Region.CONSTANT:
        tile = memo.of_weights(right, "tile", lambda: best_tile(target, rows, columns))
        packed = memo.of_weights(
            right,
            batch_rank,
            lambda: View.of(packed_panels(elements(right), batch_rank, tile.vectors, target.lanes, schedule.threads)),
        )
        return packed_right(packed, batch_rank, tile)
    flat = (*batch, math.prod(right.shape[batch_rank:-1]), columns)
    matrices = right.reshaped(flat)
    if matrices is None or not matrices.is_contiguous_along(-1):
        matrices = temporary(flat)
        maps.copy(schedule, right, matrices.split(right.shape), "transpose")
    tile = memo.of_layer((schedule.layer, "tile"), lambda: best_tile(target, rows, columns))
    return Right(matrices.laid_out(batch, matrices.strides[:batch_rank]), tile, matrices.strides[-2], False)


def packed_right(packed: View, batch_rank: int, tile: RegisterTile) -> Right:
    return Right(
        packed.laid_out(packed.shape[:batch_rank], packed.strides[:batch_rank]), tile, packed.strides[batch_rank], True
    )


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
    batch_rank, (*shape, columns), tile = len(right.matrices.shape), result.shape, right.tile
    matrices, rows = math.prod(shape[:batch_rank]), math.prod(shape[batch_rank:])
    right_strides = (*right.matrices.broadcast(shape[:batch_rank]).strides, *(0,) * (len(shape) - batch_rank))
    strides = [*(view.strides[:-1] for view in result.views), left.strides, right_strides]
    space = merged_axes(shape, strides) or [(1, (0,) * len(strides))]

    width = tile.vectors * schedule.target.lanes
    panels, total_depth = ceil_div(columns, width), len(taps) * depth
    wanted = schedule.wanted_items(matrices * rows * panels * tile.vectors * (total_depth + 8) / 2) if is_shared else 1
    (block_rows, row_blocks), (block_panels, panel_blocks) = _blocks(
        schedule.target, tile, rows, panels, total_depth, ceil_div(wanted, matrices)
    )
    unroll = _unroll(depth) if right.is_packed else 1
    prefetches = block_rows // tile.rows * total_depth // unroll * Product.prefetches(width, unroll)
    formula, addresses, details = result.bind_last_axis()
    kernel = Product(formula, *tile, unroll, min(columns, schedule.target.lanes) if right.is_packed else VARIES)
    arguments = Product.Arguments(
        addresses,
        details,
        left.address,
        right.matrices.address,
        space_words(space),
        rows,
        block_rows,
        row_blocks,
        columns,
        block_panels,
        panel_blocks,
        list(taps),
        len(taps),
        depth,
        right.stride,
        prefetch_step=min(CACHE_LINE, ceil_div(4 * total_depth * width, prefetches)),
    )
    return Call(kernel, arguments), matrices * row_blocks * panel_blocks


def _unroll(depth: int) -> int:
    return depth if depth <= 9 else next(count for count in (4, 3, 2, 5, 7, 1) if depth % count == 0)


def _blocks(
    target: Target, tile: RegisterTile, rows: int, panels: int, depth: int, wanted: int
) -> tuple[tuple[int, int], ...]:
    """Small weights stay in cache while a few rows pass all of them. Large ones stream past as many rows as stay."""
    weight_bytes = 4 * depth * panels * tile.vectors * target.lanes
    if weight_bytes <= target.cache_bytes // 4:
        most_rows = min(max(_FIRST_LEVEL_SHARE // (4 * depth), 4 * tile.rows), 96, max(rows / wanted, 2 * tile.rows))
    else:
        most_rows = min(max(target.cache_bytes // 2 // (4 * depth), 8 * tile.rows), MOST_BLOCK_ROWS)
    row_blocks = even_blocks(rows, most_rows, tile.rows)
    return row_blocks, even_blocks(panels, ceil_div(panels, ceil_div(wanted, row_blocks[1])))


def matmul(schedule: Schedule, left: View, right: View, result: Expression) -> None:
    left = left if len(left.shape) > 1 else left.split((1, *left.shape))
    right = right if len(right.shape) > 1 else right.split((*right.shape, 1))
    rank = max(len(left.shape), len(right.shape)) - 2
    left, right = (view.split((1,) * (rank + 2 - len(view.shape)) + view.shape) for view in (left, right))
    batch, (rows, depth), columns = tuple(map(max, left.shape[:-2], right.shape[:-2])), left.shape[-2:], right.shape[-1]
    # Batch axes that share one right matrix are only more rows.
    batch_rank = max((axis + 1 for axis in range(rank) if right.shape[axis] > 1), default=0)
    right = right.split((*right.shape[:batch_rank], depth, columns))
    prepared = prepare_right(schedule, right, batch_rank, rows * math.prod(batch[batch_rank:]))
    left = maps.with_innermost(schedule, left, -1).broadcast((*batch, rows, depth))
    result = result.mapped(lambda view: view.split((*batch, rows, columns)))
    call, items = product_call(
        schedule, left.laid_out(left.shape[:-1], left.strides[:-1]), [0], depth, prepared, result
    )
    schedule.add("matmul {}x{}".format(*prepared.tile), items, [call], 2 * result.views[0].size * depth)
