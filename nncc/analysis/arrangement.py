"""Lays a directed acyclic graph out in rows: ranks by longest path, orders by barycentre, then places."""

import itertools
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

GAP = 22
_SWEEPS = 9
"""Down and up by turns. The number is odd, so that the last puts each box under those that it reads."""
_WAYPOINT_WEIGHT = 0.3
"""Against a node's 1: where the two want one place, it is mostly the edge that bends."""
_LONGEST_ROUTED_EDGE = 60
"""Rows. A longer edge is drawn straight, or the waypoints of a dense graph would grow with its square."""


@dataclass(eq=False)
class Box:
    """A node, or with no width a waypoint of an edge that passes a row."""

    width: float = 0
    row: int = 0
    x: float = 0
    above: list["Box"] = field(default_factory=list)
    below: list["Box"] = field(default_factory=list)

    @property
    def left(self) -> float:
        return self.x - self.width / 2

    @property
    def right(self) -> float:
        return self.x + self.width / 2


class _Pool(NamedTuple):
    """Neighbours in a row that touch, and so move as one."""

    weighted_sum: float
    weight: float
    boxes: int

    @property
    def start(self) -> float:
        """Where these boxes, on average, want the row to start."""
        return self.weighted_sum / self.weight

    def joined(self, other: "_Pool") -> "_Pool":
        return _Pool(*map(operator.add, self, other))


def arrange(boxes: Sequence[Box], edges: Sequence[tuple[Box, Box]]) -> list[list[Box]]:
    """Sets each box's row and centre, and gives each edge's route. `edges` come in running order."""
    for start, end in edges:
        end.row = max(end.row, start.row + 1)
    routes = [_route(start, end) for start, end in edges]
    waypoints = [waypoint for route in routes for waypoint in route[1:-1]]
    everything = [*boxes, *waypoints]

    rows = _rows(everything)
    for sweep in range(_SWEEPS):
        downward = sweep % 2 == 0
        for row in rows if downward else reversed(rows):
            _settle(row, downward=downward)

    left = min(box.left for box in everything)
    for box in everything:
        box.x -= left
    return routes


def _route(start: Box, end: Box) -> list[Box]:
    """The boxes of an edge, each linked to the next."""
    is_routed = end.row - start.row <= _LONGEST_ROUTED_EDGE
    passed_rows = range(start.row + 1, end.row) if is_routed else ()
    route = [start, *(Box(row=row) for row in passed_rows), end]
    for upper, lower in itertools.pairwise(route):
        upper.below.append(lower)
        lower.above.append(upper)
    return route


def _rows(boxes: Sequence[Box]) -> list[list[Box]]:
    last_row = max(box.row for box in boxes)
    rows: list[list[Box]] = [[] for _ in range(last_row + 1)]
    for box in boxes:
        rows[box.row].append(box)
    return rows


def _settle(row: list[Box], *, downward: bool) -> None:
    """Puts each box as near to the mean of its neighbours as the others allow, by pooling those that would overlap."""
    wanted = {box: _wanted_x(box, downward=downward) for box in row}
    row.sort(key=lambda box: wanted[box])
    distances = ((a.width + b.width) / 2 + GAP for a, b in itertools.pairwise(row))
    offsets = list(itertools.accumulate(distances, initial=0.0))

    pools: list[_Pool] = []
    for box, offset in zip(row, offsets, strict=False):
        weight = 1.0 if box.width else _WAYPOINT_WEIGHT
        pool = _Pool((wanted[box] - offset) * weight, weight, boxes=1)
        while pools and pools[-1].start > pool.start:
            pool = pool.joined(pools.pop())
        pools.append(pool)

    starts = (pool.start for pool in pools for _ in range(pool.boxes))
    for box, start, offset in zip(row, starts, offsets, strict=False):
        box.x = start + offset


def _wanted_x(box: Box, *, downward: bool) -> float:
    neighbours = box.above if downward else box.below
    if not neighbours:
        return box.x
    return sum(neighbour.x for neighbour in neighbours) / len(neighbours)
