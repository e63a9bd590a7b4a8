"""NumPy's broadcasting, for sizes that may be free."""

import functools
from collections.abc import Callable

from nncc.ir.dims import UNKNOWN, Dim, Shape, any_of, describe, differ, equal, most, usually
from nncc.ir.guards import assume, require


def broadcast_shapes(*shapes: Shape | None) -> Shape | None:
    known = [shape for shape in shapes if shape is not None]
    if len(known) < len(shapes):
        return None

    def problem() -> str:
        return f"the shapes {' and '.join(map(describe, known))} do not broadcast"

    rank = max(map(len, known))
    aligned = [(1,) * (rank - len(shape)) + shape for shape in known]
    meet = functools.partial(_stretched, problem)
    return tuple(functools.reduce(meet, sizes) for sizes in zip(*aligned, strict=True))


def _stretched(problem: Callable[[], str], a: Dim, b: Dim) -> Dim:
    if b == 1 or a == b:
        return a
    if a == 1:
        return b
    alike = equal(a, b)
    require(any_of(alike, equal(a, 1), equal(b, 1)), problem)
    # A size that cannot be 1 cannot be stretched. A number says more than a formula.
    for size in (b, a) if isinstance(b, int) else (a, b):
        if differ(size, 1):
            return size
    are_equal = assume(alike)
    if are_equal is None:
        return usually(most(a, b))
    if are_equal:
        # Of two spellings of one size, the shorter is kept.
        return min(a, b, key=lambda size: len(str(size)))
    a_is_one = assume(equal(a, 1))
    if a_is_one is None:
        return UNKNOWN
    return b if a_is_one else a
