"""Rewrites that turn arithmetic on dequantised values into arithmetic on their integers."""

import math

import numpy as np

from nncc.ir import ops, steps
from nncc.ir.dims import is_static
from nncc.ir.graph import Node, Value
from nncc.ir.ops import Binary, Scaled
from nncc.ir.ops.quantized import ARITHMETIC, COLUMN_AXES
from nncc.ir.types import FLOAT32, INT32, is_byte
from nncc.passes.driver import Rewriter, rewrite

_FURTHEST_LOOK = 8
_SCALE_TOLERANCE = 1e-6
"""A bias's scale is the product of two others, rounded to float32."""


@rewrite
def fuse_quantizers(b: Rewriter, op: ops.Quantize, node: Node) -> Value | None:
    real = node.inputs[0]
    layer = b.only_use(real)
    target = op.target(node.inputs)
    if layer is None or op.axis is not None or real.dtype != FLOAT32 or not is_byte(target.zero.dtype):
        return None
    layer, bias = _with_bias(b, layer)
    b.origin = layer.origin
    if type(layer.op) in COLUMN_AXES:
        sources = _factors(b, layer)
    elif layer.op in ARITHMETIC:
        sources = _terms(b, layer)
    else:
        return None
    if sources is None:
        return None
    return steps.quantized(b, ops.Quantized(layer.op, op.rounding), sources, target, _in_steps(b, bias, sources))


@rewrite
def sum_in_integers(b: Rewriter, op: ops.Conv | ops.ConvTranspose | ops.MatMul, node: Node) -> Value | None:
    """For a product whose result stays real."""
    sources = _factors(b, node)
    if sources is None:
        return None
    bias = next(iter(node.inputs[2:]), None)
    return steps.real_product(b, op, sources, _in_steps(b, bias, sources))


def _with_bias(b: Rewriter, layer: Node) -> tuple[Node, Value | None]:
    """A matrix product has its bias in a node of its own."""
    if layer.op is Binary.ADD:
        for first, second in (layer.inputs, layer.inputs[::-1]):
            product = b.only_use(first)
            is_matrix_product = product and product.op == ops.MatMul() and product.inputs[1].tensor.rank == 2
            is_by_column = first.shape and is_static(second.shape) and second.shape == first.shape[-1:]
            if product and is_matrix_product and is_by_column:
                return product, second
    return layer, next(iter(layer.inputs[2:]), None)


def _terms(b: Rewriter, node: Node) -> list[Scaled[Value]] | None:
    sources = [source for value in node.inputs if (source := _source(b, value))]
    are_plain = all(source.axis is None and is_byte(source.tensor.dtype) for source in sources)
    return sources if are_plain and len(sources) == len(node.inputs) else None


def _factors(b: Rewriter, product: Node) -> list[Scaled[Value]] | None:
    """Weights that are not constants are multiplied faster as floats."""
    x, weights = (_source(b, value) for value in product.inputs[:2])
    if x is None or weights is None or not (is_byte(x.tensor.dtype) and is_byte(weights.tensor.dtype)):
        return None
    rank = weights.tensor.tensor.rank or 0
    if weights.tensor.data is None or x.axis is not None or rank < 2:
        return None
    is_by_column = weights.axis is None or weights.axis % rank == COLUMN_AXES[type(product.op)] % rank
    return [x, weights] if is_by_column and not steps.may_wrap(product.op, weights, bias=None) else None


def _in_steps(b: Rewriter, bias: Value | None, sources: list[Scaled[Value]]) -> Value | None:
    """The bias's own integers, if they are in steps of the sums."""
    stored = bias and _source(b, bias)
    if not stored or stored.tensor.dtype != INT32 or not steps.is_zero(stored.zero):
        return bias
    own, first, second = (source.scale.data for source in (stored, *sources))
    if own is None or first is None or second is None or second.size not in (1, stored.tensor.tensor.nbytes // 4):
        return bias
    return stored.tensor if np.allclose(own, first * second, _SCALE_TOLERANCE, atol=0) else bias


def _source(b: Rewriter, value: Value, steps_left: int = _FURTHEST_LOOK) -> Scaled[Value] | None:
    """The integers that a value is dequantised from, moved as it has been moved since."""
    match value.producer:
        case Node(op=ops.Dequantize(block=0) as op, inputs=operands) if value.dtype == FLOAT32:
            return op.sources(operands)[0]
        case Node(op=ops.Transpose() | ops.Reshaping() as op, inputs=[before, *settings]) if steps_left:
            source = _source(b, before, steps_left - 1)
            if source is None:
                return None
            moved = source._replace(tensor=b.apply(op, source.tensor, *settings))
            if source.axis is None:
                return moved
            axis = _moved_axis(op, source.axis, before, value)
            return None if axis is None else moved._replace(axis=axis)
    return None


def _moved_axis(op: ops.Transpose | ops.Reshaping, axis: int, before: Value, after: Value) -> int | None:
    old, new = before.shape, after.shape
    if not is_static(old) or not is_static(new):
        return None
    axis %= len(old)
    if isinstance(op, ops.Transpose):
        return op.perm.index(axis)
    extents = [(math.prod(new[:place]), size) for place, size in enumerate(new)]
    extent = math.prod(old[:axis]), old[axis]
    return extents.index(extent) if extent in extents else None
