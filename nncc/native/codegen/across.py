"""Work across the lanes of vectors."""

from collections.abc import Callable, Sequence

from nncc.native.codegen.values import CodeValue


def folded(vector: CodeValue, combine: Callable[[CodeValue, CodeValue], CodeValue]) -> CodeValue:
    """All lanes combined, pair by pair, in every lane."""
    distance = vector.count
    while distance := distance // 2:
        vector = combine(vector, vector.mixed(vector, [lane ^ distance for lane in range(vector.count)]))
    return vector


def transposed(rows: Sequence[CodeValue]) -> list[CodeValue]:
    """Of as many vectors as each has lanes."""
    vectors = list(rows)
    distance = len(vectors)
    while distance := distance // 2:
        for first in (row for row in range(len(vectors)) if not row & distance):
            vectors[first], vectors[first + distance] = _exchanged(vectors[first], vectors[first + distance], distance)
    return vectors


def totals(rows: Sequence[CodeValue]) -> CodeValue:
    """Each lane has the sum of one of as many vectors."""
    vectors = list(rows)
    while distance := len(vectors) // 2:
        pairs = (_exchanged(vectors[first], vectors[first + distance], distance) for first in range(distance))
        vectors = [low + high for low, high in pairs]
    return vectors[0]


def _exchanged(first: CodeValue, second: CodeValue, distance: int) -> tuple[CodeValue, CodeValue]:
    """The first gives its odd runs of so many lanes for the second's even ones."""
    count = first.count
    low = [lane + count - distance if lane & distance else lane for lane in range(count)]
    return first.mixed(second, low), first.mixed(second, [lane + distance for lane in low])
