"""Convolutions and pools."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from nncc.errors import ModelError, ShapeError
from nncc.frontends.onnx.operators.correlation import correlation
from nncc.frontends.onnx.operators.registry import Attributes, Ints, choose, imports
from nncc.frontends.shapes import broadcast_like, ranked_shape, reshaped_like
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


@dataclass(frozen=True, kw_only=True)
class ConvAttributes(Attributes):
    auto_pad: str = ""
    dilations: Ints = ()
    group: int = 1
    kernel_shape: Ints = ()
    pads: Ints = ()
    strides: Ints = ()

    def window(self, weights: Value) -> Window:
        # Some exporters write zeros beside VALID, which contradict nothing.
        is_harmless = self.auto_pad == "VALID" and not any(self.pads)
        if self.pads and _AUTO_PADS.get(self.auto_pad) and not is_harmless:
            raise ModelError(f"auto_pad {self.auto_pad} and pads {list(self.pads)} are both set; keep one of them")
        kernel = self.kernel_shape or _stored_kernel(weights)
        return _window(self.auto_pad, kernel, self.strides, self.dilations, self.pads)


@dataclass(frozen=True, kw_only=True)
class PoolAttributes(Attributes):
    kernel_shape: Ints
    auto_pad: str = ""
    ceil_mode: bool = False
    dilations: Ints = ()
    pads: Ints = ()
    strides: Ints = ()

    def window(self) -> Window:
        rounding = Rounding.CEIL if self.ceil_mode else Rounding.FLOOR
        window = _window(self.auto_pad, self.kernel_shape, self.strides, self.dilations, self.pads, rounding)
        for pair, span in zip(window.fixed_pads or (), window.spans, strict=False):
            if max(pair) >= span:
                raise ModelError(f"pads {list(self.pads)} must be smaller than the kernel {describe(window.kernel)}")
        return window


def _window(
    auto_pad: str, kernel: Ints, strides: Ints, dilations: Ints, pads: Ints, rounding: Rounding = Rounding.FLOOR
) -> Window:
    if padding := choose("auto_pad", auto_pad, _AUTO_PADS):
        return Window(kernel, strides, dilations, Rounding.FLOOR if padding.is_same else rounding, padding)
    rank = len(kernel)
    pads = pads or (0, 0) * rank
    if len(pads) != 2 * rank:
        raise ModelError(f"pads {list(pads)} must be {2 * rank} numbers: all the beginnings, then all the ends")
    pairs = tuple(zip(pads[:rank], pads[rank:], strict=True))
    return Window(kernel, strides, dilations, rounding, Padding.CUSTOM, pairs)


def _stored_kernel(weights: Value) -> Ints:
    kernel = None if weights.shape is None else weights.shape[2:]
    if not is_static(kernel):
        raise ShapeError(f"it has no kernel_shape, and its weights have the free shape {describe(weights.shape)}")
    return kernel


@imports("Conv")
def conv(b: Builder, x: Value, weights: Value, bias: Value | None = None, *, attributes: ConvAttributes) -> Value:
    if not attributes.kernel_shape and not is_static(kernel := ranked_shape(b, weights)[2:]):
        window = replace(attributes, kernel_shape=(1,) * len(kernel)).window(weights)
        y = correlation(b, x, weights, window, attributes.group)
        return b.add(y, compose.along(b, bias, 1, window.rank + 2)) if bias else y
    op = ops.Conv(attributes.window(weights), attributes.group)
    return b.apply(op, x, weights, *filter(None, [bias]))


@imports("ConvTranspose")
def conv_transpose(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    attributes: ConvAttributes,
    output_padding: Ints = (),
    output_shape: Ints = (),
) -> Value:
    if output_shape:
        # The shape overrules the pads. An odd cell is cropped first, unless auto_pad is SAME_UPPER.
        window = replace(attributes, pads=()).window(weights)
        if window.padding is not Padding.SAME:
            window = replace(window, padding=Padding.SAME_LOWER, pads=None)
    else:
        window = attributes.window(weights)
    extra = output_padding if any(output_padding) else None
    op = ops.ConvTranspose(window, attributes.group, extra, output_shape or None)
    return b.apply(op, x, weights, *filter(None, [bias]))


@imports("MaxPool")
def max_pool(
    b: Builder, x: Value, *, attributes: PoolAttributes, storage_order: bool = False, outputs: int
) -> Sequence[Value]:
    window = attributes.window()
    y = b.apply(ops.Pool(Pooling.MAX, window), x)
    if outputs < 2:
        return [y]
    # PoolArgMax counts within a channel, and ONNX through the whole tensor, so each place is looked up.
    if storage_order:
        column_major = (0, 1, *reversed(range(2, window.rank + 2)))
        numbers = _cell_numbers(b, compose.transpose(b, x, *column_major))
        numbers = compose.transpose(b, numbers, *column_major)
    else:
        numbers = _cell_numbers(b, x)
    places = b.apply(ops.PoolArgMax(window), x)
    places = b.apply(ops.Flatten(2), places)
    numbers = b.apply(ops.Flatten(2), numbers)
    found = b.apply(ops.GatherElements(2), numbers, places)
    return [y, reshaped_like(b, found, y)]


def _cell_numbers(b: Builder, x: Value) -> Value:
    """0, 1, 2 and so on, in the shape of `x`."""
    shape = b.apply(ops.Shape(), x)
    count = b.apply(ops.Reduce(Reduction.PRODUCT), shape)
    return compose.reshape(b, compose.positions(b, count), shape)


@imports("AveragePool")
def average_pool(b: Builder, x: Value, *, attributes: PoolAttributes, count_include_pad: bool = False) -> Value:
    kind = Pooling.AVERAGE_PADDED if count_include_pad else Pooling.AVERAGE
    return b.apply(ops.Pool(kind, attributes.window()), x)


@imports("LpPool", in_float32=True)
def lp_pool(b: Builder, x: Value, *, attributes: PoolAttributes, p: float = 2) -> Value:
    # An average times its divisor is a sum. Overhang does not count in the divisor, so it is made padding.
    window = attributes.window()
    powers = _powers(b, x, p)
    if attributes.ceil_mode:
        pooled = b.apply(ops.Pool(Pooling.MAX, window), x)
        sizes = b.apply(ops.Shape(2), pooled)
        means = b.apply(ops.Pool(Pooling.AVERAGE_PADDED, _with_overhang_as_padding(window)), powers)
        axes = range(2, window.rank + 2)
        means = b.apply(ops.Slice(), means, axes, [0] * window.rank, sizes)
    else:
        means = b.apply(ops.Pool(Pooling.AVERAGE_PADDED, window), powers)
    sums = b.mul(means, float(window.taps))
    return b.apply(Binary.POW, sums, 1 / p)


def _with_overhang_as_padding(window: Window) -> Window:
    """It may give one output too many on an axis, which the caller cuts off."""
    if window.padding.is_same:
        return window
    stated = window.fixed_pads or [(0, 0)] * window.rank
    pads = []
    for (before, after), stride in zip(stated, window.strides, strict=True):
        pads.append((before, after + stride - 1))
    return replace(window, padding=Padding.CUSTOM, pads=tuple(pads), rounding=Rounding.FLOOR)


@imports("GlobalAveragePool")
def global_average_pool(b: Builder, x: Value) -> Value:
    return compose.reduce(b, Reduction.MEAN, x, _spatial_axes(b, x))


@imports("GlobalMaxPool")
def global_max_pool(b: Builder, x: Value) -> Value:
    return compose.reduce(b, Reduction.MAX, x, _spatial_axes(b, x))


@imports("GlobalLpPool", in_float32=True)
def global_lp_pool(b: Builder, x: Value, *, p: float = 2) -> Value:
    powers = _powers(b, x, p)
    sums = compose.reduce(b, Reduction.SUM, powers, _spatial_axes(b, x))
    return b.apply(Binary.POW, sums, 1 / p)


def _spatial_axes(b: Builder, x: Value) -> range:
    return range(2, b.rank(x))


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
    steps = b.sub(b.apply(ops.Shape(2), x), 1)
    sizes = b.add(b.mul(steps, window.strides), margins)
    if shape is None:
        leading = b.apply(ops.Shape(0, 2), x)
        shape = compose.joined(b, leading, sizes)
    zeros = compose.filled(b, x, 0, shape)
    flat = [b.apply(ops.Flatten(), operand) for operand in (zeros, indices, x)]
    return compose.reshape(b, b.apply(ops.ScatterElements(), *flat), shape)


@imports("Col2Im", since=18)
def col2im(
    b: Builder, x: Value, picture: Value, block: Value, *, dilations: Ints = (), pads: Ints = (), strides: Ints = ()
) -> Value:
    """Adds each column's cells into a padded picture, and crops that."""
    rank = len(picture.tensor.entries("the image shape") or ())
    window = _window("", (1,) * rank, strides, dilations, pads)
    padded = b.add(picture, [sum(pair) for pair in window.filled_pads])
    places = _column_places(b, window, padded, block)
    batch = compose.size(b, x, 0)
    place_count = compose.size(b, places, 0)
    columns = compose.reshape(b, x, batch, -1, place_count)
    leading = b.apply(ops.Shape(0, 2), columns)
    zeros = compose.filled(b, x, 0, leading, padded)
    zeros = b.apply(ops.Flatten(2), zeros)
    places = broadcast_like(b, places, columns)
    sums = b.apply(ops.ScatterElements(2, ops.Update.ADD), zeros, places, columns)
    sums = compose.reshape(b, sums, leading, padded)
    crops = [(-before, -after) for before, after in window.filled_pads]
    return compose.pad(b, sums, crops, ops.PadMode.CONSTANT)


def _column_places(b: Builder, window: Window, padded: Value, block: Value) -> Value:
    """For each tap and each position of the block, the number of its cell in the padded picture."""
    rank = window.rank
    places = b.constant(0)
    for axis, dilation in enumerate(window.dilations):
        size = b.apply(ops.Gather(), padded, axis)
        kernel = b.apply(ops.Gather(), block, axis)
        taps = b.mul(compose.positions(b, kernel), dilation)
        last_tap = b.mul(b.sub(kernel, 1), dilation)
        end = b.sub(size, last_tap)
        starts = b.apply(ops.Range(), 0, end, window.strides[axis])
        taps = compose.along(b, taps, axis, 2 * rank)
        starts = compose.along(b, starts, rank + axis, 2 * rank)
        cells = b.add(taps, starts)
        places = b.add(b.mul(places, size), cells)
    return b.apply(ops.Flatten(), places)
