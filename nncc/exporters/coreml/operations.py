"""Each op as operations of coremltools' MIL builder, `mb`.

After the op and its node, a rule is given the operands: MIL's variables, or arrays for constants.
"""

from typing import Any, TypeAlias

import numpy as np

from nncc.exporters.geometry import SWAP_MIDDLE_AXES, flattened, transposition_steps, without_dilation
from nncc.exporters.registry import Registry
from nncc.ir import ops
from nncc.ir.graph import Node
from nncc.ir.ops import Binary, Compare, PadMode, Pooling, Unary
from nncc.ir.padding import Window
from nncc.ir.types import BOOL, FLOAT32, INT32, INT64, Array

# coremltools is optional, and has no type annotations.
Mil: TypeAlias = Any
Var: TypeAlias = Any

exports = Registry[Var]()

MOST_AXES = 5
_RENAMED = {
    "div": "real_div",
    "max": "maximum",
    "min": "minimum",
    "not": "logical_not",
    "and": "logical_and",
    "or": "logical_or",
    "xor": "logical_xor",
}
_DTYPES = {FLOAT32: "fp32", BOOL: "bool", INT32: "int32", INT64: "int32"}
_BORDERS = {PadMode.REFLECT: "reflect", PadMode.EDGE: "replicate"}


def build(mb: Mil, node: Node, *operands: Var) -> Var:
    """For a node that `why_not` has passed."""
    rule = exports.find(node.op)
    assert rule is not None
    return rule(mb, node.op, node, *operands)


def narrowed(array: Array) -> Array:
    """Core ML's integers have 32 bits."""
    if array.dtype != INT64:
        return np.array(array)
    bounds = np.iinfo(INT32)
    return array.clip(bounds.min, bounds.max).astype(INT32)


@exports
def unary(mb: Mil, op: Unary, node: Node, x: Var) -> Var:
    name = _RENAMED.get(op.mnemonic, op.mnemonic)
    return getattr(mb, name)(x=x)


@exports.only(Unary.NEG)
def negate(mb: Mil, op: Unary, node: Node, x: Var) -> Var:
    minus_one = np.array(-1, node.output.dtype)
    return mb.mul(x=x, y=narrowed(minus_one))


@exports.only(Unary.LOG)
def log(mb: Mil, op: Unary, node: Node, x: Var) -> Var:
    """MIL adds an epsilon unless it is told not to."""
    return mb.log(x=x, epsilon=0.0)


@exports
def binary(mb: Mil, op: Binary | Compare, node: Node, x: Var, y: Var) -> Var:
    name = _RENAMED.get(op.mnemonic, op.mnemonic)
    return getattr(mb, name)(x=x, y=y)


@exports.only(Binary.PRELU)
def prelu(mb: Mil, op: Binary, node: Node, x: Var, slope: Var) -> Var:
    positive = mb.relu(x=x)
    negative = mb.minimum(x=x, y=0.0)
    return mb.add(x=positive, y=mb.mul(x=negative, y=slope))


@exports
def select(mb: Mil, op: ops.Select, node: Node, condition: Var, a: Var, b: Var) -> Var:
    return mb.select(cond=condition, a=a, b=b)


@exports
def cast(mb: Mil, op: ops.Cast, node: Node, x: Var) -> Var:
    return mb.cast(x=x, dtype=_DTYPES[op.to])


@exports
def concat(mb: Mil, op: ops.Concat, node: Node, *parts: Var) -> Var:
    return mb.concat(values=list(parts), axis=op.axis)


@exports
def matmul(mb: Mil, op: ops.MatMul, node: Node, x: Var, y: Var) -> Var:
    return mb.matmul(x=x, y=y)


@exports
def gather(mb: Mil, op: ops.Gather, node: Node, x: Var, indices: Var) -> Var:
    """Negative indices are counted from the end here, rather than left to Core ML."""
    size = node.inputs[0].tensor.sizes[op.axis]
    known = node.inputs[1].data
    if known is not None:
        indices = narrowed(known % size)
    else:
        is_negative = mb.less(x=indices, y=0)
        from_the_end = mb.add(x=indices, y=size)
        indices = mb.select(cond=is_negative, a=from_the_end, b=indices)
    return mb.gather(x=x, indices=indices, axis=op.axis)


@exports
def transpose(mb: Mil, op: ops.Transpose, node: Node, x: Var) -> Var:
    if len(op.perm) <= MOST_AXES:
        return mb.transpose(x=x, perm=list(op.perm))
    for sizes in transposition_steps(node.inputs[0].tensor.sizes, op.perm):
        regrouped = mb.reshape(x=x, shape=sizes)
        x = mb.transpose(x=regrouped, perm=list(SWAP_MIDDLE_AXES))
    return x


@exports
def reshape(mb: Mil, op: ops.Reshaping, node: Node, x: Var, *settings: Var) -> Var:
    shape = node.output.tensor.sizes
    if len(shape) > MOST_AXES:
        # More axes than Core ML allows can only be on their way to a Transpose, which regroups them.
        return x
    if not shape:
        return mb.squeeze(x=x)
    return mb.reshape(x=x, shape=list(shape))


@exports
def tile(mb: Mil, op: ops.Tile | ops.Broadcast, node: Node, x: Var, counts: Array) -> Var:
    source = node.inputs[0].tensor.sizes
    shape = node.output.tensor.sizes
    aligned = [1] * (len(shape) - len(source)) + list(source)
    repeats = [new // old for new, old in zip(shape, aligned, strict=True)]
    return mb.tile(x=mb.reshape(x=x, shape=aligned), reps=repeats)


@exports
def strided_slice(mb: Mil, op: ops.Slice, node: Node, x: Var, *bounds: Array) -> Var:
    spans = op.spans(node)
    return mb.slice_by_index(
        x=x,
        begin=[span.start for span in spans],
        end=[span.stop for span in spans],
        stride=[span.step for span in spans],
        # A backward span through the first cell stops at -1, which MIL would count from the end.
        end_mask=[span.stop < 0 for span in spans],
    )


@exports
def pad(mb: Mil, op: ops.Pad, node: Node, x: Var, *settings: Array) -> Var:
    pads = np.array(op.amounts(node), INT32).ravel()
    if op.mode is not PadMode.CONSTANT:
        last_two_axes = pads[-4:]  # the rewrites have left no others
        return mb.pad(x=x, pad=last_two_axes, mode=_BORDERS[op.mode])
    fill = float(settings[3]) if len(settings) > 3 else 0.0
    return mb.pad(x=x, pad=pads, mode="constant", constant_val=fill)


@exports
def conv(mb: Mil, op: ops.Conv, node: Node, x: Var, weights: Array, bias: Array | None = None) -> Var:
    dilations = list(op.window.dilations)
    options = {"groups": op.groups, "dilations": dilations} | _window(op.window)
    return mb.conv(x=x, weight=weights, bias=bias, **options)


@exports
def conv_transpose(
    mb: Mil, op: ops.ConvTranspose, node: Node, x: Var, weights: Array, bias: Array | None = None
) -> Var:
    """A NeuralNetwork ignores a dilation here and has no output padding, so both become zeros in the kernel."""
    weights, window = without_dilation(op, weights)
    options = {"groups": op.groups} | _window(window)
    return mb.conv_transpose(x=x, weight=weights, bias=bias, **options)


@exports
def pool(mb: Mil, op: ops.Pool, node: Node, x: Var) -> Var:
    kernel = list(op.window.kernel)
    window = _window(op.window)
    if op.kind is Pooling.MAX:
        return mb.max_pool(x=x, kernel_sizes=kernel, **window)
    skips_pads = op.kind is Pooling.AVERAGE
    return mb.avg_pool(x=x, kernel_sizes=kernel, exclude_padding_from_average=skips_pads, **window)


def _window(window: Window) -> dict[str, Any]:
    return {"strides": list(window.strides), "pad_type": "custom", "pad": flattened(window.filled_pads)}


@exports
def batch_norm(mb: Mil, op: ops.BatchNorm, node: Node, x: Var, *parameters: Array) -> Var:
    spatial_axes = len(node.output.tensor.sizes) - 2
    per_channel = (-1,) + (1,) * spatial_axes
    scale, shift = op.as_affine(*parameters)
    scaled = mb.mul(x=x, y=scale.astype(FLOAT32).reshape(per_channel))
    return mb.add(x=scaled, y=shift.astype(FLOAT32).reshape(per_channel))


@exports
def lrn(mb: Mil, op: ops.Lrn, node: Node, x: Var) -> Var:
    return mb.local_response_norm(
        x=x,
        size=op.size,
        alpha=float(op.alpha),
        beta=float(op.beta),
        k=float(op.bias),
    )


@exports
def softmax(mb: Mil, op: ops.Softmax, node: Node, x: Var) -> Var:
    (axis,) = op.axes
    return mb.softmax(x=x, axis=axis)


@exports
def reduce(mb: Mil, op: ops.Reduce, node: Node, x: Var, listed: Array | None = None) -> Var:
    rank = len(node.inputs[0].tensor.sizes)
    axes = list(range(rank)) if listed is None else listed.ravel().tolist()
    if not axes:
        return x
    name = "prod" if op.kind is ops.Reduction.PRODUCT else op.kind.value
    return getattr(mb, f"reduce_{name}")(x=x, axes=axes, keep_dims=op.keep_axes)


@exports
def arg_max(mb: Mil, op: ops.ArgMax, node: Node, x: Var) -> Var:
    search = mb.reduce_argmin if op.smallest else mb.reduce_argmax
    return search(x=x, axis=op.axis, keep_dims=True)
