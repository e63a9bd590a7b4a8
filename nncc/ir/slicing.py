"""What `start:end:step` takes of an axis. Negative bounds count from the end, and all are clamped."""

from nncc.ir.dims import LONGEST_AXIS, UNKNOWN, Dim, at_least, ceil_div, chosen, least, most
from nncc.ir.guards import is_negative, provided

_FAR = 1_000_000
"""Exporters write numbers from here up, such as 10**9, to mean the end."""


def slice_indices(size: int, start: int, end: int, step: int) -> range:
    # Unlike in Python, a backward slice that starts before the first element starts at it.
    return range(size)[max(start, -size) : end : step]


def slice_length(size: Dim, start: Dim, end: Dim, step: Dim) -> Dim:
    if not isinstance(step, int):
        return UNKNOWN
    if isinstance(size, int) and isinstance(start, int) and isinstance(end, int):
        return len(slice_indices(size, start, end, step))
    # Seen from the other end a backward slice is a forward one.
    first = _skipped(size, start, step)
    last = _last(end if step > 0 else -1 - end, size)
    covered = last - first
    return ceil_div(covered if covered == size else most(covered, 0), abs(step))


def slice_start(size: Dim, start: Dim, step: int) -> Dim:
    """The first index that a slice takes, if it takes any."""
    if isinstance(size, int) and isinstance(start, int):
        return slice_indices(size, start, 0, step).start
    skipped = _skipped(size, start, step)
    return skipped if step > 0 else size - 1 - skipped


def _skipped(size: Dim, start: Dim, step: int) -> Dim:
    """How many cells lie before the first, in the slice's direction. A backward start stops at the first element."""
    if step > 0:
        return _first(start, size)
    first = _first(-1 - start, size)
    return first if first == 0 else least(first, most(size - 1, 0))


def _first(start: Dim, size: Dim) -> Dim:
    """It may lie beyond the end, which leaves nothing."""
    from_end = is_negative(start)
    return start if from_end == 0 else chosen(from_end, size - _held_to(-start, size), start)


def _last(end: Dim, size: Dim) -> Dim:
    """It may lie before the beginning, which leaves nothing."""
    from_end = is_negative(end)
    return size + end if from_end == 1 else chosen(from_end, size + end, _held_to(end, size))


def _held_to(count: Dim, size: Dim) -> Dim:
    if not isinstance(count, int) or count < _FAR:
        return least(count, size)
    if count >= LONGEST_AXIS:
        return size
    return provided(at_least(count, size), size, count)
