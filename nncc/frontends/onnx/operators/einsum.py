"""Einsum, as transposes, sums and matrix products."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from nncc.errors import ModelError, quoted
from nncc.frontends.onnx.operators.registry import imports
from nncc.frontends.shapes import ranked_shape
from nncc.ir import compose, ops
from nncc.ir.builder import Builder
from nncc.ir.graph import Value
from nncc.ir.ops import Reduction

_ELLIPSIS = "..."
_SUBSCRIPTS = re.compile(r"[A-Za-z]*(\.{3})?[A-Za-z]*")


class Term(NamedTuple):
    x: Value
    labels: list[str]
    """One for each axis. The axes of an ellipsis are numbered from the last."""


@imports("Einsum", since=12, in_float32=True)
def einsum(b: Builder, first: Value, *others: Value, equation: str) -> Value:
    terms, wanted = _parse(b, equation, (first, *others))
    result, *rest = [_diagonal(b, term) for term in terms]
    while rest:
        term = rest.pop(0)
        needed = set(wanted).union(*(later.labels for later in rest))
        result = _contract(b, result, term, needed)
    return _arranged(b, result, wanted)


def _parse(b: Builder, equation: str, operands: Sequence[Value]) -> tuple[list[Term], list[str]]:
    """The labelled inputs, and the labels of the result."""
    problem = ModelError(f"the equation {quoted(equation)} does not fit its {len(operands)} inputs")
    left, arrow, right = equation.replace(" ", "").partition("->")
    parts = left.split(",")
    is_well_formed = all(map(_SUBSCRIPTS.fullmatch, [*parts, right]))
    if len(parts) != len(operands) or not is_well_formed:
        raise problem
    terms = []
    for x, part in zip(operands, parts, strict=True):
        letters = len(part) - len(_ELLIPSIS)
        terms.append(Term(x, _labels(part, b.rank(x) - letters)))
    if any(len(labels) != b.rank(x) for x, labels in terms):
        raise problem
    counts = Counter(label for term in terms for label in term.labels)
    if not arrow:
        single = [label for label in counts if counts[label] == 1 and label.isalpha()]
        right = _ELLIPSIS + "".join(sorted(single))
    wanted = _labels(right, sum(label.isdigit() for label in counts))
    # Each label of the result must appear once in it, and in some input.
    if len(counts.keys() & wanted) != len(wanted):
        raise problem
    return terms, wanted


def _labels(part: str, ellipsis_rank: int) -> list[str]:
    before, dots, after = part.partition(_ELLIPSIS)
    numbers = range(ellipsis_rank, 0, -1) if dots else ()
    return [*before, *map(str, numbers), *after]


def _diagonal(b: Builder, term: Term) -> Term:
    """The term with no label twice."""
    x, labels = term
    while repeated := [label for label in labels if labels.count(label) > 1]:
        first = labels.index(repeated[0])
        second = labels.index(repeated[0], first + 1)
        rest = [axis for axis in range(len(labels)) if axis not in (first, second)]
        # In a flattened n x n matrix, the cells of the diagonal lie n + 1 apart.
        stride = b.add(compose.size(b, x, first), 1)
        x = compose.transpose(b, x, first, second, *rest)
        x = b.apply(ops.Flatten(0, 2), x)
        x = b.apply(ops.Slice(), x, [0], [0], [ops.END], stride)
        labels = [labels[axis] for axis in (first, *rest)]
    return Term(x, labels)


def _arranged(b: Builder, term: Term, order: Sequence[str]) -> Value:
    """The axes in this order, after the others have been summed."""
    x, labels = term
    if summed := [axis for axis, label in enumerate(labels) if label not in order]:
        x = compose.reduce(b, Reduction.SUM, x, summed, keep=False)
        labels = [label for label in labels if label in order]
    if labels == list(order):
        return x
    return compose.transpose(b, x, *map(labels.index, order))


def _contract(b: Builder, left: Term, right: Term, needed: set[str]) -> Term:
    """The product of two terms, summed over the labels that are not needed."""
    left, right = _stretched(b, left, right, needed), _stretched(b, right, left, needed)
    shared = [label for label in left.labels if label in right.labels]
    batch = [label for label in shared if label in needed]
    summed = [label for label in shared if label not in needed]
    unshared = needed.difference(shared)
    rows = [label for label in left.labels if label in unshared]
    columns = [label for label in right.labels if label in unshared]
    x = _arranged(b, left, batch + rows + summed)
    y = _arranged(b, right, batch + summed + columns)
    start = len(batch)
    row_sizes = b.apply(ops.Shape(start, start + len(rows)), x)
    column_sizes = b.apply(ops.Shape(start + len(summed)), y)
    x = _as_matrices(b, x, start, len(rows))
    y = _as_matrices(b, y, start, len(summed))
    product = b.apply(ops.MatMul(), x, y)
    batch_sizes = b.apply(ops.Shape(0, start), product)
    product = compose.reshape(b, product, batch_sizes, row_sizes, column_sizes)
    return Term(product, batch + rows + columns)


def _stretched(b: Builder, term: Term, other: Term, needed: set[str]) -> Term:
    """A summed axis of size 1 takes the other term's size, which a matrix product would not give it."""
    x, labels = term
    summed = [label for label in labels if label in other.labels and label not in needed]
    for label in summed:
        axis, other_axis = labels.index(label), other.labels.index(label)
        size = ranked_shape(b, x)[axis]
        # With one summed axis, a free size that turns out to be 1 is refused. With more, it might go unnoticed.
        may_be_one = size == 1 or (len(summed) > 1 and not isinstance(size, int))
        if may_be_one and size != ranked_shape(b, other.x)[other_axis]:
            trailing_ones = [1] * (len(labels) - axis - 1)
            x = b.apply(ops.Broadcast(), x, compose.joined(b, compose.size(b, other.x, other_axis), trailing_ones))
    return Term(x, labels)


def _as_matrices(b: Builder, x: Value, batch_axes: int, row_axes: int) -> Value:
    x = b.apply(ops.Flatten(batch_axes, batch_axes + row_axes), x)
    return b.apply(ops.Flatten(batch_axes + 1), x)
