"""Windows and transpositions, restated for formats that can say less than the IR."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from nncc.ir import ops
from nncc.ir.padding import Padding, Pads, Window
from nncc.ir.types import Array

SWAP_MIDDLE_AXES = (0, 2, 1, 3)


def is_padded(pads: Pads) -> bool:
    return any(before or after for before, after in pads)


def is_dilated(window: Window) -> bool:
    """A dilation along an axis with one tap does not count."""
    return window.spans != window.kernel


def flattened(pads: Iterable[tuple[int, int]]) -> list[int]:
    """Before and after, for each axis in turn."""
    return [amount for pair in pads for amount in pair]


def exact_pads(window: Window, sizes: Sequence[int], counts: Sequence[int]) -> Pads:
    """Pads that end where the last of `counts` windows does, so that there is nothing left to round."""
    pads = []
    for axis, reach in enumerate(window.reach(counts)):
        before, _ = window.filled_pads[axis]
        after = reach - sizes[axis] - before
        pads.append((before, max(after, 0)))
    return tuple(pads)


def crops_and_extensions(op: ops.ConvTranspose) -> tuple[Pads, list[int]]:
    """Nets the output padding against the last pads: each axis is then cropped or lengthened there, never both."""
    extras = op.output_padding or (0,) * op.window.rank
    crops = []
    extensions = []
    for (before, after), extra in zip(op.window.filled_pads, extras, strict=True):
        crops.append((before, max(after - extra, 0)))
        extensions.append(max(extra - after, 0))
    return tuple(crops), extensions


def without_dilation(op: ops.ConvTranspose, weights: Array) -> tuple[Array, Window]:
    """For formats whose transposed convolution has neither dilation nor output padding: both become zero taps."""
    window = op.window
    crops, extensions = crops_and_extensions(op)
    kernel = tuple(np.add(window.spans, extensions).tolist())
    geometry = zip(window.spans, window.dilations, strict=True)
    taps = [slice(0, span, dilation) for span, dilation in geometry]
    spread = np.zeros(weights.shape[:2] + kernel, weights.dtype)
    spread[:, :, *taps] = weights
    return spread, Window(kernel, window.strides, padding=Padding.CUSTOM, pads=crops)


def transposition_steps(shape: Sequence[int], perm: Sequence[int]) -> Iterator[list[int]]:
    """For formats with few axes: shapes of four axes, each to be transposed by `SWAP_MIDDLE_AXES`."""
    order = list(range(len(perm)))
    for place, axis in enumerate(perm):
        found = order.index(axis)
        if found == place:
            continue
        sizes = [shape[member] for member in order]
        settled = math.prod(sizes[:place])
        overtaken = math.prod(sizes[place:found])
        rest = math.prod(sizes[found + 1 :])
        yield [settled, overtaken, shape[axis], rest]
        order.insert(place, order.pop(found))
