"""The plans that go into an object. No compiler is there when it runs, so they are made for likely sizes ahead."""

import contextlib
from collections.abc import Iterator, Sequence

from nncc.errors import ShapeError, UnsupportedError, refuse_layers
from nncc.ir.graph import Graph, Origin, Value
from nncc.ir.types import DTYPE_NAMES
from nncc.native.lowering.graph import lower
from nncc.native.lowering.memo import Memo
from nncc.native.numbers import Atom, value_of
from nncc.native.objects.header import C_TYPES
from nncc.native.objects.room import boundless_layers
from nncc.native.plan import Plan, Sizes
from nncc.native.target import Target
from nncc.native.tracing.graph import Shapes, trace
from nncc.native.tracing.primitives import Block, Branch, OnHost, Repeat


def plans_for(graph: Graph, likely: Sequence[Shapes], target: Target, threads: int) -> list[Plan]:
    """Mostly one serves them all, and every other size too."""
    memo = Memo()
    widened: dict[Value, Value] = {}

    def planned(shapes: Shapes) -> Plan:
        traced = trace(graph, shapes, target, widened=widened)
        refuse_layers(_host_steps(traced.block))
        refuse_layers(_foreign_types(traced.inputs, traced.outputs))
        plan = lower(traced, target, threads, memo)
        refuse_layers(boundless_layers(plan))
        return plan

    plans = [planned(likely[0])]
    for shapes in likely[1:]:
        if not any(admits(plan, shapes) for plan in plans):
            # Such sizes then get a status.
            with contextlib.suppress(ShapeError, UnsupportedError):
                plan = planned(shapes)
                if admits(plan, shapes) and _ranks(plan) == _ranks(plans[0]):
                    plans.append(plan)
    return plans


def _ranks(plan: Plan) -> list[int]:
    return [len(value.shape or ()) for value in plan.outputs]


def admits(plan: Plan, shapes: Sequence[Sequence[int]]) -> bool:
    first = plan.steps[0]
    assert isinstance(first, Sizes)
    values: dict[Atom, int] = {variable: shapes[number][axis] for variable, (number, axis) in plan.axes.items()}
    return all(value_of(guard.holds, values) for guard in first.guards)


def _host_steps(block: Block) -> Iterator[tuple[Origin, str]]:
    for node in block.nodes:
        if isinstance(node.op, OnHost):
            dtype = (node.inputs or node.outputs)[0].dtype
            yield node.place, f"there is no native kernel for {node.op.op.mnemonic} on {dtype}"
        inner = [node.op.then, node.op.otherwise] if isinstance(node.op, Branch) else []
        for held in [node.op.body] if isinstance(node.op, Repeat) else filter(None, inner):
            yield from _host_steps(held)


def _foreign_types(inputs: Sequence[Value], outputs: Sequence[Value]) -> Iterator[tuple[Origin, str]]:
    for role, values in (("input", inputs), ("output", outputs)):
        for value in values:
            if value.shape is None:
                yield Origin(value.name, role), "C needs a tensor of a known rank"
            elif DTYPE_NAMES[value.dtype] not in C_TYPES:
                yield Origin(value.name, role), f"C has no {value.dtype}"
