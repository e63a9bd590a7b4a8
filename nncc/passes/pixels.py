"""Rewrites that move a pointwise convolution to where the picture has fewer pixels."""

import math
import operator
from dataclasses import replace

import numpy as np

from nncc.ir.graph import Node, Value
from nncc.ir.ops import Aspect, Conv, Coordinates, Pool, Pooling, Resize
from nncc.ir.padding import Rounding
from nncc.ir.types import FLOAT32, normalize_axes
from nncc.passes.driver import Rewriter, rewrite

_CHANNELS_OF_A_POOL = 32
"""Pooling a channel costs about as much as multiplying it for so many outputs."""
_MOVING_EVEN_AT_SCALE_ONE = (Coordinates.TF_CROP_AND_RESIZE, Coordinates.TF_HALF_PIXEL_FOR_NN)


@rewrite
def average_first(b: Rewriter, op: Pool, node: Node) -> Value | None:
    """Both are linear. Where no window counts a pad, the bias comes through the average unchanged."""
    layer = b.only_use(node.inputs[0])
    window = op.window
    if op.kind is Pooling.MAX or not window.is_unpadded or math.prod(window.strides) < 2 or not _is_pointwise(layer):
        return None
    if window.rounding is Rounding.CEIL_ALWAYS and any(map(operator.lt, window.spans, window.strides)):
        return None  # the last window may be empty, and then gives 0
    assert layer is not None
    x, weights, *bias = layer.inputs
    if weights.data is None or len(weights.data) < _CHANNELS_OF_A_POOL or not np.isfinite(weights.data.sum()):
        return None
    b.pinned |= window.padding.is_same
    pooled = b.apply(op, x)
    b.origin = layer.origin
    return b.apply(layer.op, pooled, weights, *bias)


@rewrite
def enlarge_last(b: Rewriter, op: Conv, node: Node) -> Value | None:
    """The shares of the cells that make a new one add up to 1, so the bias comes through unchanged."""
    enlarged, *parameters = node.inputs
    layer = b.only_use(enlarged)
    if layer is None or not isinstance(layer.op, Resize) or not _is_pointwise(node) or not _narrows(node):
        return None
    x, target, *_ = layer.inputs
    resize = layer.op
    if x.shape is None or resize.coordinates in _MOVING_EVEN_AT_SCALE_ONE or resize.aspect is not Aspect.STRETCH:
        return None
    axes = normalize_axes(resize.axes, len(x.shape))
    _, scales = resize.geometry([x.shape[axis] for axis in axes], target.tensor)
    others = [scale for axis, scale in zip(axes, scales, strict=False) if axis < 2]
    if target.data is None or math.prod(scales) < 2 or any(scale != 1 for scale in others):
        return None
    b.pinned |= target.dtype != FLOAT32 or not target.is_constant
    narrowed = b.apply(op, x, *parameters)
    b.origin = layer.origin
    spatial = [place for place, axis in enumerate(axes) if axis >= 2]
    return b.apply(replace(resize, axes=tuple(axes[place] for place in spatial)), narrowed, target.data[spatial])


def _narrows(node: Node) -> bool:
    """With more channels, enlarging them may cost more than is saved."""
    match node.inputs[1].shape:
        case int(outputs), int(inputs), *_:
            return outputs <= inputs
    return False


def _is_pointwise(node: Node | None) -> bool:
    if node is None or not isinstance(node.op, Conv) or node.output.dtype != FLOAT32 or node.op.groups > 1:
        return False
    return node.op.window.is_pointwise


REWRITES = (average_first, enlarge_last)
