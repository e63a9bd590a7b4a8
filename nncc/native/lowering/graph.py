"""Lowers a graph, group by group."""

import functools
from collections.abc import Callable

from nncc.errors import located
from nncc.ir.graph import Graph
from nncc.native.lowering.arena import place_buffers
from nncc.native.lowering.decompose import decompose
from nncc.native.lowering.fusion import chains, fuse
from nncc.native.lowering.groups import GroupLowering, is_direct
from nncc.native.lowering.memo import Memo
from nncc.native.lowering.placement import Placement
from nncc.native.lowering.schedule import Schedule
from nncc.native.plan import Plan, Step
from nncc.native.target import Target


def lower(
    graph: Graph, target: Target, threads: int, memo: Memo, on_step: Callable[[Step], None] | None = None
) -> Plan:
    schedule = Schedule(target, threads, memo)
    nodes = decompose(graph, functools.partial(is_direct, schedule))
    readers = Graph((), tuple(nodes), ()).readers()
    groups = fuse(nodes, readers, graph.outputs)
    lowering = GroupLowering(schedule, Placement(graph, readers))

    # Both layers of a chain that runs in bands are lowered when the second one's turn comes.
    banded = filter(lowering.band_height, chains(groups, readers, graph.outputs))
    chain_ending_in = {chain.depthwise.group: chain for chain in banded}
    postponed = {chain.pointwise.group for chain in chain_ending_in.values()}

    for group in groups:
        if group in postponed:
            continue
        first_step = len(schedule.steps)
        with located(group.place):
            lowering.add(group, chain_ending_in.get(group))
        if on_step:
            for step in schedule.steps[first_step:]:
                on_step(step)
    arena_bytes = place_buffers(schedule.steps)
    return Plan(graph.inputs, graph.outputs, schedule.steps, arena_bytes, schedule.scratch_bytes, threads, target.lanes)
