"""Pads, convolutions and pools as FFmpeg's layers."""

import math

import numpy as np

from nncc.errors import UnsupportedError
from nncc.exporters.ffmpeg.network import CHANNELS_FIRST, Network, Stored
from nncc.exporters.geometry import flattened, is_dilated, is_padded
from nncc.exporters.registry import Registry
from nncc.frontends.ffmpeg import schema
from nncc.frontends.ffmpeg.schema import Border, Kind
from nncc.ir import ops
from nncc.ir.graph import Node
from nncc.ir.layouts import channels_last
from nncc.ir.ops import PadMode, Pooling
from nncc.ir.padding import Padding, Pads, Window
from nncc.ir.types import FLOAT32, Array

exports = Registry[Stored | None]()
"""A rule is given where its first operand is stored; the others are constants. It gives None to decline."""


@exports
def pad(net: Network, op: ops.Pad, node: Node, x: Stored) -> Stored | None:
    amounts = op.amounts(node)
    if amounts is None:
        return None
    pads = [amounts[axis] for axis in x.layout]
    batch, height, width, channels = pads
    if op.mode is PadMode.EDGE and batch == channels == (0, 0):
        return Stored(x.operand, x.layout, clamped=(height, width))
    fields = flattened(pads)
    if op.mode not in (PadMode.REFLECT, PadMode.SYMMETRIC) or min(fields) < 0:
        raise UnsupportedError("FFmpeg pads only by mirroring (its constant mode reads stray memory), and cannot crop")
    mode = schema.PAD_MODES.index(op.mode)
    operand = net.add(Kind.MIRROR_PAD, [x.operand], mode, *fields)
    return Stored(operand, x.layout)


@exports
def conv(net: Network, op: ops.Conv, node: Node, x: Stored) -> Stored | None:
    if x.layout != CHANNELS_FIRST:
        return None
    window = op.window
    has_two_borders = x.clamped and is_padded(window.filled_pads)
    if max(window.strides) > 1 or has_two_borders:
        raise UnsupportedError("FFmpeg's convolution has stride 1, and one kind of border")
    weights = _ungrouped(np.asarray(node.inputs[1].data), op.groups)
    bias = node.inputs[2].data if len(node.inputs) > 2 else None
    dilation = math.gcd(*window.dilations)
    square, border = _squared(weights, window, x.clamped, dilation)
    operand = net.convolve(x.operand, square, bias, dilation, border)
    return Stored(operand, CHANNELS_FIRST)


def _ungrouped(weights: Array, groups: int) -> Array:
    """Channels-last weights, with zeros between the channels of different groups."""
    outputs, depth, *kernel = weights.shape
    per_group = outputs // groups
    moved = weights.transpose(channels_last(4))
    whole = np.zeros((outputs, *kernel, depth * groups), FLOAT32)
    for group in range(groups):
        made = slice(group * per_group, (group + 1) * per_group)
        read = slice(group * depth, (group + 1) * depth)
        whole[made, :, :, read] = moved[made]
    return whole


def _squared(weights: Array, window: Window, clamped: Pads | None, dilation: int) -> tuple[Array, Border]:
    """A kernel that is not square, or not centred, is set into the smallest one of zeros that one border fits."""
    pads = clamped or window.filled_pads
    borders = [Border.CLAMP] if clamped else [Border.VALID, Border.SAME]
    outputs, _, _, inputs = weights.shape
    # Wide enough to centre a kernel whose pads are all on one side.
    largest = 2 * max(window.spans) + 1
    for size in range(max(window.kernel), largest + 1):
        for border in borders:
            if taps := _taps_within(window, pads, size, dilation, border):
                square = np.zeros((outputs, size, size, inputs), FLOAT32)
                square[:, *taps] = weights
                return square, border
    raise UnsupportedError(f"FFmpeg has no border that gives the pads {list(pads)} to this kernel")


def _taps_within(window: Window, pads: Pads, size: int, dilation: int, border: Border) -> list[slice] | None:
    """Where the taps lie in a square kernel with FFmpeg's pads, if that gives the same outputs."""
    own_before, own_after = schema.conv_pads(border, size, dilation)
    own_span = (size - 1) * dilation + 1
    taps = []
    for axis, (before, after) in enumerate(pads):
        span = window.spans[axis]
        lead = own_before - before
        trail = own_after - after
        if min(lead, trail) < 0 or lead % dilation or lead + span + trail != own_span:
            return None
        first = lead // dilation
        last = (lead + span - 1) // dilation
        taps.append(slice(first, last + 1, window.dilations[axis] // dilation))
    return taps


@exports
def pool(net: Network, op: ops.Pool, node: Node, x: Stored) -> Stored | None:
    if x.layout != CHANNELS_FIRST:
        return None
    window = op.window
    sizes = node.inputs[0].tensor.sizes[2:]
    has_pads = is_padded(window.filled_pads)
    padding = Padding.SAME if has_pads else Padding.VALID
    counts_pads = op.kind is Pooling.AVERAGE_PADDED and has_pads
    if not _is_square_with(padding, window, sizes) or op.kind is Pooling.MAX or counts_pads:
        raise UnsupportedError("FFmpeg's only pool is a square, Same or Valid average of the real cells")
    border = Border.SAME if has_pads else Border.VALID
    fields = window.strides[0], border, window.kernel[0]
    operand = net.add(Kind.AVERAGE_POOL, [x.operand], *fields)
    return Stored(operand, CHANNELS_FIRST)


def _is_square_with(padding: Padding, window: Window, sizes: tuple[int, ...]) -> bool:
    """Whether a square, undilated window with this padding reads the same cells, at these sizes."""
    own = Window(window.kernel, window.strides, padding=padding)
    if own.filled(sizes).filled_pads != window.filled_pads:
        return False
    if own.output_sizes(sizes, clip=True) != window.output_sizes(sizes, clip=True):
        return False
    is_square = len(set(window.kernel)) == len(set(window.strides)) == 1
    return is_square and not is_dilated(window)
