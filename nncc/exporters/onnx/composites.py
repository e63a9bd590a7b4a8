"""Composites as ONNX's own operators, where the opset has one that takes their operands."""

import math

import numpy as np

from nncc.exporters.onnx.operators import exports
from nncc.exporters.onnx.quantized import keep_sub_bytes
from nncc.exporters.onnx.writer import BASE_OPSET, Operand, Writer
from nncc.ir import compose, ops, steps
from nncc.ir.dims import Dim, exactly, is_static
from nncc.ir.expansions.transformer import is_seen
from nncc.ir.graph import Graph, Node, Value
from nncc.ir.op import Op
from nncc.ir.ops import Cell, Reduction
from nncc.ir.types import INT32, INT64
from nncc.passes.driver import Rewriter, apply_rewrites, rewrite
from nncc.passes.expansion import expand
from nncc.passes.transformer import attention, gelu, norms

_TRANSFORMER_OPSET = 23
_GELU_OPSET = 20


def opset_for(op: Op) -> int:
    match op:
        case ops.Attention() | ops.Rotary() | ops.LayerNorm(rms=True):
            return _TRANSFORMER_OPSET
        case ops.Gelu():
            return _GELU_OPSET
    return BASE_OPSET


def with_own_operators(graph: Graph, opset: int) -> Graph:
    """What is spelt out is recognised, if the opset has it."""
    has_all = opset >= _TRANSFORMER_OPSET
    rewrites = [norms.raise_norm if has_all else _raise_layer_norm, norms.absorb_affine]
    rewrites += [gelu.raise_gelu] * (opset >= _GELU_OPSET) + [attention.raise_attention] * has_all
    graph = expand(apply_rewrites(graph, rewrites), keep=lambda node: opset_for(node.op) <= opset and _fits(node))
    return apply_rewrites(graph, [_attention_with_one_mask, _rotary_by_position, _append_by_gathering, keep_sub_bytes])


@rewrite
def _raise_layer_norm(b: Rewriter, op: ops.Binary, node: Node) -> Value | None:
    result = norms.raise_norm.rule(b, op, node)
    return result if result and result.producer and opset_for(result.producer.op) == BASE_OPSET else None


def _fits(node: Node) -> bool:
    x = node.inputs[0]
    match op := node.op:
        case ops.LayerNorm():
            is_gain_known = len(node.inputs) > 1 or is_static(x.shape and x.shape[op.axis :])
            return is_gain_known and x.shape is not None and _usual(node.output) == _usual(x)
        case ops.Attention():
            shapes = [_usual(value) for value in (*node.inputs[:3], node.output)]
            if any(len(shape) != 4 or shape[0] != shapes[0][0] for shape in shapes):
                return False
            queries, keys, values, result = shapes
            return queries[:3] == result[:3] and keys[1:3] == values[1:3] and queries[1] == keys[1] * op.group
        case ops.Rotary():
            tables = list(map(_usual, node.inputs[1:]))
            are_shared = all(len(table) == 4 and table[1] == 1 for table in tables)
            return are_shared and not op.by_element and len(_usual(x)) == 4 and _usual(node.output) == _usual(x)
    return not isinstance(op, ops.Declare | ops.RoundBlocks)


def _usual(value: Value) -> list[Dim]:
    return list(map(exactly, value.shape or ()))


class _Attention(ops.Attention, family=True):
    """Its mask is one bias, with all the queries and keys."""


class _Rotary(ops.Rotary, family=True):
    """Its tables are (batch, 1, positions, pairs), without broadcasting."""


@rewrite
def _attention_with_one_mask(b: Rewriter, op: ops.Attention, node: Node) -> Value | None:
    if isinstance(op, _Attention):
        return None
    queries, keys, values, *masks = node.inputs
    own = _Attention(op.scale, op.softcap, op.group, zeros_if_blind=True)
    if not masks:
        return b.apply(own, queries, keys, values)
    bias, ends, starts = (*masks, None, None)[:3]
    assert bias is not None
    bias = compose.where(b, is_seen(b, keys, ends, starts), bias, -math.inf) if ends else bias
    sizes = compose.joined(b, compose.size(b, queries, 2), compose.size(b, keys, 2))
    bias = b.apply(ops.Broadcast(), bias, sizes)
    y = b.apply(own, queries, keys, values, bias)
    if op.zeros_if_blind:
        return y
    largest = compose.reduce(b, Reduction.MAX, bias, [-1])
    return b.add(y, b.sub(largest, largest))  # NaN for a query that sees nothing


@rewrite
def _rotary_by_position(b: Rewriter, op: ops.Rotary, node: Node) -> Value | None:
    if isinstance(op, _Rotary):
        return None
    x, *tables = node.inputs
    sizes = compose.joined(b, compose.size(b, x, 0), 1, compose.size(b, x, 2), 1)
    return b.apply(_Rotary(op.interleaved), x, *(b.apply(ops.Broadcast(), table, sizes) for table in tables))


@rewrite
def _append_by_gathering(b: Rewriter, op: ops.Append, node: Node) -> Value | None:
    past, new, starts, length = node.inputs
    rank = b.rank(new)
    axis = op.axis % rank
    held, count = (compose.size(b, cells, axis) for cells in (past, new))
    places = compose.along(b, b.apply(ops.Range(), 0, length, 1), axis, rank)
    among_new = b.sub(places, compose.along(b, starts, 0, rank))
    later = b.add(b.apply(ops.Binary.MIN, among_new, count), held)
    sources = compose.where(b, compose.less(b, among_new, 0), places, later)
    cells = b.apply(ops.Pad(ops.PadMode.CONSTANT), b.apply(ops.Concat(axis), past, new), [axis], [0], [1])
    sizes = compose.joined(b, b.apply(ops.Shape(0, axis), new), 1, b.apply(ops.Shape(axis + 1), new))
    return b.apply(ops.GatherElements(axis), cells, b.apply(ops.Broadcast(), sources, sizes))


@exports
def write_attention(w: Writer, op: _Attention, node: Node) -> None:
    w.write("Attention", *node.inputs, scale=op.scale, softcap=op.softcap or None)


@exports
def write_rotary(w: Writer, op: _Rotary, node: Node) -> None:
    x, *tables = node.inputs
    rows = [w.add("Squeeze", table, np.array([1], INT64)) for table in tables]
    w.write("RotaryEmbedding", x, *rows, interleaved=int(op.interleaved))


@exports
def write_norm(w: Writer, op: ops.LayerNorm, node: Node) -> None:
    x, *parameters = node.inputs
    gain: Operand = parameters[0] if parameters else np.ones(x.tensor.with_shape(_usual(x)[op.axis :]).sizes, x.dtype)
    shift = parameters[1:]
    if op.rms and shift:
        w.write("Add", w.add("RMSNormalization", x, gain, axis=op.axis, epsilon=op.epsilon), *shift)
    else:
        w.write(
            "RMSNormalization" if op.rms else "LayerNormalization", x, gain, *shift, axis=op.axis, epsilon=op.epsilon
        )


@exports
def write_gelu(w: Writer, op: ops.Gelu, node: Node) -> None:
    w.write("Gelu", *node.inputs, approximate="tanh" if op.tanh else None)


@exports
def write_recurrent(w: Writer, op: ops.Recurrent, node: Node) -> None:
    x, weights, recurrent, bias, states, lengths, peepholes = op.named(node.inputs)
    hidden = recurrent.tensor.shape_of_rank(3)[2]
    if not isinstance(hidden, int):
        w.refuse("its hidden size must be fixed")
        return

    def first(state: Value) -> Operand:
        if steps.is_zero(state):
            return None
        if _usual(state) == _usual(node.outputs[1]):
            return state
        batch = w.add("Shape", x, start=1, end=2)
        return w.add("Expand", state, w.add("Concat", batch, np.array([hidden], INT64), axis=0))

    operands = [x, weights, recurrent, bias, lengths and w.cast(lengths, INT32), *map(first, states), peepholes]
    while operands[-1] is None:
        operands.pop()
    w.write(
        op.cell.name,
        *operands,
        hidden_size=hidden,
        direction=op.direction.value,
        activations=[activation.value for activation in op.activations] or None,
        activation_alpha=op.alphas or None,
        activation_beta=op.betas or None,
        clip=op.clip,
        linear_before_reset=1 if op.resets_after_product and op.cell is Cell.GRU else None,
        input_forget=1 if op.couples_gates and op.cell is Cell.LSTM else None,
    )
