"""Attention for many queries."""

import functools
import itertools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass

from nncc.native.codegen import across
from nncc.native.codegen.function import Function, Variable
from nncc.native.codegen.kernel import read_arguments
from nncc.native.codegen.lanes import Lanes, vector_start
from nncc.native.codegen.values import CodeValue, Element, Index, Pointer
from nncc.native.kernels.attention.common import LOWEST, Arguments, AttentionKernel, Head, Matrix, Softmax

TILE_KEYS = 64
"""In one block. Their scores, the queries and the results stay in the first-level cache."""
_INT32 = Element("i32")

# A key whose bias is below the first has a share of 0, once a query has a score above the second.
_HIDING_BIAS = -1e30
_SEEN_SCORE = -1e20

_Query = Callable[[Index, Index], CodeValue]
"""From a vector and a lane to the query's row."""


@dataclass(frozen=True)
class TileAttention(AttentionKernel):
    """For many queries. Vectors lie along those of an item, so keys and values are read one element at a time.

    The scratch holds the queries, the results and one block's scores, each transposed.
    """

    rows: int
    vectors: int

    def scratch_floats(self, lanes: int) -> int:
        return sum(self._scratch_rows(lanes)) * self.vectors * lanes

    def _scratch_rows(self, lanes: int) -> tuple[int, int, int]:
        return max(self.depth, lanes), max(self.width, lanes), TILE_KEYS

    def emit(self, f: Function, item: CodeValue) -> None:
        a: Arguments = read_arguments(f, Arguments)
        index, block = divmod(item, a.query_blocks)
        head = self._head(f, a, index)
        first_query = block * (self.vectors * f.lanes)

        def query(vector: Index, lane: Index) -> CodeValue:
            """A short last block repeats the last one."""
            return (first_query + vector * f.lanes + lane).at_most(a.queries - 1)

        depth, width, _ = self._scratch_rows(f.lanes)
        queries = a.scratch.to(f.vector)
        results = queries + depth * self.vectors
        scores = results + width * self.vectors
        self._gather_queries(f, head, query, queries)
        for cell in f.range(width * self.vectors):
            results[cell] = f.floats(0)
        bounds, start, end = self._bounds(f, head, query, a.keys)
        softmaxes = [Softmax(f) for _ in range(self.vectors)]
        ceilings = f.stack(f.vector, self.vectors)
        for first in f.range(start, end, TILE_KEYS):
            count = (end - first).at_most(TILE_KEYS)
            for number in f.range(self.vectors):
                ceilings[number] = self._mask(f, head, query, number, bounds, first, count, scores)
            pairs = zip(ceilings.read(self.vectors), softmaxes, strict=True)
            with f.when(functools.reduce(operator.or_, itertools.starmap(_matters, pairs)).any()):
                best = self._add_scores(f, head.keys, first, count, queries, scores)
                shrinks = list(map(Softmax.raise_to, softmaxes, best))
                for key in f.range(count):
                    for vector, softmax in enumerate(softmaxes):
                        softmax.replace_by_share(scores + (key * self.vectors + vector))
                self._add_values(f, head.values, first, count, scores, shrinks, results)
        inverses = f.spill([self._inverse(softmax.total.value, a.keys) for softmax in softmaxes])
        self._scatter_results(f, head, query, results, inverses)

    def _gather_queries(self, f: Function, head: Head, query: _Query, queries: Pointer) -> None:
        lanes = Lanes(f, min(self.depth, f.lanes))
        for vector in f.range(self.vectors):
            for column in f.range(0, self.depth, f.lanes):
                start = vector_start(column, f.word(self.depth))
                rows = [lanes.load(head.queries.row(query(vector, lane)) + start) for lane in range(f.lanes)]
                for step, turned in enumerate(across.transposed(rows)):
                    queries[(start + step) * self.vectors + vector] = turned * self.scale

    def _scatter_results(self, f: Function, head: Head, query: _Query, results: Pointer, inverses: Pointer) -> None:
        lanes = Lanes(f, min(self.width, f.lanes))
        for vector in f.range(self.vectors):
            for column in f.range(0, self.width, f.lanes):
                start = vector_start(column, f.word(self.width))
                turned = [results[(start + step) * self.vectors + vector] * inverses[vector] for step in range(f.lanes)]
                for lane, row in enumerate(across.transposed(turned)):
                    lanes.store(head.result.row(query(vector, lane)) + start, row)

    def _bounds(self, f: Function, head: Head, query: _Query, keys: CodeValue) -> tuple[Pointer, CodeValue, CodeValue]:
        """The vectors of the queries' starts and then of their ends, the first start, and the last end."""
        count = self.vectors * f.lanes
        bounds = f.stack(_INT32.name, 2 * count)
        first, last = Variable(keys), Variable(f.word(0))
        for lane in f.range(count):
            start, end = head.bounds(query(0, lane), keys)
            bounds[lane], bounds[lane + count] = start.cast(_INT32), end.cast(_INT32)
            first.value, last.value = first.value.at_most(start), last.value.at_least(end)
        return bounds.to(f.vector_of(_INT32.name)), first.value, last.value

    def _mask(
        self,
        f: Function,
        head: Head,
        query: _Query,
        vector: CodeValue,
        bounds: Pointer,
        first: CodeValue,
        count: CodeValue,
        scores: Pointer,
    ) -> CodeValue:
        """Starts the scores of a vector of queries with their bias, or -inf. Gives the largest."""
        starts, ends = bounds[vector], bounds[vector + self.vectors]
        ceiling = Variable(f.floats(-math.inf))
        for key in f.range(0, count, f.lanes):
            biases = [f.floats(0)] * f.lanes
            if self.has_bias:
                live = Lanes(f, (count - key).at_most(f.lanes))
                rows = (head.bias.row(query(vector, lane)) + (first + key) for lane in range(f.lanes))
                biases = across.transposed(list(map(live.load, rows)))
            places = f.splat((first + key).cast(_INT32))
            for step, bias in enumerate(biases):
                masked = ((starts <= places + step) & (places + step < ends)).select(bias, -math.inf)
                scores[(key + step) * self.vectors + vector] = masked
                ceiling.value = ceiling.value.at_least(masked)
        return ceiling.value

    def _add_scores(
        self, f: Function, keys: Matrix, first: CodeValue, count: CodeValue, queries: Pointer, scores: Pointer
    ) -> list[CodeValue]:
        """Gives the largest for each vector of queries."""
        best = [Variable(f.floats(LOWEST)) for _ in range(self.vectors)]
        for tile in f.range(0, count, self.rows):
            lefts = [keys.row(first + (tile + row).at_most(count - 1)) for row in range(self.rows)]
            zeros = [[f.floats(0)] * self.vectors] * self.rows
            for row, sums in enumerate(_tile(f, zeros, lefts, keys.column_stride, queries, self.depth)):
                for vector, total in enumerate(sums):
                    cell = scores + ((tile + row) * self.vectors + vector)
                    score = cell[0].equals(-math.inf).select(-math.inf, self._capped(total) + cell[0])
                    cell[0] = score
                    best[vector].value = best[vector].value.at_least(score)
        return [largest.value for largest in best]

    def _add_values(
        self,
        f: Function,
        values: Matrix,
        first: CodeValue,
        count: CodeValue,
        shares: Pointer,
        shrinks: list[CodeValue],
        results: Pointer,
    ) -> None:
        for tile in f.range(0, self.width, self.rows):
            columns = [(tile + row).at_most(self.width - 1) for row in range(self.rows)]
            cells = [results + column * self.vectors for column in columns]
            earlier = [list(map(operator.mul, cell.read(self.vectors), shrinks)) for cell in cells]
            lefts = [values.row(first) + column * values.column_stride for column in columns]
            for cell, sums in zip(cells, _tile(f, earlier, lefts, values.row_stride, shares, count), strict=True):
                for vector, total in enumerate(sums):
                    cell[vector] = total


def _matters(ceiling: CodeValue, softmax: Softmax) -> CodeValue:
    has_seen = softmax.largest.value > _SEEN_SCORE
    return ceiling > has_seen.select(ceiling.like(_HIDING_BIAS), -math.inf)


def _tile(
    f: Function, first: list[list[CodeValue]], lefts: list[Pointer], stride: CodeValue, right: Pointer, depth: Index
) -> list[list[CodeValue]]:
    """Adds the products of some rows, whose elements lie `stride` apart, and a matrix of whole vectors."""
    sums = [list(map(Variable, row)) for row in first]
    offset = Variable(f.word(0))
    for step in f.range(0, depth * len(first[0]), len(first[0])):
        vectors = (right + step).read(len(first[0]))
        for left, row in zip(lefts, sums, strict=True):
            factor = f.splat(left[offset.value])
            for total, vector in zip(row, vectors, strict=True):
                total.value = factor.times_plus(vector, total.value)
        offset.value += stride
    return [[total.value for total in row] for row in sums]
