"""The three stages of Winograd's algorithm: transform the input, multiply, transform back."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nncc.execution.memory import aligned_empty
from nncc.ir.dims import ceil_div
from nncc.ir.layouts import channels_last
from nncc.ir.padding import Window
from nncc.ir.types import FLOAT32, Array
from nncc.native.kernels.product import CACHE_LINE
from nncc.native.kernels.schemes import Schemes
from nncc.native.kernels.winograd import Tiling, TransformArguments, WinogradInput, WinogradOutput
from nncc.native.lowering.expression import Binding, Expression
from nncc.native.lowering.memo import elements
from nncc.native.lowering.packing import packed_panels, share_out
from nncc.native.lowering.products import Right, packed_right, product_call
from nncc.native.lowering.schedule import Blocks, Schedule, even_blocks, temporary
from nncc.native.lowering.tiles import RegisterTile, best_tile
from nncc.native.lowering.winograd_choice import in_two_axes, tile_counts
from nncc.native.plan import Call
from nncc.native.views import FLOAT_BYTES, Address, View

# The sizes of blocks are measured.
_BLOCK_CACHE_SHARE = 1 / 2
"""For a block's transformed inputs and its products. The rest is left to the weights."""
_MOST_BLOCK_TILES = 96
_LARGE_WEIGHTS_BYTES = 4 << 20
_LEAST_FUSED_BLOCKS = 3
"""For each thread. With fewer, the threads that get no last block would idle for much of the step."""
_TRANSFORM_BLOCKS = 4
"""For each thread, where a transform is a step of its own."""

_MOST_PIECE_COLUMNS = 512
"""A product of so few columns is too small for BLAS to start threads of its own, which would spin beside ours."""
_LEAST_SHARED_PIECES = 32
"""Measured: fewer are transformed in less time than threads take to start."""


class _Blocking(NamedTuple):
    tiles: int
    blocks: Blocks
    is_fused: bool
    """Whether a block goes through all three stages while it is in cache. If not, threads share each stage."""


def convolve(schedule: Schedule, x: View, weights: View, window: Window, schemes: Schemes, result: Expression) -> None:
    """`x` is channels-last."""
    outputs, inputs = weights.shape[:2]
    positions = math.prod(scheme.cells for scheme in schemes)
    counts = tile_counts(schemes, window, result.shape)
    tiles = x.shape[0] * math.prod(counts)
    right = _prepare_weights(schedule, weights, schemes, tiles)
    blocking = _choose_blocks(schedule, tiles, FLOAT_BYTES * positions * (inputs + outputs), right)
    before, after = _room_between_stages(schedule, blocking, positions, (inputs, outputs))

    zeros = schedule.memo.of_layer(inputs, lambda: View.of(np.zeros(inputs, FLOAT32)))
    transforms = _Transforms(schemes, window, counts, blocking, zeros)
    first = transforms.input_call(x, before)
    last = transforms.output_call(after, result)
    products = Expression.of_result(after)
    is_shared = not blocking.is_fused
    middle, items = product_call(schedule, before.leading(2), [0], inputs, right, products, is_shared=is_shared)

    flops = 2 * result.destination.size * inputs * window.taps
    blocks = blocking.blocks.number
    if blocking.is_fused:
        whole_product = middle._replace(count=items, stride=0)
        schedule.add(_label(schemes), blocks, [first, whole_product, last], flops)
    else:
        schedule.add("winograd input", blocks, [first])
        schedule.add(_label(schemes), items, [middle], flops)
        schedule.add("winograd output", blocks, [last])


def _label(schemes: Schemes) -> str:
    names = (f"F({outputs},{taps})" for outputs, taps in dict.fromkeys(schemes) if taps > 1)
    return "winograd " + "x".join(names)


def _choose_blocks(schedule: Schedule, tiles: int, tile_bytes: int, right: Right) -> _Blocking:
    """`tile_bytes` are those of one tile's transformed input and its products."""
    threads = schedule.threads
    cache_bytes = schedule.target.cache_bytes
    in_cache = _BLOCK_CACHE_SHARE * cache_bytes / tile_bytes
    least = right.tile.rows * _least_reuse(right.matrices.buffer.nbytes, cache_bytes)
    most = min(max(in_cache, least), _MOST_BLOCK_TILES)
    blocks = even_blocks(tiles, most, right.tile.rows)
    if blocks.number >= _LEAST_FUSED_BLOCKS * threads or blocks.number % threads == 0:
        return _Blocking(tiles, blocks, is_fused=True)
    blocks = even_blocks(tiles, tiles / (_TRANSFORM_BLOCKS * threads))
    return _Blocking(tiles, blocks, is_fused=False)


def _least_reuse(weight_bytes: int, cache_bytes: int) -> int:
    """Register tiles in a block, as measured. Each block reads all the weights, which costs more from further away."""
    if weight_bytes < (1 - _BLOCK_CACHE_SHARE) * cache_bytes:
        return 2
    return 4 if weight_bytes < _LARGE_WEIGHTS_BYTES else 8


def _room_between_stages(
    schedule: Schedule, blocking: _Blocking, positions: int, channels: Sequence[int]
) -> list[View]:
    """For each count of channels, (positions, tiles, channels): of one block in scratch, or of all in the arena."""
    tiles = min(blocking.blocks.length, blocking.tiles) if blocking.is_fused else blocking.tiles
    strides = [_position_stride(tiles * count) for count in channels]
    sizes = [positions * stride for stride in strides]
    buffers = schedule.scratch(*sizes) if blocking.is_fused else [temporary([size]).buffer for size in sizes]
    rooms = zip(buffers, strides, channels, strict=True)
    return [View(buffer, (positions, tiles, count), (stride, count, 1)) for buffer, stride, count in rooms]


def _position_stride(floats: int) -> int:
    """An odd number of cache lines between positions keeps them out of each other's cache sets."""
    line = CACHE_LINE // FLOAT_BYTES
    return line * (ceil_div(floats, line) | 1)


class _Transforms(NamedTuple):
    """Makes the calls of the first and the last stage, which walk the same tiles."""

    schemes: Schemes
    window: Window
    counts: list[int]
    blocking: _Blocking
    zeros: View

    def input_call(self, x: View, transformed: View) -> Call:
        picture = Expression([_as_picture(x)])
        pads = in_two_axes([before for before, _ in self.window.filled_pads], 0)
        arguments = self._arguments(picture, picture.bind_last_axis(), pads, transformed)
        return Call(WinogradInput(self.schemes), arguments)

    def output_call(self, transformed: View, result: Expression) -> Call:
        picture = result.mapped(_as_picture)
        binding = picture.bind_last_axis()
        arguments = self._arguments(picture, binding, (0, 0), transformed)
        return Call(WinogradOutput(self.schemes, binding.formula), arguments)

    def _arguments(
        self, picture: Expression, binding: Binding, pads: Sequence[int], transformed: View
    ) -> TransformArguments[int, list[int], Address, list[Address]]:
        _, *sizes, channels = picture.shape
        dilations = in_two_axes(self.window.dilations, 1)
        tilings: list[int] = []
        for axis, size in enumerate(sizes):
            tilings += Tiling(tiles=self.counts[axis], dilation=dilations[axis], pad=pads[axis], size=size)
        block_tiles = self.blocking.blocks.length
        return TransformArguments(
            addresses=binding.addresses,
            details=binding.details,
            strides=[stride for view in picture.views for stride in view.strides[:3]],
            tilings=tilings,
            tiles=self.blocking.tiles,
            block_tiles=block_tiles,
            channels=channels,
            transformed=transformed.address,
            position_stride=transformed.strides[0],
            block_stride=0 if self.blocking.is_fused else block_tiles * channels,
            zeros=self.zeros.address,
        )


def _as_picture(view: View) -> View:
    """(samples, height, width, channels)."""
    samples, channels, *sizes = view.shape
    height, width = in_two_axes(sizes, 1)
    return view.split((samples, channels, height, width)).transposed(channels_last(4))


def _prepare_weights(schedule: Schedule, weights: View, schemes: Schemes, tiles: int) -> Right:
    """A packed matrix for each position, made once for all sizes."""

    def choose_tile() -> RegisterTile:
        return best_tile(schedule.target, tiles, weights.shape[0])

    tile = schedule.memo.of_weights(weights, "tile", choose_tile)

    def transform() -> Array:
        return _transformed(schedule, elements(weights), schemes, tile.vectors)

    layout = schemes, tile.vectors, schedule.target.lanes
    return packed_right(schedule.memo.packed(weights, layout, transform), 1, tile)


def _transformed(schedule: Schedule, weights: Array, schemes: Schemes, vectors: int) -> Array:
    """(positions, panels, inputs, panel width)."""
    down, across = schemes
    by_tap = weights.reshape(*weights.shape[:2], -1).T
    taps = packed_panels(by_tap, 1, vectors, schedule.target.lanes, schedule.threads)
    matrix = np.kron(down.filter_matrix(), across.filter_matrix()).astype(FLOAT32)
    result = aligned_empty((len(matrix), *taps.shape[1:]))
    piece_columns = math.gcd(taps[0].size, _MOST_PIECE_COLUMNS)
    sources = _in_pieces(taps, piece_columns)
    targets = _in_pieces(result, piece_columns)

    def transform(pieces: slice) -> None:
        np.matmul(matrix, sources[pieces], out=targets[pieces])

    threads = schedule.threads if len(sources) >= _LEAST_SHARED_PIECES else 1
    share_out(transform, len(sources), threads)
    return result


def _in_pieces(array: Array, columns: int) -> Array:
    """A view of (pieces, the first axis, columns)."""
    return array.reshape(len(array), -1, columns).swapaxes(0, 1)
