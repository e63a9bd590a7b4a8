"""Turns a node into those that lowering has code for."""

from nncc.ir import ops
from nncc.ir.expansions import expansion, is_composite
from nncc.ir.graph import Node, Value
from nncc.ir.types import DTYPE_NAMES, FLOAT32, INT32, DType, TensorType, is_half
from nncc.native.tracing import (
    bfloat16,
    few_outputs,
    fourier,
    indexing,
    movement,
    picking,
    quantized,
    resizing,
    strides,
    transformer,
    windows,
)
from nncc.native.tracing.draft import Draft
from nncc.native.tracing.primitives import Bits, Halves
from nncc.passes.quantized.tables import table_index


def decompose(b: Draft, node: Node) -> Value | None:
    """What becomes of the node's result, or None if it stays as it is. May raise `NoKernelError`."""
    x = node.inputs[0]
    match op := node.op:
        case ops.Requantize():
            return quantized.requantize(b, node)
        case ops.Quantize() if result := quantized.quantize(b, op, node):
            return result
        case ops.IntegerProduct() if result := quantized.integer_product(b, op, node):
            return result
        case ops.Gather() if index := table_index(node):
            return quantized.tabled(b, node, index)
        case ops.Cast(to) if is_half(x.dtype) or is_half(to):
            return _through_float32(b, x, to)
        case ops.Attention() if result := transformer.attention(b, op, node):
            return result
        case ops.LayerNorm() if result := transformer.layer_norm(b, op, node):
            return result
        case ops.Append():
            return transformer.appended(b, op, node)
        case ops.Binary.ADD if result := bfloat16.residual_sum(b, node):
            return result
        case ops.Elementwise() if not is_composite(op):
            return movement.with_plain_broadcasts(b, node, own_axes=0)
        case ops.MatMul() if bfloat16.may_round(b, *node.inputs) and node.inputs[1].tensor.rank == 2:
            return b.emit(op, [bfloat16.rounded(b, x), node.inputs[1]], node.output.tensor)
        case ops.MatMul():
            return movement.with_plain_broadcasts(b, node, own_axes=2)
        case ops.Reshaping():
            return b.reshaped(x, node.output.shape or ())
        case ops.Broadcast():
            return movement.broadcast(b, node)
        case ops.Slice():
            return movement.sliced(b, node)
        case ops.Pad():
            return movement.padded(b, op, node)
        case ops.Tile():
            return movement.tiled(b, node)
        case ops.Gather() | ops.GatherElements() | ops.GatherNd() | ops.ScatterElements() | ops.ScatterNd():
            return indexing.indexed(b, op, node)
        case ops.Range():
            return indexing.counted(b, node)
        case ops.ArgMax():
            return indexing.best_index(b, op, x)
        case ops.BitCast(to):
            return _reinterpreted(b, x, to)
        case ops.Fourier():
            return fourier.transformed(b, op, node)
        case ops.NonZero():
            return picking.non_zero(b, x)
        case ops.NonMaxSuppression():
            return picking.distinct_boxes(b, op, node)
        case ops.Conv():
            return (
                few_outputs.convolution(b, op, node)
                or strides.by_phases(b, op, node)
                or windows.convolution(b, op, node)
            )
        case ops.ConvTranspose() if result := few_outputs.transposed_convolution(b, op, node):
            return result
        case ops.ConvTranspose():
            return windows.transposed_convolution(b, op, node.inputs, node.output.tensor)
        case ops.Pool():
            return windows.pool(b, op, node)
        case ops.Resize():
            return resizing.resized(b, op, node)
    return expansion(b, op, node.inputs)[0] if is_composite(op) else None


def _reinterpreted(b: Draft, x: Value, to: DType) -> Value:
    whole = b.emit(Bits.AS_I32, [x], TensorType(INT32, x.shape)) if x.dtype == FLOAT32 else x
    return b.emit(Bits.AS_F32, [whole], TensorType(to, x.shape)) if to == FLOAT32 else b.cast(whole, to)


def _through_float32(b: Draft, x: Value, to: DType) -> Value:
    if is_half(x.dtype):
        x = b.emit(Halves(f"from_{DTYPE_NAMES[x.dtype]}"), [x], TensorType(FLOAT32, x.shape))
    if is_half(to):
        return b.emit(Halves(f"to_{DTYPE_NAMES[to]}"), [b.cast(x, FLOAT32)], TensorType(to, x.shape))
    return b.cast(x, to)
