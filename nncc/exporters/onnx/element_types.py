"""The element types for which ONNX Runtime has kernels. An op on another type is written in a wider one."""

from collections.abc import Iterator, Sequence

import numpy as np

from nncc.ir import ops
from nncc.ir.graph import Graph, Node
from nncc.ir.op import Op
from nncc.ir.ops import Binary, Reduction, Unary
from nncc.ir.picking import PAD_FILL
from nncc.ir.types import DTYPES, FLOAT16, DType, kind_of

_REALS = "f32 f64"
_WIDE = f"i32 i64 {_REALS}"
_ORDERED = f"u8 i8 {_WIDE}"
_WHOLE = "u8 i8 u16 i16 u32 i32 u64 i64"

_BY_OP: dict[Op | Reduction, str] = {
    **dict.fromkeys(map(Unary, "ceil floor round exp log sqrt sigmoid tanh sin cos".split()), _REALS),
    **dict.fromkeys(map(Unary, "erf tan asin acos atan sinh cosh asinh acosh atanh".split()), "f32"),
    Unary.RELU: "i8 i32 f32 f64",
    Unary.NEG: f"i8 i16 {_WIDE}",
    **dict.fromkeys([Binary.ADD, Binary.SUB, Binary.MUL, Binary.DIV], f"{_WIDE} u32 u64"),
    **dict.fromkeys([ops.Compare.LESS, ops.Compare.LESS_EQUAL], f"{_WHOLE} {_REALS}"),
    Binary.POW: _WIDE,
    Binary.PRELU: "f32",
    **dict.fromkeys([Binary.MAX, Binary.MIN], f"{_ORDERED} u32 u64"),
    **dict.fromkeys([Binary.SHIFT_LEFT, Binary.SHIFT_RIGHT], "u8 u32 u64"),
    **dict.fromkeys([Reduction.MAX, Reduction.MIN], _ORDERED),
    **dict.fromkeys([Reduction.SUM, Reduction.MEAN, Reduction.PRODUCT], _WIDE),
}
_BY_CLASS: dict[type[Op], str] = {
    **dict.fromkeys([Unary, Binary, ops.Compare], f"bool {_WHOLE} {_REALS}"),
    **dict.fromkeys([ops.Conv, ops.ConvTranspose, ops.Lrn, ops.RoiPool, ops.Determinant], "f32"),
    **dict.fromkeys([ops.Softmax, ops.BatchNorm, ops.Fourier, ops.GridSample, ops.RoiAlign], _REALS),
    **dict.fromkeys([ops.ArgMax, ops.TopK], _ORDERED),
    **dict.fromkeys([ops.Cumulative, ops.Range], _WIDE),
    **dict.fromkeys([ops.Pool, ops.PoolArgMax], "u8 i8 f32"),
    ops.Select: f"u8 {_WIDE}",
    ops.Pad: f"bool {_ORDERED} u32 u64",
    ops.Tile: f"bool {_WHOLE} {_REALS}",
    ops.MatMul: f"{_WIDE} u32 u64",
    ops.Resize: "u8 i8 i32 f32",
    ops.Unique: "i8 i64 f32 f64",
}
_LAST_OPSETS: dict[type[Op], int] = {ops.Random: 21, ops.RoiAlign: 21, ops.RoiPool: 21}
_GIVING_INDICES = (ops.Compare, ops.ArgMax, ops.PoolArgMax)


def data_operands(node: Node) -> Sequence[int]:
    """The places of those that have the op's element type."""
    match node.op:
        case ops.Select():
            return 1, 2
        case ops.Pad():
            return (0, PAD_FILL)[: 1 + (len(node.inputs) > PAD_FILL)]
        case Unary() | Binary() | ops.Compare() | ops.Windowed() | ops.MatMul() | ops.Range() | ops.BatchNorm():
            return range(len(node.inputs))
    return (0,)


def gives_data(op: Op) -> bool:
    """Whether its first result has the op's element type."""
    return not isinstance(op, _GIVING_INDICES)


def lacking_kernels(graph: Graph, opset: int) -> Iterator[str]:
    for node in graph.all_nodes():
        if opset > _LAST_OPSETS.get(type(node.op), opset):
            yield f"{node.place} at opset {opset}"
        elif node.inputs and type_that_runs(node) is None:
            yield f"{node.place} in {own_type(node)}"


def own_type(node: Node) -> DType:
    return node.inputs[data_operands(node)[0]].dtype


def type_that_runs(node: Node) -> DType | None:
    """The op's own, or the narrowest with a kernel that holds all its values. None if there is no such type."""
    own = own_type(node)
    listed = _kernels(node.op)
    if listed is None or own == FLOAT16:  # ONNX Runtime widens that by itself
        return own
    kernels = sorted(map(DTYPES.__getitem__, listed.split()), key=lambda dtype: dtype.itemsize)
    fitting = (
        dtype for dtype in kernels if (kind_of(dtype) == "f") == (kind_of(own) == "f") and np.can_cast(own, dtype)
    )
    return own if own in kernels else next(fitting, None)


def _kernels(op: Op) -> str | None:
    if isinstance(op, ops.Reduce):
        return _BY_OP[op.kind]
    return _BY_OP[op] if isinstance(op, Unary | Binary | ops.Compare) and op in _BY_OP else _BY_CLASS.get(type(op))
