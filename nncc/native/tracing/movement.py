"""Ops that move elements, with their size operands as formulas."""

from collections.abc import Sequence

from nncc.ir import ops
from nncc.ir.dims import LONGEST_AXIS, Dim, Shape, at_least, at_most, equal, is_exact, least, most
from nncc.ir.graph import Node, Value
from nncc.ir.guards import assume
from nncc.ir.padding import FreePads
from nncc.ir.slicing import slice_start
from nncc.native.tracing.draft import Draft, NoKernelError, insist, shape_of
from nncc.native.tracing.primitives import Padded, Stretched, Strided


def with_plain_broadcasts(b: Draft, node: Node, own_axes: int) -> Value | None:
    """Each operand's last `own_axes` axes take no part in broadcasting."""
    shape = shape_of(node.output)
    if own_axes:
        matrix_axes = sum(len(shape_of(value)) > 1 for value in node.inputs)
        shape = shape[: len(shape) - matrix_axes]
    operands = tuple(with_plain_ones(b, value, shape, own_axes) for value in node.inputs)
    return None if operands == node.inputs else b.emit(node.op, operands, node.output.tensor)


def with_plain_ones(b: Draft, x: Value, wanted: Shape, own_axes: int = 0) -> Value:
    """The operand with a plain 1 for each size that is stretched."""
    sizes = list(shape_of(x))
    for axis, other in zip(reversed(range(len(sizes) - own_axes)), reversed(wanted), strict=False):
        if sizes[axis] not in (1, other):
            is_whole = assume(equal(sizes[axis], other))
            if is_whole is None:
                raise NoKernelError
            sizes[axis] = sizes[axis] if is_whole else 1
    return x if tuple(sizes) == x.shape else b.part(x, [0] * len(sizes), sizes)


def broadcast(b: Draft, node: Node) -> Value:
    x = with_plain_ones(b, node.inputs[0], shape_of(node.output))
    return x if x.shape == node.output.shape else b.emit(Stretched(), [x], node.output.tensor)


def sliced(b: Draft, node: Node) -> Value:
    x, axes, firsts, _, *given_steps = node.inputs
    shape = shape_of(x)
    starts: list[Dim] = [0] * len(shape)
    steps = [1] * len(shape)
    listed = _integers(axes)
    strides = _integers(given_steps[0]) if given_steps else [1] * len(listed)
    for axis, first, step in zip(listed, _entries(firsts), strides, strict=True):
        start = slice_start(shape[axis], first, step)
        starts[axis] = min(start, LONGEST_AXIS) if isinstance(start, int) else start
        steps[axis] = max(min(step, LONGEST_AXIS), -LONGEST_AXIS)  # a longer one takes one cell too
    insist(is_exact(*starts))
    return b.emit(Strided(tuple(starts), tuple(steps)), [x], node.output.tensor)


def padded(b: Draft, op: ops.Pad, node: Node) -> Value:
    x, axes, befores, afters, *fill = node.inputs
    amounts: list[tuple[Dim, Dim]] = [(0, 0)] * len(shape_of(x))
    for axis, before, after in zip(_integers(axes), _entries(befores), _entries(afters), strict=True):
        amounts[axis] = before, after
    x = _cropped(b, x, amounts)
    borders = tuple((most(before, 0), most(after, 0)) for before, after in amounts)
    if op.mode is ops.PadMode.WRAP:
        for size, pair in zip(shape_of(x), borders, strict=True):
            insist(at_most(most(*pair), size))  # it goes around once at most
    return with_borders(b, x, op.mode, borders, fill, shape_of(node.output))


def with_borders(
    b: Draft, x: Value, mode: ops.PadMode, borders: FreePads, fill: Sequence[Value] = (), shape: Shape | None = None
) -> Value:
    """`borders` is for the last axes."""
    borders = ((0, 0),) * (len(shape_of(x)) - len(borders)) + borders
    if all(pair == (0, 0) for pair in borders):
        return x
    shape = shape or tuple(size + sum(pair) for size, pair in zip(shape_of(x), borders, strict=True))
    insist(is_exact(*shape, *(amount for pair in borders for amount in pair)))
    return b.emit(Padded(mode, borders), [x, *fill], x.tensor.with_shape(shape))


def _cropped(b: Draft, x: Value, amounts: Sequence[tuple[Dim, Dim]]) -> Value:
    starts = [-least(before, 0) for before, _ in amounts]
    ends = [size + least(after, 0) for size, (_, after) in zip(shape_of(x), amounts, strict=True)]
    shape = tuple(end - start for start, end in zip(starts, ends, strict=True))
    if shape == x.shape:
        return x
    for size in shape:
        insist(at_least(size, 0))
    return b.part(x, starts, shape)


def tiled(b: Draft, node: Node) -> Value:
    """Each axis gets another before it, along which the input is broadcast."""
    x, repeats = node.inputs
    once: list[Dim] = []
    repeated: list[Dim] = []
    for size, count in zip(shape_of(x), _entries(repeats), strict=True):
        once += [1, size]
        repeated += [count, size]
    stretched = b.emit(Stretched(), [b.reshaped(x, once)], x.tensor.with_shape(repeated))
    return b.reshaped(stretched, shape_of(node.output))


def _entries(value: Value) -> Shape:
    entries = value.tensor.contents
    if entries is None or not is_exact(*entries):
        raise NoKernelError
    return entries


def _integers(value: Value) -> list[int]:
    if value.data is None:
        raise NoKernelError
    return value.integers
