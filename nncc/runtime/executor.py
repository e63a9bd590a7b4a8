"""Plans for a graph, one for each signature of its inputs, in a bounded cache."""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from nncc import native
from nncc.interpreter import Datum
from nncc.ir.graph import Graph, Value
from nncc.ir.ops import Loop
from nncc.ir.types import TensorType
from nncc.native import StepTime
from nncc.passes.dead_code import needed_nodes
from nncc.runtime.specialize import deciding_inputs, specialize
from nncc.runtime.stages import Interpreted, Repeated, Stage, partition

MOST_PLANS = 64


class PlanCache:
    """What all the executors of one model share. Its dict operations are atomic, so it needs no lock to fork with."""

    def __init__(self, compiler: native.Compiler) -> None:
        self.compiler = compiler
        # Plans hold executors. A weak link back frees a dropped model's weights at once, with no collector.
        self.weak: PlanCache = weakref.proxy(self)
        self._plans: dict[Hashable, Plan] = {}
        self._bodies: dict[Graph, Executor] = {}

    def get(self, key: Hashable) -> Plan | None:
        plan = self._plans.pop(key, None)
        if plan is not None:
            self._plans[key] = plan
        return plan

    def put(self, key: Hashable, plan: Plan) -> None:
        self._plans[key] = plan
        for oldest in list(self._plans)[:-MOST_PLANS]:
            self._plans.pop(oldest, None)

    def body(self, graph: Graph) -> Executor:
        return self._bodies.get(graph) or self._bodies.setdefault(graph, Executor(graph, self))


class Executor:
    """`known` fixes values that the graph reads without having them as inputs."""

    def __init__(self, graph: Graph, cache: PlanCache, known: Mapping[Value, Value] | None = None) -> None:
        self._graph, self._known = graph, known or {}
        self._cache = cache.weak
        self._deciding = deciding_inputs(graph.nodes, graph.inputs)
        self._name = object()

    def run(self, operands: Sequence[Any]) -> list[Any]:
        return self.plan(operands).run(operands)

    def profile(self, operands: Sequence[Any]) -> list[StepTime]:
        return self.plan(operands).profile(operands)

    @property
    def needs_contents(self) -> bool:
        return bool(self._deciding)

    def plan(self, operands: Sequence[Any]) -> Plan:
        shapes = [getattr(operand, "shape", None) for operand in operands]
        key = self._name, *shapes, *[operands[index].tobytes() for index in self._deciding]
        plan = self._cache.get(key)
        if plan is None:
            plan = Plan(self._graph, {**self._known, **self._bind(operands)}, self._cache)
            self._cache.put(key, plan)
        return plan

    def _bind(self, operands: Sequence[Any]) -> dict[Value, Value]:
        bound = {}
        for index, (value, operand) in enumerate(zip(self._graph.inputs, operands, strict=True)):
            if index in self._deciding:
                bound[value] = Value(value.name, TensorType.of(operand, operand.size), data=operand.copy())
            else:
                is_tensor = isinstance(value.type, TensorType)
                bound[value] = Value(value.name, value.tensor.with_shape(operand.shape) if is_tensor else value.type)
        return bound


class Plan:
    """Stages that read and write numbered slots. The last may be an executor for what had to wait for its sizes."""

    def __init__(self, graph: Graph, known: Mapping[Value, Value], cache: PlanCache) -> None:
        specialized = specialize(graph.nodes, known)
        values, deferred = specialized.values, needed_nodes(specialized.deferred, graph.outputs)
        waiting = {value for node in deferred for value in node.outputs}
        read = dict.fromkeys(value for node in deferred for value in node.inputs if value in values)
        passed = [value for value in read if values[value].data is None and value not in waiting]
        outputs = [value if value in waiting else values.get(value, value) for value in graph.outputs]
        wanted = [*outputs, *(values[value] for value in passed)]

        self._slots = {values[value]: index for index, value in enumerate(graph.inputs)}
        self._stages: list[tuple[Stage, list[int], list[int]]] = []
        fresh: set[Value] = set()
        for part, is_native in partition(needed_nodes(specialized.ready, wanted), wanted):
            self._add(_stage(part, is_native, cache), part.inputs, part.outputs)
            fresh.update(part.outputs if is_native else ())
        if deferred:
            rest = Graph(tuple(passed), tuple(deferred), tuple(dict.fromkeys(v for v in outputs if v in waiting)))
            constants = {value: values[value] for value in read if values[value].data is not None}
            self._add(Executor(rest, cache, constants), [values[value] for value in passed], rest.outputs)
            fresh.update(rest.outputs)
        self._results = []
        for value in outputs:
            self._results.append((self._slot(value), value in fresh))
            fresh.discard(value)
        self._initial: Sequence[Datum] = [value.data for value in self._slots][len(graph.inputs) :]

    def run(self, operands: Sequence[Any], steps: list[StepTime] | None = None) -> list[Any]:
        """The results are the caller's own arrays."""
        slots = [*operands, *self._initial]
        for stage, reads, writes in self._stages:
            given = [slots[index] for index in reads]
            if steps is not None:
                steps += stage.profile(given)
            for index, result in zip(writes, stage.run(given), strict=True):
                slots[index] = result
        return [slots[index] if is_fresh else copied(slots[index]) for index, is_fresh in self._results]

    def profile(self, operands: Sequence[Any]) -> list[StepTime]:
        steps: list[StepTime] = []
        self.run(operands, steps)
        return steps

    def _add(self, stage: Stage, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
        self._stages.append((stage, list(map(self._slot, inputs)), list(map(self._slot, outputs))))

    def _slot(self, value: Value) -> int:
        return self._slots.setdefault(value, len(self._slots))


def _stage(graph: Graph, is_native: bool, cache: PlanCache) -> Stage:
    if is_native:
        return cache.compiler.compile(graph)
    op = graph.nodes[0].op
    return Repeated(graph, cache.body(op.body).run) if isinstance(op, Loop) else Interpreted(graph)


def copied(result: Datum) -> Datum:
    if result is None:
        return None
    return [np.array(item, order="C") for item in result] if isinstance(result, list) else np.array(result, order="C")
