"""What a graph's integers stand for. Types do not say, but the ops that write and read them do."""

from typing import NamedTuple

import numpy as np

from nncc.ir.graph import Graph, Value
from nncc.ir.ops import Quantizing
from nncc.ir.picking import picked_operands
from nncc.ir.types import FLOAT32, FLOAT64, Array, DType


class Scale(NamedTuple):
    """An integer stands for `step * (integer - zero_point)`."""

    step: float
    zero_point: int

    def real(self, integers: Array) -> Array:
        return np.asarray((integers.astype(FLOAT64) - self.zero_point) * self.step, FLOAT32)

    def integers(self, real: Array, dtype: DType) -> Array:
        bounds = np.iinfo(dtype)
        steps = np.rint(np.nan_to_num(real.astype(FLOAT64)) / self.step)
        return np.asarray(np.clip(steps + self.zero_point, bounds.min, bounds.max), dtype)


def scales_of(graph: Graph) -> dict[Value, Scale]:
    """For the tensors that have one constant scale above 0, also beyond nodes that only move their elements."""
    scales: dict[Value, Scale] = {}
    for node in graph.nodes:
        if isinstance(node.op, Quantizing):
            target = node.op.target(node.inputs)
            written = [target._replace(tensor=node.outputs[0])] if target else []
            for tensor, scale, zero, *_ in (*node.op.sources(node.inputs), *written):
                if scale.number and zero.number is not None:
                    scales.setdefault(tensor, Scale(scale.number, int(zero.number)))
    for node in (*graph.nodes, *reversed(graph.nodes)) if scales else ():
        if picked := picked_operands(node):
            alike = [node.output, *(node.inputs[place] for place in picked)]
            for known in [scales[value] for value in alike if value in scales][:1]:
                scales.update({value: known for value in alike if value not in scales})
    return scales


def scales_of_ends(graph: Graph) -> dict[str, Scale]:
    scales = scales_of(graph)
    return {value.name: scales[value] for value in (*graph.inputs, *graph.outputs) if value in scales}
