"""Products with weights that stay narrow, and rounding their left matrix to bytes."""

import functools

import xxhash

from nncc.interpreter.stored import computed
from nncc.ir.dims import ceil_div
from nncc.ir.graph import Value
from nncc.ir.types import Array
from nncc.native.kernels.narrow import BLOCK_TRAILER, Rounding, RoundingArguments
from nncc.native.kernels.space import space_words
from nncc.native.lowering.expression import Expression
from nncc.native.lowering.layers import maps
from nncc.native.lowering.layers.narrow_packing import packed_narrow
from nncc.native.lowering.layers.products import Left, multiply, packed_right
from nncc.native.lowering.layers.tiles import best_tile
from nncc.native.lowering.schedule import Schedule
from nncc.native.numbers import product
from nncc.native.plan import Call
from nncc.native.tracing.primitives import NarrowMatrix
from nncc.native.views import View, cells_of, shared_axes

_ROUNDING_CYCLES = 40
"""For each block."""


def matmul(schedule: Schedule, left: View, matrix: NarrowMatrix, result: Expression) -> None:
    """The left matrix has whole blocks."""
    coding = matrix.coding
    lanes = schedule.target.lanes
    left = maps.with_innermost(schedule, left, -1)
    if left.rank == 1:
        left, result = left.with_ones((1, *left.shape)), result.mapped(lambda view: view.with_ones((1, *view.shape)))
    stride = matrix.block + (BLOCK_TRAILER if coding.byte_dot else 0)
    blocks = [block * stride for block in range(ceil_div(matrix.depth, matrix.block))]
    tile = best_tile(schedule.target, product(left.shape[:-1]), result.shape[-1], coding.step)

    pack = functools.partial(packed_narrow, matrix, tile.vectors, lanes)
    # Two layers may read the same integers with other scales.
    digests = [xxhash.xxh3_128_digest(computed(value).tobytes()) for value in matrix.parameters]
    layout = coding.dtype, coding.has_zeros, matrix.depth_axis, matrix.block, tile.vectors, lanes, *digests
    packed = schedule.memo.packed(View.of(_root(matrix.stored)), (*layout, *_recipe(matrix.stored)), pack)
    right = packed_right(packed, 0, tile, coding.word)._replace(coding=coding)
    rows = Left(left.leading(left.rank - 1), blocks, matrix.block)
    multiply(schedule, f"matmul {coding.dtype}", rows, right, result, may_be_flat=True)


def _root(stored: Value) -> Array:
    """The constant that it is computed from."""
    return _root(stored.producer.inputs[0]) if stored.data is None and stored.producer else computed(stored)


def _recipe(stored: Value) -> list[object]:
    """How it is computed from that."""
    if stored.data is not None or stored.producer is None:
        return []
    first, *settings = stored.producer.inputs
    return [repr(stored.producer.op), *(computed(value).tobytes() for value in settings), *_recipe(first)]


def round_to_bytes(schedule: Schedule, block: int, x: View, destination: View) -> None:
    x = maps.with_innermost(schedule, x, -1)
    rows = shared_axes([destination, x], range(x.rank - 1))
    blocks = x.shape[-1] // block
    call = Call(
        Rounding(block), RoundingArguments(destination.address, x.address, space_words(rows), blocks), cells_of(rows)
    )
    schedule.add_in_runs("round to bytes", call, _ROUNDING_CYCLES * blocks * cells_of(rows))
