"""Ops that move elements. Most are only a new view, or find their input already written where they need it."""

import numpy as np

from nncc.ir import ops
from nncc.ir.graph import Node
from nncc.ir.ops import PadMode
from nncc.ir.slicing import slice_indices
from nncc.ir.types import FLOAT32
from nncc.native.lowering import maps
from nncc.native.lowering.placement import Placement, concat_parts, interior, reshaped_order
from nncc.native.lowering.schedule import Schedule, temporary
from nncc.native.lowering.support import integers, pad_amounts
from nncc.native.views import View

_ZERO = View.of(np.zeros((), FLOAT32))


def move(schedule: Schedule, placement: Placement, node: Node) -> View:
    x, shape = placement.view(node.inputs[0]), node.output.tensor.sizes
    match node.op:
        case ops.Transpose(perm):
            return x.transposed(perm)
        case ops.Broadcast():
            return x.broadcast(shape)
        case ops.Slice():
            axes, starts, ends, *steps = map(integers, node.inputs[1:])
            for axis, *bounds in zip(axes, starts, ends, steps[0] if steps else [1] * len(axes), strict=True):
                x = x.sliced(axis, slice_indices(x.shape[axis], *bounds))
            return x
        case ops.Concat():
            sources = list(map(placement.view, node.inputs))
            whole = placement.reserve(node.output, max(sources, key=lambda view: view.size).order, any_order=True)
            for source, part in zip(sources, concat_parts(node, whole), strict=True):
                maps.copy(schedule, source, part)
            return whole
        case ops.Pad():
            return _pad(schedule, placement, node, x)
        case ops.Tile():
            whole = placement.reserve(node.output, x.order, any_order=True)
            pairs = [
                size for whole_size, size in zip(shape, x.shape, strict=True) for size in (whole_size // size, size)
            ]
            maps.copy(
                schedule, x.split([n for size in x.shape for n in (1, size)]).broadcast(pairs), whole.split(pairs)
            )
            return whole
    return x.reshaped(shape) or _reshaped_copy(schedule, placement, node, x)


def _reshaped_copy(schedule: Schedule, placement: Placement, node: Node, x: View) -> View:
    shape = node.output.tensor.sizes
    result = placement.reserve(node.output, reshaped_order(x, shape))
    if result.reshaped(x.shape) is None:
        result = temporary(shape)
    maps.copy(schedule, x, result.split(x.shape))
    return result


def _pad(schedule: Schedule, placement: Placement, node: Node, x: View) -> View:
    assert isinstance(node.op, ops.Pad)
    whole, amounts = placement.reserve(node.output, x.order, any_order=True), pad_amounts(node)
    for axis, (before, after) in enumerate(amounts):
        x = x.sliced(axis, range(max(-before, 0), x.shape[axis] + min(after, 0)))
    done = interior(node, whole)
    maps.copy(schedule, x, done)
    fill = placement.view(node.inputs[4]) if len(node.inputs) > 4 else _ZERO
    # Each axis grows the finished part, so that later ones fill the corners too.
    for axis in reversed(whole.order):
        before, size = max(amounts[axis][0], 0), done.shape[axis]
        grown = done.sliced(axis, range(-before, whole.shape[axis] - before))
        for cells in filter(None, (range(-before, 0), range(size, whole.shape[axis] - before))):
            border = done.sliced(axis, cells)
            source = (
                fill if node.op.mode is PadMode.CONSTANT else done.sliced(axis, _mirrored(node.op.mode, cells, size))
            )
            maps.copy(schedule, source.broadcast(border.shape), border, "border")
        done = grown
    return whole


def _mirrored(mode: PadMode, cells: range, size: int) -> range:
    """The cells of the input that the border cells on one side repeat."""
    edge, outward = (0, -1) if cells.start < 0 else (size - 1, 1)
    if mode is PadMode.EDGE:
        return range(edge, edge + 1)
    if mode is PadMode.WRAP:
        return range(cells.start - outward * size, cells.stop - outward * size)
    mirror = 2 * edge + (outward if mode is PadMode.SYMMETRIC else 0)
    return range(mirror - cells.start, mirror - cells.stop, -1)
