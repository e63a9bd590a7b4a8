"""Makes a sparse tensor dense."""

import math
from typing import Any

import numpy as np
import tflite

from nncc import limits
from nncc.frontends.tflite.accessors import listed, vector
from nncc.frontends.wire import damaged
from nncc.ir.types import Array

_INDEX_VECTORS = {1: tflite.Int32Vector, 2: tflite.Uint16Vector, 3: tflite.Uint8Vector}


def densified(values: Array, shape: tuple[int, ...], sparsity: Any) -> Array:
    """Each level of the traversal is dense, or lists its indices for each place of the levels before it."""
    order = listed(sparsity.TraversalOrderAsNumpy())
    blocked = listed(sparsity.BlockMapAsNumpy())
    limits.RANK.check(len(order), "its traversal")
    coordinates = np.zeros((1, 0), np.int64)
    sizes = {}
    for level, axis in enumerate(order):
        metadata = sparsity.DimMetadata(level)
        if metadata.Format() == tflite.DimensionType.DENSE:
            sizes[axis] = metadata.DenseSize()
            counts, indices = _dense_level(len(coordinates), sizes[axis], math.prod(shape))
        else:
            counts, indices = _listed_level(metadata)
        coordinates = np.column_stack([np.repeat(coordinates, counts, 0), indices])
    places = dict(zip(order, coordinates.T, strict=True))
    # The axes inside a block are numbered after the tensor's own.
    for block, axis in enumerate(blocked, len(shape)):
        places[axis] = places[axis] * sizes[block] + places[block]
    dense = np.zeros(shape, values.dtype)
    dense[tuple(places[axis] for axis in range(len(shape)))] = values
    return dense


def _dense_level(places: int, size: int, most: int) -> tuple[Array, Array]:
    """How many indices each place of the levels before has, and all those indices."""
    if not 0 < places * size <= most:
        raise damaged()
    return np.full(places, size), np.tile(np.arange(size), places)


def _listed_level(metadata: Any) -> tuple[Array, Array]:
    segments = _indices(metadata.ArraySegmentsType(), metadata.ArraySegments())
    counts = np.diff(segments)
    indices = _indices(metadata.ArrayIndicesType(), metadata.ArrayIndices())
    if counts.sum() != len(indices):
        raise damaged()
    return counts, indices


def _indices(kind: int, table: Any) -> Array:
    indices = _INDEX_VECTORS[kind]()
    indices.Init(table.Bytes, table.Pos)
    return vector(indices.ValuesAsNumpy()).astype(np.int64)
