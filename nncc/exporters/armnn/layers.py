"""Each op as Arm NN layers: channels-first, with the weights inside, and every shape stated.

After the op and its node, a rule is given the slot of the first operand. It gives the result's, or None to decline.
"""

import math

import numpy as np

from nncc.errors import UnsupportedError
from nncc.exporters.armnn.network import Fields, Network, Slot, shape_of
from nncc.exporters.geometry import SWAP_MIDDLE_AXES, flattened, is_dilated, transposition_steps, without_dilation
from nncc.exporters.preparation import has_constant_settings
from nncc.exporters.registry import Registry
from nncc.frontends.armnn import schema
from nncc.frontends.armnn.layers import BINARY_LAYERS, PAD_MODES
from nncc.ir import ops
from nncc.ir.dims import is_static
from nncc.ir.graph import Node, Value
from nncc.ir.ops import Binary, PadMode, Pooling, Reduction, Unary
from nncc.ir.padding import Window
from nncc.ir.picking import PAD_FILL
from nncc.ir.types import FLOAT32, Array

exports = Registry[Slot | None]()

MOST_AXES = 5
_MOST_AXES_OF_SOME_LAYERS = 4
"""For Mean, Slice and Pad. Arm NN 20.08 takes a Pad of five axes, and gets it wrong."""
_BINARY_KINDS = {op: kind for kind, op in BINARY_LAYERS.items()}
_POWERS = {2: "square", 0.5: "sqrt"}


def translate(net: Network, node: Node) -> Slot:
    op = node.op
    if not _gives_fixed_floats(node):
        raise UnsupportedError("Arm NN files hold only float32 tensors of fixed sizes, and have no such layer")
    takes_computed_operands = isinstance(op, Unary | Binary | ops.Concat)
    has_stored_settings = has_constant_settings(node) and node.inputs[0].dtype == FLOAT32
    if not takes_computed_operands and not has_stored_settings:
        raise UnsupportedError("Arm NN has no such layer with weights or settings that are computed")
    x = net.slot(node.inputs[0])
    rank = max(len(x.shape), len(shape_of(node.output)))
    if rank > MOST_AXES and not isinstance(op, ops.Reshaping | ops.Transpose):
        raise UnsupportedError(f"Arm NN's tensors have at most {MOST_AXES} axes")
    rule = exports.find(op)
    y = rule(net, op, node, x) if rule else None
    if y is not None:
        return y
    if isinstance(op, Unary | Binary):
        raise UnsupportedError(f"Arm NN 20.08 has no layer that computes {op.mnemonic}")
    raise UnsupportedError("Arm NN has no layer that does this")


def _gives_fixed_floats(node: Node) -> bool:
    if len(node.outputs) != 1 or not node.inputs:
        return False
    return node.output.dtype == FLOAT32 and is_static(node.output.shape)


def _settings(node: Node) -> list[Array]:
    return [np.asarray(value.data) for value in node.inputs[1:]]


@exports.only(*_BINARY_KINDS)
def binary(net: Network, op: Binary, node: Node, x: Slot) -> Slot:
    other = net.slot(node.inputs[1])
    return net.write(node, _BINARY_KINDS[op], x, other)


@exports.only(Binary.POW)
def power(net: Network, op: Binary, node: Node, x: Slot) -> Slot | None:
    exponent = node.inputs[1]
    if exponent.number is None or exponent.number not in _POWERS:
        return None
    return net.activation(x, _POWERS[exponent.number])


@exports.only(Unary.SIGMOID, Unary.TANH, Unary.RELU, Unary.ABS, Unary.SQRT)
def activation(net: Network, op: Unary, node: Node, x: Slot) -> Slot:
    """Arm NN's tanh is a * tanh(b * x). The others here ignore both numbers."""
    return net.activation(x, op.mnemonic, a=1, b=1)


@exports.only(Unary.FLOOR)
def floor(net: Network, op: Unary, node: Node, x: Slot) -> Slot:
    return net.write(node, "Floor", x)


@exports.only(Unary.NEG)
def negate(net: Network, op: Unary, node: Node, x: Slot) -> Slot:
    return net.scale(x, -1)


@exports.only(Unary.EXPM1)
def expm1(net: Network, op: Unary, node: Node, x: Slot) -> Slot | None:
    """Up to 0, ELU is expm1."""
    if not _is_never_positive(node.inputs[0]):
        return None
    return net.activation(x, "elu", a=1)


def _is_never_positive(value: Value) -> bool:
    match value.producer:
        case Node(op=Binary.MIN, inputs=[_, bound]):
            return bound.data is not None and not bound.data.any()
    return False


@exports
def concat(net: Network, op: ops.Concat, node: Node, x: Slot) -> Slot:
    rank = len(shape_of(node.output))
    axis = op.axis % rank
    origins = []
    corner = [0] * rank
    for value in node.inputs:
        origins.append({"corner": corner.copy()})
        corner[axis] += value.tensor.sizes[axis]
    parts = [net.slot(value) for value in node.inputs]
    fields = {"axis": axis, "views": len(parts), "rank": rank, "origins": origins}
    return net.write(node, "Concat", *parts, **fields)


@exports
def reshape(net: Network, op: ops.Reshaping, node: Node, x: Slot) -> Slot:
    shape = shape_of(node.output)
    if len(shape) > MOST_AXES:
        # More axes than Arm NN allows can only be on their way to a Transpose, which regroups them.
        return Slot(x.layer, shape)
    return net.reshape(x, shape)


@exports
def transpose(net: Network, op: ops.Transpose, node: Node, x: Slot) -> Slot:
    source = node.inputs[0].tensor.sizes
    if len(op.perm) <= MOST_AXES:
        return net.transpose(Slot(x.layer, source), op.perm)
    for sizes in transposition_steps(source, op.perm):
        x = net.transpose(net.reshape(x, sizes), SWAP_MIDDLE_AXES)
    return Slot(x.layer, shape_of(node.output))


@exports
def plain_slice(net: Network, op: ops.Slice, node: Node, x: Slot) -> Slot | None:
    shape = shape_of(node.output)
    if len(shape) > _MOST_AXES_OF_SOME_LAYERS:
        return None
    spans = op.spans(node)
    if any(span.step != 1 for span in spans):
        return None
    begin = [span.start for span in spans] or [0]
    return net.write(node, "Slice", x, begin=begin, size=shape)


@exports
def pad(net: Network, op: ops.Pad, node: Node, x: Slot) -> Slot | None:
    shape = shape_of(node.output)
    amounts = op.amounts(node)
    if amounts is None or len(shape) > _MOST_AXES_OF_SOME_LAYERS:
        return None
    if op.mode is not PadMode.CONSTANT:
        net.mirror_pads.append(node.place)
    pads = flattened(amounts)
    fill = _fill(op, node)
    mode = PAD_MODES.index(op.mode)
    return net.write(node, "Pad", x, pads=pads, value=fill, mode=mode)


def _fill(op: ops.Pad, node: Node) -> float | None:
    if len(node.inputs) > PAD_FILL:
        return node.inputs[PAD_FILL].number
    # With any other value than 0, no version mistakes a mirror pad for one that it may fold away.
    return 0.0 if op.mode is PadMode.CONSTANT else 1.0


@exports
def conv(net: Network, op: ops.Conv, node: Node, x: Slot) -> Slot | None:
    if op.window.rank != 2:
        return None
    weights, *bias = _settings(node)
    kind = "Convolution2d"
    if op.groups > 1:
        # The rewrites have left only groups of one channel. Their weights are (multiplier, channels, kernel...).
        kind = "DepthwiseConvolution2d"
        by_channel = weights.reshape(op.groups, -1, *op.window.kernel)
        weights = by_channel.swapaxes(0, 1)
    fields = _weight_fields(weights, *bias) | _window_fields(op.window)
    return net.write(node, kind, _unfoldable(net, x), **fields)


@exports
def conv_transpose(net: Network, op: ops.ConvTranspose, node: Node, x: Slot) -> Slot | None:
    if op.window.rank != 2:
        return None
    weights, *bias = _settings(node)
    weights, window = without_dilation(op, weights)
    fields = _weight_fields(weights.swapaxes(0, 1), *bias) | _window_fields(window)
    return net.write(node, "TransposeConvolution2d", x, **fields)


@exports
def pool(net: Network, op: ops.Pool, node: Node, x: Slot) -> Slot | None:
    if op.window.rank != 2 or is_dilated(op.window):
        return None
    height, width = op.window.kernel
    fields = _window_fields(op.window) | {
        "kind": op.kind is not Pooling.MAX,  # 0 is the maximum, and 1 the average
        "height": height,
        "width": width,
        "excludes_padding": op.kind is not Pooling.AVERAGE_PADDED,
    }
    return net.write(node, "Pooling2d", _unfoldable(net, x), **fields)


def _unfoldable(net: Network, x: Slot) -> Slot:
    """Arm NN 20.08 folds a Pad into the next window, and loses its value. A layer between them prevents that."""
    return net.scale(x, 1) if net.is_pad(x) else x


def _weight_fields(weights: Array, bias: Array | None = None) -> Fields:
    if bias is None:
        return {"weights": weights, "has_bias": False}
    return {"weights": weights, "has_bias": True, "biases": bias}


def _window_fields(window: Window) -> Fields:
    fields = {"layout": schema.NCHW}
    fields["top"], fields["bottom"] = window.filled_pads[0]
    fields["left"], fields["right"] = window.filled_pads[1]
    fields["stride_y"], fields["stride_x"] = window.strides
    fields["dilation_y"], fields["dilation_x"] = window.dilations
    return fields


@exports
def matmul(net: Network, op: ops.MatMul, node: Node, x: Slot) -> Slot | None:
    (weights,) = _settings(node)
    if weights.ndim != 2:
        return None
    shape = shape_of(node.output)
    rows = math.prod(shape[:-1])
    depth, columns = weights.shape
    if len(x.shape) != 2:
        x = net.reshape(x, (rows, depth))
    y = net.add("FullyConnected", [x], (rows, columns), weights=weights)
    return y if len(shape) == 2 else net.reshape(y, shape)


@exports
def batch_norm(net: Network, op: ops.BatchNorm, node: Node, x: Slot) -> Slot:
    shape = shape_of(node.output)
    is_picture = len(shape) == 4
    if not is_picture:
        batch, channels, *sizes = shape
        x = net.reshape(x, (batch, channels, math.prod(sizes), 1))
    gamma, beta, mean, variance = _settings(node)
    stored = {"gamma": gamma, "beta": beta, "mean": mean, "variance": variance}
    descriptor = {"eps": op.epsilon, "layout": schema.NCHW}
    y = net.add("BatchNormalization", [x], x.shape, **descriptor, **stored)
    return y if is_picture else net.reshape(y, shape)


@exports
def lrn(net: Network, op: ops.Lrn, node: Node, x: Slot) -> Slot | None:
    if op.size % 2 == 0 or node.output.tensor.rank != 4:
        return None
    fields = {
        "size": op.size,
        "alpha": op.alpha / op.size,  # Arm NN does not divide it by the size
        "beta": op.beta,
        "k": op.bias,
        "layout": schema.NCHW,
    }
    return net.write(node, "Normalization", x, **fields)


@exports
def softmax(net: Network, op: ops.Softmax, node: Node, x: Slot) -> Slot | None:
    """The rewrites have moved a single axis to the end."""
    if len(op.axes) != 1 or op.log:
        return None
    return net.write(node, "Softmax", x, beta=1, axis=-1)


@exports
def reduce(net: Network, op: ops.Reduce, node: Node, x: Slot) -> Slot | None:
    rank = len(x.shape)
    if op.kind not in (Reduction.MEAN, Reduction.SUM) or rank > _MOST_AXES_OF_SOME_LAYERS:
        return None
    listed = node.inputs[1].integers if len(node.inputs) > 1 else range(rank)
    axes = [axis % rank for axis in listed]
    mean = x
    if axes:
        mean = net.write(node, "Mean", x, axes=axes, keep=op.keep_axes)
    if op.kind is Reduction.MEAN:
        return mean
    count = math.prod(x.shape) / math.prod(shape_of(node.output))
    return net.scale(mean, count)
