"""Moves the strides of pointwise convolutions into the layers before them, which then compute only what is read."""

import operator
from collections.abc import Sequence
from dataclasses import replace

from nncc.interpreter import fold
from nncc.ir import ops
from nncc.ir.builder import Builder
from nncc.ir.dims import is_exact
from nncc.ir.graph import Graph, Node, Value
from nncc.ir.padding import Padding, Rounding
from nncc.ir.rebuild import keep, rebuild
from nncc.ir.types import FLOAT32
from nncc.passes.subgraphs import enters_subgraphs

Strides = tuple[int, ...]
Thinned = dict[Value, Strides]
"""The pictures of which only every so many cells are computed."""


@enters_subgraphs
def hoist_strides(graph: Graph) -> Graph:
    thinned = _thinned_pictures(graph)

    def visit(b: Builder, node: Node, operands: tuple[Value, ...]) -> Sequence[Value]:
        if thinned.keys().isdisjoint((*node.inputs, *node.outputs)):
            return keep(b, node, operands)
        b.origin = node.origin
        if isinstance(node.op, ops.Conv):
            result = b.apply(_with_new_strides(node.op, node, thinned), *operands)
        else:
            result = b.apply(node.op, *_thinned_operands(b, node, operands, thinned))
        return [result if node.output in thinned else b.named(result, node.output.name)]

    return rebuild(Builder(fold, graph.names()), graph, visit) if thinned else graph


def _thinned_pictures(graph: Graph) -> Thinned:
    thinned: Thinned = {}
    readers = graph.readers()
    for node in filter(_can_skip_cells, reversed(graph.nodes)):
        wanted = {_strides_read(reader, node.output, thinned) for reader in readers[node.output]}
        strides = wanted.pop() if len(wanted) == 1 else ()
        if max(strides, default=1) > 1 and node.output not in graph.outputs:
            thinned[node.output] = strides
    return thinned


def _can_skip_cells(node: Node) -> bool:
    if not isinstance(node.op, ops.Conv | ops.BatchNorm | ops.Elementwise) or node.output.dtype != FLOAT32:
        return False
    if isinstance(node.op, ops.Conv):
        window = node.op.window
        pads_follow_sizes = window.padding.is_same and min(window.taps, max(window.strides)) > 1
        return window.rounding is Rounding.FLOOR and window.fixed_pads is not None and not pads_follow_sizes
    if node.output.shape is None or not is_exact(*node.output.shape[2:]):
        return False
    return all(_is_picture(value, node) or _is_per_channel(value, node) for value in node.inputs)


def _is_picture(operand: Value, node: Node) -> bool:
    return operand.shape == node.output.shape


def _is_per_channel(operand: Value, node: Node) -> bool:
    spatial_axes = len(node.output.shape or ()) - 2
    is_flat = operand.is_constant and set(operand.tensor.sizes[-spatial_axes:]) <= {1}
    return is_flat or isinstance(node.op, ops.BatchNorm)


def _strides_read(reader: Node, value: Value, thinned: Thinned) -> Strides:
    """Empty, if the reader may need any cell."""
    if not _can_skip_cells(reader):
        return ()
    if not isinstance(reader.op, ops.Conv):
        return thinned.get(reader.output, ()) if _is_picture(value, reader) else ()
    window = reader.op.window
    reads_single_cells = window.taps == 1 and window.is_unpadded and value not in reader.inputs[1:]
    return _total_strides(reader.op, reader, thinned) if reads_single_cells else ()


def _total_strides(op: ops.Conv, node: Node, thinned: Thinned) -> Strides:
    return tuple(map(operator.mul, op.window.strides, thinned.get(node.output, (1,) * op.window.rank)))


def _with_new_strides(op: ops.Conv, node: Node, thinned: Thinned) -> ops.Conv:
    strides = () if node.inputs[0] in thinned else _total_strides(op, node, thinned)
    padding = Padding.VALID if op.window.is_unpadded else Padding.CUSTOM
    return op.with_window(replace(op.window, strides=strides, padding=padding))


def _thinned_operands(b: Builder, node: Node, operands: Sequence[Value], thinned: Thinned) -> list[Value]:
    """A picture that others read whole is sliced."""
    strides = thinned[node.output]
    bounds = range(2, len(strides) + 2), [0] * len(strides), [ops.END] * len(strides), strides
    return [
        b.apply(ops.Slice(), new, *bounds) if _is_picture(old, node) and old not in thinned else new
        for old, new in zip(node.inputs, operands, strict=True)
    ]
