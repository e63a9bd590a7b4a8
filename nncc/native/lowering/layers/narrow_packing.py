"""Lays narrow weights out in the words that `Coding` describes."""

import functools
import itertools
from collections.abc import Callable

import numpy as np

from nncc.execution.memory import aligned_empty
from nncc.interpreter import evaluate
from nncc.interpreter.stored import computed
from nncc.ir.dims import ceil_div
from nncc.ir.graph import Node, Value
from nncc.ir.ops import Unpack
from nncc.ir.types import FLOAT32, INT8, UINT8, Array
from nncc.native.lowering.layers.packing import packed_panels
from nncc.native.tracing.primitives import NarrowMatrix

_WEIGHTS_AT_ONCE = 1 << 18
"""The copies that are made of a whole matrix would leave the cache, and be the peak of a model's memory."""


def packed_narrow(matrix: NarrowMatrix, vectors: int, lanes: int) -> Array:
    """As (panels, words, vectors * lanes)."""
    coding = matrix.coding
    width = vectors * lanes
    columns = matrix.stored.tensor.sizes[1 - matrix.depth_axis]
    blocks = ceil_div(matrix.depth, matrix.block)
    words = blocks * (coding.header_words + matrix.block // coding.word.count)
    packed = aligned_empty((ceil_div(columns, width), words, width), f"u{coding.word.word_bytes}")
    stored = _by_column(matrix.stored, matrix.depth_axis)
    parameters = [_by_column(value, matrix.depth_axis) for value in matrix.parameters[: coding.header_words]]
    step = ceil_div(_WEIGHTS_AT_ONCE, matrix.depth * width) * width
    # The last part has a whole vector, for its last one to move back into.
    for first, end in itertools.pairwise([*range(0, max(columns - lanes, 1), step), columns]):
        part = slice(first, end)
        weights = stored(part)
        if missing := -matrix.depth % matrix.block:
            weights = np.pad(weights, [(0, 0), (0, missing)])
        own = _blocks(matrix, weights, [read(part) for read in parameters]) if parameters else _halves(matrix, weights)
        packed[first // width : ceil_div(end, width)] = packed_panels(own.T, 0, vectors, lanes)
    return packed


def _by_column(value: Value, depth_axis: int) -> Callable[[slice], Array]:
    """From some columns to their rows. A scalar serves all."""
    match value.producer:
        case Node(op=Unpack() as op, inputs=[packed]) if depth_axis == 1:
            return lambda part: evaluate(op, [computed(packed)[part]])[0]
    array = computed(value)
    if array.ndim == 0:
        return lambda part: array
    return (np.moveaxis(array, depth_axis, 1) if array.ndim == 2 else array[:, None]).__getitem__


def _halves(matrix: NarrowMatrix, weights: Array) -> Array:
    """From (columns, depth) to (columns, words). Of float32, the upper half is taken."""
    halves = weights[..., None].view(np.uint16)[..., -1]
    if matrix.coding.dtype == "f16":
        return halves
    return np.asarray(np.left_shift(halves[:, 1::2], 16, dtype=np.uint32) | halves[:, 0::2])


def _blocks(matrix: NarrowMatrix, codes: Array, parameters: list[Array]) -> Array:
    """The same for integers. Signed ones are moved up, with their zero points."""
    bits = matrix.coding.bits
    lift = 2 ** (bits - 1) if codes.dtype == INT8 else 0
    lifted = np.add(codes.view(UINT8), lift, order="C").view(np.uint32)
    fields = lifted.reshape(len(codes), codes.shape[1] // matrix.block, -1, 8 // bits)
    words = functools.reduce(np.bitwise_or, (fields[..., place] << place * bits for place in range(8 // bits)))
    numbers = (parameter.astype(FLOAT32) + addend for parameter, addend in zip(parameters, (0, lift), strict=False))
    header = [np.broadcast_to(each, words.shape[:2])[..., None].view(np.uint32) for each in numbers]
    return np.concatenate([*header, words], axis=-1).reshape(len(codes), -1)
