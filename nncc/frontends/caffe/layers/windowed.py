"""Convolutions and pools. Their pads are Custom: a pad that gives the Same size need not give the Same values."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from nncc import limits
from nncc.errors import ModelError, ShapeError, UnsupportedError
from nncc.frontends.caffe.layers.learned import weights_and_bias
from nncc.frontends.caffe.layers.registry import Layer, imports
from nncc.frontends.caffe.message import Message
from nncc.frontends.caffe.schema import VOLUME_FIELDS
from nncc.frontends.shapes import ranked_shape
from nncc.ir import compose, ops
from nncc.ir.builder import Builder
from nncc.ir.dims import Dim, ceil_div, describe
from nncc.ir.graph import Value
from nncc.ir.ops import Pooling, Reduction
from nncc.ir.padding import Padding, Rounding, Window
from nncc.ir.types import FLOAT32, normalize_axis


class _Property(NamedTuple):
    """What belongs to one of a window's plain fields."""

    stem: str  # of its _h and _w forms
    default: int | None
    noun: str  # in messages
    plural: str


_PROPERTIES = {
    "kernel_size": _Property("kernel", None, "kernel", "kernel sizes"),
    "stride": _Property("stride", 1, "stride", "strides"),
    "pad": _Property("pad", 0, "padding", "pads"),
    "dilation": _Property("dilation", 1, "dilation", "dilations"),
    "hole": _Property("hole", 1, "dilation", "holes"),
}
_TALLEST_PYRAMID = 30


def _per_axis(settings: Message, name: str, rank: int) -> tuple[int, ...]:
    stem, default, noun, plural = _PROPERTIES[name]
    pair = [f"{stem}_h", f"{stem}_w"]
    if settings.has(*pair):
        both = " and ".join(pair)
        if settings.has(name):
            raise ModelError(f"conflicting {noun} properties: give {name}, or {both}, not both")
        may_stand_alone = name == "pad" and settings.kind == "convolution_param"
        is_complete = may_stand_alone or all(map(settings.has, pair))
        if rank != 2 or not is_complete:
            raise ModelError(f"{both} go together, and only on 2 spatial axes")
        return tuple(settings.given.get(field, 0) for field in pair)
    given = settings.given.get(name, [])
    values = given if isinstance(given, list) else [given]  # a pool's fields do not repeat
    if not values:
        if default is None:
            raise ModelError("it needs kernel_size, or kernel_h and kernel_w")
        return (default,) * rank
    if len(values) not in (1, rank):
        raise ModelError(f"unsupported number of {plural}: {values}; give one, or one for each of {rank} spatial axes")
    return tuple(values * rank if len(values) == 1 else values)


def window_of(settings: Message, rank: int, rounding: Rounding = Rounding.FLOOR) -> Window:
    kernel = _per_axis(settings, "kernel_size", rank)
    strides = _per_axis(settings, "stride", rank)
    pads = tuple((pad, pad) for pad in _per_axis(settings, "pad", rank))
    has_holes = settings.has("hole", "hole_h", "hole_w")  # the first DeepLab's name
    if has_holes and settings.has("dilation"):
        raise ModelError("give dilation or hole, not both")
    if settings.has(*VOLUME_FIELDS):
        raise UnsupportedError(f"{', '.join(VOLUME_FIELDS)} are only for the types CONVOLUTION3D and POOLING3D")
    dilations = _per_axis(settings, "hole" if has_holes else "dilation", rank)
    return Window(kernel, strides, dilations, rounding, Padding.CUSTOM, pads)


@imports("Convolution", "ConvolutionDepthwise", "DepthwiseConvolution", "Deconvolution")
def convolution(b: Builder, layer: Layer, first: Value, *others: Value) -> list[Value]:
    settings = layer.convolution_param
    rank = b.rank(first)
    axis = normalize_axis(settings.axis, rank)
    window = window_of(settings, rank - axis - 1)
    channels = ranked_shape(b, first)[axis]
    groups = _groups(layer, channels)
    op: ops.Conv | ops.ConvTranspose
    if layer.type == "Deconvolution":
        op = ops.ConvTranspose(window, groups)
        shape = (channels, settings.num_output // groups, *window.kernel)
    else:
        op = ops.Conv(window, groups)
        shape = (settings.num_output, channels // groups, *window.kernel)
    parameters = weights_and_bias(layer, settings, shape)

    def convolve(x: Value) -> Value:
        if axis == 1:
            return b.apply(op, x, *parameters)
        # All the axes before the channels are the batch.
        samples = b.apply(ops.Flatten(0, axis), x)
        y = b.apply(op, samples, *parameters)
        batch = b.apply(ops.Shape(0, axis), x)
        sample = b.apply(ops.Shape(1), y)
        return compose.reshape(b, y, batch, sample)

    return [convolve(x) for x in (first, *others)]


def _groups(layer: Layer, channels: Dim) -> int:
    settings = layer.convolution_param
    groups: int = settings.group
    if "Depthwise" in layer.type and not settings.has("group") and isinstance(channels, int):
        groups = channels
    outputs = settings.num_output
    if groups < 1 or outputs % groups or (isinstance(channels, int) and channels % groups):
        raise ShapeError(f"group {groups} must divide both the {channels} input channels and num_output {outputs}")
    return groups


@imports("Im2col")
def im2col(b: Builder, layer: Layer, x: Value) -> Value:
    rank = b.rank(x)
    window = window_of(layer.convolution_param, rank - 2)
    window.output_sizes(ranked_shape(b, x)[2:])  # refuses an input that is too small
    limits.NODES.check(window.taps, "the layer")
    padded = compose.pad(b, x, window.filled_pads, ops.PadMode.CONSTANT)
    geometry = zip(window.spans, window.dilations, strict=True)
    taps = [range(0, span, dilation) for span, dilation in geometry]
    columns = [_cells_of_tap(b, padded, window, starts) for starts in itertools.product(*taps)]
    stacked = b.apply(ops.Concat(2), *columns)
    return b.apply(ops.Flatten(1, 3), stacked)


def _cells_of_tap(b: Builder, padded: Value, window: Window, starts: tuple[int, ...]) -> Value:
    """What one tap reads in all windows, with an axis for the taps behind the channels."""
    ends = []
    for start, span in zip(starts, window.spans, strict=True):
        unread = span - 1 - start
        ends.append(-unread if unread else ops.END)
    axes = range(2, window.rank + 2)
    cells = b.apply(ops.Slice(), padded, axes, starts, ends, window.strides)
    return compose.unsqueeze(b, cells, 2)


@imports("Pooling")
def pooling(b: Builder, layer: Layer, x: Value) -> Sequence[Value]:
    settings = layer.pooling_param
    x.tensor.shape_of_rank(4, "its bottom")
    with_mask = len(layer.top) == 2 and settings.pool == "MAX"
    if not settings.global_pooling:
        return _pool(b, settings.pool, _pool_window(settings), x, with_mask=with_mask)
    if settings.has("kernel_size", "kernel_h", "kernel_w"):
        raise ModelError("global_pooling takes its kernel from the input; remove the kernel size")
    if any(_per_axis(settings, "pad", 2)) or _per_axis(settings, "stride", 2) != (1, 1):
        raise ModelError("global_pooling needs pad 0 and stride 1")
    if with_mask or settings.pool == "STOCHASTIC":
        window = Window(b.sizes(x, slice(2, 4)))
        return _pool(b, settings.pool, window, x, with_mask=with_mask)
    kind = Reduction.MAX if settings.pool == "MAX" else Reduction.MEAN
    return [compose.reduce(b, kind, x, [2, 3])]


def _pool_window(settings: Message) -> Window:
    rounds_up = settings.round_mode == "CEIL" and settings.ceil_mode
    # Caffe drops a last window that starts beyond the input only if some axis is padded.
    ceiling = Rounding.CEIL if any(_per_axis(settings, "pad", 2)) else Rounding.CEIL_ALWAYS
    window = window_of(settings, 2, ceiling if rounds_up else Rounding.FLOOR)
    pads = [pad for pad, _ in window.filled_pads]
    if any(pad >= size for pad, size in zip(pads, window.kernel, strict=True)):
        raise ModelError(f"pad {describe(pads)} must be smaller than the kernel {describe(window.kernel)}")
    return window


def _pool(b: Builder, kind: str, window: Window, x: Value, *, with_mask: bool = False) -> list[Value]:
    op = ops.Pool(Pooling.MAX if kind == "MAX" else Pooling.AVERAGE_PADDED, window)
    y = b.apply(op, x)
    if kind == "STOCHASTIC":  # outside training, each cell is weighted by its own value
        is_positive = compose.less(b, 0, y)
        mean_square = b.apply(op, b.mul(x, x))
        return [compose.where(b, is_positive, b.div(mean_square, y), 0)]
    if not with_mask:
        return [y]
    mask = b.apply(ops.PoolArgMax(window), x)
    return [y, b.cast(mask, FLOAT32)]


@imports("SPP")
def spatial_pyramid(b: Builder, layer: Layer, x: Value) -> Value:
    x.tensor.shape_of_rank(4, "its bottom")
    sizes = b.sizes(x, slice(2, 4))
    height = layer.spp_param.pyramid_height
    if not 1 <= height <= _TALLEST_PYRAMID:
        raise ModelError(f"pyramid_height {height} must be from 1 to {_TALLEST_PYRAMID}")
    levels = []
    for level in range(height):
        levels += _pool(b, layer.spp_param.pool, _pyramid_window(sizes, 2**level), x)
    if height == 1:
        return levels[0]
    rows = [b.apply(ops.Flatten(1), y) for y in levels]
    return b.apply(ops.Concat(1), *rows)


def _pyramid_window(sizes: Sequence[int], bins: int) -> Window:
    """Each level is a Pooling layer of its own, with that layer's rules."""
    fields = {}
    for axis, size in zip("hw", sizes, strict=True):
        kernel = ceil_div(size, bins)
        fields[f"kernel_{axis}"] = kernel
        fields[f"stride_{axis}"] = kernel
        fields[f"pad_{axis}"] = ceil_div(kernel * bins - size, 2)
    return _pool_window(Message("pooling_param", **fields))
