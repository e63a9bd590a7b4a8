"""Rewrites that move a pointwise convolution to where the picture has fewer pixels."""

import math

import numpy as np

from nncc.ir.graph import Node, Value
from nncc.ir.ops import Conv, Pool, Pooling
from nncc.ir.types import FLOAT32
from nncc.passes.driver import Rewriter, rewrite

_CHANNELS_OF_A_POOL = 32
"""Pooling a channel costs about as much as multiplying it for so many outputs."""


@rewrite
def average_first(b: Rewriter, op: Pool, node: Node) -> Value | None:
    """Both are linear. Where no window counts a pad, the bias comes through the average unchanged."""
    layer = b.only_use(node.inputs[0])
    window = op.window
    is_unpadded = window.fixed_pads == ((0, 0),) * window.rank
    if op.kind is Pooling.MAX or not is_unpadded or math.prod(window.strides) < 2 or not _is_pointwise(layer):
        return None
    assert layer is not None
    x, weights, *bias = layer.inputs
    if weights.data is None or len(weights.data) < _CHANNELS_OF_A_POOL or not np.isfinite(weights.data.sum()):
        return None
    pooled = b.apply(op, x)
    b.origin = layer.origin
    return b.apply(layer.op, pooled, weights, *bias)


def _is_pointwise(node: Node | None) -> bool:
    if node is None or not isinstance(node.op, Conv) or node.output.dtype != FLOAT32 or node.op.groups > 1:
        return False
    window = node.op.window
    return window.taps == max(window.strides) == 1 and window.fixed_pads == ((0, 0),) * window.rank


REWRITES = (average_first,)
