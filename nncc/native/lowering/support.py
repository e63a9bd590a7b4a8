"""Which nodes have a native kernel."""

import math

from nncc.ir import ops
from nncc.ir.dims import is_static
from nncc.ir.graph import Node
from nncc.ir.types import BOOL, FLOAT32, INT32, INT64, kind_of

ELEMENTWISE = (ops.Unary, ops.Binary, ops.Compare, ops.Select, ops.Cast)

_ALWAYS_SUPPORTED = (
    ops.BatchNorm,
    ops.Broadcast,
    ops.Concat,
    ops.Conv,
    ops.Cumulative,
    ops.MatMul,
    ops.Reduce,
    ops.Reshaping,
    ops.Slice,
    ops.Softmax,
    ops.Tile,
    ops.Transpose,
)
_TRIGONOMETRIC = ("sin", "cos", "tan", "sinh", "cosh", "asin", "acos", "atan", "asinh", "acosh", "atanh")
_WITHOUT_KERNEL = {*map(ops.Unary, _TRIGONOMETRIC), ops.Binary.MOD, ops.Binary.REM}

# These are far above what networks use. They bound the work that an odd model can ask of the compiler or of a kernel.
_MOST_PHASES = 4096
"""Each phase of a transposed convolution is a step of its own."""
_MOST_TAPS = 1 << 16
"""A pool's kernel visits all of a window's taps along the last axis, even those that lie in the padding."""
_MOST_LRN_CHANNELS = 33
"""Each channel of an LRN's window is spelt out as a slice and an addition."""
_LARGEST_EXPONENT = 64
"""A whole exponent is spelt out as multiplications, and the rounding error grows with it."""


def supports(node: Node) -> bool:
    """Float32 tensors that are not empty, with booleans in elementwise ops, and integers as indices or to be cast."""
    op = node.op
    if not (op.takes_only_tensors or isinstance(op, ops.Identity)):
        return False
    if not all(is_static(value.shape) and 0 not in value.shape for value in node.outputs):
        return False
    operands = [value for index, value in enumerate(node.inputs) if index not in op.size_operands]
    if not operands or any(0 in value.tensor.sizes for value in operands):
        return False
    if isinstance(op, ELEMENTWISE):
        return _supports_elementwise(node)
    return operands[0].dtype == FLOAT32 and _supports_layer(node)


def _supports_elementwise(node: Node) -> bool:
    dtypes = {value.dtype for value in node.inputs}
    match node.op:
        case ops.Cast(to):
            return to == FLOAT32 and all(kind_of(dtype) != "f" for dtype in dtypes - {FLOAT32})
        case ops.Compare():
            return dtypes == {FLOAT32}
        case ops.Binary.POW if not _is_modest_exponent(node.inputs[1].number):
            return False
    return dtypes <= {FLOAT32, BOOL} and node.op not in _WITHOUT_KERNEL


def _is_modest_exponent(exponent: float | None) -> bool:
    return exponent is not None and abs(exponent) <= _LARGEST_EXPONENT


def _supports_layer(node: Node) -> bool:
    match node.op:
        case ops.ConvTranspose(window):
            return math.prod(window.strides) <= _MOST_PHASES
        case ops.Pool(_, window):
            is_global = window.kernel == node.inputs[0].tensor.sizes[2:]
            return window.taps <= _MOST_TAPS or is_global
        case ops.Gather() | ops.GatherElements():
            return node.inputs[1].dtype in (INT32, INT64)
        case ops.Resize(antialias=antialias, coordinates=coordinates):
            return not antialias and coordinates is not ops.Coordinates.TF_CROP_AND_RESIZE
        case ops.Lrn(size, _, beta):
            return size <= _MOST_LRN_CHANNELS and _is_modest_exponent(beta)
        case ops.Pad() as op:
            return _supports_pad(op, node)
    return isinstance(node.op, _ALWAYS_SUPPORTED)


def _supports_pad(op: ops.Pad, node: Node) -> bool:
    """Wrapping more than once around, and a crop that leaves nothing, are left to the interpreter."""
    amounts = op.amounts(node)
    if amounts is None:
        return False
    for size, (before, after) in zip(node.inputs[0].tensor.sizes, amounts, strict=True):
        kept = size + min(before, 0) + min(after, 0)
        wraps_again = op.mode is ops.PadMode.WRAP and max(before, after) > kept
        if kept <= 0 or wraps_again:
            return False
    return True
