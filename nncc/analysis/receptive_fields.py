"""Which cells of the input each cell of a value depends on, axis by axis."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction

from nncc.ir import ops
from nncc.ir.dims import product
from nncc.ir.graph import Graph, Node, Value
from nncc.ir.padding import Window


@dataclass(frozen=True)
class Field:
    """Cell `i` depends on no input cells outside `i * stride + first` to `i * stride + last`."""

    first: Fraction = Fraction(0)
    last: Fraction = Fraction(0)
    stride: Fraction = Fraction(1)

    @property
    def size(self) -> int:
        return math.floor(self.last - self.first) + 1

    def through(self, first: Fraction | int, last: Fraction | int, stride: Fraction | int) -> "Field":
        """The field of a layer whose cell `i` reads the cells from `i * stride + first` to `i * stride + last`."""
        low, high = sorted((first * self.stride, last * self.stride))
        return Field(self.first + low, self.last + high, self.stride * stride)


Fields = Mapping[int, Field | None]
"""By axis, for the spatial axes. None means the whole input, or that no regular rule holds."""


def receptive_fields(graph: Graph) -> dict[Value, Fields]:
    """An axis counts as spatial once a window has slid along it."""
    fields: dict[Value, dict[int, Field | None]] = {
        value: dict.fromkeys(range(len(value.shape or ())), Field()) for value in graph.inputs
    }
    spatial: dict[Value, set[int]] = {value: set() for value in graph.inputs}
    for node in graph.nodes:
        sources = [value for value in node.inputs if value in fields and value.shape is not None]
        result = node.outputs[0]
        if not sources or result.shape is None or result.data is not None or isinstance(node.op, ops.Shape):
            continue
        moves = [(source, _moves(node, source, len(result.shape))) for source in sources]
        fields[result], spatial[result] = {}, set(range(2, len(result.shape)) if hasattr(node.op, "window") else ())
        for source, moved in moves:
            for axis, (origin, step) in moved.items():
                field = fields[source].get(origin)
                field = field.through(*step) if field and step else None
                fields[result][axis] = _union(fields[result][axis], field) if axis in fields[result] else field
                spatial[result] |= {axis} if origin in spatial[source] else set()
    return {value: {axis: fields[value].get(axis) for axis in sorted(axes)} for value, axes in spatial.items()}


Step = tuple[Fraction | int, Fraction | int, Fraction | int] | None
_SAME: Step = (0, 0, 1)


def _moves(node: Node, source: Value, rank: int) -> dict[int, tuple[int, Step]]:
    """For the result's axes: the source's axis that each comes from, and the arguments of `Field.through`."""
    op, before, after = (
        node.op,
        source.tensor.shape_of_rank(len(source.shape or ())),
        node.outputs[0].tensor.shape_of_rank(rank),
    )
    lists = [value.tensor.contents for value in node.inputs[1:]]
    steps: dict[int, Step] = {}
    if isinstance(op, ops.Transpose):
        return {axis: (origin, _SAME) for axis, origin in enumerate(op.perm)}
    if isinstance(op, ops.Unary | ops.Binary | ops.Compare | ops.Select | ops.Cast | ops.Requantize | ops.Broadcast):
        lead = rank - len(before)
        return {
            lead + axis: (axis, _SAME if size != 1 or after[lead + axis] == 1 else None)
            for axis, size in enumerate(before)
        }
    if len(before) != rank and not isinstance(op, ops.Reshaping):
        return {}
    if isinstance(op, ops.Conv | ops.ConvTranspose | ops.Pool | ops.PoolArgMax):
        steps = {1: None} | {
            axis + 2: _window_step(op.window, axis, isinstance(op, ops.ConvTranspose)) for axis in range(op.window.rank)
        }
    elif isinstance(op, ops.Pad | ops.Slice) and all(
        entries and all(isinstance(n, int) for n in entries) for entries in lists[:2]
    ):
        for number, (axis, amount) in enumerate(zip(lists[0] or (), lists[1] or (), strict=True)):
            stride = (lists[3] or [0] * (number + 1))[number] if isinstance(op, ops.Slice) and len(lists) > 3 else 1
            start = -amount if isinstance(op, ops.Pad) else amount if amount >= 0 else before[axis] + amount
            steps[axis % rank] = (
                (start, start, stride) if isinstance(start, int) and isinstance(stride, int) and stride > 0 else None
            )
    elif isinstance(op, ops.Resize):
        steps = {axis % rank: _resize_step(op, before[axis], after[axis]) for axis in op.axes}
    elif isinstance(op, ops.Softmax | ops.Concat):
        steps = {axis % rank: None for axis in getattr(op, "axes", None) or [getattr(op, "axis", 0)]}
    elif isinstance(op, ops.Reduce) and op.keep_axes:
        steps = {axis: None for axis in range(rank) if before[axis] != after[axis]}
    elif isinstance(op, ops.MatMul):
        steps = dict.fromkeys(range(rank - 1 if source is node.inputs[0] and len(before) == rank else 0, rank))
    elif isinstance(op, ops.Reshape | ops.Flatten | ops.Squeeze | ops.Unsqueeze):
        places = {(product(before[:axis]), size): axis for axis, size in enumerate(before)}
        found = {axis: places.get((product(after[:axis]), size)) for axis, size in enumerate(after)}
        return {axis: (origin, _SAME) for axis, origin in found.items() if origin is not None}
    elif not isinstance(op, ops.Identity | ops.BatchNorm | ops.Lrn):
        steps = dict.fromkeys(range(rank))
    return {axis: (axis, steps.get(axis, _SAME)) for axis in range(rank) if len(before) == rank}


def _window_step(window: Window, axis: int, is_transposed: bool) -> Step:
    span, stride = window.spans[axis], window.strides[axis]
    # Until the size is known, Same padding is taken to be that of a size that the stride divides.
    pad = window.pads[axis][0] if window.pads else window.padding.split(max(span - stride, 0))[0]
    if is_transposed:
        return Fraction(pad - span + 1, stride), Fraction(pad, stride), Fraction(1, stride)
    return -pad, span - 1 - pad, stride


def _resize_step(op: ops.Resize, before: object, after: object) -> Step:
    if before == after:
        return _SAME
    if not (isinstance(before, int) and isinstance(after, int) and after) or op.antialias:
        return None
    stride = Fraction(before, after)
    if (op.interpolation, op.coordinates, op.nearest) == (
        ops.Interpolation.NEAREST,
        ops.Coordinates.ASYMMETRIC,
        ops.Nearest.FLOOR,
    ):
        return Fraction(1, stride.denominator) - 1, 0, stride
    reach = 2 if op.interpolation is ops.Interpolation.CUBIC else 1
    return min(stride - 1, Fraction(0)) - reach, max(stride - 1, Fraction(0)) + reach, stride


def _union(a: Field | None, b: Field | None) -> Field | None:
    return (
        replace(a, first=min(a.first, b.first), last=max(a.last, b.last)) if a and b and a.stride == b.stride else None
    )
