"""Rewrites that fold a Pad into the window that reads it."""

import math
from dataclasses import replace

from nncc.ir.graph import Node, Value
from nncc.ir.ops import Conv, Pad, PadMode, Pool, Pooling
from nncc.ir.padding import Padding, Rounding, Window
from nncc.passes.driver import Rewriter, rewrite


@rewrite
def fold_pad_into_conv(b: Rewriter, op: Conv, node: Node) -> Value | None:
    absorbed = _absorb_pad(b, node.inputs[0], op.window, fill=0)
    return absorbed and b.apply(replace(op, window=absorbed[1]), absorbed[0], *node.inputs[1:])


@rewrite
def fold_pad_into_pool(b: Rewriter, op: Pool, node: Node) -> Value | None:
    kind, window = op.kind, op.window
    if kind is Pooling.AVERAGE and (window.padding.is_same or any(map(any, window.pads or ()))):
        return None  # its own padding does not count in the divisor, but the Pad's cells do
    # A maximum skips padding, so only a fill that can never win is the same. Zeros can win.
    absorbed = _absorb_pad(b, node.inputs[0], window, fill=-math.inf if kind is Pooling.MAX else 0)
    if absorbed is None or window.spans != window.kernel:
        return None
    x, window = absorbed
    if any(max(pair) >= size for pair, size in zip(window.filled_pads, window.kernel, strict=True)):
        return None  # a window could then lie wholly in the padding
    return b.apply(Pool(kind if kind is Pooling.MAX else Pooling.AVERAGE_PADDED, window), x)


def _absorb_pad(b: Rewriter, padded: Value, window: Window, fill: float) -> tuple[Value, Window] | None:
    """The Pad's input and the window that pads it as both did."""
    pad = b.only_use(padded)
    if pad is None or pad.op != Pad(PadMode.CONSTANT) or window.pads is None or window.rounding is not Rounding.FLOOR:
        return None
    x, *settings = pad.inputs
    lists = [value.data.ravel().tolist() for value in settings if value.is_constant and value.data is not None]
    if len(lists) < len(settings) or (lists[3] if len(lists) > 3 else [0]) != [fill]:
        return None
    pads = list(window.pads)
    for axis, before, after in zip(*lists[:3], strict=True):
        spatial = axis % (window.rank + 2) - 2
        if min(before, after) < 0 or (spatial < 0 and (before or after)):
            return None
        if spatial >= 0:
            pads[spatial] = (pads[spatial][0] + before, pads[spatial][1] + after)
    b.pinned |= window.padding.is_same and max(window.strides) > 1
    return x, replace(window, padding=Padding.CUSTOM, pads=tuple(pads))


REWRITES = (fold_pad_into_conv, fold_pad_into_pool)
