"""Convolutions and pools."""

from collections.abc import Sequence
from dataclasses import replace

from nncc.errors import ModelError, ShapeError
from nncc.frontends.onnx.operators.registry import Ints, choose, imports
from nncc.ir import compose, ops
from nncc.ir.builder import Builder
from nncc.ir.dims import describe, is_static
from nncc.ir.graph import Value
from nncc.ir.ops import Binary, Pooling, Reduction, Unary
from nncc.ir.padding import Padding, Rounding, Window

_AUTO_PADS = {
    "": None,
    "NOTSET": None,
    "VALID": Padding.VALID,
    "SAME_UPPER": Padding.SAME,
    "SAME_LOWER": Padding.SAME_LOWER,
}


def _window(
    auto_pad: str, kernel: Ints, strides: Ints, dilations: Ints, pads: Ints, *, ceil_mode: bool = False
) -> Window:
    rounding, rank = Rounding.CEIL if ceil_mode else Rounding.FLOOR, len(kernel)
    if padding := choose("auto_pad", auto_pad, _AUTO_PADS):
        return Window(kernel, strides, dilations, Rounding.FLOOR if padding.is_same else rounding, padding)
    if len(pads) not in (0, 2 * rank):
        raise ModelError(f"pads {list(pads)} must be {2 * rank} numbers: all the beginnings, then all the ends")
    pairs = tuple(zip(pads[:rank], pads[rank:], strict=True)) or ((0, 0),) * rank
    return Window(kernel, strides, dilations, rounding, Padding.CUSTOM, pairs)


def conv_window(
    b: Builder, weights: Value, auto_pad: str, kernel: Ints, strides: Ints, dilations: Ints, pads: Ints
) -> Window:
    # Some exporters write zeros beside VALID, which contradict nothing.
    if pads and _AUTO_PADS.get(auto_pad) is not None and (any(pads) or auto_pad != "VALID"):
        raise ModelError(f"auto_pad {auto_pad} and pads {list(pads)} are both set; keep one of them")
    stored = weights.shape and weights.shape[2:]
    if not kernel and not is_static(stored):
        raise ShapeError(f"it has no kernel_shape, and its weights have the free shape {describe(weights.shape)}")
    return _window(auto_pad, kernel or (stored if is_static(stored) else ()), strides, dilations, pads)


def _pool_window(auto_pad: str, kernel: Ints, strides: Ints, dilations: Ints, pads: Ints, ceil_mode: bool) -> Window:
    window = _window(auto_pad, kernel, strides, dilations, pads, ceil_mode=ceil_mode)
    if any(max(pair) >= span for pair, span in zip(window.fixed_pads or (), window.spans, strict=False)):
        raise ModelError(f"pads {list(pads)} must be smaller than the kernel {describe(kernel)}")
    return window


@imports("Conv")
def conv(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    window = conv_window(b, weights, auto_pad, kernel_shape, strides, dilations, pads)
    return b.apply(ops.Conv(window, group), x, weights, *filter(None, [bias]))


@imports("ConvTranspose")
def conv_transpose(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    window = conv_window(b, weights, auto_pad, kernel_shape, strides, dilations, () if output_shape else pads)
    if output_shape and window.padding is not Padding.SAME:
        window = replace(window, padding=Padding.SAME_LOWER, pads=None)
    op = ops.ConvTranspose(window, group, output_padding if any(output_padding) else None, output_shape or None)
    return b.apply(op, x, weights, *filter(None, [bias]))


@imports("MaxPool")
def max_pool(
    b: Builder,
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "",
    ceil_mode: bool = False,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: bool = False,
    strides: Ints = (),
    outputs: int,
) -> Sequence[Value]:
    window = _pool_window(auto_pad, kernel_shape, strides, dilations, pads, ceil_mode)
    y = b.apply(ops.Pool(Pooling.MAX, window), x)
    if outputs < 2:
        return [y]
    # Each cell's number in the whole tensor, with the spatial axes in the storage order, is looked up by its place.
    spatial = range(2, window.rank + 2)
    stored = compose.transpose(b, x, 0, 1, *reversed(spatial)) if storage_order else x
    shape = b.apply(ops.Shape(), stored)
    numbers = compose.reshape(b, compose.positions(b, b.apply(ops.Reduce(Reduction.PRODUCT), shape)), shape)
    numbers = compose.transpose(b, numbers, 0, 1, *reversed(spatial)) if storage_order else numbers
    places = b.apply(ops.Flatten(2), b.apply(ops.PoolArgMax(window), x))
    found = b.apply(ops.GatherElements(2), b.apply(ops.Flatten(2), numbers), places)
    return [y, b.apply(ops.Reshape(), found, b.apply(ops.Shape(), y))]


@imports("AveragePool")
def average_pool(
    b: Builder,
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    window = _pool_window(auto_pad, kernel_shape, strides, dilations, pads, ceil_mode)
    return b.apply(ops.Pool(Pooling.AVERAGE_PADDED if count_include_pad else Pooling.AVERAGE, window), x)


@imports("LpPool", in_float32=True)
def lp_pool(
    b: Builder,
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "",
    ceil_mode: bool = False,
    dilations: Ints = (),
    p: float = 2,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    # An average times its divisor is a sum. Overhang does not count in the divisor, so it is made padding.
    window = _pool_window(auto_pad, kernel_shape, strides, dilations, pads, ceil_mode)
    powers = _powers(b, x, p)
    if ceil_mode:
        ends = tuple(
            (before, after + stride - 1)
            for (before, after), stride in zip(window.fixed_pads or [(0, 0)] * window.rank, window.strides, strict=True)
        )
        sizes = b.apply(ops.Shape(2), b.apply(ops.Pool(Pooling.MAX, window), x))
        wider = (
            replace(window, padding=Padding.CUSTOM, pads=ends, rounding=Rounding.FLOOR)
            if not window.padding.is_same
            else window
        )
        means = b.apply(ops.Pool(Pooling.AVERAGE_PADDED, wider), powers)
        means = b.apply(ops.Slice(), means, range(2, window.rank + 2), [0] * window.rank, sizes)
    else:
        means = b.apply(ops.Pool(Pooling.AVERAGE_PADDED, window), powers)
    return b.apply(Binary.POW, b.mul(means, float(window.taps)), 1 / p)


@imports("GlobalAveragePool")
def global_average_pool(b: Builder, x: Value) -> Value:
    return compose.reduce(b, Reduction.MEAN, x, range(2, b.rank(x)))


@imports("GlobalMaxPool")
def global_max_pool(b: Builder, x: Value) -> Value:
    return compose.reduce(b, Reduction.MAX, x, range(2, b.rank(x)))


@imports("GlobalLpPool", in_float32=True)
def global_lp_pool(b: Builder, x: Value, *, p: float = 2) -> Value:
    return b.apply(Binary.POW, compose.reduce(b, Reduction.SUM, _powers(b, x, p), range(2, b.rank(x))), 1 / p)


def _powers(b: Builder, x: Value, p: float) -> Value:
    if not p > 0:
        raise ModelError(f"p {p} must be above 0")
    return b.apply(Binary.POW, b.apply(Unary.ABS, x), p)


@imports("MaxUnpool", since=9)
def max_unpool(
    b: Builder,
    x: Value,
    indices: Value,
    shape: Value | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    window = _window("", kernel_shape, strides, (), pads)
    margins = [size - sum(pair) for size, pair in zip(window.kernel, window.filled_pads, strict=True)]
    sizes = b.add(b.mul(b.sub(b.apply(ops.Shape(2), x), 1), window.strides), margins)
    shape = shape or compose.joined(b, b.apply(ops.Shape(0, 2), x), sizes)
    zeros = b.apply(ops.Flatten(), compose.filled(b, x, 0, shape))
    placed = b.apply(ops.ScatterElements(), zeros, b.apply(ops.Flatten(), indices), b.apply(ops.Flatten(), x))
    return compose.reshape(b, placed, shape)


@imports("Col2Im", since=18)
def col2im(
    b: Builder, x: Value, picture: Value, block: Value, *, dilations: Ints = (), pads: Ints = (), strides: Ints = ()
) -> Value:
    """Adds each column's cells into a padded picture, at places that are worked out axis by axis."""
    rank = len(picture.tensor.entries("the image shape") or ())
    window = _window("", (1,) * rank, strides, dilations, pads)
    padded = b.add(picture, [sum(pair) for pair in window.filled_pads])
    places = b.constant(0)
    for axis, (stride, dilation) in enumerate(zip(window.strides, window.dilations, strict=True)):
        size, kernel = (b.apply(ops.Gather(), sizes, axis) for sizes in (padded, block))
        taps = b.mul(compose.positions(b, kernel), dilation)
        starts = b.apply(ops.Range(), 0, b.sub(size, b.mul(b.sub(kernel, 1), dilation)), stride)
        cells = b.add(compose.along(b, taps, axis, 2 * rank), compose.along(b, starts, rank + axis, 2 * rank))
        places = b.add(b.mul(places, size), cells)
    places = b.apply(ops.Flatten(), places)
    columns = compose.reshape(b, x, compose.size(b, x, 0), -1, compose.size(b, places, 0))
    leading = b.apply(ops.Shape(0, 2), columns)
    zeros = b.apply(ops.Flatten(2), compose.filled(b, x, 0, leading, padded))
    places = b.apply(ops.Broadcast(), places, b.apply(ops.Shape(), columns))
    sums = compose.reshape(b, b.apply(ops.ScatterElements(2, ops.Update.ADD), zeros, places, columns), leading, padded)
    return compose.pad(b, sums, [(-before, -after) for before, after in window.filled_pads], ops.PadMode.CONSTANT)
