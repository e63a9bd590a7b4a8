"""Transposes and reshapes, of which FFmpeg has only depth-to-space.

Models spell depth-to-space in many ways, so a chain of these ops is judged by where its elements go.
"""

import math
from collections.abc import Sequence

import numpy as np

from nncc.errors import UnsupportedError
from nncc.exporters.ffmpeg.network import CHANNELS_FIRST, CHANNELS_LAST, Network, Shuffled, Stored
from nncc.frontends.ffmpeg.schema import Kind
from nncc.ir import ops
from nncc.ir.dims import is_static
from nncc.ir.graph import Node
from nncc.ir.types import Array

_ONLY_DEPTH_TO_SPACE = "FFmpeg can rearrange a picture only by depth-to-space"


def rearrange(net: Network, op: ops.Reshaping | ops.Transpose, node: Node) -> Stored | None:
    """None in the middle of a chain, which ends at the first result that has four axes."""
    source = node.inputs[0]
    shape = node.output.shape
    if not is_static(source.shape) or not is_static(shape):
        raise UnsupportedError(_ONLY_DEPTH_TO_SPACE)
    x = net.stored.get(source)
    if x and isinstance(op, ops.Identity):
        return x
    if x and isinstance(op, ops.Transpose):
        layout = tuple(op.perm.index(axis) for axis in x.layout)
        return Stored(x.operand, layout, x.clamped)
    chain = net.shuffled.get(source) or Shuffled(source, _numbered(source.shape))
    if isinstance(op, ops.Transpose):
        chain = Shuffled(chain.root, chain.cells.transpose(op.perm))
    else:
        chain = Shuffled(chain.root, chain.cells.reshape(shape))
    if len(shape) == 4:
        return _depth_to_space(net, chain)
    net.shuffled[node.output] = chain
    return None


def _numbered(shape: Sequence[int]) -> Array:
    return np.arange(math.prod(shape)).reshape(shape)


def _depth_to_space(net: Network, chain: Shuffled) -> Stored:
    root = chain.root.tensor
    x = net.stored.get(chain.root)
    is_picture = root.rank == 4 and chain.cells.size > 0
    if x and not x.clamped and is_picture:
        before = _numbered(root.sizes).transpose(x.layout)
        for layout in (CHANNELS_FIRST, CHANNELS_LAST):
            after = chain.cells.transpose(layout)
            block = after.shape[1] // before.shape[1]
            order = _channel_order(before, after, block)
            if order is not None:
                reordered = _reorder_channels(net, x.operand, order)
                return Stored(net.add(Kind.DEPTH_TO_SPACE, [reordered], block), layout)
    raise UnsupportedError(_ONLY_DEPTH_TO_SPACE)


def _channel_order(before: Array, after: Array, block: int) -> Array | None:
    """The order of the channels of `before` from which FFmpeg's depth-to-space gives `after`, if there is one."""
    _, height, width, channels = before.shape
    if after.shape[:3] != (1, height * block, width * block):
        return None
    blocks = after.reshape(1, height, block, width, block, -1)
    needed = blocks.swapaxes(2, 3).reshape(before.shape)
    # The first pixel suggests the order, and all must bear it out.
    first = (0, 0, 0)
    order = np.searchsorted(before[first], needed[first])
    order = order.clip(max=channels - 1)
    return order if np.array_equal(before[..., order], needed) else None


def _reorder_channels(net: Network, operand: int, order: Array) -> int:
    if conv := net.private_conv(operand):
        conv.arrays = [array[order] for array in conv.arrays]
        return operand
    if np.array_equal(order, np.arange(len(order))):
        return operand
    return net.mix_channels(operand, np.eye(len(order))[order])
