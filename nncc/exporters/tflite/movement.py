"""Operators that rearrange or pick elements. Bytes stay bytes, and the axes stay in their order where they can."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from nncc.exporters.preparation import has_constant_settings
from nncc.exporters.tflite.network import Held, Network, Perm, identity, permuted, with_sign
from nncc.exporters.tflite.rules import constant_integers, exports, require
from nncc.exporters.tflite.tables import Tensor
from nncc.ir import ops
from nncc.ir.graph import Node, Value
from nncc.ir.layouts import inverse
from nncc.ir.ops import PadMode
from nncc.ir.picking import PAD_FILL
from nncc.ir.types import INT8, INT32, INT64, Array, kind_of, normalize_axis

_MOST_AXES = 5
_MIRROR_MODES = {PadMode.REFLECT: 0, PadMode.SYMMETRIC: 1}


@exports
def transpose(net: Network, op: ops.Transpose, node: Node) -> Held:
    tensor, perm = net.held[node.inputs[0]]
    places = inverse(op.perm)
    return Held(tensor, tuple(places[axis] for axis in perm))


@exports
def reshape(net: Network, op: ops.Reshaping, node: Node) -> Held:
    """Axes that are merged or split form a group. Only those within one group have to be in their own order."""
    x = node.inputs[0]
    old, new = x.tensor.sizes, node.output.tensor.sizes
    perm = net.perm_of(x)
    if old == new:
        return net.held[x]
    groups = sorted(_groups(old, new), key=lambda group: min(map(perm.index, group[0])))
    before, after = ([axis for group in groups for axis in group[side]] for side in range(2))
    source = net.moved(x, perm if before == [axis for axis in perm if old[axis] != 1] else _with_ones(before, old))
    result_perm = _with_ones(after, new)
    return Held(net.reshaped(source, permuted(new, result_perm)), result_perm)


def _groups(old: Sequence[int], new: Sequence[int]) -> Iterator[tuple[list[int], list[int]]]:
    sources, targets = ([axis for axis, size in enumerate(shape) if size != 1] for shape in (old, new))
    while sources:
        before, after = [sources.pop(0)], [targets.pop(0)]
        while gap := math.prod(permuted(old, tuple(before))) - math.prod(permuted(new, tuple(after))):
            (after if gap > 0 else before).append((targets if gap > 0 else sources).pop(0))
        yield before, after


def _with_ones(order: list[int], shape: Sequence[int]) -> Perm:
    """The axes of size 1 keep their places."""
    others = iter(order)
    return tuple(axis if size == 1 else next(others) for axis, size in enumerate(shape))


@exports
def concat(net: Network, op: ops.Concat, node: Node) -> Held:
    parts = [value for value in node.inputs if 0 not in value.tensor.sizes]
    perm = net.perm_of(*parts)
    operands = [net.moved(value, perm) for value in parts]
    scales = {operand.scale for operand in operands}
    scale = net.wanted_scale(node.output) or (scales.pop() if len(scales) == 1 else None)
    if scale and kind_of(node.output.dtype) == "f" and any(map(net.is_scaled, parts)):
        dtype = next((operand.dtype for operand in operands if operand.scale), INT8)
        operands = [net.rescaled(operand, dtype, scale) for operand in operands]
    else:
        operands = [net.plain(value, perm) for value in parts]
    shape = permuted(node.output.tensor.sizes, perm)
    return Held(net.add("CONCATENATION", operands, shape, axis=perm.index(normalize_axis(op.axis, len(perm)))), perm)


@exports
def strided_slice(net: Network, op: ops.Slice, node: Node) -> Held:
    x = node.inputs[0]
    require(has_constant_settings(node), "operator for it with computed bounds")
    cells = op.spans(node)
    perm = net.perm_of(x)
    return Held(sliced(net, net.moved(x, perm), [cells[axis] for axis in perm]), perm)


def sliced(net: Network, x: Tensor, cells: Sequence[range]) -> Tensor:
    are_whole = [chosen == range(size) for chosen, size in zip(cells, x.shape, strict=True)]
    if all(are_whole):
        return x
    require(len(cells) <= _MOST_AXES, f"slice of more than {_MOST_AXES} axes")
    shape = list(map(len, cells))
    starts = net.integers([chosen.start for chosen in cells])
    if all(chosen.step == 1 for chosen in cells):
        lengths = [-1 if is_whole else length for length, is_whole in zip(shape, are_whole, strict=True)]
        return net.add("SLICE", [x, starts, net.integers(lengths)], shape)
    # Only an end that is left out reaches the first cell backwards. It also serves any batch.
    ends = [chosen[-1] + np.sign(chosen.step) for chosen in cells]
    open_axes = [axis for axis, end in enumerate(ends) if end < 0 or are_whole[axis]]
    ends = [0 if axis in open_axes else end for axis, end in enumerate(ends)]
    steps = [int(np.clip(chosen.step, -size, size)) for chosen, size in zip(cells, x.shape, strict=True)]
    operands = [x, starts, net.integers(ends), net.integers(steps)]
    return net.add("STRIDED_SLICE", operands, shape, end_mask=sum(1 << axis for axis in open_axes))


@exports
def pad(net: Network, op: ops.Pad, node: Node) -> Held:
    x, *_ = node.inputs
    amounts = op.amounts(node)
    fills = [value.data for value in node.inputs[PAD_FILL:]]
    require(amounts is not None and not any(fill is None for fill in fills), "pad with computed amounts or values")
    assert amounts is not None
    perm = net.perm_of(x)
    pads = [amounts[axis] for axis in perm]
    if op.mode is not PadMode.CONSTANT:
        source = net.moved(x, perm)
        operands = [source, net.integers(pads)]
        return Held(net.add("MIRROR_PAD", operands, _padded_shape(source, pads), mode=_MIRROR_MODES[op.mode]), perm)
    fill = next((fill for fill in fills if fill is not None and fill.any()), None)
    source = net.moved(x, perm) if fill is None and kind_of(x.dtype) == "f" else net.plain(x, perm)
    return Held(padded(net, source, pads, fill), perm)


def padded(net: Network, x: Tensor, pads: Sequence[tuple[int, int]], fill: Array | None = None) -> Tensor:
    """`fill` is a real number, which bytes hold as nearly as they can."""
    if not np.any(pads):
        return x
    require(len(pads) <= _MOST_AXES, f"pad of more than {_MOST_AXES} axes")
    operands = [x, net.integers(pads)]
    if fill is not None:
        stored = with_sign(x.scale.integers(fill, INT8), x.dtype) if x.scale else fill
        operands.append(net.constant(stored.reshape(()), x.scale))
    return net.add("PAD" if fill is None else "PADV2", operands, _padded_shape(x, pads))


def _padded_shape(x: Tensor, pads: Sequence[tuple[int, int]]) -> list[int]:
    return [size + sum(pair) for size, pair in zip(x.shape, pads, strict=True)]


@exports
def broadcast(net: Network, op: ops.Broadcast, node: Node) -> Held:
    x = node.inputs[0]
    perm = net.perm_of(x, node.output)
    shape = permuted(node.output.tensor.sizes, perm)
    return Held(net.add("BROADCAST_TO", [net.moved(x, perm), net.integers(shape)], shape), perm)


@exports
def tile(net: Network, op: ops.Tile, node: Node) -> Held:
    x, repeats = node.inputs
    perm = net.perm_of(x)
    counts = permuted(constant_integers(repeats, "repeats"), perm)
    return Held(
        net.add("TILE", [net.plain(x, perm), net.integers(counts)], permuted(node.output.tensor.sizes, perm)), perm
    )


@exports
def gather(net: Network, op: ops.Gather, node: Node) -> Held:
    x, indices = node.inputs
    perm = net.perm_of(x)
    axis = normalize_axis(op.axis, len(perm))
    added = len(indices.tensor.sizes)
    result_perm: list[int] = []
    for other in perm:
        result_perm += range(axis, axis + added) if other == axis else [other + (added - 1) * (other > axis)]
    operands = [net.moved(x, perm), _from_zero(net, indices, [x.tensor.sizes[axis]])]
    shape = permuted(node.output.tensor.sizes, tuple(result_perm))
    return Held(net.add("GATHER", operands, shape, axis=perm.index(axis)), tuple(result_perm))


@exports
def gather_nd(net: Network, op: ops.GatherNd, node: Node) -> Held:
    x, indices = node.inputs
    require(not op.batch_axes, "GATHER_ND with batch axes")
    operands = [net.moved(x, identity(x)), _from_zero(net, indices, x.tensor.sizes[: indices.tensor.sizes[-1]])]
    return Held(net.add("GATHER_ND", operands, node.output.tensor.sizes), identity(node.output))


def _from_zero(net: Network, indices: Value, sizes: Sequence[int]) -> Tensor:
    """TFLite does not count from the end. An index that is out of range stays so."""
    lengths = np.array(sizes).squeeze()
    if indices.data is not None:
        return net.integers(np.where(indices.data < 0, indices.data + lengths, indices.data))
    given = net.plain(indices, identity(indices))
    if given.dtype not in (INT32, INT64):
        given = net.add("CAST", [given], given.shape, net.of_type(INT64))
    is_negative = net.add(
        "LESS", [given, net.constant(np.zeros((), given.dtype))], given.shape, net.of_type(np.dtype(bool))
    )
    from_end = net.add("ADD", [given, net.constant(lengths.astype(given.dtype))], given.shape)
    return net.add("SELECT_V2", [is_negative, from_end, given], given.shape, given)
