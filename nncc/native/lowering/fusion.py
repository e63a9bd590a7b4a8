"""Groups nodes that become one kernel call."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nncc.ir import ops
from nncc.ir.dims import Shape
from nncc.ir.graph import Node, Origin, Value
from nncc.ir.types import FLOAT32
from nncc.native.tracing.primitives import TERMS, Counting, NarrowMatMul, Normalized, Resample, Slide, Winograd

Readers = Mapping[Value, Sequence[Node]]

_TAKE_A_TAIL = (ops.Conv, ops.ConvTranspose, Winograd, Slide, ops.MatMul, NarrowMatMul, Normalized)
_START_A_FORMULA = (ops.Gather, ops.GatherElements, ops.GatherNd, Resample, Counting)
_MOST_FUSED_NODES = 40
"""A kernel holds several copies of its formula, so a formula without a bound would keep LLVM busy without one."""


@dataclass(eq=False)
class Group:
    """A layer with the elementwise nodes after it, a Reduce with those before it, or either part alone."""

    last: Node
    shape: Shape | None
    """Of all the elementwise nodes."""
    layer: Node | None = None
    elementwise: list[Node] = field(default_factory=list)
    residual: Node | None = None
    """The sum that a norm alone reads, and so makes itself."""

    @property
    def output(self) -> Value:
        return self.last.output

    @property
    def place(self) -> Origin:
        return (self.layer or self.last).place


def fuse(nodes: Sequence[Node], readers: Readers, kept: Collection[Value]) -> list[Group]:
    """A node joins the group that holds all its readers. A group runs where its last node was."""
    groups = []
    # A node that has an entry here lets the nodes that it reads join its group.
    open_groups: dict[Node, Group] = {}
    norms: dict[Node, Group] = {}
    for node in reversed(nodes):
        value = node.output
        if _is_residual(node) and value not in kept and len(readers[value]) == 1 and readers[value][0] in norms:
            norms[readers[value][0]].residual = node
            continue
        reading = {open_groups.get(reader) for reader in readers[value]}
        group = reading.pop() if len(reading) == 1 else None
        if group is None or value in kept or not _accepts(group, node):
            walked = node.inputs[0] if isinstance(node.op, ops.Reduce) else value
            group = Group(node, walked.shape)
            groups.append(group)
        if isinstance(node.op, TERMS):
            group.elementwise.insert(0, node)
            open_groups[node] = group
        else:
            group.layer = node
            if isinstance(node.op, ops.Reduce):
                open_groups[node] = group
            elif isinstance(node.op, Normalized):
                norms[node] = group
    return groups[::-1]


def _is_residual(node: Node) -> bool:
    return node.op is ops.Binary.ADD and all(value.shape == node.output.shape for value in node.inputs)


def _accepts(group: Group, node: Node) -> bool:
    if group.shape != node.output.shape:
        return False
    if isinstance(node.op, TERMS):
        return len(group.elementwise) < _MOST_FUSED_NODES
    if group.layer is not None:
        return False
    return isinstance(node.op, _TAKE_A_TAIL + _START_A_FORMULA)


class Chain(NamedTuple):
    """A pointwise convolution of a picture, and the depthwise or narrowly grouped one that is its only reader."""

    pointwise: Group
    depthwise: Group


def chains(groups: Sequence[Group], readers: Readers, kept: Collection[Value]) -> Iterator[Chain]:
    by_layer = {group.layer: group for group in groups}
    for first in filter(_is_pointwise, groups):
        between = first.output
        if len(readers[between]) != 1 or between in kept:
            continue
        (reader,) = readers[between]
        is_weighed = isinstance(reader.op, Slide) and reader.op.operation == "weigh" and between.dtype == FLOAT32
        if is_weighed and reader in by_layer and reader.inputs[0] is between:
            yield Chain(first, by_layer[reader])


def _is_pointwise(group: Group) -> bool:
    match group.layer:
        case Node(op=ops.Conv(window, groups=1), inputs=(_, weights, *_)):
            return window.kernel == window.strides == (1, 1) and weights.data is not None
    return False
