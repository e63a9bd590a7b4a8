"""Attention for a few queries, as in generating a token."""

import math
import operator
from dataclasses import dataclass

from nncc.native.codegen import across
from nncc.native.codegen.function import Function, Variable
from nncc.native.codegen.halves import WIDENINGS
from nncc.native.codegen.kernel import read_arguments
from nncc.native.codegen.lanes import Lanes
from nncc.native.codegen.values import CodeValue, Pointer
from nncc.native.kernels.attention.common import LOWEST, Arguments, AttentionKernel, Head, Softmax

_ROW_KEYS = 256
"""In one block."""


@dataclass(frozen=True)
class RowAttention(AttentionKernel):
    """For a few queries, each of which is an item. Vectors lie along a key, and along a value."""

    def emit(self, f: Function, item: CodeValue) -> None:
        a: Arguments = read_arguments(f, Arguments)
        index, query = divmod(item, a.query_blocks)
        head = self._head(f, a, index)
        start, end = head.bounds(query, a.keys)
        factors = [lanes.load(head.queries.row(query) + at) * self.scale for at, lanes in _vectors(f, self.depth)]
        pieces = _vectors(f, self.width)
        sums = [Variable(f.floats(0)) for _ in pieces]
        scores = f.stack(f.vector, _ROW_KEYS // f.lanes)
        softmax = Softmax(f)
        for first in f.range(start, end, _ROW_KEYS):
            count = (end - first).at_most(_ROW_KEYS)
            vectors = (count + (f.lanes - 1)) // f.lanes
            best = Variable(f.floats(LOWEST))
            for vector in f.range(vectors):
                scores[vector] = self._scores(f, head, query, factors, first + vector * f.lanes, end)
                best.value = best.value.at_least(scores[vector])
            shrink = softmax.raise_to(across.folded(best.value, CodeValue.at_least))
            for vector in f.range(vectors):
                softmax.replace_by_share(scores + vector)
            for total in sums:
                total.value *= shrink
            for key in f.range(count):
                share = f.splat(scores.to("float")[key])
                for total, (at, lanes) in zip(sums, pieces, strict=True):
                    total.value = share.times_plus(self._load(head.values.row(first + key) + at, lanes), total.value)
        inverse = self._inverse(across.folded(softmax.total.value, operator.add), a.keys)
        for total, (at, lanes) in zip(sums, pieces, strict=True):
            lanes.store(head.result.row(query) + at, total.value * inverse)

    def _scores(
        self, f: Function, head: Head, query: CodeValue, factors: list[CodeValue], first: CodeValue, end: CodeValue
    ) -> CodeValue:
        """Of a vector of keys. Those from `end` on are hidden."""

        def products(key: Pointer) -> CodeValue:
            total = f.floats(0)
            for factor, (at, lanes) in zip(factors, _vectors(f, self.depth), strict=True):
                total = factor.times_plus(self._load(key + at, lanes), total)
            return total

        live = Lanes(f, (end - first).at_most(f.lanes))
        scores = self._capped(across.totals([products(head.keys.row(first + lane)) for lane in live.indices()]))
        if self.has_bias:
            scores += live.load(head.bias.row(query) + first)
        return live.mask().select(scores, -math.inf)

    def _load(self, start: Pointer, lanes: Lanes) -> CodeValue:
        return lanes.load(start) if self.stored == "f32" else WIDENINGS[self.stored](lanes.load(start))


def _vectors(f: Function, size: int) -> list[tuple[int, Lanes]]:
    return [(start, Lanes(f, min(size - start, f.lanes))) for start in range(0, size, f.lanes)]
