"""Lays constant weights out in the order in which a kernel reads them."""

import functools
import itertools
from collections.abc import Callable

import numpy as np

from nncc.execution.helper import Helper
from nncc.execution.memory import aligned_empty
from nncc.ir.dims import ceil_div
from nncc.ir.types import DTYPES, Array
from nncc.native.kernels.dots import Dot

_LEAST_SHARED_FLOATS = 1 << 17
"""Measured: fewer are packed in less time than threads take to start."""
_MOST_PACKING_THREADS = 4
"""Threads are started anew for each array, so each further one costs as much as the last and saves less."""


def in_words(matrices: Array, batch_rank: int, dot: Dot, run: int) -> Array:
    """From (batch..., depth..., columns) to (batch..., words, columns). The depth is read in runs of this length.

    A run's last word moves back to end where the run ends, and has zeros for what the word before has covered.
    """
    if dot.count == 1:
        return matrices.astype(DTYPES[dot.right], copy=False)
    by_column = np.moveaxis(matrices, -1, batch_rank)
    leading = by_column.shape[: batch_rank + 1]
    runs = np.ascontiguousarray(by_column, DTYPES[dot.right]).reshape(*leading, -1, run)
    if missing := -run % dot.count:
        whole = run - run % dot.count
        runs = np.insert(runs, [whole or run] * missing, 0, axis=-1)
    words = np.ascontiguousarray(runs).view(DTYPES[dot.word]).reshape(*leading, -1)
    return words.swapaxes(-1, -2)


def packed_panels(matrices: Array, batch_rank: int, vectors: int, lanes: int, threads: int = 1) -> Array:
    """From (batch..., depth..., columns) to (batch..., panels, depth..., vectors * lanes).

    Vectors start where `vector_start` puts them: one that would overhang moves back, and a lone short one has zeros.
    """
    batch = matrices.shape[:batch_rank]
    *depth, columns = matrices.shape[batch_rank:]
    width = vectors * lanes
    whole_panels = columns // width
    packed = aligned_empty((*batch, ceil_div(columns, width), *depth, width), matrices.dtype)
    by_panel = np.moveaxis(packed, batch_rank, -2)
    source = matrices[..., : whole_panels * width].reshape(*batch, *depth, whole_panels, width)

    def copy(panels: slice) -> None:
        by_panel[..., panels, :] = source[..., panels, :]

    share_out(copy, whole_panels, threads if packed.size >= _LEAST_SHARED_FLOATS else 1)
    if columns % width:
        by_panel[..., whole_panels, :] = _last_panel(matrices, whole_panels * width, vectors, lanes)
    return packed


def _last_panel(matrices: Array, first_column: int, vectors: int, lanes: int) -> Array:
    columns = matrices.shape[-1]
    last_start = max(columns - lanes, 0)
    starts = np.minimum(first_column + np.arange(vectors) * lanes, last_start)
    chosen = (starts[:, None] + np.arange(lanes)).ravel()
    panel = matrices[..., np.minimum(chosen, columns - 1)]
    return np.where(chosen < columns, panel, 0)


def share_out(work: Callable[[slice], None], count: int, threads: int) -> None:
    """Most of packing is the first touch of new memory, which threads can do side by side."""
    parts = min(threads, _MOST_PACKING_THREADS)
    bounds = [count * part // parts for part in range(parts + 1)]
    first, *others = itertools.starmap(slice, itertools.pairwise(bounds))
    helpers = [Helper(functools.partial(work, part)) for part in others]
    work(first)
    for helper in helpers:
        helper.wait()
