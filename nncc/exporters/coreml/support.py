"""What Core ML can take: the one check behind both the exporter's refusals and `nncc inspect --target coreml`."""

from nncc.exporters.coreml.operations import MOST_AXES, exports
from nncc.exporters.coreml.rewrites import REWRITES
from nncc.exporters.geometry import is_dilated
from nncc.exporters.preparation import has_constant_settings, in_plain_ops, prepared, require_fixed_sizes
from nncc.ir import ops
from nncc.ir.dims import is_static
from nncc.ir.graph import Graph, Node
from nncc.ir.ops import Binary, Unary
from nncc.ir.types import BOOL, FLOAT32, INT32, INT64, DType

_MISSING_UNARY = (Unary.ASINH, Unary.ACOSH, Unary.ROUND)
_MISSING_BINARY = (Binary.MOD, Binary.REM, Binary.SHIFT_LEFT, Binary.SHIFT_RIGHT)
_LOGICAL = (Unary.NOT, Binary.AND, Binary.OR, Binary.XOR)
_REGROUPING = ops.Reshaping | ops.Transpose
_TAKES_COMPUTED_OPERANDS = ops.Compare | ops.Select | ops.Cast | ops.Concat | ops.MatMul | ops.Gather


def lowered(graph: Graph) -> Graph:
    """The graph with all that Core ML lacks composed, as far as it can be."""
    require_fixed_sizes(graph, "Core ML")
    return prepared(in_plain_ops(graph), REWRITES)


def why_not(node: Node) -> str | None:
    """The reason that a node of a lowered graph cannot be written, if there is one."""
    if not node.op.takes_only_tensors and not isinstance(node.op, ops.Identity):
        return "control flow, sequences and optionals are not supported"
    return _why_not_tensors(node) or _why_not_op(node)


def _why_not_tensors(node: Node) -> str | None:
    computed = [value for value in node.inputs + node.outputs if value.data is None]
    if not all(is_static(value.shape) and 0 not in value.shape for value in computed):
        return "its sizes depend on the data, or are 0"
    for value in computed:
        if value.dtype not in (FLOAT32, BOOL, INT32, INT64):
            return f"Core ML has no {value.dtype} tensors"
    has_too_many_axes = any(len(value.tensor.sizes) > MOST_AXES for value in computed)
    if has_too_many_axes and not isinstance(node.op, _REGROUPING):
        return f"Core ML's tensors have at most {MOST_AXES} axes"
    return None


def _why_not_op(node: Node) -> str | None:
    op = node.op
    if isinstance(op, Unary | Binary):
        dtype = node.output.dtype
        return None if _is_exact(op, dtype) else f"Core ML has no exact {op.mnemonic} of {dtype}"
    if isinstance(op, _TAKES_COMPUTED_OPERANDS | _REGROUPING):
        return None
    # Resize has a rewrite and no rule, so one that is still here is refused below, for what made that decline.
    if exports.find(op) is None and not isinstance(op, ops.Resize):
        return f"there is no Core ML form of {op.mnemonic}"
    if not has_constant_settings(node):
        return "its weights, amounts or axes are computed, but must be constants"
    return _why_not_layer(node)


def _is_exact(op: Unary | Binary, dtype: DType) -> bool:
    if op in _LOGICAL:
        return dtype == BOOL
    if op is Binary.DIV:
        return dtype == FLOAT32
    return op not in _MISSING_UNARY + _MISSING_BINARY


def _why_not_layer(node: Node) -> str | None:
    result = node.output.tensor
    match op := node.op:
        case ops.Conv() | ops.ConvTranspose() | ops.Pool():
            if op.window.rank > 3 or result.dtype != FLOAT32:
                return "windows take floats, in at most 3 spatial axes"
            if isinstance(op, ops.Pool) and is_dilated(op.window):
                return "Core ML's pools have no dilation"
        case ops.Lrn(size) if size % 2 == 0 or result.rank not in (3, 4):
            return "local response normalisation needs an odd size, and 3 or 4 axes"
        case ops.ArgMax(last_of_equals=True):
            return "Core ML takes the first of equal elements"
        case ops.Resize():
            return "crop-and-resize, and interpolating integers, are not supported"
    return None
