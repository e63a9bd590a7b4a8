"""Which cells of the input each cell of a value depends on, axis by axis."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple, TypeAlias

from nncc.analysis.layers import bare
from nncc.ir import ops
from nncc.ir.dims import UNKNOWN, Dim, Shape, is_static, product
from nncc.ir.graph import Graph, Node, Value
from nncc.ir.padding import Window


class Step(NamedTuple):
    """Along one axis, a node's cell `i` reads its source's cells from `i * stride + first` to `i * stride + last`."""

    first: Fraction | int
    last: Fraction | int
    stride: Fraction | int


@dataclass(frozen=True)
class Field:
    """Cell `i` depends on no input cells outside `i * stride + first` to `i * stride + last`."""

    first: Fraction = Fraction(0)
    last: Fraction = Fraction(0)
    stride: Fraction = Fraction(1)

    @property
    def size(self) -> int:
        return math.floor(self.last - self.first) + 1

    def through(self, step: Step) -> "Field":
        low, high = sorted((step.first * self.stride, step.last * self.stride))
        return Field(self.first + low, self.last + high, self.stride * step.stride)


Fields: TypeAlias = Mapping[int, Field | None]
"""By axis, for the spatial axes. None means the whole input, or that no regular rule holds."""

Steps: TypeAlias = Mapping[int, Step | None]
"""By axis, for the axes on which a cell reads others than its own. None means that no regular rule holds."""

Moves: TypeAlias = dict[int, tuple[int, Step | None]]
"""By axis of a node's result: the axis of the source that it comes from, and how."""

_SAME = Step(0, 0, 1)
_ELEMENTWISE = (ops.Elementwise, ops.Broadcast)


def receptive_fields(graph: Graph) -> dict[Value, Fields]:
    """An axis counts as spatial once a window has slid along it."""
    fields: dict[Value, Fields] = {}
    spatial: dict[Value, set[int]] = {}
    for value in graph.inputs:
        rank = len(value.shape or ())
        fields[value] = dict.fromkeys(range(rank), Field())
        spatial[value] = set()
    for node in map(bare, graph.nodes):
        result = node.outputs[0]
        sources = [value for value in node.inputs if value in fields and value.shape is not None]
        if not sources or not _has_field(node):
            continue
        moves = {source: _moves(node, source) for source in sources}
        fields[result] = _fields_after(moves, fields)
        spatial[result] = _spatial_axes_after(node, moves, spatial)
    return {value: _on_axes(fields[value], axes) for value, axes in spatial.items()}


def _has_field(node: Node) -> bool:
    result = node.outputs[0]
    if result.shape is None or result.data is not None:
        return False
    return not isinstance(node.op, ops.Shape)


def _on_axes(fields: Fields, axes: Iterable[int]) -> Fields:
    return {axis: fields.get(axis) for axis in sorted(axes)}


def _fields_after(moves: Mapping[Value, Moves], known: Mapping[Value, Fields]) -> Fields:
    fields: dict[int, Field | None] = {}
    for source, moved in moves.items():
        for axis, (origin, step) in moved.items():
            before = known[source].get(origin)
            field = None if before is None or step is None else before.through(step)
            fields[axis] = _union(fields[axis], field) if axis in fields else field
    return fields


def _union(a: Field | None, b: Field | None) -> Field | None:
    if a is None or b is None or a.stride != b.stride:
        return None
    return replace(a, first=min(a.first, b.first), last=max(a.last, b.last))


def _spatial_axes_after(node: Node, moves: Mapping[Value, Moves], known: Mapping[Value, set[int]]) -> set[int]:
    window = getattr(node.op, "window", None)
    axes = set() if window is None else set(range(2, 2 + window.rank))
    for source, moved in moves.items():
        for axis, (origin, _) in moved.items():
            if origin in known[source]:
                axes.add(axis)
    return axes


def _moves(node: Node, source: Value) -> Moves:
    before, after = source.shape, node.outputs[0].shape
    assert before is not None and after is not None
    match node.op:
        case ops.Transpose(perm=perm):
            return {axis: (origin, _SAME) for axis, origin in enumerate(perm)}
        case op if isinstance(op, _ELEMENTWISE):
            return _broadcast_moves(before, after)
        case ops.Reshaping() if not isinstance(node.op, ops.Identity):
            return _reshape_moves(before, after)
    if len(before) != len(after):
        return {}
    steps = _steps(node, source, before, after)
    return {axis: (axis, steps.get(axis, _SAME)) for axis in range(len(after))}


def _broadcast_moves(before: Shape, after: Shape) -> Moves:
    moves: Moves = {}
    added_axes = len(after) - len(before)
    for origin, size in enumerate(before):
        axis = added_axes + origin
        is_stretched = size == 1 and after[axis] != 1
        moves[axis] = origin, None if is_stretched else _SAME
    return moves


def _reshape_moves(before: Shape, after: Shape) -> Moves:
    """An axis survives if it keeps both its size and the number of elements that the axes before it hold."""
    origins = {_extent(before, axis): axis for axis in range(len(before))}
    moves: Moves = {}
    for axis in range(len(after)):
        origin = origins.get(_extent(after, axis))
        if origin is not None:
            moves[axis] = origin, _SAME
    return moves


def _extent(shape: Shape, axis: int) -> tuple[Dim, Dim]:
    return product(shape[:axis]), shape[axis]


def _steps(node: Node, source: Value, before: Shape, after: Shape) -> Steps:
    """For the ops that leave each axis in its place."""
    rank = len(after)
    match op := node.op:
        case ops.Identity() | ops.BatchNorm() | ops.Lrn():
            return {}
        case ops.Conv() | ops.Pool() | ops.PoolArgMax():
            return _window_steps(op.window, is_transposed=False)
        case ops.ConvTranspose():
            return _window_steps(op.window, is_transposed=True)
        case ops.Pad():
            return _pad_steps(node, rank)
        case ops.Slice():
            return _slice_steps(node, before)
        case ops.Resize():
            return {axis % rank: _resize_step(op, before[axis], after[axis]) for axis in op.axes}
        case ops.Softmax():
            return _irregular(axis % rank for axis in op.axes)
        case ops.LayerNorm() if source is node.inputs[0]:
            return _irregular(range(op.axis % rank, rank))
        case ops.Concat():
            return _irregular([op.axis % rank])
        case ops.Reduce(keep_axes=True):
            return _irregular(axis for axis in range(rank) if before[axis] != after[axis])
        case ops.MatMul() if source is node.inputs[0]:
            return _irregular([rank - 1])
    return _irregular(range(rank))


def _irregular(axes: Iterable[int]) -> Steps:
    return dict.fromkeys(axes)


def _window_steps(window: Window, *, is_transposed: bool) -> Steps:
    steps: dict[int, Step | None] = {1: None}  # the channels
    for axis in range(window.rank):
        span, stride = window.spans[axis], window.strides[axis]
        pad = _leading_pad(window, axis)
        if is_transposed:
            scale = Fraction(1, stride)
            step = Step((pad - span + 1) * scale, pad * scale, scale)
        else:
            step = Step(-pad, span - 1 - pad, stride)
        steps[2 + axis] = step
    return steps


def _leading_pad(window: Window, axis: int) -> int:
    pads = window.fixed_pads
    if pads is not None:
        return pads[axis][0]
    # Until the size is known, Same padding is taken to be that of a size that the stride divides.
    total = max(window.spans[axis] - window.strides[axis], 0)
    return window.padding.split(total)[0]


def _pad_steps(node: Node, rank: int) -> Steps:
    axes, amounts = _numbers(node.inputs[1]), _numbers(node.inputs[2])
    if not axes or not amounts:
        return _irregular(range(rank))
    return {axis % rank: Step(-amount, -amount, 1) for axis, amount in zip(axes, amounts, strict=True)}


def _slice_steps(node: Node, shape: Shape) -> Steps:
    rank = len(shape)
    axes, starts = _numbers(node.inputs[1]), _numbers(node.inputs[2])
    if not axes or not starts:
        return _irregular(range(rank))
    strides: Shape = (1,) * len(axes)
    if len(node.inputs) > 4:
        strides = node.inputs[4].tensor.contents or (UNKNOWN,) * len(axes)
    slices = zip(axes, starts, strides, strict=True)
    return {axis % rank: _slice_step(shape[axis], start, stride) for axis, start, stride in slices}


def _slice_step(size: Dim, start: int, stride: Dim) -> Step | None:
    first = start if start >= 0 else size + start
    if isinstance(first, int) and isinstance(stride, int) and stride > 0:
        return Step(first, first, stride)
    return None


def _numbers(operand: Value) -> tuple[int, ...]:
    """The numbers in a list operand; none unless all are known."""
    contents = operand.tensor.contents
    return contents if is_static(contents) else ()


def _resize_step(op: ops.Resize, before: Dim, after: Dim) -> Step | None:
    if before == after:
        return _SAME
    if not isinstance(before, int) or not isinstance(after, int):
        return None
    if after == 0 or op.antialias:
        return None
    stride = Fraction(before, after)
    if _rounds_down(op):
        # `i * stride` is a multiple of 1 / denominator, so rounding it down loses at most the rest of a cell.
        return Step(Fraction(1, stride.denominator) - 1, 0, stride)
    reach = 2 if op.interpolation is ops.Interpolation.CUBIC else 1
    # The usual coordinate modes put cell `i` between `i * stride` and that plus `shift`.
    shift = stride - 1
    earliest, latest = sorted((Fraction(0), shift))
    return Step(earliest - reach, latest + reach, stride)


def _rounds_down(op: ops.Resize) -> bool:
    """Whether cell `i` is a copy of cell `floor(i * stride)`."""
    is_nearest = op.interpolation is ops.Interpolation.NEAREST
    return is_nearest and op.coordinates is ops.Coordinates.ASYMMETRIC and op.nearest is ops.Nearest.FLOOR
