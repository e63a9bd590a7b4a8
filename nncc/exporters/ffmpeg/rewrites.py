"""Composes the elementwise ops that FFmpeg has no layer for.

A sigmoid or a leaky ReLU is free where a convolution can take it in, and only the translation knows where that is.
So these are not applied to the whole graph beforehand: the translation asks for one when it has found no such place.
"""

from nncc.errors import UnsupportedError
from nncc.exporters.registry import Registry
from nncc.ir.builder import Builder
from nncc.ir.graph import Node, Value
from nncc.ir.ops import Binary, Unary

ONLY_NUMBERS = "FFmpeg has no constants but numbers, and the weights of convolutions"

rewrites = Registry[Value | None]()


@rewrites.only(Unary.NEG)
def negate(b: Builder, op: Unary, node: Node) -> Value:
    return b.mul(node.inputs[0], -1)


@rewrites.only(Unary.SIGMOID)
def sigmoid(b: Builder, op: Unary, node: Node) -> Value:
    negated = b.mul(node.inputs[0], -1)
    falling = b.apply(Unary.EXP, negated)
    return b.div(1, b.add(falling, 1))


@rewrites.only(Binary.PRELU)
def prelu(b: Builder, op: Binary, node: Node) -> Value | None:
    x, slope = node.inputs
    if x.data is not None or slope is x:
        return None
    if slope.data is None:
        raise UnsupportedError(ONLY_NUMBERS)
    negative = b.mul(b.apply(Binary.MIN, x, 0), slope)
    # A ReLU could end up inside the convolution that gives x, where the minimum would read its result too.
    positive = b.apply(Binary.MAX, x, 0)
    return b.add(positive, negative)
