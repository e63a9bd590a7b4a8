"""Ops that move elements. Most are only a new view, or find their input already written where they need it."""

import numpy as np

from nncc.ir import ops
from nncc.ir.graph import Node
from nncc.ir.ops import PadMode
from nncc.native.lowering.expression import Expression
from nncc.native.lowering.layers import maps
from nncc.native.lowering.placement import Placement, concat_parts, interior, reshaped_order
from nncc.native.lowering.schedule import Schedule
from nncc.native.numbers import Number, typical
from nncc.native.tracing.primitives import Numbers, Padded, Stretched, Strided
from nncc.native.views import Cells, View

_ZERO = View.of(np.zeros((), np.int64))
"""As any type."""


def move(schedule: Schedule, placement: Placement, node: Node) -> View:
    if isinstance(node.op, Numbers):
        return _numbers(schedule, node.op, node)
    x = placement.view(node.inputs[0])
    shape = schedule.variables.shape(node.output)
    match op := node.op:
        case ops.Transpose(perm):
            return x.transposed(perm)
        case Stretched():
            return x.broadcast(shape)
        case Strided():
            for axis, (start, step) in enumerate(zip(op.starts, op.steps, strict=True)):
                x = x.sliced(axis, Cells(schedule.variables.number(start), shape[axis], step))
            return x
        case ops.Concat():
            return _concat(schedule, placement, op, node)
        case Padded():
            return _pad(schedule, placement, op, node, x)
    return _reshape(schedule, placement, node, x)


def _numbers(schedule: Schedule, op: Numbers, node: Node) -> View:
    result = schedule.temporary(node.output.tensor.sizes, dtype=node.output.dtype)
    for index, entry in enumerate(op.entries):
        element = Expression([result.laid_out((), (), index)])
        element.count(schedule.variables.number(entry), result.dtype)
        maps.compute(schedule, element, "size")
    return result


def _concat(schedule: Schedule, placement: Placement, op: ops.Concat, node: Node) -> View:
    sources = list(map(placement.view, node.inputs))
    largest = max(sources, key=lambda view: typical(view.size))
    whole = placement.reserve(node.output, largest.order, any_order=True)
    for source, part in zip(sources, concat_parts(op, [source.shape for source in sources], whole), strict=True):
        maps.copy(schedule, source, part)
    return whole


def _reshape(schedule: Schedule, placement: Placement, node: Node, x: View) -> View:
    shape = schedule.variables.shape(node.output)
    if view := x.reshaped(shape):
        return view
    result = placement.reserve(node.output, reshaped_order(x, shape))
    # The copy walks the input's axes, so the result must have a view with those.
    walked = result.reshaped(x.shape)
    if walked is None:
        result = schedule.temporary(shape, dtype=x.dtype)
        walked = View.dense(result.buffer, x.shape, dtype=x.dtype)
    maps.copy(schedule, x, walked)
    return result


def _pad(schedule: Schedule, placement: Placement, op: Padded, node: Node, x: View) -> View:
    amounts = placement.amounts(op)
    whole = placement.reserve(node.output, x.order, any_order=True)
    done = interior(whole, amounts, x.shape)
    maps.copy(schedule, x, done)
    fill = placement.view(node.inputs[1]) if len(node.inputs) > 1 else _ZERO._replace(dtype=x.dtype)
    # Each axis grows the finished part, so that later ones fill the corners too.
    for axis in reversed(whole.order):
        before, after = amounts[axis]
        size = done.shape[axis]
        for cells, is_before in ((Cells(-before, before), True), (Cells(size, after), False)):
            if cells.number != 0:
                source = fill
                if op.mode is not PadMode.CONSTANT:
                    source = done.sliced(axis, _repeated_cells(op.mode, cells, size, is_before=is_before))
                border = done.sliced(axis, cells)
                maps.copy(schedule, source.broadcast(border.shape), border, "border")
        done = done.sliced(axis, Cells(-before, whole.shape[axis]))
    return whole


def _repeated_cells(mode: PadMode, cells: Cells, size: Number, *, is_before: bool) -> Cells:
    """The cells of the input that the border cells on one side repeat."""
    edge = 0 if is_before else size - 1
    outward = -1 if is_before else 1
    if mode is PadMode.EDGE:
        return Cells(edge, 1)
    if mode is PadMode.WRAP:
        return Cells(cells.start - outward * size, cells.number)
    mirror = 2 * edge + (outward if mode is PadMode.SYMMETRIC else 0)
    return Cells(mirror - cells.start, cells.number, -1)
