"""Decides where each result is written. Its best place is inside what its reader would otherwise copy it to."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypeAlias

from nncc.ir import ops
from nncc.ir.graph import Node, Value
from nncc.ir.layouts import channels_last, inverse
from nncc.native.lowering.fusion import Readers
from nncc.native.lowering.schedule import Schedule
from nncc.native.numbers import Number, typical
from nncc.native.plan import Held
from nncc.native.tracing.primitives import Padded, Reshaped, Slide, Winograd
from nncc.native.views import Cells, View, order_ending_in

Room: TypeAlias = Callable[[], Held]
"""Where a block's result is wanted. It can be asked for only once the result's sizes are known."""

_FURTHEST_LOOK = 60
"""Readers of readers are followed by recursion, which a long chain of Concats must not take to Python's limit."""


class Placement:
    """For the values of one block."""

    def __init__(
        self,
        schedule: Schedule,
        held: dict[Value, Held],
        readers: Readers,
        results: Collection[Value],
        rooms: Mapping[Value, Room],
    ) -> None:
        self.readers = readers
        self.results = results
        self.rooms = rooms
        self.delivered: dict[Value, Room] = {}
        self.horizon: Collection[Node] = ()
        """The nodes up to the next barrier. The sizes of later ones may not be known or checked yet."""
        self._schedule = schedule
        self._shape = schedule.variables.shape
        self._held = held
        self._reserved: dict[Value, View] = {}
        self._concat_parts: dict[Node, dict[Value, View]] = {}

    def put(self, value: Value, held: Held) -> None:
        self._held[value] = held

    def held(self, value: Value) -> Held:
        if value not in self._held:
            assert value.data is not None
            self._held[value] = View.of(value.data)
        return self._held[value]

    def view(self, value: Value) -> View:
        view = self.held(value)
        assert isinstance(view, View)
        return view

    def has(self, value: Value) -> bool:
        return value in self._held

    def is_read_outside(self, value: Value, nodes: Collection[Node]) -> bool:
        return value in self.results or any(reader not in nodes for reader in self.readers[value])

    def reserve(self, value: Value, order: Sequence[int], *, any_order: bool = False, depth: int = 0) -> View:
        """Room for a value. Its innermost axis is `order`'s last, unless `any_order` lets a sole reader decide."""
        if value not in self._reserved:
            self._reserved[value] = self._find_room(value, order, any_order, depth)
        return self._reserved[value]

    def amounts(self, op: Padded) -> list[tuple[Number, Number]]:
        number = self._schedule.variables.number
        return [(number(before), number(after)) for before, after in op.amounts]

    def _find_room(self, value: Value, order: Sequence[int], any_order: bool, depth: int) -> View:
        readers = self.readers[value]
        if any_order and len(order) > 2 and any(map(_reads_channels_last, readers)):
            order = channels_last(len(order))
        if home := self._home(value, order, depth):
            uses = len(readers) + (value in self.results)
            reader_decides = any_order and uses == 1
            if reader_decides or not order or home.is_contiguous_along(order[-1]):
                return home.laid_out(self._shape(value), home.strides)
        return self._schedule.temporary(self._shape(value), order, value.dtype)

    def _home(self, value: Value, order: Sequence[int], depth: int) -> View | None:
        """Where the value would be copied to, were it written anywhere else."""
        if value in self.rooms and isinstance(room := self.rooms[value](), View):
            return room
        if depth > _FURTHEST_LOOK:
            return None
        readers = self.readers[value]
        near = [reader for reader in readers if reader in self.horizon]
        for reader in near:
            if home := self._part_of_result(value, reader, order, depth + 1):
                return home
        if len(readers) == len(near) == 1:
            return self._view_of_result(value, readers[0], order, depth + 1)
        return None

    def _part_of_result(self, value: Value, reader: Node, order: Sequence[int], depth: int) -> View | None:
        """The value's place in the result of a Concat or a Pad."""
        match op := reader.op:
            case ops.Concat():
                whole = self.reserve(reader.output, order, any_order=True, depth=depth)
                return self._parts(op, reader, whole)[value]
            case Padded() if value is reader.inputs[0]:
                whole = self.reserve(reader.output, order, any_order=True, depth=depth)
                return interior(whole, self.amounts(op), self._shape(value))
        return None

    def _view_of_result(self, value: Value, reader: Node, order: Sequence[int], depth: int) -> View | None:
        """The home of a transpose's or a reshape's result, seen with the value's own axes."""
        result = reader.output
        match reader.op:
            case ops.Transpose(perm):
                home = self._home(result, [perm.index(axis) for axis in order], depth)
                return None if home is None else home.transposed(inverse(perm))
            case Reshaped():
                own = self._schedule.temporary(self._shape(value), order)
                if as_view := own.reshaped(self._shape(result)):
                    home = self._home(result, as_view.order, depth)
                else:
                    home = self.reserve(result, reshaped_order(own, self._shape(result)), depth=depth)
                return None if home is None else home.reshaped(own.shape)
        return None

    def _parts(self, op: ops.Concat, node: Node, whole: View) -> dict[Value, View]:
        # Kept, because each of a wide Concat's inputs asks.
        if node not in self._concat_parts:
            parts = concat_parts(op, list(map(self._shape, node.inputs)), whole)
            self._concat_parts[node] = dict(zip(node.inputs, parts, strict=True))
        return self._concat_parts[node]


def _reads_channels_last(node: Node) -> bool:
    return isinstance(node.op, ops.Conv | ops.ConvTranspose | Slide | Winograd)


def concat_parts(op: ops.Concat, shapes: Sequence[Sequence[Number]], whole: View) -> list[View]:
    parts = []
    start: Number = 0
    for shape in shapes:
        parts.append(whole.sliced(op.axis, Cells(start, shape[op.axis])))
        start += shape[op.axis]
    return parts


def interior(whole: View, borders: Sequence[tuple[Number, Number]], shape: Sequence[Number]) -> View:
    """What lies within a border before and after each axis."""
    shift = sum(before * stride for (before, _), stride in zip(borders, whole.strides, strict=True))
    return whole.laid_out(shape, whole.strides, shift)


def reshaped_order(source: View, shape: Sequence[Number]) -> list[int]:
    """An order for a reshaped copy whose innermost axis holds the source's."""
    inner_step = _row_major_step(source.shape, source.order[-1])
    long_axes = (axis for axis, size in enumerate(shape) if typical(size) > 1)
    inner = next((axis for axis in long_axes if _row_major_step(shape, axis) <= inner_step), len(shape) - 1)
    return order_ending_in(inner, len(shape))


def _row_major_step(shape: Sequence[Number], axis: int) -> int:
    return math.prod(map(typical, shape[axis + 1 :]))
