"""Convolutions and matrix products: in bytes where the source rounds their operands and their result."""

from typing import Any, NamedTuple

import numpy as np

from nncc.exporters.geometry import crops_and_extensions, exact_pads, is_dilated
from nncc.exporters.tflite.movement import padded, sliced
from nncc.exporters.tflite.network import Held, Network, Perm, identity, permuted, with_sign
from nncc.exporters.tflite.rules import Tail, exports, operands_and_pattern, require, tail_of
from nncc.exporters.tflite.tables import SIGN_OFFSET, Scaling, Tensor
from nncc.exporters.tflite.weights import Weights, weights_of
from nncc.exporters.tflite.windows import SAME, VALID, is_same, strides_of
from nncc.frontends.tflite.quantization import Activation
from nncc.ir import ops
from nncc.ir.graph import Node, Value
from nncc.ir.layouts import channels_last
from nncc.ir.types import FLOAT32, INT8, INT32, UINT8, Array
from nncc.passes.activations import bias_after, other_operand

_NARROWEST_BLOCK = 32
_LARGEST_BIAS = 2**30
"""It leaves the sums as much again."""


class _Operands(NamedTuple):
    x: Tensor
    weights: Tensor
    bias: Tensor
    like: Tensor


@exports
def conv(net: Network, op: ops.Conv, node: Node) -> Held:
    x, filters, *bias = node.inputs
    window = op.window
    require(window.rank == 2 or (window.rank == 3 and op.groups == 1), "convolution with those axes and groups")
    perm = channels_last(window.rank + 2)
    options: dict[str, Any] = strides_of(window)
    options |= {
        f"dilation_{axis}_factor": step for axis, step in zip("dhw"[-window.rank :], window.dilations, strict=True)
    }
    order: Perm
    if window.rank == 3:
        kind, order, axis = "CONV_3D", (2, 3, 4, 1, 0), 4
    elif op.groups > 1 and filters.tensor.sizes[1] == 1:
        kind, order, axis = "DEPTHWISE_CONV_2D", (1, 2, 3, 0), 3
        options["depth_multiplier"] = filters.tensor.sizes[0] // op.groups
    else:
        kind, order, axis = "CONV_2D", (0, 2, 3, 1), 0
    tail = tail_of(net, node.output)
    source, weights, offsets, like = _operands(net, x, perm, filters, order, axis, next(iter(bias), None), tail)
    sizes, counts = x.tensor.sizes[2:], node.output.tensor.sizes[2:]
    padding = SAME if is_same(window, sizes, counts) else VALID
    if padding == VALID:
        source = padded(net, source, [(0, 0), *exact_pads(window, sizes, counts), (0, 0)])
    shape = permuted(node.output.tensor.sizes, perm)
    options |= {"padding": padding, "fused_activation_function": tail.activation}
    return tail.hold(net, net.add(kind, [source, weights, offsets], shape, like, **options), perm)


@exports
def conv_transpose(net: Network, op: ops.ConvTranspose, node: Node) -> Held:
    """Its pads are mostly neither SAME nor VALID, so it is computed whole and then cut."""
    x, filters, *bias = node.inputs
    window = op.window
    require(window.rank in (2, 3) and not is_dilated(window), "transposed convolution with those axes, or a dilation")
    perm = channels_last(window.rank + 2)
    kind, order, axis = (
        ("TRANSPOSE_CONV", (1, 2, 3, 0), 0) if window.rank == 2 else ("CONV_3D_TRANSPOSE", (2, 3, 4, 1, 0), 3)
    )
    tail = Tail(Activation.NONE, [node.output])
    source, weights, offsets, like = _operands(net, x, perm, filters, order, axis, next(iter(bias), None), tail)
    crops, extensions = crops_and_extensions(op)
    # Cells beyond the last window hold only the bias, as they would behind more input that is 0.
    added = [-(-extension // stride) for extension, stride in zip(extensions, window.strides, strict=True)]
    source = padded(net, source, [(0, 0), *((0, count) for count in added), (0, 0)])
    batch, *counts, channels = permuted(node.output.tensor.sizes, perm)
    whole = [batch, *window.reach(source.shape[1:-1]), channels]
    operands = [net.integers(whole), weights, source, offsets]
    y = net.add(kind, operands, whole, like, padding=VALID, **strides_of(window))
    kept = [range(before, before + count) for (before, _), count in zip(crops, counts, strict=True)]
    return Held(sliced(net, y, [range(batch), *kept, range(channels)]), perm)


@exports
def mat_mul(net: Network, op: ops.MatMul, node: Node) -> Held:
    left, right = node.inputs
    require(left.dtype == FLOAT32, f"matrix product of {left.dtype}")
    weights = weights_of(right)
    if weights and weights.codes.ndim == 2:
        return _fully_connected(net, node, weights)
    perm = identity(node.output)
    operands, like = operands_and_pattern(net, node.inputs, perm, node.output, has_integer_kernel=False)
    return Held(net.add("BATCH_MATMUL", operands, node.output.tensor.sizes, like), perm)


def _fully_connected(net: Network, node: Node, weights: Weights) -> Held:
    x = node.inputs[0]
    depth, columns = weights.codes.shape
    sum_ = bias_after(node.output, net.only_reader)
    bias = other_operand(sum_, node.output) if sum_ else None
    tail = tail_of(net, node.output, *([sum_.output] if sum_ else []))
    rows = tuple(axis for axis in net.perm_of(x) if axis != len(x.tensor.sizes) - 1)
    perm = source_perm = (*rows, len(rows))
    # The weights are brought to a picture's order, instead of it to theirs, unless that scatters their blocks.
    if (picture := _flattened_picture(net, x)) and weights.transposed(1, 0).four_bit_blocks() is None:
        x, source_perm = picture, net.perm_of(picture)
        order = np.arange(depth).reshape(1, *x.tensor.sizes[1:]).transpose(source_perm).ravel()
        weights = weights.moved(lambda part: part[order])
    source, matrix, offsets, like = _operands(net, x, source_perm, weights, (1, 0), 0, bias, tail)
    count = int(np.prod(node.output.tensor.sizes[:-1]))
    y = net.add(
        "FULLY_CONNECTED", [source, matrix, offsets], (count, columns), like, fused_activation_function=tail.activation
    )
    return tail.hold(net, net.reshaped(y, permuted(node.output.tensor.sizes, perm)), perm)


def _flattened_picture(net: Network, x: Value) -> Value | None:
    """What `x` has one row for each sample of, with no other change on the way than a rounding to its own scale."""
    before = x
    while (node := before.producer) and isinstance(node.op, ops.Reshaping | ops.Quantize | ops.Dequantize):
        before = node.inputs[0]
        held = net.held.get(before)
        if held and held.perm[:1] == (0,) and len(held.perm) > len(x.tensor.sizes) == 2 and before.dtype == x.dtype:
            is_alike = held.tensor.scale == net.held[x].tensor.scale and before.tensor.sizes[0] == x.tensor.sizes[0]
            return before if is_alike else None
        if held is None or held.tensor.scale != net.held[x].tensor.scale:
            return None
    return None


def _operands(
    net: Network, x: Value, perm: Perm, filters: Value | Weights, order: Perm, axis: int, bias: Value | None, tail: Tail
) -> _Operands:
    """`order` brings the weights to TFLite's, in which `axis` is that of the output's channels."""
    require(x.dtype == FLOAT32, f"product of {x.dtype}")
    stored = filters if isinstance(filters, Weights) else weights_of(filters)
    stored = stored and stored.transposed(*order)
    offsets = bias and weights_of(bias)
    if stored and (offsets or not bias):
        real = offsets.real().ravel() if offsets else np.zeros(stored.codes.shape[axis], FLOAT32)
        if len(order) <= 4 and (in_bytes := _in_bytes(net, x, perm, stored, axis, real, tail)):
            return in_bytes
    if stored:
        weights = _real_weights(net, stored)
    else:
        assert isinstance(filters, Value)
        weights = net.plain(filters, order)
    zeros = np.zeros(weights.shape[axis], FLOAT32)
    if bias and not offsets:
        return _Operands(net.plain(x, perm), weights, net.plain(bias, (0,)), net.of_type(FLOAT32))
    return _Operands(
        net.plain(x, perm), weights, net.constant(offsets.real().ravel() if offsets else zeros), net.of_type(FLOAT32)
    )


def _real_weights(net: Network, weights: Weights) -> Tensor:
    """FULLY_CONNECTED takes 4-bit blocks as they are."""
    scales = weights.four_bit_blocks() if weights.codes.ndim == 2 else None
    if scales is None or weights.codes.size // scales.size % _NARROWEST_BLOCK or (scales <= 0).any():
        return net.real_weights(weights)
    tensor = net.four_bits(weights)
    tensor.block_scales = net.constant(scales)
    return tensor


def _with_room_for(bias: Array, weights: Weights, scaling: Scaling) -> tuple[Weights, Scaling]:
    """A dead channel's bias can be too many of its tiny steps. Beside it, its weights may be coarser."""
    scales = np.maximum(scaling.scales, 2 * np.abs(bias) / _LARGEST_BIAS).astype(FLOAT32)
    ratios = (scaling.scales / scales).reshape(-1, *[1] * (weights.codes.ndim - scaling.axis - 1))
    return Weights(np.rint(weights.codes * ratios).astype(INT8)), Scaling(
        scales, np.zeros(len(scales), np.int64), scaling.axis
    )


def _in_bytes(
    net: Network, x: Value, perm: Perm, weights: Weights, axis: int, bias: Array, tail: Tail
) -> _Operands | None:
    """int8 kernels want symmetric weights, and uint8 kernels one scale."""
    scale, scaling = net.wanted_scale(tail.values[-1]), weights.along(axis)
    if not (scale and scaling and net.is_scaled(x)):
        return None
    is_symmetric = not scaling.zeros.any() and weights.codes.min() > -SIGN_OFFSET
    dtype = INT8 if is_symmetric or scaling.scales.size > 1 else UINT8
    source = net.scaled(x, perm, dtype)
    assert source.scale is not None
    step = np.float64(np.float32(source.scale.step))
    if is_symmetric and (np.abs(bias) >= _LARGEST_BIAS * step * scaling.scales).any():
        weights, scaling = _with_room_for(bias / step, weights, scaling)
    units = step * scaling.scales
    steps = np.rint(bias / units)
    if (dtype == INT8 and scaling.zeros.any()) or not (np.abs(steps) < _LARGEST_BIAS).all():
        return None
    stated = scaling._replace(zeros=scaling.zeros + SIGN_OFFSET * (dtype == UINT8))
    offsets = net.constant(steps.astype(INT32), scaling=Scaling(units.astype(FLOAT32), np.zeros_like(scaling.zeros)))
    return _Operands(
        source, net.constant(with_sign(weights.codes, dtype), scaling=stated), offsets, net.of_type(dtype, scale)
    )
