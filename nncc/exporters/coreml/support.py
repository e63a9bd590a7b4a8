"""What Core ML can take: the one check behind both the exporter's refusals and `nncc inspect --target coreml`."""

from nncc.exporters import preparation
from nncc.exporters.preparation import has_constant_settings, numbers
from nncc.ir import compose, ops
from nncc.ir.dims import is_static
from nncc.ir.graph import Graph, Node, Value
from nncc.ir.ops import Binary, Coordinates, Interpolation, PadMode, Unary
from nncc.ir.resampling import resize_taps
from nncc.ir.types import BOOL, FLOAT32, INT32, INT64
from nncc.passes import optimize
from nncc.passes.driver import Rewriter, rewrite

MOST_AXES = 5
RESHAPES = (ops.Reshape, ops.Flatten, ops.Squeeze, ops.Unsqueeze, ops.Identity)
_MISSING = {Unary.ASINH, Unary.ACOSH, Unary.ROUND, Binary.MOD, Binary.REM, Binary.SHIFT_LEFT, Binary.SHIFT_RIGHT}


def lowered(graph: Graph) -> Graph:
    """The graph with all that Core ML lacks composed, as far as it can be."""
    preparation.require_fixed_sizes(graph, "Core ML")
    shared = preparation.round_pool_down, preparation.softmax_over_one_axis, preparation.spell_out_near_zero_forms
    return preparation.prepared(
        optimize(graph), (preparation.crop_by_slicing, _compose_pad, _resize_by_gathering, _log_of_softmax, *shared)
    )


def why_not(node: Node) -> str | None:
    """The reason that a node of a lowered graph cannot be written, if there is one."""
    op, tensors = node.op, [value for value in (*node.inputs, *node.outputs) if value.data is None]
    if not op.takes_only_tensors and not isinstance(op, ops.Identity):
        return "control flow, sequences and optionals are not supported"
    if not all(is_static(value.shape) and 0 not in value.shape for value in tensors):
        return "its sizes depend on the data, or are 0"
    if wrong := [str(value.dtype) for value in tensors if value.dtype not in (FLOAT32, BOOL, INT32, INT64)]:
        return f"Core ML has no {wrong[0]} tensors"
    if not isinstance(op, (*RESHAPES, ops.Transpose)) and max(len(value.tensor.sizes) for value in tensors) > MOST_AXES:
        return f"Core ML's tensors have at most {MOST_AXES} axes"
    if isinstance(op, Unary | Binary):
        is_bitwise = op.mnemonic in ("not", "and", "or", "xor") and node.output.dtype != BOOL
        is_truncating = op is Binary.DIV and node.output.dtype != FLOAT32
        return (
            f"Core ML has no exact {op.mnemonic} of {node.output.dtype}"
            if op in _MISSING or is_bitwise or is_truncating
            else None
        )
    if isinstance(
        op, (ops.Compare, ops.Select, ops.Cast, ops.Concat, ops.MatMul, ops.Gather, ops.Transpose, *RESHAPES)
    ):
        return None
    if not isinstance(
        op,
        ops.Conv
        | ops.ConvTranspose
        | ops.Pool
        | ops.BatchNorm
        | ops.Lrn
        | ops.Softmax
        | ops.Reduce
        | ops.Slice
        | ops.Pad
        | ops.Tile
        | ops.Broadcast
        | ops.ArgMax
        | ops.Resize,
    ):
        return f"there is no Core ML form of {op.mnemonic}"
    if not has_constant_settings(node):
        return "its weights, amounts or axes are computed, but must be constants"
    return _why_not_layer(node)


def _why_not_layer(node: Node) -> str | None:
    match op := node.op:
        case ops.Conv() | ops.ConvTranspose() | ops.Pool() if op.window.rank > 3 or node.output.dtype != FLOAT32:
            return "windows take floats, in at most 3 spatial axes"
        case ops.Pool(_, window) if window.spans != window.kernel:
            return "Core ML's pools have no dilation"
        case ops.Lrn(size) if size % 2 == 0 or node.output.tensor.rank not in (3, 4):
            return "local response normalisation needs an odd size, and 3 or 4 axes"
        case ops.ArgMax(last_of_equals=True):
            return "Core ML takes the first of equal elements"
        case ops.Resize():
            return "crop-and-resize, and interpolating integers, are not supported"
    return None


@rewrite
def _compose_pad(b: Rewriter, op: ops.Pad, node: Node) -> Value | None:
    """Core ML reflects and replicates only the last two axes, and has no other mode."""
    if op.mode is PadMode.CONSTANT or not has_constant_settings(node):
        return None
    x, mode, (axes, befores, afters) = node.inputs[0], op.mode, map(numbers, node.inputs[1:4])
    rank = b.rank(x)
    padded = [(axis % rank, max(pair)) for axis, *pair in zip(axes, befores, afters, strict=True) if any(pair)]
    fits = rank >= 3 and all(axis >= rank - 2 and amount < x.tensor.sizes[axis] for axis, amount in padded)
    is_native = fits and mode in (PadMode.REFLECT, PadMode.EDGE)
    return None if is_native else preparation.pad_by_gathering(b, node)


@rewrite
def _resize_by_gathering(b: Rewriter, op: ops.Resize, node: Node) -> Value | None:
    """Core ML's own resizing has other coordinates, which nothing on Linux can check. Weighted gathers are exact."""
    x, target = node.inputs[:2]
    is_nearest = op.interpolation is Interpolation.NEAREST
    if target.data is None or not is_static(x.shape) or op.coordinates is Coordinates.TF_CROP_AND_RESIZE:
        return None
    if x.dtype != FLOAT32 and not is_nearest:
        return None
    for taps in resize_taps(op, x.shape, target.data):
        terms = [b.apply(ops.Gather(taps.axis), x, cells) for cells in taps.cells.T]
        weights = (compose.along(b, b.constant(column, x.dtype), taps.axis, b.rank(x)) for column in taps.weights.T)
        x, *others = terms if is_nearest else map(b.mul, terms, weights)
        for term in others:
            x = b.add(x, term)
    return x


@rewrite
def _log_of_softmax(b: Rewriter, op: ops.Softmax, node: Node) -> Value | None:
    return preparation.spelt_out_softmax(b, op, node.inputs[0]) if op.log else None
