"""Layers that normalise."""

from nncc.errors import ModelError
from nncc.frontends.caffe.layers.registry import Layer, imports
from nncc.frontends.caffe.weights import Parameter, filler_of
from nncc.frontends.shapes import channels_of, per_channel
from nncc.ir import compose, ops
from nncc.ir.builder import Builder
from nncc.ir.graph import Value
from nncc.ir.ops import Binary, Compare, Reduction, Unary
from nncc.ir.padding import Padding, Window
from nncc.ir.types import normalize_axis

_FIELDS_OF_PSPNET = ("slope_filler", "bias_filler", "frozen", "momentum", "eps")
_EPSILON_OF_SEGNET = 1e-9


@imports("BatchNorm")
def batch_norm(b: Builder, layer: Layer, x: Value) -> Value:
    settings = layer.batch_norm_param
    rank = b.rank(x)
    channels = channels_of(b, x)
    blobs = [Parameter("mean", channels), Parameter("variance", channels), Parameter("factor", (1,))]
    if settings.scale_bias:  # NVIDIA's fork
        blobs += [Parameter("gain", channels), Parameter("b", channels)]
    mean, variance, factor, *learned = layer.parameters(*blobs)
    if learned:
        gain, shift = learned
    else:
        gain = compose.filled(b, x, 1, compose.size(b, mean, 0))
        shift = compose.filled(b, x, 0, compose.size(b, mean, 0))
    uses_stored = settings.given.get("use_global_stats", layer.phase == "TEST")
    if not uses_stored:
        all_but_channels = [0, *range(2, rank)]
        y = compose.standardize(b, x, all_but_channels, settings.eps)
        return per_channel(b, y, gain, shift) if learned else y
    if not learned:
        # The statistics are running sums, and the factor is their count.
        is_empty = b.apply(Compare.EQUAL, factor, 0)
        share = compose.where(b, is_empty, factor, b.div(1, factor))
        mean = b.mul(mean, share)
        variance = b.mul(variance, share)
    return b.apply(ops.BatchNorm(settings.eps), x, gain, shift, mean, variance)


@imports("BN")
def forks_batch_norm(b: Builder, layer: Layer, x: Value) -> list[Value]:
    """PSPNet's has four blobs and SegNet's two. Without weights, the fields tell them apart."""
    settings = layer.bn_param
    has_statistics = layer.stored_blobs == 4 if layer.stored_blobs else settings.has(*_FIELDS_OF_PSPNET)
    names = ("gain", "b", "mean", "variance") if has_statistics else ("gain", "b")
    parameters = layer.parameters(*(Parameter(name, channels_of(b, x), has_spare_axes=True) for name in names))
    if has_statistics:
        return [b.apply(ops.BatchNorm(settings.eps), x, *parameters)]
    if settings.bn_mode == "INFERENCE":
        return [per_channel(b, x, *parameters)]
    mean, centred, variance = compose.moments(b, x, [0, *range(2, b.rank(x))])
    y = b.div(centred, b.apply(Unary.SQRT, b.add(variance, _EPSILON_OF_SEGNET)))
    return [per_channel(b, y, *parameters), mean, variance][: len(layer.top)]


@imports("LRN")
def lrn(b: Builder, layer: Layer, x: Value) -> Value:
    settings = layer.lrn_param
    size = settings.local_size
    if size % 2 == 0:
        raise ModelError(f"local_size {size} must be odd")
    if settings.norm_region == "ACROSS_CHANNELS":
        op = ops.Lrn(size, settings.alpha, settings.beta, settings.k)
        return b.apply(op, x)
    pads = (size // 2, size // 2)
    window = Window((size, size), padding=Padding.CUSTOM, pads=(pads, pads))
    squares = b.mul(x, x)
    mean_square = b.apply(ops.Pool(ops.Pooling.AVERAGE_PADDED, window), squares)
    # Within a channel Caffe adds 1, whatever k is.
    base = compose.affine(b, mean_square, settings.alpha, 1)
    return b.mul(x, b.apply(Binary.POW, base, -settings.beta))


@imports("MVN")
def mvn(b: Builder, layer: Layer, x: Value) -> Value:
    settings = layer.mvn_param
    axes = range(1 if settings.across_channels else 2, b.rank(x))
    _, centred, variance = compose.moments(b, x, axes)
    if not settings.normalize_variance:
        return centred
    # Unlike BatchNorm, MVN adds eps after the root.
    deviation = b.apply(Unary.SQRT, variance)
    return b.div(centred, b.add(deviation, settings.eps))


@imports("Normalize")
def normalize(b: Builder, layer: Layer, x: Value) -> Value:
    settings = layer.norm_param
    rank = b.rank(x)
    shape = () if settings.channel_shared else channels_of(b, x)
    filler = filler_of(settings, "scale_filler", 1)
    (gain,) = layer.parameters(Parameter("gain", shape, filler))
    axes = range(1, rank) if settings.across_spatial else [1]
    total = compose.reduce(b, Reduction.SUM, b.mul(x, x), axes)
    norm = b.apply(Unary.SQRT, b.add(total, settings.eps))
    y = b.div(x, norm)
    return b.mul(y, compose.along(b, gain, 1, rank))


@imports("Softmax")
def softmax(b: Builder, layer: Layer, x: Value) -> Value:
    axis = normalize_axis(layer.softmax_param.axis, b.rank(x))
    return b.apply(ops.Softmax((axis,)), x)
