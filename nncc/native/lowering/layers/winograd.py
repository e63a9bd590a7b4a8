"""The three stages of Winograd's algorithm: transform the input, multiply, transform back."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nncc.execution.memory import aligned_empty
from nncc.ir.layouts import channels_last
from nncc.ir.types import DTYPE_NAMES, DTYPES, FLOAT32, Array, DType, is_byte
from nncc.native.kernels.dots import FLOATS, Dot, dot_for, wide_dot
from nncc.native.kernels.product import CACHE_LINE
from nncc.native.kernels.schemes import Schemes, in_two_axes, tile_counts
from nncc.native.kernels.winograd import Tiling, TransformArguments, WinogradInput, WinogradOutput
from nncc.native.lowering.expression import Binding, Expression
from nncc.native.lowering.layers.packing import in_words, packed_panels, share_out
from nncc.native.lowering.layers.products import Left, Right, packed_right, product_call
from nncc.native.lowering.layers.tiles import best_tile
from nncc.native.lowering.memo import elements
from nncc.native.lowering.schedule import Blocks, Schedule, even_blocks
from nncc.native.numbers import Number, ceil_div, either, equal, least, less, product, typical
from nncc.native.plan import Call
from nncc.native.tracing.primitives import Winograd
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
    tiles: Number
    blocks: Blocks
    is_fused: bool
    """Whether a block goes through all three stages while it is in cache. If not, threads share each stage."""


def convolve(
    schedule: Schedule, x: View, weights: View, op: Winograd, pads: Sequence[Number], result: Expression
) -> None:
    """`x` is channels-last, and `pads` has those before each spatial axis."""
    outputs, depth = map(typical, weights.shape[:2])
    inputs = op.groups * depth
    positions = math.prod(scheme.cells for scheme in op.schemes)
    counts = tile_counts(op.schemes, op.window.dilations, result.shape[2:])
    tiles = result.shape[0] * product(counts)
    dot = wide_dot(schedule.target) if is_byte(x.dtype) else dot_for(schedule.target, x.dtype, None)
    stages = (inputs, DTYPES[dot.left]), (outputs, DTYPES[dot.total])
    right = _prepare_weights(schedule, weights.divided(0, op.groups), op.schemes, tiles, dot)
    cached = _cached_blocks(schedule, tiles, positions * sum(count * dtype.itemsize for count, dtype in stages), right)
    threads = schedule.threads
    are_even = equal(cached.number // threads * threads, cached.number)
    flops = 2 * result.destination.size * depth * op.window.taps

    for is_fused in schedule.cases(either(less(_LEAST_FUSED_BLOCKS * threads - 1, cached.number), are_even)):
        blocks = cached if is_fused else even_blocks(tiles, tiles // (_TRANSFORM_BLOCKS * threads))
        blocking = _Blocking(tiles, blocks, is_fused)
        before, after = _room_between_stages(schedule, blocking, positions, stages)
        transforms = _Transforms(op, counts, blocking, _zeros(inputs), schedule.target.lanes)
        first = transforms.input_call(x, pads, before)
        last = transforms.output_call(after, result)
        left = Left(_by_group(before, op.groups).leading(3), [0], depth)
        sums = Expression.of_result(_by_group(after, op.groups))
        middle, cycles = product_call(schedule, left, right, sums, is_shared=not is_fused)
        if is_fused:
            calls = first, middle.whole(), last
            schedule.add_calls(_label(op.schemes), blocks.number, calls, cycles * blocks.number, flops)
        else:
            schedule.add("winograd input", first, before.size)
            schedule.add(_label(op.schemes), middle, cycles, flops)
            schedule.add("winograd output", last, after.size)


def _by_group(transformed: View, groups: int) -> View:
    """(positions, groups, tiles, channels)."""
    return transformed.divided(2, groups).transposed((0, 2, 1, 3))


@functools.lru_cache(64)
def _zeros(channels: int) -> View:
    return View.of(np.zeros(channels, FLOAT32))


def _label(schemes: Schemes) -> str:
    names = (f"F({outputs},{taps})" for outputs, taps, _ in dict.fromkeys(schemes) if taps > 1)
    return "winograd " + "x".join(names)


def _cached_blocks(schedule: Schedule, tiles: Number, tile_bytes: int, right: Right) -> Blocks:
    """`tile_bytes` are those of one tile's transformed input and its products."""
    cache_bytes = schedule.target.cache_bytes
    in_cache = int(_BLOCK_CACHE_SHARE * cache_bytes / tile_bytes)
    fewest = right.tile.rows * _least_reuse(typical(right.matrices.buffer.nbytes), cache_bytes)
    return even_blocks(tiles, min(max(in_cache, fewest), _MOST_BLOCK_TILES), right.tile.rows)


def _least_reuse(weight_bytes: int, cache_bytes: int) -> int:
    """Register tiles in a block, as measured. Each block reads all the weights, which costs more from further away."""
    if weight_bytes < (1 - _BLOCK_CACHE_SHARE) * cache_bytes:
        return 2
    return 4 if weight_bytes < _LARGE_WEIGHTS_BYTES else 8


def _room_between_stages(
    schedule: Schedule, blocking: _Blocking, positions: int, stages: Sequence[tuple[int, DType]]
) -> list[View]:
    """For each count of channels, (positions, tiles, channels): of one block in scratch, or of all in the arena."""
    tiles = least(blocking.blocks.length, blocking.tiles) if blocking.is_fused else blocking.tiles
    lines = [_lines_between_positions(tiles * count * dtype.itemsize) for count, dtype in stages]
    sizes = [positions * count * (CACHE_LINE // FLOAT_BYTES) for count in lines]
    buffers = schedule.scratch(*sizes) if blocking.is_fused else [schedule.temporary([size]).buffer for size in sizes]
    return [
        View(buffer, (positions, tiles, count), (apart * (CACHE_LINE // dtype.itemsize), count, 1), dtype=dtype)
        for buffer, apart, (count, dtype) in zip(buffers, lines, stages, strict=True)
    ]


def _lines_between_positions(nbytes: Number) -> Number:
    """An odd number keeps them out of each other's cache sets."""
    return ceil_div(nbytes, CACHE_LINE) // 2 * 2 + 1


class _Transforms(NamedTuple):
    """Makes the calls of the first and the last stage, which walk the same tiles."""

    op: Winograd
    counts: list[Number]
    blocking: _Blocking
    zeros: View
    lanes: int

    def input_call(self, x: View, pads: Sequence[Number], transformed: View) -> Call:
        picture = Expression([_as_picture(x)])
        arguments = self._arguments(picture, picture.bind_last_axis(), in_two_axes(pads, 0), transformed)
        vectors = min(2, typical(x.shape[1]) // self.lanes) if is_byte(x.dtype) else 1
        return Call(
            WinogradInput(self.op.schemes, DTYPE_NAMES[x.dtype], vectors), arguments, self.blocking.blocks.number
        )

    def output_call(self, transformed: View, result: Expression) -> Call:
        picture = result.mapped(_as_picture)
        binding = picture.bind_last_axis()
        arguments = self._arguments(picture, binding, (0, 0), transformed)
        return Call(WinogradOutput(self.op.schemes, binding.formula), arguments, self.blocking.blocks.number)

    def _arguments(
        self, picture: Expression, binding: Binding, pads: Sequence[Number], transformed: View
    ) -> TransformArguments[Number, list[Number], Address, list[Address]]:
        _, *sizes, channels = picture.shape
        dilations = in_two_axes(self.op.window.dilations, 1)
        tilings: list[Number] = []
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
    return view.with_ones((samples, channels, height, width)).transposed(channels_last(4))


def _prepare_weights(schedule: Schedule, weights: View, schemes: Schemes, tiles: Number, dot: Dot) -> Right:
    """A packed matrix for each position and group, made once for all sizes."""
    tile = best_tile(schedule.target, tiles, weights.shape[1], dot)
    lanes = schedule.target.lanes

    def transform() -> Array:
        if dot is FLOATS:
            return _transformed(schedule, elements(weights), schemes, tile.vectors)
        words = in_words(_by_position(elements(weights), schemes), 2, dot, run=typical(weights.shape[2]))
        return packed_panels(words, 2, tile.vectors, lanes, schedule.threads)

    return packed_right(
        schedule.memo.packed(weights, (schemes, tile.vectors, lanes, dot.right), transform), 2, tile, dot
    )


def _by_position(weights: Array, schemes: Schemes) -> Array:
    """(positions, groups, inputs, outputs), for packing into words. Small whole numbers are exact in float32."""
    down, across = schemes
    matrix = np.kron(down.filter_matrix(), across.filter_matrix())
    by_tap = weights.reshape(*weights.shape[:3], -1).swapaxes(2, 3).astype(FLOAT32)
    return np.asarray((matrix.round() if down.is_whole else matrix).astype(FLOAT32) @ by_tap).transpose(2, 0, 3, 1)


def _transformed(schedule: Schedule, weights: Array, schemes: Schemes, vectors: int) -> Array:
    """(positions, groups, panels, inputs, panel width)."""
    down, across = schemes
    by_tap = weights.reshape(*weights.shape[:3], -1).transpose(3, 0, 2, 1)
    taps = packed_panels(by_tap, 2, vectors, schedule.target.lanes, schedule.threads)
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
