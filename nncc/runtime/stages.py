"""The stages of a plan that are not native."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from nncc.errors import located
from nncc.execution.program import StepTime
from nncc.interpreter import Datum, evaluate, interpret
from nncc.interpreter.control import repeat
from nncc.ir.graph import Graph
from nncc.ir.ops import Loop
from nncc.runtime.executor import Executor, PlanCache


class Interpreted(NamedTuple):
    graph: Graph

    def run(self, operands: Sequence[Datum], plans: PlanCache | None, times: list[StepTime] | None) -> list[Any]:
        if times is not None:
            times += self._times(operands)
        return interpret(self.graph, operands)

    def _times(self, operands: Sequence[Datum]) -> list[StepTime]:
        live = dict(zip(self.graph.inputs, operands, strict=True))
        times = []
        for node in self.graph.nodes:
            began = time.perf_counter()
            with located(node.place):
                results = evaluate(node.op, [live.get(value, value.data) for value in node.inputs])
            live.update(zip(node.outputs, results, strict=True))
            times.append(StepTime(node.place.name, node.op.mnemonic, time.perf_counter() - began, 0, "interpreter"))
        return times


class Repeated(NamedTuple):
    """A graph of one Loop, whose body has plans of its own."""

    graph: Graph
    loop: Loop
    body: Executor

    def run(self, operands: Sequence[Datum], plans: PlanCache, times: list[StepTime] | None) -> list[Any]:
        (node,) = self.graph.nodes
        live = dict(zip(self.graph.inputs, operands, strict=True))
        given = [live.get(value, value.data) for value in node.inputs]
        began = time.perf_counter()
        with located(node.place):
            results = repeat(self.loop, lambda states: self.body.run(states, plans), *given)
        if times is not None:
            times.append(StepTime(node.place.name, "loop", time.perf_counter() - began, 0))
        return [results[node.outputs.index(value)] for value in self.graph.outputs]
