"""The arithmetic and the memory that layers need, as formulas or as numbers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nncc.analysis.layers import Layer, bare
from nncc.ir import ops
from nncc.ir.dims import UNKNOWN, Dim, chosen, most, product
from nncc.ir.graph import Graph, Node, Value


@dataclass(frozen=True)
class Costs:
    """A sequence, and a tensor of unknown rank, count as nothing."""

    measure: Callable[[Dim], Dim]
    """Gives each size as it is to be counted: as it is, or as a number."""

    def elements(self, value: Value, axes: slice = slice(None)) -> Dim:
        if value.shape is None:
            return 0
        return product(map(self.measure, value.shape[axes]))

    def bytes(self, values: Sequence[Value]) -> Dim:
        return sum(self.elements(value) * value.dtype.itemsize for value in values)

    def flops(self, nodes: Sequence[Node]) -> Dim:
        """Two for each multiply-add of a product, and one for each element of other arithmetic."""
        return sum(self._flops(bare(node)) for node in nodes)

    def peak_bytes(self, graph: Graph, layers: Sequence[Layer]) -> Dim:
        """The most bytes of inputs and results that are alive at once, when the layers run in order."""
        last_reader = {value: layer for layer in layers for value in (*layer.results, *layer.sources)}
        outputs = set(graph.outputs)
        peak = alive = self.bytes(graph.inputs)
        for layer in layers:
            alive += self.bytes(layer.results)
            peak = most(peak, alive)
            ended = [value for value in (*layer.sources, *layer.results) if last_reader[value] is layer]
            alive -= self.bytes([value for value in ended if value not in outputs])
        return peak

    def _flops(self, node: Node) -> Dim:
        results = self.elements(node.outputs[0]) if node.outputs else 0
        match node.op:
            case ops.Conv():
                return 2 * results * self._filter_size(node)
            case ops.ConvTranspose():
                return 2 * self.elements(node.inputs[0]) * self._filter_size(node)
            case ops.MatMul():
                depth = self.elements(node.inputs[0], slice(-1, None))
                return 2 * results * depth
            case ops.Pool(_, window):
                return window.taps * results
            case ops.Reduce():
                return self.elements(node.inputs[0])
            case ops.Attention():
                queries, keys, *_ = node.inputs
                widths = self.elements(queries, slice(-1, None)) + self.elements(node.output, slice(-1, None))
                scores = self.elements(node.output, slice(-1)) * self.elements(keys, slice(-2, -1))
                return scores * (2 * widths + 4)
            case ops.Recurrent():
                x, weights, recurrent, *_ = node.inputs
                return 2 * self.elements(x, slice(2)) * (self.elements(weights) + self.elements(recurrent))
            case ops.LayerNorm(rms=rms):
                return (len(node.inputs) + (2 if rms else 4)) * results
            case ops.Rotary():
                return 3 * results
            case ops.BatchNorm():
                return 2 * results
            case ops.Softmax():
                return 4 * results
            case ops.Lrn(size):
                return (2 * size + 1) * results
            case ops.Elementwise() if not isinstance(node.op, ops.Cast | ops.Declare):
                return results
            case ops.If(then, otherwise):
                return self._branch_flops(node.inputs[0].tensor.single, then, otherwise)
            case ops.Loop(body):
                limit, condition, *_ = node.inputs
                trips = node.op.trip_count(limit.type, condition.type)
                counted = 1 if trips is UNKNOWN else self.measure(trips)
                return counted * self.flops(body.nodes)
        return 0

    def _filter_size(self, convolution: Node) -> Dim:
        return self.elements(convolution.inputs[1], slice(1, None))

    def _branch_flops(self, flag: Dim, then: Graph, otherwise: Graph) -> Dim:
        both = self.flops(then.nodes), self.flops(otherwise.nodes)
        return most(*both) if flag is UNKNOWN else chosen(self.measure(flag), *both)
