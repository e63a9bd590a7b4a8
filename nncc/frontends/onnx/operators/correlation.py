"""A convolution whose kernel has a free size, such as a tracker's template. No window describes that."""

from nncc.ir import compose, ops
from nncc.ir.builder import Builder
from nncc.ir.graph import Value
from nncc.ir.padding import Padding, Window


def correlation(b: Builder, x: Value, weights: Value, window: Window, groups: int) -> Value:
    """Gathers the cells of every window, and multiplies. All of `window` counts but its kernel."""
    spatial = range(2, window.rank + 2)
    x.tensor.shape_of_rank(window.rank + 2)
    for axis in reversed(spatial):
        x = _windows_along(b, x, axis, compose.size(b, weights, axis), window)
    # Each spatial axis has become two: the outputs, and the taps.
    outputs = range(2, 2 * window.rank + 2, 2)
    output_sizes = [compose.size(b, x, axis) for axis in outputs]
    batch = compose.size(b, x, 0)
    cells = compose.transpose(b, x, 0, 1, *(axis + 1 for axis in outputs), *outputs)
    cells = b.apply(ops.Flatten(2, window.rank + 2), b.apply(ops.Flatten(window.rank + 2), cells))
    matrices = b.apply(ops.Flatten(1), weights)
    depth = compose.size(b, matrices, 1)
    channels = compose.size(b, weights, 0)
    left = compose.reshape(b, matrices, groups, b.div(channels, groups), depth)
    right = compose.reshape(b, cells, batch, groups, depth, compose.size(b, cells, 3))
    return compose.reshape(b, b.apply(ops.MatMul(), left, right), batch, channels, *output_sizes)


def _windows_along(b: Builder, x: Value, axis: int, taps: Value, window: Window) -> Value:
    stride = window.strides[axis - 2]
    dilation = window.dilations[axis - 2]
    span = compose.affine(b, taps, dilation, 1 - dilation)
    x = b.apply(ops.Pad(ops.PadMode.CONSTANT), x, [axis], *_pads(b, compose.size(b, x, axis), span, axis - 2, window))
    # There is always one window, so that a kernel that is too large reads out of range, and is refused.
    slack = b.apply(ops.Binary.MAX, b.sub(compose.size(b, x, axis), span), 0)
    starts = b.apply(ops.Range(), 0, compose.scalar(b, b.add(slack, 1)), stride)
    offsets = b.mul(compose.positions(b, taps), dilation)
    return b.apply(ops.Gather(axis), x, b.add(compose.unsqueeze(b, starts, 1), offsets))


def _pads(b: Builder, size: Value, span: Value, axis: int, window: Window) -> tuple[Value, Value]:
    if not window.padding.is_same:
        before, after = window.filled_pads[axis] if window.pads else (0, 0)
        return compose.joined(b, before), compose.joined(b, after)
    total = compose.same_total(b, size, window.strides[axis], span)
    half = b.div(total, 2)
    rest = b.sub(total, half)
    return (half, rest) if window.padding is Padding.SAME else (rest, half)
