"""Groups nodes that become one kernel call."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nncc.ir import ops
from nncc.ir.graph import Node, Origin, Value
from nncc.native.lowering.support import ELEMENTWISE

Readers = Mapping[Value, Sequence[Node]]

_TAKE_A_TAIL = (ops.Conv, ops.ConvTranspose, ops.Pool, ops.MatMul, ops.Gather, ops.GatherElements, ops.Resize)
_MOST_FUSED_NODES = 32
"""A kernel holds several copies of its formula, so a formula without a bound would keep LLVM busy without one."""


@dataclass(eq=False)
class Group:
    """A layer with the elementwise nodes after it, a Reduce with those before it, or either part alone."""

    last: Node
    shape: tuple[int, ...]
    """Of all the elementwise nodes."""
    layer: Node | None = None
    elementwise: list[Node] = field(default_factory=list)

    @property
    def output(self) -> Value:
        return self.last.output

    @property
    def place(self) -> Origin:
        return (self.layer or self.last).place


def fuse(nodes: Sequence[Node], readers: Readers, outputs: Sequence[Value]) -> list[Group]:
    """A node joins the group that holds all its readers. A group runs where its last node was."""
    groups = []
    kept = set(outputs)
    # A node that has an entry here lets the nodes that it reads join its group.
    open_groups: dict[Node, Group] = {}
    for node in reversed(nodes):
        value = node.output
        reading = {open_groups.get(reader) for reader in readers[value]}
        group = reading.pop() if len(reading) == 1 else None
        if group is None or value in kept or not _accepts(group, node):
            walked = node.inputs[0] if isinstance(node.op, ops.Reduce) else value
            group = Group(node, walked.tensor.sizes)
            groups.append(group)
        if isinstance(node.op, ELEMENTWISE):
            group.elementwise.insert(0, node)
            open_groups[node] = group
        else:
            group.layer = node
            if isinstance(node.op, ops.Reduce):
                open_groups[node] = group
    return groups[::-1]


def _accepts(group: Group, node: Node) -> bool:
    if group.shape != node.output.tensor.sizes:
        return False
    if isinstance(node.op, ELEMENTWISE):
        return len(group.elementwise) < _MOST_FUSED_NODES
    if group.layer is not None or not isinstance(node.op, _TAKE_A_TAIL):
        return False
    # The kernels that take a tail store floats.
    return group.output.dtype == node.output.dtype


class ConvGroup(NamedTuple):
    """A group whose layer is a 2-D convolution with constant weights."""

    group: Group
    node: Node
    op: ops.Conv

    @property
    def is_pointwise(self) -> bool:
        window = self.op.window
        return self.op.groups == window.taps == max(window.strides) == 1

    @property
    def is_depthwise(self) -> bool:
        groups = self.op.groups
        weights = self.node.inputs[1]
        return groups > 1 and weights.tensor.sizes[:2] == (groups, 1)


class Chain(NamedTuple):
    """A pointwise convolution of a picture, and the depthwise one that is its only reader."""

    pointwise: ConvGroup
    depthwise: ConvGroup


def chains(groups: Sequence[Group], readers: Readers, outputs: Sequence[Value]) -> Iterator[Chain]:
    convolutions = {conv.node: conv for conv in _conv_groups(groups)}
    for first in convolutions.values():
        between = first.group.output
        if len(readers[between]) != 1 or between in outputs:
            continue
        second = convolutions.get(readers[between][0])
        if second is None or second.node.inputs[0] is not between:
            continue
        if second.is_depthwise and first.is_pointwise:
            yield Chain(first, second)


def _conv_groups(groups: Sequence[Group]) -> Iterator[ConvGroup]:
    for group in groups:
        node = group.layer
        if node is None or not isinstance(node.op, ops.Conv):
            continue
        if node.op.window.rank == 2 and node.inputs[1].data is not None:
            yield ConvGroup(group, node, node.op)
