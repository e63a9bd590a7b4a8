"""Translates a graph of fixed sizes into FFmpeg's layers, and lists the nodes that have none."""

from collections import Counter
from collections.abc import Sequence

from nncc.errors import UnsupportedError
from nncc.exporters.ffmpeg import elementwise, layers
from nncc.exporters.ffmpeg.network import CHANNELS_FIRST, CHANNELS_LAST, INPUT, Network, Stored
from nncc.exporters.ffmpeg.rearranging import rearrange
from nncc.exporters.ffmpeg.rewrites import rewrites
from nncc.exporters.preparation import has_constant_settings
from nncc.ir import ops
from nncc.ir.builder import Builder
from nncc.ir.graph import Graph, Node, Origin, Value
from nncc.ir.ops import Binary, Unary
from nncc.ir.types import FLOAT32


class Translation:
    def __init__(self, graph: Graph, layout: Sequence[int]) -> None:
        self.layout = tuple(layout)
        """The layout in which the input is taken to be."""
        self.changes_layout = self.layout != CHANNELS_LAST
        self.problems: list[tuple[Origin, str]] = []
        self.outputs: dict[int, str] = {}
        self.net = Network()
        self.net.stored[graph.inputs[0]] = Stored(INPUT, self.layout)
        self._uses = Counter(value for node in graph.nodes for value in node.inputs)
        self._uses.update(graph.outputs)
        for node in graph.nodes:
            try:
                self._translate(node)
            except UnsupportedError as error:
                self._refuse(node, str(error))
        if not self.problems:
            for value in graph.outputs:
                self._finish(value)

    def _translate(self, node: Node) -> None:
        if len(node.outputs) != 1 or node.output.dtype != FLOAT32 or not node.inputs:
            raise UnsupportedError("FFmpeg has no such layer, and only float32 tensors")
        if isinstance(node.op, ops.Reshaping | ops.Transpose):
            y = rearrange(self.net, node.op, node)
        else:
            y = self._compute(node)
        if y is not None:
            self.net.stored[node.output] = y
        if self._uses[node.output] > 1:
            self.net.share(node.output)

    def _compute(self, node: Node) -> Stored:
        computed = (value for value in node.inputs if value.data is None)
        source = next(computed, node.inputs[0])
        x = self.net.stored.get(source)
        takes_edge_pad = isinstance(node.op, ops.Conv)
        if x is None or source.tensor.rank != 4 or (x.clamped and not takes_edge_pad):
            raise UnsupportedError("FFmpeg has no layer that gives its input in this form")
        if not isinstance(node.op, Unary | Binary):
            return self._layer(node, x)
        if node.output.shape != source.shape:
            raise UnsupportedError("FFmpeg does not broadcast")
        return self._elementwise(node, x)

    def _layer(self, node: Node, x: Stored) -> Stored:
        rule = layers.exports.find(node.op)
        y = None
        if rule and has_constant_settings(node):
            y = rule(self.net, node.op, node, x)
        if y is None:
            raise UnsupportedError("FFmpeg has no such layer")
        return y

    def _elementwise(self, node: Node, x: Stored) -> Stored:
        if elementwise.fold_activation(self.net, node, x):
            return x
        rule = elementwise.exports.find(node.op)
        operand = rule(self.net, node.op, node, x) if rule else None
        if operand is None:
            return self._rewritten(node)
        return Stored(operand, x.layout)

    def _rewritten(self, node: Node) -> Stored:
        b = Builder()
        rewrite = rewrites.find(node.op)
        result = rewrite(b, node.op, node) if rewrite else None
        if result is None:
            raise UnsupportedError(f"FFmpeg has no layer that computes {node.op.mnemonic} as this one does")
        for step in b.nodes:
            self._translate(step)
        return self.net.stored[result]

    def _refuse(self, node: Node, reason: str) -> None:
        self.problems.append((node.place, reason))
        # With stand-ins for its results, the nodes after it can still be judged.
        for value in node.outputs:
            layout = CHANNELS_FIRST if value.tensor.rank == 4 else ()
            self.net.stored[value] = Stored(INPUT, layout)

    def _finish(self, output: Value) -> None:
        y = self.net.stored.get(output)
        if y is None or y.clamped or y.layout not in (CHANNELS_LAST, CHANNELS_FIRST):
            reason = "it is not a picture that FFmpeg's layers can give"
            self.problems.append((Origin(output.name, "output"), reason))
            return
        operand = y.operand
        if operand == INPUT or operand in self.outputs:
            # An operand has one name and one role, so this output needs a copy.
            operand = self.net.binary(Binary.MUL, operand, 1.0)
        self.outputs[operand] = output.name
        self.changes_layout |= y.layout != CHANNELS_LAST
