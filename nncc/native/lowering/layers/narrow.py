"""Products with weights that stay narrow: packing their words, and rounding the left matrix to bytes."""

import numpy as np
import xxhash

from nncc.interpreter.stored import computed
from nncc.ir.dims import ceil_div
from nncc.ir.graph import Value
from nncc.ir.types import DTYPES, FLOAT32, INT8, UINT8, Array
from nncc.native.kernels.narrow import BLOCK_TRAILER, Rounding, RoundingArguments
from nncc.native.kernels.space import space_words
from nncc.native.lowering.expression import Expression
from nncc.native.lowering.layers import maps
from nncc.native.lowering.layers.packing import packed_panels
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

    def pack() -> Array:
        return packed_panels(_words(matrix), 0, tile.vectors, lanes, schedule.threads)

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


def _words(matrix: NarrowMatrix) -> Array:
    """As (words, columns)."""
    coding = matrix.coding
    stored = np.moveaxis(computed(matrix.stored), matrix.depth_axis, 0)
    if missing := -matrix.depth % matrix.block:
        stored = np.pad(stored, [(0, missing), (0, 0)])
    if coding.dtype == "f16":
        return stored.view(np.uint16)
    if coding.dtype == "bf16":
        bits = stored.astype(DTYPES["bf16"], copy=False).view(np.uint16)
        return np.asarray(np.left_shift(bits[1::2], 16, dtype=np.uint32) | bits[0::2])
    return _blocks(matrix, stored.T).T


def _blocks(matrix: NarrowMatrix, codes: Array) -> Array:
    """From (columns, depth) to (columns, words). Signed integers are moved up, with their zero points."""
    coding = matrix.coding
    columns, blocks = len(codes), codes.shape[1] // matrix.block
    lift = 2 ** (coding.bits - 1) if codes.dtype == INT8 else 0
    fields = codes.view(UINT8).reshape(columns, blocks, -1, 8 // coding.bits, 4)
    packed = np.zeros((columns, blocks, fields.shape[2], 4), UINT8)
    for place in range(fields.shape[3]):
        packed |= fields[..., place, :] + lift << place * coding.bits

    def by_block(parameter: Value, addend: int) -> Array:
        numbers = computed(parameter).astype(FLOAT32) + addend
        listed = np.moveaxis(numbers, matrix.depth_axis, 1) if numbers.ndim == 2 else numbers.reshape(-1, 1)
        return np.broadcast_to(listed, (columns, blocks))[..., None].view(np.uint32)

    header = list(map(by_block, matrix.parameters, (0, lift)))[: coding.header_words]
    return np.concatenate([*header, packed.view(np.uint32)[..., 0]], axis=-1).reshape(columns, -1)


def round_to_bytes(schedule: Schedule, block: int, x: View, destination: View) -> None:
    x = maps.with_innermost(schedule, x, -1)
    rows = shared_axes([destination, x], range(x.rank - 1))
    blocks = x.shape[-1] // block
    call = Call(
        Rounding(block), RoundingArguments(destination.address, x.address, space_words(rows), blocks), cells_of(rows)
    )
    schedule.add_in_runs("round to bytes", call, _ROUNDING_CYCLES * blocks * cells_of(rows))
