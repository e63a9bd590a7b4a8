"""Keeps a graph's activations in the 8-bit type that a processor multiplies. The two differ by their top bit."""

from collections.abc import Sequence

from nncc.interpreter import fold
from nncc.ir import ops
from nncc.ir.builder import Builder
from nncc.ir.graph import Graph, Node, Value
from nncc.ir.picking import picked_operands
from nncc.ir.rebuild import keep_moved, rebuild
from nncc.ir.types import INT8, UINT8, DType, lowest_finite
from nncc.passes.dead_code import pruned
from nncc.passes.subgraphs import enters_subgraphs


@enters_subgraphs
def with_bytes_as(graph: Graph, wanted: DType) -> Graph:
    """The graph's ends, and any other reader of the integers themselves, still get them as they were."""
    other = INT8 if wanted == UINT8 else UINT8
    twins: dict[Value, Value] = {}

    def twin(b: Builder, value: Value) -> Value:
        if value not in twins:
            twins[value] = _flipped(b, value, wanted)
        return twins[value]

    def visit(b: Builder, node: Node, operands: tuple[Value, ...]) -> Sequence[Value]:
        places = [place for place in _either_sign(node) if operands[place].dtype == other]
        has_twin = any(operands[place] in twins and operands[place].data is None for place in places)
        gains = isinstance(node.op, ops.Quantizing) and not isinstance(node.op, ops.Dequantize)
        if not places or not (has_twin or gains):
            return keep_moved(b, node, operands)
        with b.layer(node.place):
            result = b.apply(node.op, *(twin(b, value) if i in places else value for i, value in enumerate(operands)))
            if result.dtype != node.output.dtype:
                original = _flipped(b, result, other)
                twins[original], result = result, original
            return [b.named(result, node.output.name)]

    return pruned(rebuild(Builder(fold, graph.names()), graph, visit))


def _either_sign(node: Node) -> Sequence[int]:
    """The operands that may change their sign together. Weights stay as they are stored."""
    places = range(len(node.inputs))
    match op := node.op:
        case ops.Quantized(op=ops.Pool()):
            return ()  # in fixed point, it rounds away from the integer 0
        case ops.Quantized() | ops.Quantize() | ops.Dequantize():
            sources = op.sources(places)[: 1 if isinstance(op, ops.Quantized) and op.is_product else None]
            target = op.target(places)
            read = [place for source in sources for place in (source.tensor, source.zero)]
            return [*read, target.zero] if target else read
        case ops.IntegerProduct():
            return 0, 1
    return picked_operands(node)


def _flipped(b: Builder, x: Value, dtype: DType) -> Value:
    top_bit = lowest_finite(INT8).view(x.dtype)
    return b.cast(b.apply(ops.Binary.XOR, x, top_bit), dtype)
