"""Elementwise ops as FFmpeg's unary, binary and maximum layers, or as part of a convolution."""

import numpy as np

from nncc.errors import UnsupportedError
from nncc.exporters.ffmpeg.network import Network, Stored
from nncc.exporters.ffmpeg.rewrites import ONLY_NUMBERS
from nncc.exporters.registry import Registry
from nncc.frontends.ffmpeg import schema
from nncc.frontends.ffmpeg.schema import Activation, Kind
from nncc.ir.graph import Node, Value
from nncc.ir.op import Op
from nncc.ir.ops import Binary, Unary
from nncc.ir.types import Array

exports = Registry[int | None]()
"""A rule is given where its first computed operand is stored. It gives the result's operand, or None to decline."""

_ACTIVATIONS: dict[Op, Activation] = {op: activation for activation, op in schema.ACTIVATIONS.items()}
_LEAKY_SLOPE = float(np.float32(schema.LEAKY_SLOPE))
# FFmpeg's round takes halves away from zero, and its remainder first truncates both sides.
_UNARY = [op for op in schema.UNARY if op is not Unary.ROUND]
_BINARY = [op for op in schema.BINARY if op is not Binary.REM]


def fold_activation(net: Network, node: Node, x: Stored) -> bool:
    """Makes the node the activation of the convolution before it, if that can be done."""
    activation = _activation(node)
    conv = net.private_conv(x.operand)
    if activation is None or conv is None or conv.fields["activation"] != Activation.NONE:
        return False
    conv.fields["activation"] = activation
    return True


def _activation(node: Node) -> Activation | None:
    if node.op is Binary.PRELU and node.inputs[1].number == _LEAKY_SLOPE:
        return Activation.LEAKY_RELU
    return _ACTIVATIONS.get(node.op)


@exports.only(*_UNARY)
def unary(net: Network, op: Unary, node: Node, x: Stored) -> int:
    return net.add(Kind.UNARY, [x.operand], schema.UNARY.index(op))


@exports.only(Unary.RELU, Binary.MAX)
def maximum(net: Network, op: Unary | Binary, node: Node, x: Stored) -> int | None:
    constant = _constant(node)
    bound = constant.number if constant else None
    if op is Binary.MAX and bound is None:
        return None
    arrays = [np.array(bound or 0)]
    return net.add(Kind.MAXIMUM, [x.operand], arrays=arrays)


@exports.only(*_BINARY)
def binary(net: Network, op: Binary, node: Node, x: Stored) -> int:
    constant = _constant(node)
    if constant is None or constant.data is None:
        return _of_tensors(net, op, node, x)
    if constant.number is not None:
        sides = [constant.number if side is constant else x.operand for side in node.inputs]
        return net.binary(op, *sides)
    if constant is node.inputs[1] or op in (Binary.ADD, Binary.MUL):
        return _by_channel(net, op, x, constant.data)
    return _of_tensors(net, op, node, x)


def _constant(node: Node) -> Value | None:
    return next((value for value in node.inputs if value.data is not None), None)


def _of_tensors(net: Network, op: Binary, node: Node, x: Stored) -> int:
    operands = []
    for value in node.inputs:
        side = net.stored.get(value)
        is_whole = value.shape == node.output.shape
        if side is None or side.clamped or side.layout != x.layout or not is_whole:
            raise UnsupportedError("FFmpeg combines only tensors of one shape and layout")
        operands.append(side.operand)
    return net.binary(op, *operands)


def _by_channel(net: Network, op: Binary, x: Stored, array: Array) -> int:
    """One number for each channel is a pointwise convolution with a diagonal matrix."""
    aligned = (1,) * (4 - array.ndim) + array.shape
    channels = aligned[x.layout[3]]
    if array.size != channels:
        raise UnsupportedError(ONLY_NUMBERS)
    amounts = array.ravel()
    match op:
        case Binary.MUL:
            return net.mix_channels(x.operand, np.diag(amounts))
        case Binary.DIV:
            return net.mix_channels(x.operand, np.diag(1 / amounts))
        case Binary.ADD:
            return net.mix_channels(x.operand, np.eye(channels), amounts)
        case Binary.SUB:
            return net.mix_channels(x.operand, np.eye(channels), -amounts)
    raise UnsupportedError(ONLY_NUMBERS)
