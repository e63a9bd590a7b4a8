"""Which nodes have a native kernel, as far as their ops and element types say."""

import math

from nncc.ir import ops
from nncc.ir.dims import is_exact
from nncc.ir.graph import Node
from nncc.ir.op import Op
from nncc.ir.ops import Binary, Unary
from nncc.ir.types import DTYPES, FLOAT32, FLOAT64, INT32, SUB_BYTES, DType, is_half, kind_of

_JUDGED_BY_THEIR_PARTS = (
    ops.Attention,
    ops.Dequantize,
    ops.Gelu,
    ops.IntegerProduct,
    ops.LayerNorm,
    ops.Quantize,
    ops.Quantized,
    ops.Requantize,
    ops.Rotary,
    ops.RoundBlocks,
    ops.Unpack,
)
_MOVING = (
    ops.Append,
    ops.Broadcast,
    ops.Concat,
    ops.Gather,
    ops.GatherElements,
    ops.GatherNd,
    ops.Pad,
    ops.Reshaping,
    ops.Select,
    ops.Slice,
    ops.Tile,
    ops.Transpose,
)
_TRIGONOMETRIC = ("sin", "cos", "tan", "sinh", "cosh", "asin", "acos", "atan", "asinh", "acosh", "atanh")
_NOT_ON_FLOATS = {*map(Unary, _TRIGONOMETRIC), Binary.MOD, Binary.REM}
_ONLY_ON_FLOAT32 = {*map(Unary, ("exp", "expm1", "log", "log1p", "sigmoid", "tanh", "erf")), Binary.POW}

_EXTENTS: dict[type, tuple[int, ...]] = {
    ops.Append: (3,),
    ops.Broadcast: (1,),
    ops.Pad: (2, 3),
    ops.Range: (0, 1),
    ops.Reshape: (1,),
    ops.Resize: (1,),
    ops.Slice: (2, 3),
    ops.Tile: (1,),
    ops.TopK: (1,),
}

# These are far above what networks use. They bound the work that an odd model can ask of the compiler or of a kernel.
_MOST_PHASES = 4096
"""Each phase of a transposed convolution is a step of its own."""
_MOST_TAPS = 1 << 16
"""A pool's kernel visits all of a window's taps along the last axis, even those that lie in the padding."""
_MOST_LRN_CHANNELS = 33
"""Each channel of an LRN's window is spelt out as a slice and an addition."""
_LARGEST_EXPONENT = 64
"""A whole exponent is spelt out as multiplications, and the rounding error grows with it."""


def extent_operands(node: Node) -> tuple[int, ...]:
    """The size operands that a kernel can take from the data. Axes and steps are not among them."""
    return _EXTENTS.get(type(node.op), ())


def has_kernel(node: Node) -> bool:
    if not node.op.takes_only_tensors or not node.inputs:
        return False
    sized = node.inputs if isinstance(node.op, ops.NonZero | ops.NonMaxSuppression) else node.inputs + node.outputs
    if not all(value.shape is not None and is_exact(*value.shape) for value in sized):
        return False
    if any(value.dtype in SUB_BYTES for value in node.inputs + node.outputs):
        return False
    dtype = node.inputs[0].dtype
    match node.op:
        case op if isinstance(op, _MOVING + _JUDGED_BY_THEIR_PARTS):
            return True
        case ops.Cast(to) if is_half(dtype) or is_half(to):
            return FLOAT64 not in (dtype, to)  # which would be rounded twice
        case ops.Elementwise():
            return _has_arithmetic(dtype) and _has_formula(node, dtype)
        case ops.Reduce(kind):
            is_whole_mean = kind is ops.Reduction.MEAN and kind_of(dtype) != "f"
            return _has_arithmetic(dtype) and _has_constant_settings(node) and not is_whole_mean
        case ops.Cumulative():
            return _has_arithmetic(dtype) and _has_constant_settings(node)
        case ops.ScatterElements(update=update) | ops.ScatterNd(update=update):
            return update is ops.Update.REPLACE or (_has_arithmetic(dtype) and kind_of(dtype) != "b")
        case ops.ArgMax() | ops.Range() | ops.TopK():
            return _has_arithmetic(dtype)
        case ops.BitCast():
            return dtype.itemsize == FLOAT32.itemsize
        case ops.Fourier():
            return dtype == FLOAT32 and _has_constant_settings(node)
        case ops.NonZero():
            return _has_arithmetic(dtype) and node.inputs[0].shape != ()
        case ops.NonMaxSuppression():
            return all(node.inputs[index].dtype == FLOAT32 for index in (0, 1, 3, 4))
        case ops.Resize(interpolation=interpolation, antialias=antialias, coordinates=coordinates):
            is_plain = not antialias and coordinates is not ops.Coordinates.TF_CROP_AND_RESIZE
            return is_plain and (dtype == FLOAT32 or interpolation is ops.Interpolation.NEAREST)
        case ops.Conv() | ops.ConvTranspose() | ops.MatMul() if dtype == INT32:
            return has_layer(node.op, node)
        case ops.Pool() if kind_of(dtype) == "i":
            return has_layer(node.op, node)
    return dtype == FLOAT32 and has_layer(node.op, node)


def _has_arithmetic(dtype: DType) -> bool:
    return kind_of(dtype) != "f" or dtype in (FLOAT32, FLOAT64)


def _has_constant_settings(node: Node) -> bool:
    return all(value.data is not None for value in node.inputs[1:])


def _has_formula(node: Node, dtype: DType) -> bool:
    is_float = kind_of(dtype) == "f"
    match node.op:
        case ops.Cast(to):
            return _has_arithmetic(to) and not (is_float and to == DTYPES["u64"])
        case Binary.POW if not _is_modest_exponent(node.inputs[1].number):
            return False
    if node.op in _ONLY_ON_FLOAT32:
        return dtype == FLOAT32
    return not (is_float and node.op in _NOT_ON_FLOATS)


def _is_modest_exponent(exponent: float | None) -> bool:
    return exponent is not None and abs(exponent) <= _LARGEST_EXPONENT


def has_layer(op: Op, node: Node) -> bool:
    match op:
        case ops.ConvTranspose(window):
            return math.prod(window.strides) <= _MOST_PHASES and window.fixed_pads is not None
        case ops.Pool(_, window):
            return window.taps <= _MOST_TAPS or is_global(op, node)
        case ops.Lrn(size, _, beta):
            return size <= _MOST_LRN_CHANNELS and _is_modest_exponent(beta)
    return isinstance(op, ops.BatchNorm | ops.Conv | ops.MatMul | ops.Softmax)


def is_global(op: ops.Pool, node: Node) -> bool:
    window = op.window
    sizes = (node.inputs[0].shape or ())[2:]
    return window.spans == window.kernel == sizes and window.is_unpadded
