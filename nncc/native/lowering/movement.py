"""Ops that move elements. Most are only a new view, or find their input already written where they need it."""

import numpy as np

from nncc.ir import ops
from nncc.ir.graph import Node
from nncc.ir.ops import PadMode
from nncc.ir.types import FLOAT32
from nncc.native.lowering import maps
from nncc.native.lowering.placement import Placement, concat_parts, interior, reshaped_order
from nncc.native.lowering.schedule import Schedule, temporary
from nncc.native.views import View

_ZERO = View.of(np.zeros((), FLOAT32))


def move(schedule: Schedule, placement: Placement, node: Node) -> View:
    x = placement.view(node.inputs[0])
    match op := node.op:
        case ops.Transpose(perm):
            return x.transposed(perm)
        case ops.Broadcast():
            return x.broadcast(node.output.tensor.sizes)
        case ops.Slice():
            return _slice(x, op.spans(node))
        case ops.Concat():
            return _concat(schedule, placement, op, node)
        case ops.Pad():
            return _pad(schedule, placement, op, node, x)
        case ops.Tile():
            return _tile(schedule, placement, node, x)
    return _reshape(schedule, placement, node, x)


def _slice(x: View, spans: list[range]) -> View:
    for axis, cells in enumerate(spans):
        if cells != range(x.shape[axis]):
            x = x.sliced(axis, cells)
    return x


def _concat(schedule: Schedule, placement: Placement, op: ops.Concat, node: Node) -> View:
    sources = list(map(placement.view, node.inputs))
    largest = max(sources, key=lambda view: view.size)
    whole = placement.reserve(node.output, largest.order, any_order=True)
    for source, part in zip(sources, concat_parts(op, node, whole), strict=True):
        maps.copy(schedule, source, part)
    return whole


def _tile(schedule: Schedule, placement: Placement, node: Node, x: View) -> View:
    """Each axis is split into its repeats and the input's cells, and the input is broadcast along the repeats."""
    whole = placement.reserve(node.output, x.order, any_order=True)
    once = []
    repeated = []
    for size, whole_size in zip(x.shape, whole.shape, strict=True):
        once += [1, size]
        repeated += [whole_size // size, size]
    source = x.split(once).broadcast(repeated)
    maps.copy(schedule, source, whole.split(repeated))
    return whole


def _reshape(schedule: Schedule, placement: Placement, node: Node, x: View) -> View:
    shape = node.output.tensor.sizes
    if view := x.reshaped(shape):
        return view
    result = placement.reserve(node.output, reshaped_order(x, shape))
    # The copy walks the input's axes, so the result must have a view with those.
    if result.reshaped(x.shape) is None:
        result = temporary(shape)
    maps.copy(schedule, x, result.split(x.shape))
    return result


def _pad(schedule: Schedule, placement: Placement, op: ops.Pad, node: Node, x: View) -> View:
    amounts = op.amounts(node)
    assert amounts is not None
    whole = placement.reserve(node.output, x.order, any_order=True)
    crops = [(-before, -after) for before, after in amounts]
    done = interior(whole, amounts)
    maps.copy(schedule, interior(x, crops), done)
    fill = placement.view(node.inputs[4]) if len(node.inputs) > 4 else _ZERO
    # Each axis grows the finished part, so that later ones fill the corners too.
    for axis in reversed(whole.order):
        start = -max(amounts[axis][0], 0)
        stop = start + whole.shape[axis]
        for cells in (range(start, 0), range(done.shape[axis], stop)):
            if cells:
                _fill_border(schedule, op.mode, done, axis, cells, fill)
        done = done.sliced(axis, range(start, stop))
    return whole


def _fill_border(schedule: Schedule, mode: PadMode, done: View, axis: int, cells: range, fill: View) -> None:
    """`cells` lie before or after those that are done."""
    border = done.sliced(axis, cells)
    source = fill
    if mode is not PadMode.CONSTANT:
        source = done.sliced(axis, _repeated_cells(mode, cells, done.shape[axis]))
    maps.copy(schedule, source.broadcast(border.shape), border, "border")


def _repeated_cells(mode: PadMode, cells: range, size: int) -> range:
    """The cells of the input that the border cells on one side repeat."""
    is_before = cells.start < 0
    edge = 0 if is_before else size - 1
    outward = -1 if is_before else 1
    if mode is PadMode.EDGE:
        return range(edge, edge + 1)
    if mode is PadMode.WRAP:
        return range(cells.start - outward * size, cells.stop - outward * size)
    mirror = 2 * edge + (outward if mode is PadMode.SYMMETRIC else 0)
    return range(mirror - cells.start, mirror - cells.stop, -1)
