"""Rules for ranking and running totals."""

import numpy as np

from nncc.interpreter.rules import computes, widened
from nncc.ir.ops import ArgMax, Cumulative, NonMaxSuppression, TopK, Unique
from nncc.ir.types import Array


@computes(TopK)
@widened
def top_k(op: TopK, x: Array, k: Array) -> tuple[Array, Array]:
    if op.smallest:
        order = np.argsort(x, op.axis, kind="stable")
    else:
        # Sorting backwards and reading backwards keeps equals in order, and needs no negation of unsigned numbers.
        from_end = np.argsort(np.flip(x, op.axis), op.axis, kind="stable")
        order = x.shape[op.axis] - 1 - np.flip(from_end, op.axis)
    best = np.take(order, np.arange(k.item()), op.axis)
    return np.take_along_axis(x, best, op.axis), best


@computes(ArgMax)
@widened
def arg_max(op: ArgMax, x: Array) -> Array:
    find = np.argmin if op.smallest else np.argmax
    if op.last_of_equals:
        from_end = find(np.flip(x, op.axis), op.axis, keepdims=True)
        return np.asarray(x.shape[op.axis] - 1 - from_end)
    return np.asarray(find(x, op.axis, keepdims=True))


@computes(Cumulative)
@widened
def cumulative(op: Cumulative, x: Array, axis: Array) -> Array:
    direction = slice(None, None, -1 if op.reverse else 1)
    terms = np.moveaxis(x, axis.item(), 0)[direction]
    if op.exclusive:
        neutral = np.full_like(terms[:1], 1 if op.product else 0)
        terms = np.concatenate([neutral, terms[:-1]])
    totals = np.cumprod(terms, 0) if op.product else np.cumsum(terms, 0)
    return np.moveaxis(totals[direction], 0, axis.item())


@computes(Unique)
@widened
def unique(op: Unique, x: Array) -> tuple[Array, ...]:
    _, first, inverse, counts = np.unique(x, return_index=True, return_inverse=True, return_counts=True, axis=op.axis)
    order = np.arange(len(first)) if op.sort else np.argsort(first)
    values = np.take(x, first[order], op.axis)
    new_places = np.argsort(order)
    return values, first[order], new_places[inverse.ravel()], counts[order]


@computes(NonMaxSuppression)
@widened
def non_max_suppression(
    op: NonMaxSuppression, boxes: Array, scores: Array, most: Array, overlap: Array, least_score: Array
) -> Array:
    one, other = boxes[..., :2], boxes[..., 2:]
    if op.centred:
        one, other = one - other / 2, one + other / 2
    low, high = np.minimum(one, other), np.maximum(one, other)
    rows = []
    for sample, label in np.ndindex(scores.shape[:2]):
        order = np.argsort(-scores[sample, label], kind="stable")
        candidates = order[scores[sample, label, order] > least_score]
        kept = _distinct_boxes(low[sample], high[sample], candidates, int(most), overlap)
        rows += [(sample, label, box) for box in kept]
    return np.array(rows, np.int64).reshape(-1, 3)


def _distinct_boxes(low: Array, high: Array, candidates: Array, most: int, overlap: Array) -> list[int]:
    areas = (high - low).prod(-1)
    kept: list[int] = []
    while len(candidates) and len(kept) < most:
        best, rest = candidates[0], candidates[1:]
        kept.append(best)
        shared_low = np.maximum(low[best], low[rest])
        shared_high = np.minimum(high[best], high[rest])
        shared = np.maximum(shared_high - shared_low, 0).prod(-1)
        union = areas[best] + areas[rest] - shared
        # Not `<=`: two boxes without area give NaN, and neither suppresses the other.
        candidates = rest[~(shared / union > overlap)]
    return kept
