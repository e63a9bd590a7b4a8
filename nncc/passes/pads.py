"""Rewrites that fold a Pad into the window that reads it."""

import math
from dataclasses import replace

from nncc.ir.graph import Node, Value
from nncc.ir.ops import Conv, IntegerProduct, Pad, PadMode, Pool, Pooling, Quantized
from nncc.ir.padding import Padding, Rounding, Window
from nncc.passes.driver import Rewriter, rewrite


@rewrite
def fold_pad_into_conv(b: Rewriter, op: Conv, node: Node) -> Value | None:
    padded, *parameters = node.inputs
    absorbed = _absorb_pad(b, padded, op.window, fill=0)
    if absorbed is None:
        return None
    x, window = absorbed
    _pin_same_pads(b, op.window)
    return b.apply(op.with_window(window), x, *parameters)


@rewrite
def fold_pad_into_integer_conv(b: Rewriter, op: Quantized | IntegerProduct, node: Node) -> Value | None:
    padded, *parameters = node.inputs
    zero = op.sources(node.inputs)[0].zero if isinstance(op, Quantized) else parameters[0]
    if not isinstance(op.op, Conv) or zero.number is None:
        return None
    absorbed = _absorb_pad(b, padded, op.op.window, fill=zero.number)
    if absorbed is None:
        return None
    x, window = absorbed
    _pin_same_pads(b, op.op.window)
    return b.apply(replace(op, op=op.op.with_window(window)), x, *parameters)


@rewrite
def fold_pad_into_pool(b: Rewriter, op: Pool, node: Node) -> Value | None:
    is_maximum = op.kind is Pooling.MAX
    # A maximum skips padding, so only a fill that can never win is the same. Zeros can win.
    fill = -math.inf if is_maximum else 0
    absorbed = _absorb_pad(b, node.inputs[0], op.window, fill)
    if absorbed is None or op.window.spans != op.window.kernel:
        return None
    has_own_pads = op.window.padding.is_same or any(map(any, op.window.filled_pads))
    if op.kind is Pooling.AVERAGE and has_own_pads:
        return None  # its own padding does not count in the divisor, but the Pad's cells do
    x, window = absorbed
    widest = map(max, window.filled_pads)
    if any(pad >= size for pad, size in zip(widest, window.kernel, strict=True)):
        return None  # a window could then lie wholly in the padding
    _pin_same_pads(b, op.window)
    return b.apply(Pool(Pooling.MAX if is_maximum else Pooling.AVERAGE_PADDED, window), x)


def _absorb_pad(b: Rewriter, padded: Value, window: Window, fill: float) -> tuple[Value, Window] | None:
    """The Pad's input and the window that pads it as both did."""
    pad = b.only_use(padded)
    if pad is None or pad.op != Pad(PadMode.CONSTANT) or window.rounding is not Rounding.FLOOR:
        return None
    x, *settings = pad.inputs
    amounts = Pad.amounts(pad)
    own = window.fixed_pads
    if amounts is None or own is None or not all(value.is_constant for value in settings):
        return None
    _, _, _, *fill_value = settings
    held = fill_value[0].number if fill_value else 0
    batch, channels, *spatial = amounts
    if held != fill or any(batch + channels) or min(map(min, spatial)) < 0:
        return None
    pads = tuple(map(_added, own, spatial))
    return x, replace(window, padding=Padding.CUSTOM, pads=pads)


def _added(a: tuple[int, int], b: tuple[int, int]) -> tuple[int, int]:
    return a[0] + b[0], a[1] + b[1]


def _pin_same_pads(b: Rewriter, window: Window) -> None:
    """With a stride, Same pads follow from the size, which their custom form no longer does."""
    b.pinned |= window.padding.is_same and max(window.strides) > 1


REWRITES = (fold_pad_into_conv, fold_pad_into_integer_conv, fold_pad_into_pool)
