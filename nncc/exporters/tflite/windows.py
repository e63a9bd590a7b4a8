"""Pools, resizing and local response normalisation, on channels-last pictures."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nncc.exporters.geometry import exact_pads, is_dilated, is_padded
from nncc.exporters.tflite.movement import padded
from nncc.exporters.tflite.network import Held, Network, permuted
from nncc.exporters.tflite.rules import exports, require
from nncc.interpreter import evaluate
from nncc.ir import ops
from nncc.ir.graph import Node
from nncc.ir.layouts import channels_last
from nncc.ir.ops import Coordinates, Interpolation, Pooling
from nncc.ir.padding import Padding, Rounding, Window
from nncc.ir.resampling import resize_taps
from nncc.ir.types import FLOAT32, Array, lowest_finite

SAME, VALID = 0, 1
_PICTURE = channels_last(4)
_RESIZINGS = {
    Coordinates.ASYMMETRIC: {},
    Coordinates.HALF_PIXEL: {"half_pixel_centers": True},
    Coordinates.ALIGN_CORNERS: {"align_corners": True},
}
_EXACT_FACTORS = (1, 2, 4, 8, 16, 32)
"""With others, the nearest cell can hang on the last bit of TFLite's quotient."""


def strides_of(window: Window) -> dict[str, int]:
    return {f"stride_{axis}": stride for axis, stride in zip("dhw"[-window.rank :], window.strides, strict=True)}


def is_same(window: Window, sizes: Sequence[int], counts: Sequence[int]) -> bool:
    """Whether it pads, and just as SAME does."""
    same = replace(window, padding=Padding.SAME, rounding=Rounding.FLOOR).filled(tuple(sizes))
    pads = exact_pads(window, sizes, counts)
    return is_padded(pads) and pads == same.filled_pads and tuple(counts) == same.output_sizes(tuple(sizes))


@exports
def pool(net: Network, op: ops.Pool, node: Node) -> Held:
    """SAME leaves its pads out of the maximum and of the divisor. Any others become cells."""
    (x,) = node.inputs
    window = op.window
    require(window.rank == 2 and not is_dilated(window), "pool with such a window")
    sizes, counts = x.tensor.sizes[2:], node.output.tensor.sizes[2:]
    shape = permuted(node.output.tensor.sizes, _PICTURE)
    options = {"filter_height": window.kernel[0], "filter_width": window.kernel[1], **strides_of(window)}
    kind = "MAX_POOL_2D" if op.kind is Pooling.MAX else "AVERAGE_POOL_2D"
    source = net.moved(x, _PICTURE)
    keeps_scale = op.kind is Pooling.MAX or source.scale == net.wanted_scale(node.output)
    counts_pads = op.kind is Pooling.AVERAGE_PADDED and is_padded(window.filled_pads)
    if is_same(window, sizes, counts) and not counts_pads:
        source = source if keeps_scale else net.plain(x, _PICTURE)
        return Held(net.add(kind, [source], shape, padding=SAME, **options), _PICTURE)
    pads = exact_pads(window, sizes, counts)
    factors = None if op.kind is Pooling.MAX else _corrections(op, sizes, pads)
    source = source if keeps_scale and factors is None else net.plain(x, _PICTURE)
    lowest = lowest_finite(FLOAT32 if source.scale else x.dtype)  # bytes with a scale are padded by a real number
    source = padded(net, source, [(0, 0), *pads, (0, 0)], lowest if op.kind is Pooling.MAX else None)
    y = net.add(kind, [source], shape, padding=VALID, **options)
    return Held(y if factors is None else net.add("MUL", [y, net.constant(factors)], shape), _PICTURE)


def _corrections(op: ops.Pool, sizes: Sequence[int], pads: Sequence[tuple[int, int]]) -> Array | None:
    """What turns the averages over all cells, pads included, into the op's own."""
    ones = np.ones((1, 1, *sizes), FLOAT32)
    over_all = ops.Pool(Pooling.AVERAGE, Window(op.window.kernel, op.window.strides))
    ((wanted,),), ((given,),) = evaluate(op, [ones])[0], evaluate(over_all, [np.pad(ones, [(0, 0), (0, 0), *pads])])[0]
    factors = np.divide(wanted, given, out=np.ones_like(given), where=given > 0)
    return None if np.allclose(factors, 1) else factors[..., None]


@exports
def lrn(net: Network, op: ops.Lrn, node: Node) -> Held:
    x = net.plain(node.inputs[0], _PICTURE)
    options = {"radius": op.size // 2, "bias": op.bias, "alpha": op.alpha / op.size, "beta": op.beta}
    return Held(net.add("LOCAL_RESPONSE_NORMALIZATION", [x], x.shape, **options), _PICTURE)


def resizing_options(op: ops.Resize, node: Node) -> dict[str, bool] | None:
    """Those with which TFLite's operator mixes the same cells, if there are any."""
    x, target, *region = node.inputs
    old, new = x.tensor.sizes, node.output.tensor.sizes
    changed = [axis for axis in range(len(old)) if old[axis] != new[axis]]
    if len(old) != 4 or not 0 < len(changed) <= 2 or region or target.data is None or x.dtype != FLOAT32:
        return None
    own = resize_taps(op, old, target.data)
    if sorted(taps.axis for taps in own) != changed or op.interpolation is Interpolation.CUBIC:
        return None
    if op.interpolation is Interpolation.NEAREST:
        are_repeats = (
            new[taps.axis] / old[taps.axis] in _EXACT_FACTORS
            and np.array_equal(taps.cells.ravel(), np.arange(old[taps.axis]).repeat(new[taps.axis] // old[taps.axis]))
            for taps in own
        )
        return {} if all(are_repeats) else None
    axes = tuple(taps.axis for taps in own)
    for coordinates, options in _RESIZINGS.items():
        theirs = resize_taps(ops.Resize(axes, Interpolation.LINEAR, coordinates), old, np.array(permuted(new, axes)))
        pairs = zip(own, theirs, strict=True)
        if all(np.array_equal(a.cells, b.cells) and np.allclose(a.weights, b.weights, atol=1e-7) for a, b in pairs):
            return options
    return None


@exports
def resize(net: Network, op: ops.Resize, node: Node) -> Held:
    x = node.inputs[0]
    options = resizing_options(op, node)
    require(options is not None, "resizing to computed sizes, or such interpolation of integers")
    old, new = x.tensor.sizes, node.output.tensor.sizes
    perm = net.perm_of(x)
    if any(old[axis] != new[axis] for axis in (perm[0], perm[3])):
        still = sorted(range(4), key=lambda axis: old[axis] != new[axis])
        perm = (still[0], *still[2:], still[1])
    source = net.moved(x, perm)
    is_nearest = op.interpolation is Interpolation.NEAREST
    if not is_nearest and source.scale != net.wanted_scale(node.output):
        source = net.plain(x, perm)
    shape = permuted(new, perm)
    kind = "RESIZE_NEAREST_NEIGHBOR" if is_nearest else "RESIZE_BILINEAR"
    return Held(net.add(kind, [source, net.integers(shape[1:3])], shape, **options or {}), perm)
