"""Matrix products: laying out the right matrix, and blocking for the caches and the threads."""

from collections.abc import Sequence
from typing import NamedTuple

from nncc.ir.types import Array
from nncc.native.codegen.lanes import VARIES
from nncc.native.kernels.dots import FLOATS, Dot, dot_for
from nncc.native.kernels.narrow import Coding, NarrowProduct
from nncc.native.kernels.product import CACHE_LINE, MOST_BLOCK_ROWS, PREFETCHING_TILES, Product, ProductArguments
from nncc.native.kernels.space import space_words
from nncc.native.lowering.expression import Expression
from nncc.native.lowering.layers import maps
from nncc.native.lowering.layers.packing import in_words, packed_panels
from nncc.native.lowering.layers.tiles import RegisterTile, best_tile
from nncc.native.lowering.memo import elements
from nncc.native.lowering.schedule import Blocks, Schedule, even_blocks
from nncc.native.numbers import Number, ceil_div, equal, least, less, most, product, typical, where
from nncc.native.plan import Call
from nncc.native.target import FINISH_DEPTH, MULTIPLY_ADDS_A_CYCLE, Target
from nncc.native.views import FLOAT_BYTES, Axis, View, lone_axis, merged_axes

_MOST_UNROLLED_DEPTH = 9
"""A row of a first layer's window, three taps of three channels, then needs no loop."""
_UNROLLS = (4, 3, 2, 5, 7, 1)
"""The first that divides the depth is taken, because the inner loop has no code for a remainder."""

_READ_BYTES_A_CYCLE = 16
_FEW_ROWS = 2
"""A tile of so few waits for its weights."""
_ONE_ROW_VECTORS = 8
"""The sums that keep a core busy. A tile of one row has them side by side."""
_STREAM_VECTORS = 2
"""Measured: memory gives one row its large weights faster as several narrow panels at once than as one wide one."""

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
    stride: Number
    is_packed: bool
    panels: int = 1
    """The packed ones that a tile spans."""
    dot: Dot = FLOATS
    coding: Coding | None = None
    """Of weights that stay narrow."""

    def for_one_row(self, columns: Number, lanes: int) -> "Right":
        """The same memory, read by a flat tile. Each sum is made in the same order, so results stay the same."""
        vectors = min(_ONE_ROW_VECTORS, ceil_div(max(typical(columns), 1), lanes))
        if not self.is_packed:
            return self._replace(tile=RegisterTile(1, vectors))
        panels = max(vectors // self.tile.vectors, 1)
        return self._replace(tile=RegisterTile(1, panels * self.tile.vectors), panels=panels)


class Left(NamedTuple):
    starts: View
    """The first element of each row."""
    taps: Sequence[Number]
    """The offset of each run of elements in a row."""
    depth: Number
    """The length of a run."""


def prepare_right(schedule: Schedule, left: Left, right: View, batch_rank: int, rows: Number) -> Right:
    """`right` is (batch..., depth..., columns). A constant is packed, once for all sizes."""
    lanes = schedule.target.lanes
    is_packed = right.is_constant and 0 not in right.shape
    dot = dot_for(schedule.target, left.starts.dtype, right.buffer.data if is_packed else None)
    tile = best_tile(schedule.target, rows, right.shape[-1], dot)
    if is_packed and rows == 1 and dot is FLOATS and typical(right.size) * FLOAT_BYTES > schedule.target.cache_bytes:
        tile = RegisterTile(1, _STREAM_VECTORS)
    if not is_packed:
        matrices = _with_contiguous_rows(schedule, right, batch_rank)
        return Right(matrices.leading(batch_rank), tile, matrices.strides[-2], is_packed=False, dot=dot)
    run = typical(left.depth) if dot.count > 1 else 1

    def pack() -> Array:
        words = in_words(elements(right), batch_rank, dot, run)
        return packed_panels(words, batch_rank, tile.vectors, lanes, schedule.threads)

    packed = schedule.memo.packed(right, ("panels", batch_rank, tile.vectors, lanes, dot.right, dot.count, run), pack)
    return packed_right(packed, batch_rank, tile, dot)


def packed_right(packed: View, batch_rank: int, tile: RegisterTile, dot: Dot = FLOATS) -> Right:
    return Right(packed.leading(batch_rank), tile, packed.strides[batch_rank], is_packed=True, dot=dot)


def _with_contiguous_rows(schedule: Schedule, right: View, batch_rank: int) -> View:
    """The view, or a copy, with one axis for the depth, and its columns side by side."""
    *depth, columns = right.shape[batch_rank:]
    shape = (*right.shape[:batch_rank], product(depth), columns)
    matrices = right.reshaped(shape)
    if matrices is None or not matrices.is_contiguous_along(-1):
        matrices = schedule.temporary(shape, dtype=right.dtype)
        maps.copy(schedule, right, View.dense(matrices.buffer, right.shape, dtype=right.dtype), "transpose")
    return matrices


def multiply(schedule: Schedule, name: str, left: Left, right: Right, result: Expression, *, may_be_flat: bool) -> None:
    """If the product `may_be_flat`, a call at which it has one row takes a kernel for that."""
    rows = product(result.shape[right.matrices.rank : -1])
    flops = 2 * result.destination.size * left.depth * len(left.taps)
    for is_flat in schedule.cases(
        equal(rows, 1) if may_be_flat and (right.tile.rows == 1 or not isinstance(rows, int)) else 0
    ):
        own = right.for_one_row(result.shape[-1], schedule.target.lanes) if is_flat else right
        call, cycles = product_call(schedule, left, own, result)
        schedule.add(f"{name} {own.tile.rows}x{own.tile.vectors}", call, cycles, flops)


def product_call(
    schedule: Schedule, left: Left, right: Right, result: Expression, *, is_shared: bool = True
) -> tuple[Call, Number]:
    """The call, and its cycles."""
    target = schedule.target
    tile = right.tile
    *shape, columns = result.shape
    matrices = product(shape[: right.matrices.rank])
    rows = product(shape[right.matrices.rank :])
    width = tile.vectors * target.lanes
    panels = ceil_div(columns, width)
    dot = right.dot
    words = ceil_div(left.depth, dot.count) + (right.coding.header_words if right.coding else 0)
    total_depth = len(left.taps) * words

    vectors = matrices * rows * panels * tile.vectors
    cycles = vectors * (total_depth * dot.instructions + FINISH_DEPTH) // MULTIPLY_ADDS_A_CYCLE
    if tile.rows <= _FEW_ROWS:
        cycles = most(cycles, matrices * panels * total_depth * (width * dot.word_bytes) // _READ_BYTES_A_CYCLE)
    wanted = ceil_div(schedule.wanted_items(cycles), most(matrices, 1)) if is_shared else 1
    row_blocks, panel_blocks = _blocks(target, tile, rows, panels, dot.word_bytes * most(total_depth, 1), wanted)

    unroll = 1
    live_lanes = VARIES
    ragged = 0
    are_whole = False
    if right.is_packed:
        assert isinstance(left.depth, int) and isinstance(words, int) and isinstance(columns, int)
        # LLVM regroups the separate additions of an unrolled loop, and then runs out of registers.
        unroll = _unroll(words) if right.panels == 1 and dot.instructions == 1 and not right.coding else 1
        ragged = min(left.depth, dot.count) if left.depth % dot.count else 0
        are_whole = columns % width == 0
        live_lanes = min(columns, target.lanes)
    has_few_tiles = isinstance(rows, int) and 1 < ceil_div(rows, tile.rows) < PREFETCHING_TILES
    is_streamed = right.is_packed and typical(right.matrices.buffer.nbytes) > target.cache_bytes
    fetching = PREFETCHING_TILES // 2 if has_few_tiles and is_streamed else PREFETCHING_TILES
    formula, addresses, details = result.bind_last_axis()
    settings = formula, tile.rows, tile.vectors, unroll, live_lanes, right.panels, dot, ragged, are_whole, fetching
    kernel = NarrowProduct(*settings, coding=right.coding) if right.coding else Product(*settings)
    arguments = ProductArguments(
        addresses=addresses,
        details=details,
        left=left.starts.address,
        right=right.matrices.address,
        space=space_words(_row_space(left.starts, right, result)),
        rows=rows,
        block_rows=row_blocks.length,
        row_blocks=row_blocks.number,
        columns=columns,
        block_panels=panel_blocks.length,
        panel_blocks=panel_blocks.number,
        taps=list(left.taps),
        tap_count=len(left.taps),
        depth=left.depth,
        right_stride=right.stride,
        prefetch_step=_prefetch_step(kernel, width, total_depth, row_blocks.length) if right.is_packed else 0,
    )
    return Call(kernel, arguments, matrices * row_blocks.number * panel_blocks.number), cycles


def _row_space(left: View, right: Right, result: Expression) -> list[Axis]:
    shape = result.shape[:-1]
    batch_rank = right.matrices.rank
    between_matrices = right.matrices.broadcast(shape[:batch_rank]).strides
    between_rows = (0,) * (len(shape) - batch_rank)
    strides = [view.strides[:-1] for view in result.views]
    strides += [left.strides, between_matrices + between_rows]
    return merged_axes(shape, strides) or [lone_axis(len(strides))]


def _blocks(
    target: Target, tile: RegisterTile, rows: Number, panels: Number, row_bytes: Number, wanted: Number
) -> tuple[Blocks, Blocks]:
    """Those of the rows, which the caches decide, and those of the panels, which make up the `wanted` items."""
    weight_bytes = row_bytes * panels * tile.vectors * target.lanes
    are_large = less(int(_SMALL_WEIGHTS_SHARE * target.cache_bytes), weight_bytes)
    for_cache = most(_FIRST_LEVEL_BYTES // row_bytes, _LEAST_CACHED_TILES * tile.rows)
    for_threads = most(rows // wanted, _LEAST_SHARED_TILES * tile.rows)
    cached = least(least(for_cache, _MOST_CACHED_ROWS), for_threads)
    staying = int(_STREAMED_ROWS_SHARE * target.cache_bytes) // row_bytes
    streamed = least(most(staying, _LEAST_STREAMED_TILES * tile.rows), MOST_BLOCK_ROWS)
    row_blocks = even_blocks(rows, where(are_large, streamed, cached), tile.rows)
    panel_parts = ceil_div(wanted, most(row_blocks.number, 1))
    return row_blocks, even_blocks(panels, ceil_div(panels, panel_parts))


def _unroll(depth: int) -> int:
    if depth <= _MOST_UNROLLED_DEPTH:
        return depth
    return next(count for count in _UNROLLS if depth % count == 0)


def _prefetch_step(kernel: Product, width: int, depth: Number, block_rows: Number) -> Number:
    """The bytes between prefetches that spread the next panel over all of a block's tiles, and skip no line."""
    rounds = block_rows // kernel.rows * depth // kernel.unroll
    prefetches = rounds * kernel.prefetches(width)
    return least(ceil_div(kernel.dot.word_bytes * depth * width, prefetches), CACHE_LINE)


def matmul(schedule: Schedule, left: View, right: View, result: Expression) -> None:
    batch = result.shape[: max(left.rank, right.rank, 2) - 2]
    left, right = _as_matrices(left, right)
    *right_batch, depth, columns = right.shape
    rows = left.shape[-2]
    # Batch axes that share one right matrix are only more rows.
    while right_batch and right_batch[-1] == 1:
        right_batch.pop()
    batch_rank = len(right_batch)
    right = right.with_ones((*right_batch, depth, columns))
    left = maps.with_innermost(schedule, left, -1).broadcast((*batch, rows, depth))
    row_starts = Left(left.leading(left.rank - 1), [0], depth)
    prepared = prepare_right(schedule, row_starts, right, batch_rank, rows * product(batch[batch_rank:]))
    result = result.mapped(lambda view: view.with_ones((*batch, rows, columns)))
    multiply(schedule, "matmul", row_starts, prepared, result, may_be_flat=True)


def _as_matrices(left: View, right: View) -> tuple[View, View]:
    """Both with one rank, of at least 2. A vector is a row on the left, and a column on the right."""
    if right.rank == 1:
        right = right.with_ones((*right.shape, 1))
    rank = max(left.rank, right.rank)
    return _with_rank(left, rank), _with_rank(right, rank)


def _with_rank(view: View, rank: int) -> View:
    return view.with_ones((1,) * (rank - view.rank) + view.shape)
