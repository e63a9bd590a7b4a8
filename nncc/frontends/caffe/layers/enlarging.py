"""Layers that enlarge a picture: by interpolation, or by undoing a pool."""

from nncc.errors import ModelError, UnsupportedError
from nncc.frontends.caffe.layers.registry import Layer, imports
from nncc.frontends.caffe.message import Message
from nncc.ir import compose, ops
from nncc.ir.builder import Builder
from nncc.ir.graph import Value
from nncc.ir.ops import Coordinates, Interpolation
from nncc.ir.types import FLOAT32, INT64

_SCALE_WITH_A_MASK = 2


@imports("Upsample")
def upsample(b: Builder, layer: Layer, x: Value, mask: Value | None = None) -> Value:
    """With a mask it is SegNet's layer, and without one that of the YOLO ports."""
    settings = layer.upsample_param
    if mask and settings.has("upsample_h") and settings.has("upsample_w"):
        return _unpooled(b, x, mask, compose.joined(b, settings.upsample_h, settings.upsample_w))
    if mask:
        sizes = b.mul(b.apply(ops.Shape(2), x), _scales(settings, _SCALE_WITH_A_MASK))
        return _unpooled(b, x, mask, b.sub(sizes, [int(settings.pad_out_h), int(settings.pad_out_w)]))
    if settings.has("upsample_h", "upsample_w", "pad_out_h", "pad_out_w"):
        raise ModelError("upsample_h, upsample_w and pad_out need a pooling mask as the second bottom")
    op = ops.Resize((2, 3), Interpolation.NEAREST, Coordinates.ASYMMETRIC, ops.Nearest.FLOOR)
    return b.apply(op, x, b.constant(_scales(settings, 1), FLOAT32))


def _scales(settings: Message, default: int) -> list[int]:
    return [settings.given.get(f"scale_{axis}", settings.given.get("scale", default)) for axis in "hw"]


@imports("Unpooling")
def unpooling(b: Builder, layer: Layer, x: Value, mask: Value | None = None) -> Value:
    settings = layer.unpooling_param
    if settings.unpool != "MAX" or mask is None or not settings.unpool_size:
        raise UnsupportedError("only MAX, with a pooling mask and an unpool_size, is supported")
    return _unpooled(b, x, mask, compose.joined(b, [settings.unpool_size] * 2))


def _unpooled(b: Builder, x: Value, mask: Value, sizes: Value) -> Value:
    """Zeros, with each value at the place in its plane that the mask names."""
    x.tensor.shape_of_rank(4, "its first bottom")
    planes = b.apply(ops.Shape(0, 2), x)
    zeros = compose.filled(b, x, 0, planes, sizes)
    places = b.cast(compose.reshape(b, mask, b.apply(ops.Shape(), x)), INT64)
    flat = [b.apply(ops.Flatten(2), operand) for operand in (zeros, places, x)]
    return compose.reshape(b, b.apply(ops.ScatterElements(2), *flat), planes, sizes)


@imports("Interp")
def interp(b: Builder, layer: Layer, x: Value, like: Value | None = None) -> Value:
    settings = layer.interp_param
    pads = (settings.pad_beg, settings.pad_end)
    if max(pads) > 0 or min(settings.zoom_factor, settings.shrink_factor) < 1:
        raise ModelError("pad_beg and pad_end can only crop, and zoom_factor and shrink_factor must be at least 1")
    if any(pads):
        x = compose.pad(b, x, [pads, pads], ops.PadMode.CONSTANT)
    if like:
        sizes = b.apply(ops.Shape(2), like)
    elif settings.has("zoom_factor", "shrink_factor"):
        # The corners are aligned, so the factors apply to the gaps between cells.
        gaps = b.sub(b.apply(ops.Shape(2), x), 1)
        gaps = b.div(gaps, settings.shrink_factor)
        sizes = compose.affine(b, gaps, settings.zoom_factor, 1)
    elif min(settings.height, settings.width) > 0:
        sizes = compose.joined(b, [settings.height, settings.width])
    else:
        raise ModelError("it needs height and width, zoom_factor, shrink_factor or a second bottom")
    op = ops.Resize((2, 3), Interpolation.LINEAR, Coordinates.ALIGN_CORNERS)
    return b.apply(op, x, sizes)
