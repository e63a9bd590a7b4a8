"""Finds the caches among what a stream carries: an output that is its input with more cells."""

from collections.abc import Iterator, Sequence

from nncc.execution.image import Carry, Growth
from nncc.ir import ops
from nncc.ir.graph import Node, Value
from nncc.native.tracing.draft import shape_of
from nncc.native.tracing.primitives import Appended


def growths(inputs: Sequence[Value], results: Sequence[Value], carried: Sequence[Carry]) -> Iterator[Growth]:
    """A Concat that makes one becomes `Appended`, whose kernel leaves a past alone that is in its place."""
    for input, output in carried:
        past, node = inputs[input], results[output].producer
        if node is None or past in results or results.count(results[output]) > 1:
            continue
        match node:
            case Node(op=ops.Concat(axis), inputs=[first, _]) | Node(op=Appended(axis), inputs=[first, *_]):
                axis %= len(shape_of(first))
                if first is past and not isinstance(shape_of(past)[axis], int):
                    node.op = Appended(axis)
                    yield Growth(input, output, axis)
