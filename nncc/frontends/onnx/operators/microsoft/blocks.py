"""Weights of a few bits, with a scale for each block."""

from nncc.errors import ModelError
from nncc.frontends.onnx.operators.quantized import as_bytes
from nncc.frontends.onnx.operators.registry import MICROSOFT, choose, imports, refuse_inputs, require_defaults
from nncc.ir import compose, ops, steps
from nncc.ir.builder import Builder
from nncc.ir.dims import ceil_div
from nncc.ir.graph import Value
from nncc.ir.types import SUB_BYTES, UINT8, kind_of, normalize_axis

_BITS = {bits: bits for bits in (2, 4, 8)}
_INT8_ACCURACY = 4
_LONGEST_BLOCK = 2**24


@imports("MatMulNBits", domain=MICROSOFT)
def matmul_nbits(
    b: Builder,
    x: Value,
    codes: Value,
    scales: Value,
    zeros: Value | None = None,
    g_idx: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Value:
    refuse_inputs(g_idx=g_idx)
    require_defaults(weight_prepacked=(weight_prepacked, 0))
    choose("bits", bits, _BITS)
    if min(K, N, block_size) < 1 or block_size > _LONGEST_BLOCK:
        raise ModelError(f"K {K}, N {N} and block_size {block_size} must be sizes of at least 1")
    blocks = ceil_div(K, block_size)
    codes = _unpacked(b, compose.reshape(b, codes, N, blocks * block_size * bits // 8), bits, K)
    scales = compose.reshape(b, scales, N, blocks)
    op = ops.Dequantize(axis=1, block=block_size)
    if zeros and kind_of(zeros.dtype) == "f":
        offsets = b.mul(compose.reshape(b, zeros, N, blocks), scales)
        weights = b.sub(b.apply(op, codes, scales, b.constant(0, UINT8)), steps.along(b, offsets, codes, 1, block_size))
    else:
        zero = _unpacked(b, compose.reshape(b, zeros, N, -1), bits, blocks) if zeros else _middle(b, bits)
        weights = b.apply(op, codes, scales, zero)
    if accuracy_level == _INT8_ACCURACY:
        x = b.apply(ops.RoundBlocks(block_size), x)
    y = b.apply(ops.MatMul(), x, compose.transpose(b, weights, 1, 0))
    return b.add(y, bias) if bias else y


@imports("GatherBlockQuantized", domain=MICROSOFT)
def gather_block_quantized(
    b: Builder,
    codes: Value,
    indices: Value,
    scales: Value,
    zeros: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    axis = normalize_axis(quantize_axis, b.rank(codes))
    if codes.dtype in SUB_BYTES:
        codes = as_bytes(b, codes)
        zero = as_bytes(b, zeros) if zeros else b.constant(0, codes.dtype)
    else:
        codes = _unpacked(b, codes, choose("bits", bits, _BITS))
        zero = _unpacked(b, zeros, bits, *b.sizes(scales, slice(-1, None))) if zeros else _middle(b, bits)
    table = b.apply(ops.Dequantize(axis, block_size), codes, scales, zero)
    return b.apply(ops.Gather(gather_axis), table, indices)


def _unpacked(b: Builder, packed: Value, bits: int, count: int | None = None) -> Value:
    """Along the last axis, which is then cut to `count`."""
    fields = packed if bits == 8 else b.apply(ops.Unpack(bits), packed)
    is_whole = fields.shape and fields.shape[-1] == count
    return fields if count is None or is_whole else compose.take(b, fields, -1, 0, count)


def _middle(b: Builder, bits: int) -> Value:
    return b.constant(2 ** (bits - 1), UINT8)
