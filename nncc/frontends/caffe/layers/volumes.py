"""C3D's layers, on (samples, channels, frames, height, width)."""

from nncc.errors import UnsupportedError
from nncc.frontends.caffe.layers.registry import Layer, imports
from nncc.frontends.caffe.message import Message
from nncc.frontends.caffe.weights import Parameter
from nncc.ir import ops
from nncc.ir.builder import Builder
from nncc.ir.graph import Value
from nncc.ir.ops import Pooling
from nncc.ir.padding import Padding, Rounding, Window


@imports("Convolution3D")
def convolution(b: Builder, layer: Layer, x: Value) -> Value:
    settings = layer.convolution3d_param
    channels = x.tensor.shape_of_rank(5, "its bottom")[1]
    window = _window(settings, Rounding.FLOOR, (settings.temporal_pad,) * 2, (settings.pad,) * 2)
    weights = Parameter("w", (settings.num_output, channels, *window.kernel))
    bias = Parameter("b", (settings.num_output,), has_spare_axes=True) if settings.bias_term else None
    return b.apply(ops.Conv(window), x, *layer.parameters(weights, bias))


@imports("Pooling3D")
def pooling(b: Builder, layer: Layer, x: Value) -> Value:
    settings = layer.pooling3d_param
    x.tensor.shape_of_rank(5, "its bottom")
    if settings.pool == "STOCHASTIC":
        raise UnsupportedError("stochastic pooling is supported only on pictures")
    if settings.pool == "MAX":  # its pad counts in the size, but does not move the windows
        kind, pads = Pooling.MAX, (0, 2 * settings.pad)
    else:
        kind, pads = Pooling.AVERAGE_PADDED, (settings.pad, settings.pad)
    return b.apply(ops.Pool(kind, _window(settings, Rounding.CEIL_ALWAYS, (0, 0), pads)), x)


def _window(settings: Message, rounding: Rounding, frame_pads: tuple[int, int], pads: tuple[int, int]) -> Window:
    kernel = (settings.kernel_depth, settings.kernel_size, settings.kernel_size)
    strides = (settings.temporal_stride, settings.stride, settings.stride)
    return Window(kernel, strides, (1, 1, 1), rounding, Padding.CUSTOM, (frame_pads, pads, pads))
