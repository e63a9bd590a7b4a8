"""Any function of one 8-bit value is a table of 256 entries."""

import numpy as np

from nncc.interpreter import evaluate
from nncc.ir import ops
from nncc.ir.graph import Node, Value
from nncc.ir.ops import Binary, Unary
from nncc.ir.types import INT32, UINT8, Array, is_byte, kind_of
from nncc.passes.driver import Rewriter, rewrite

ENTRIES = 256
_MOST_NODES = 40
_CHEAPER_THAN_A_TABLE = (Unary.RELU, Binary.MAX, Binary.MIN)


@rewrite
def tabulate(b: Rewriter, op: ops.Quantize | ops.Quantized, node: Node) -> Value | None:
    found = _chain(node) if is_byte(node.output.dtype) else None
    if found is None or not any(map(_is_costly, found[1])):
        return None
    x, nodes = found
    # A negative index counts from the end, so an integer's entry is at its bits.
    results: dict[Value, Array | None] = {x: np.arange(ENTRIES, dtype=UINT8).view(x.dtype)}

    def result_of(value: Value) -> Array | None:
        if value not in results and value.data is None and value.producer:
            (results[value],) = evaluate(value.producer.op, list(map(result_of, value.producer.inputs)))
        return results.get(value, value.data)

    table = b.constant(np.ravel(np.asarray(result_of(node.output))))
    b.origin = next(filter(_is_costly, nodes)).origin
    return b.apply(ops.Gather(), table, b.cast(x, INT32))


def table_index(node: Node) -> Value | None:
    """The 8-bit value whose entry a node looks up."""
    match node:
        case Node(op=ops.Gather(), inputs=[table, Value(producer=Node(op=ops.Cast(to), inputs=[x]))]):
            is_table = table.data is not None and table.shape == (ENTRIES,) and is_byte(table.dtype)
            return x if is_table and is_byte(x.dtype) and to == INT32 else None
    return None


def _chain(last: Node) -> tuple[Value, list[Node]] | None:
    """The one 8-bit value that a node's result depends on, element by element, and the nodes between."""
    nodes = [last]
    sources = set()
    for node in nodes:
        index = table_index(node)
        if len(nodes) > _MOST_NODES or not (index or _is_elementwise(node)):
            return None
        for value in [index] if index else node.inputs:
            producer = value.producer
            if value.data is not None:
                if value.number is None or value.data.ndim > (last.output.tensor.rank or 0):
                    return None
            elif is_byte(value.dtype) and not (producer and table_index(producer)):
                sources.add(value)
            elif producer is None:
                return None
            elif producer not in nodes:
                nodes.append(producer)
    x = sources.pop() if len(sources) == 1 else None
    return (x, nodes) if x and x.tensor.rank == last.output.tensor.rank else None


def _is_elementwise(node: Node) -> bool:
    """Arithmetic on integers is left out, since it could divide by zero for an entry that never occurs."""
    match node.op:
        case ops.Quantize(axis=None) | ops.Dequantize(axis=None) | ops.Quantized(op=Binary()):
            return True
    return isinstance(node.op, ops.Elementwise) and kind_of(node.output.dtype) != "i"


def _is_costly(node: Node) -> bool:
    return not isinstance(node.op, ops.Quantize | ops.Dequantize) and node.op not in _CHEAPER_THAN_A_TABLE


REWRITES = (tabulate,)
