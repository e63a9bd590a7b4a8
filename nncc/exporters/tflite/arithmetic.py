"""Elementwise operators and reductions. They work in any order of axes."""

from typing import Any

import numpy as np

from nncc.exporters.tflite.network import Held, Network, permuted, scale_of
from nncc.exporters.tflite.rules import (
    constant_integers,
    exports,
    operands_and_pattern,
    require,
    tail_from,
    tail_of,
)
from nncc.exporters.tflite.tables import Tensor
from nncc.ir import ops
from nncc.ir.graph import Node, Value
from nncc.ir.op import Op
from nncc.ir.ops import Binary, Compare, Reduction, Unary
from nncc.ir.scales import Scale
from nncc.ir.types import BOOL, FLOAT32, INT8, INT32, INT64, normalize_axes, normalize_axis
from nncc.passes.activations import clamp_from, hard_swish_at

_FLOATS = (FLOAT32,)
_SMALL = (FLOAT32, INT32)
_NUMBERS = (*_SMALL, INT64)
_OPERATORS: dict[Op, tuple[str, tuple[object, ...]]] = {
    **{Unary[name]: (name, _FLOATS) for name in "RELU FLOOR CEIL ROUND SQRT EXP LOG SIN COS TANH".split()},
    Unary.SIGMOID: ("LOGISTIC", _FLOATS),
    Unary.ABS: ("ABS", _SMALL),
    Unary.SIGN: ("SIGN", _SMALL),
    Unary.NEG: ("NEG", _NUMBERS),
    Unary.NOT: ("LOGICAL_NOT", (BOOL,)),
    **{Binary[name]: (name, _NUMBERS) for name in ("ADD", "SUB", "MUL")},
    Binary.DIV: ("DIV", _SMALL),
    Binary.POW: ("POW", _FLOATS),
    Binary.MOD: ("FLOOR_MOD", _NUMBERS),
    Binary.MAX: ("MAXIMUM", _NUMBERS),
    Binary.MIN: ("MINIMUM", _NUMBERS),
    Binary.PRELU: ("PRELU", _FLOATS),
    Binary.AND: ("LOGICAL_AND", (BOOL,)),
    Binary.OR: ("LOGICAL_OR", (BOOL,)),
    Binary.XOR: ("NOT_EQUAL", (BOOL,)),
    Compare.EQUAL: ("EQUAL", (*_NUMBERS, BOOL)),
    Compare.LESS: ("LESS", _NUMBERS),
    Compare.LESS_EQUAL: ("LESS_EQUAL", _NUMBERS),
}
"""Each with the types that its kernel takes."""
_REDUCTIONS = {
    Reduction.SUM: "SUM",
    Reduction.MEAN: "MEAN",
    Reduction.PRODUCT: "REDUCE_PROD",
    Reduction.MAX: "REDUCE_MAX",
    Reduction.MIN: "REDUCE_MIN",
}
_FIXED_SCALES = {"LOGISTIC": Scale(1 / 256, -128), "SOFTMAX": Scale(1 / 256, -128), "TANH": Scale(1 / 128, 0)}
"""Their integer kernels know no other for the result."""
_MOST_BROADCAST_AXES = 4
_MOST_AXES_IN_ARITHMETIC = 6


@exports
def elementwise(net: Network, op: Unary | Binary | Compare, node: Node) -> Held:
    x = node.inputs[0]
    kind, types = _OPERATORS.get(op, ("", ()))
    require(x.dtype in types, f"{op.mnemonic} of {x.dtype}")
    if x.dtype == FLOAT32 and (tail := tail_from(clamp_from(node, net.only_reader))).values:
        return tail.hold(net, *_mapped(net, tail.activation.name, [x], tail.values[-1], in_integers=True))
    if nodes := hard_swish_at(node):
        return _mapped(net, "HARD_SWISH", [nodes[0].inputs[0]], node.output, in_integers=True)
    if op is Binary.PRELU and node.inputs[1].number is not None and x.shape == node.output.shape:
        return _mapped(net, "LEAKY_RELU", [x], node.output, in_integers=True, alpha=node.inputs[1].number)
    if op in (Binary.ADD, Binary.SUB, Binary.MUL) and x.dtype == FLOAT32:
        tail = tail_of(net, node.output)
        options = {"fused_activation_function": tail.activation}
        return tail.hold(net, *_mapped(net, kind, list(node.inputs), tail.values[-1], in_integers=True, **options))
    return _mapped(net, kind, list(node.inputs), node.output, in_integers=_has_its_scale(net, kind, node))


def _has_its_scale(net: Network, kind: str, node: Node) -> bool:
    return kind in _FIXED_SCALES and net.wanted_scale(node.output) == _FIXED_SCALES[kind]


def _mapped(
    net: Network, kind: str, values: list[Value], result: Value, *, in_integers: bool = False, **options: Any
) -> Held:
    perm = net.perm_of(*values)
    operands, like = operands_and_pattern(net, values, perm, result, has_integer_kernel=in_integers)
    shape = permuted(result.tensor.sizes, perm)
    if any(operand.shape != shape for operand in operands):
        most = _MOST_AXES_IN_ARITHMETIC if kind in ("ADD", "SUB", "MUL") else _MOST_BROADCAST_AXES
        if len(perm) > most:
            operands = [_broadcast(net, operand, shape) for operand in operands]
        operands = [operands[0], *map(_without_leading_ones, operands[1:])] if operands[0].shape == shape else operands
    return Held(net.add(kind, operands, shape, like, **options), perm)


def _broadcast(net: Network, x: Tensor, shape: tuple[int, ...]) -> Tensor:
    return x if x.shape == shape else net.add("BROADCAST_TO", [x, net.integers(shape)], shape)


def _without_leading_ones(x: Tensor) -> Tensor:
    """As converters write a constant, and as delegates expect it."""
    while x.data is not None and x.shape[:1] == (1,) and len(x.shape) > 1:
        x.shape = x.shape[1:]
    return x


@exports.only(Unary.ATAN)
def arc_tangent(net: Network, op: Unary, node: Node) -> Held:
    perm = net.perm_of(*node.inputs)
    y = net.plain(node.inputs[0], perm)
    return Held(net.add("ATAN2", [y, _broadcast(net, net.constant(np.ones((), y.dtype)), y.shape)], y.shape), perm)


@exports
def gelu(net: Network, op: ops.Gelu, node: Node) -> Held:
    return _mapped(net, "GELU", list(node.inputs), node.output, in_integers=True, approximate=op.tanh)


@exports
def select(net: Network, op: ops.Select, node: Node) -> Held:
    return _mapped(net, "SELECT_V2", list(node.inputs), node.output)


@exports
def cast(net: Network, op: ops.Cast, node: Node) -> Held:
    return _mapped(net, "CAST", list(node.inputs), node.output)


@exports
def quantize(net: Network, op: ops.Quantize, node: Node) -> Held:
    x, scale, zero = node.inputs
    perm = net.perm_of(x)
    source = net.moved(x, perm)
    return Held(net.rescaled(source, source.dtype if source.scale else INT8, scale_of(scale, zero)), perm)


@exports
def dequantize(net: Network, op: ops.Dequantize, node: Node) -> Held:
    """Only says what the bytes stand for."""
    x, *parameters = node.inputs
    tensor, perm = net.held[x]
    scale = scale_of(*parameters)
    return Held(tensor if tensor.scale == scale else net.copied(tensor, tensor.shape, scale), perm)


@exports
def reduce(net: Network, op: ops.Reduce, node: Node) -> Held:
    x, *listed = node.inputs
    perm = net.perm_of(x)
    axes = normalize_axes(constant_integers(listed[0], "axes"), len(perm)) if listed else perm
    kind = _REDUCTIONS[op.kind]
    if x.dtype == BOOL:
        kind = "REDUCE_ANY" if op.kind is Reduction.MAX else "REDUCE_ALL"
    require(x.dtype in (*_NUMBERS, BOOL), f"{kind} of {x.dtype}")
    if op.kind in (Reduction.MAX, Reduction.MIN):
        like = source = net.moved(x, perm)
    else:
        (source,), like = operands_and_pattern(net, [x], perm, node.output, has_integer_kernel=kind == "MEAN")
    kept = perm if op.keep_axes else tuple(axis for axis in perm if axis not in axes)
    result_perm = tuple(map(sorted(kept).index, kept))
    places = net.integers(sorted(map(perm.index, axes)))
    shape = permuted(node.output.tensor.sizes, result_perm)
    return Held(net.add(kind, [source, places], shape, like, keep_dims=op.keep_axes), result_perm)


def _with_last(net: Network, x: Value, axis: int) -> tuple[int, ...]:
    perm = net.perm_of(x)
    last = normalize_axis(axis, len(perm))
    return (*(other for other in perm if other != last), last)


@exports
def softmax(net: Network, op: ops.Softmax, node: Node) -> Held:
    perm = _with_last(net, node.inputs[0], *op.axes)
    kind, options = ("LOG_SOFTMAX", {}) if op.log else ("SOFTMAX", {"beta": 1.0})
    operands, like = operands_and_pattern(
        net, node.inputs, perm, node.output, has_integer_kernel=_has_its_scale(net, kind, node)
    )
    return Held(net.add(kind, operands, operands[0].shape, like, **options), perm)


@exports
def arg_max(net: Network, op: ops.ArgMax, node: Node) -> Held:
    (x,) = node.inputs
    require(not op.last_of_equals and x.dtype in _SMALL, "ARG_MAX that takes the last of equals, or that type")
    perm = net.perm_of(x)
    place = perm.index(normalize_axis(op.axis, len(perm)))
    shape = permuted(node.output.tensor.sizes, perm)
    operands = [net.moved(x, perm), net.integers([place])]
    kind = "ARG_MIN" if op.smallest else "ARG_MAX"
    y = net.add(kind, operands, shape[:place] + shape[place + 1 :], net.of_type(INT64), output_type=INT64)
    return Held(net.reshaped(y, shape), perm)


@exports
def top_k(net: Network, op: ops.TopK, node: Node) -> Held:
    x, count = node.inputs
    require(not op.smallest or x.dtype == FLOAT32, f"TOPK_V2 of the smallest {x.dtype}")  # its negation could wrap
    perm = _with_last(net, x, op.axis)
    source = net.plain(x, perm)
    source = net.add("NEG", [source], source.shape) if op.smallest else source
    shape = permuted(node.outputs[0].tensor.sizes, perm)
    operands = [source, net.integers(constant_integers(count, "counts")[0])]
    values, places = net.add_many("TOPK_V2", operands, [Tensor(net.name, dtype, shape) for dtype in (x.dtype, INT32)])
    net.held[node.outputs[1]] = Held(net.add("CAST", [places], shape, net.of_type(INT64)), perm)
    return Held(net.add("NEG", [values], shape) if op.smallest else values, perm)


@exports
def cumulative(net: Network, op: ops.Cumulative, node: Node) -> Held:
    x, axis = node.inputs
    require(not op.product and x.dtype in _NUMBERS, "running product, or running sum of that type")
    perm = net.perm_of(x)
    place = perm.index(normalize_axis(constant_integers(axis, "axes")[0], len(perm)))
    source = net.plain(x, perm)
    return Held(
        net.add("CUMSUM", [source, net.integers(place)], source.shape, exclusive=op.exclusive, reverse=op.reverse), perm
    )
