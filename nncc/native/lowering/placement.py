"""Decides where each result is written. Its best place is inside what its reader would otherwise copy it to."""

import math
from collections.abc import Sequence

from nncc.ir import ops
from nncc.ir.graph import Graph, Node, Value
from nncc.ir.layouts import channels_last, inverse
from nncc.native.lowering.fusion import Readers
from nncc.native.lowering.schedule import temporary
from nncc.native.views import Buffer, Region, View, order_ending_in

_FURTHEST_LOOK = 60
"""Readers of readers are followed by recursion, which a long chain of Concats must not take to Python's limit."""


class Placement:
    def __init__(self, graph: Graph, readers: Readers) -> None:
        inputs = enumerate(graph.inputs)
        outputs = enumerate(graph.outputs, len(graph.inputs))
        self.views = {value: _argument(value, number) for number, value in inputs}
        self.outputs = {value: _argument(value, number) for number, value in outputs}
        self._readers = readers
        self._reserved: dict[Value, View] = {}
        self._concat_parts: dict[Node, dict[Value, View]] = {}

    def view(self, value: Value) -> View:
        if value not in self.views:
            assert value.data is not None
            self.views[value] = View.of(value.data)
        return self.views[value]

    def reserve(self, value: Value, order: Sequence[int], *, any_order: bool = False, depth: int = 0) -> View:
        """Room for a value. Its innermost axis is `order`'s last, unless `any_order` lets a sole reader decide."""
        if value not in self._reserved:
            self._reserved[value] = self._find_room(value, order, any_order, depth)
        return self._reserved[value]

    def _find_room(self, value: Value, order: Sequence[int], any_order: bool, depth: int) -> View:
        readers = self._readers[value]
        if any_order and len(order) > 2 and any(map(_reads_channels_last, readers)):
            order = channels_last(len(order))
        if home := self._home(value, order, depth):
            uses = len(readers) + (value in self.outputs)
            reader_decides = any_order and uses == 1
            if reader_decides or not order or home.is_contiguous_along(order[-1]):
                return home
        return temporary(value.tensor.sizes, order, value.dtype)

    def _home(self, value: Value, order: Sequence[int], depth: int) -> View | None:
        """Where the value would be copied to, were it written anywhere else."""
        if value in self.outputs:
            return self.outputs[value]
        if depth > _FURTHEST_LOOK:
            return None
        readers = self._readers[value]
        for reader in readers:
            if home := self._part_of_result(value, reader, order, depth + 1):
                return home
        if len(readers) == 1:
            return self._view_of_result(value, readers[0], order, depth + 1)
        return None

    def _part_of_result(self, value: Value, reader: Node, order: Sequence[int], depth: int) -> View | None:
        """The value's place in the result of a Concat, or of a Pad that crops nothing."""
        match op := reader.op:
            case ops.Concat():
                whole = self.reserve(reader.output, order, any_order=True, depth=depth)
                return self._parts(op, reader, whole)[value]
            case ops.Pad() if value is reader.inputs[0]:
                amounts = op.amounts(reader)
                if amounts is not None and all(min(pair) >= 0 for pair in amounts):
                    whole = self.reserve(reader.output, order, any_order=True, depth=depth)
                    return interior(whole, amounts)
        return None

    def _view_of_result(self, value: Value, reader: Node, order: Sequence[int], depth: int) -> View | None:
        """The home of a transpose's or a reshape's result, seen with the value's own axes."""
        result = reader.output
        match reader.op:
            case ops.Transpose(perm):
                home = self._home(result, [perm.index(axis) for axis in order], depth)
                return None if home is None else home.transposed(inverse(perm))
            case ops.Reshaping():
                own = temporary(value.tensor.sizes, order)
                if as_view := own.reshaped(result.tensor.sizes):
                    home = self._home(result, as_view.order, depth)
                else:
                    home = self.reserve(result, reshaped_order(own, result.tensor.sizes), depth=depth)
                return None if home is None else home.reshaped(own.shape)
        return None

    def _parts(self, op: ops.Concat, node: Node, whole: View) -> dict[Value, View]:
        # Kept, because each of a wide Concat's inputs asks.
        if node not in self._concat_parts:
            parts = concat_parts(op, node, whole)
            self._concat_parts[node] = dict(zip(node.inputs, parts, strict=True))
        return self._concat_parts[node]


def _argument(value: Value, number: int) -> View:
    buffer = Buffer(Region.ARGUMENT, value.tensor.nbytes, number)
    return View.dense(buffer, value.tensor.sizes, dtype=value.dtype)


def _reads_channels_last(node: Node) -> bool:
    return isinstance(node.op, ops.Conv | ops.ConvTranspose | ops.Pool)


def concat_parts(op: ops.Concat, node: Node, whole: View) -> list[View]:
    parts = []
    start = 0
    for value in node.inputs:
        end = start + value.tensor.sizes[op.axis]
        parts.append(whole.sliced(op.axis, range(start, end)))
        start = end
    return parts


def interior(whole: View, borders: Sequence[tuple[int, int]]) -> View:
    """What lies within a border before and after each axis. A negative border counts as none."""
    for axis, (before, after) in enumerate(borders):
        if before > 0 or after > 0:
            stop = whole.shape[axis] - max(after, 0)
            whole = whole.sliced(axis, range(max(before, 0), stop))
    return whole


def reshaped_order(source: View, shape: Sequence[int]) -> list[int]:
    """An order for a reshaped copy whose innermost axis holds the source's."""
    inner_step = _row_major_step(source.shape, source.order[-1])
    long_axes = (axis for axis, size in enumerate(shape) if size > 1)
    inner = next(axis for axis in long_axes if _row_major_step(shape, axis) <= inner_step)
    return order_ending_in(inner, len(shape))


def _row_major_step(shape: Sequence[int], axis: int) -> int:
    return math.prod(shape[axis + 1 :])
