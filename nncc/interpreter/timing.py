"""A graph as something to call, with the time of each node if that is wanted."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from nncc.errors import located
from nncc.execution.image import StepTime
from nncc.interpreter.evaluation import evaluate, interpret
from nncc.interpreter.rules import Datum
from nncc.ir.graph import Graph


class Interpreted(NamedTuple):
    graph: Graph

    def __call__(self, operands: Sequence[Datum], times: list[StepTime] | None) -> list[Any]:
        if times is None:
            return interpret(self.graph, operands)
        live = dict(zip(self.graph.inputs, operands, strict=True))
        for node in self.graph.nodes:
            began = time.perf_counter()
            with located(node.place):
                results = evaluate(node.op, [live.get(value, value.data) for value in node.inputs])
            live.update(zip(node.outputs, results, strict=True))
            times.append(StepTime(node.place.name, node.op.mnemonic, time.perf_counter() - began, 0, "interpreter"))
        return [live.get(value, value.data) for value in self.graph.outputs]
