"""The layers of a transformer. Each but `Append` is a composite."""

import math
from dataclasses import dataclass

from nncc.errors import ShapeError
from nncc.ir.broadcasting import broadcast_shapes
from nncc.ir.dims import at_least, describe, equal
from nncc.ir.guards import require, require_equal
from nncc.ir.op import Op
from nncc.ir.ops.elementwise import Elementwise
from nncc.ir.ops.reductions import MatMul
from nncc.ir.types import INT64, TensorType, common_dtype, normalize_axis, replace_axis

HEADS_AXIS = -3


@dataclass(frozen=True)
class Attention(Op):
    """`softmax(scale * queries @ keys' + bias) @ values`. Each is (..., positions, width); leading axes broadcast.

    A query sees only the keys from its entry of `starts` to before that of `ends`. These hold int64, have 1 for
    their last size, and broadcast against the scores, as the bias does.
    """

    scale: float | None = None
    """By default, 1 over the root of the queries' width."""
    softcap: float = 0.0
    """Unless it is 0, scaled scores become `softcap * tanh(scores / softcap)` before the bias is added."""
    group: int = 1
    """So many neighbouring heads of the queries, along axis -3, share one of the keys and values."""
    zeros_if_blind: bool = False
    """Whether a query all of whose scores are -inf gives zeros, and not NaN."""
    format_version = 2

    def __post_init__(self) -> None:
        if self.group < 1 or not (math.isfinite(self.softcap) and self.softcap >= 0):
            raise ShapeError(f"group {self.group} must be at least 1, and softcap {self.softcap} not negative")

    def infer(
        self,
        queries: TensorType,
        keys: TensorType,
        values: TensorType,
        bias: TensorType | None = None,
        ends: TensorType | None = None,
        starts: TensorType | None = None,
    ) -> TensorType:
        common_dtype(queries, keys, values, bias)
        queries.require("f")
        for bounds in filter(None, [ends, starts]):
            if bounds.dtype != INT64 or (bounds.shape and bounds.shape[-1] != 1):
                raise ShapeError(f"the bounds of what a query sees must be int64 with a last size of 1, not {bounds}")
        if queries.shape is None or keys.shape is None or values.shape is None:
            return queries.with_shape(None)
        if min(len(queries.shape), len(keys.shape), len(values.shape)) < 2 + (self.group > 1):
            raise ShapeError(f"queries {queries}, keys {keys} and values {values} have too few axes")
        *leading, count, width = self._for_each_head(keys).shape or ()
        scores = MatMul().infer(queries, keys.with_shape([*leading, width, count]))
        masks = (mask.shape for mask in (bias, ends, starts) if mask)
        shares = scores.with_shape(broadcast_shapes(scores.shape, *masks))
        return MatMul().infer(shares, self._for_each_head(values))

    def _for_each_head(self, shared: TensorType) -> TensorType:
        if self.group == 1 or shared.shape is None:
            return shared
        return shared.with_shape(replace_axis(shared.shape, HEADS_AXIS, shared.shape[HEADS_AXIS] * self.group))


@dataclass(frozen=True)
class LayerNorm(Op):
    """`(x - mean) / sqrt(variance + epsilon) * gain + shift`, over the axes from `axis` on."""

    epsilon: float
    axis: int = -1
    rms: bool = False
    """Whether 0 stands in for the mean."""
    format_version = 2

    def infer(self, x: TensorType, gain: TensorType | None = None, shift: TensorType | None = None) -> TensorType:
        x.require("f")
        if x.rank is not None:
            normalize_axis(self.axis, x.rank)
        shapes = (operand.shape for operand in (x, gain, shift) if operand)
        return TensorType(common_dtype(x, gain, shift), broadcast_shapes(*shapes))


@dataclass(frozen=True)
class Rotary(Op):
    """Turns pairs `(a, b)` along the last axis into `(a * cos - b * sin, b * cos + a * sin)`.

    A pair is two neighbours if `interleaved`, and else has an element of each half. The tables have an entry for each
    pair, or for each element if `by_element`. Their other axes broadcast.
    """

    interleaved: bool = False
    by_element: bool = False
    format_version = 2

    def infer(self, x: TensorType, cosines: TensorType, sines: TensorType) -> TensorType:
        x.require("f")
        dtype = common_dtype(x, cosines, sines)
        if x.shape is None or cosines.shape is None or sines.shape is None:
            return TensorType(dtype, None)

        def problem() -> str:
            tables = f"{describe(cosines.shape)} and {describe(sines.shape)}"
            return f"tables of the shapes {tables} do not fit the pairs in {describe(x.shape)}"

        require(bool(x.shape and cosines.shape and sines.shape), problem)
        width = x.shape[-1]
        require(equal(width // 2 * 2, width), problem)
        for table in (cosines.shape, sines.shape):
            require(equal(table[-1], width if self.by_element else width // 2), problem)
        leading = broadcast_shapes(x.shape[:-1], cosines.shape[:-1], sines.shape[:-1]) or ()
        return TensorType(dtype, (*leading, width))


@dataclass(frozen=True)
class Gelu(Elementwise):
    """`x` times the share of a normal distribution that lies below it, or with `tanh` the usual approximation."""

    tanh: bool = False
    format_version = 2

    def infer(self, x: TensorType) -> TensorType:
        x.require("f")
        return x.with_shape(x.shape)


@dataclass(frozen=True)
class Append(Op):
    """A cache of the given length along `axis`: the past up to a start, then the new cells, then zeros.

    `starts` has an int64 for each index of axis 0. One beyond the past, or that leaves too little room, is a fault.
    """

    axis: int
    size_operands = (3,)
    format_version = 2

    def infer(self, past: TensorType, new: TensorType, starts: TensorType, length: TensorType) -> TensorType:
        dtype = common_dtype(past, new)
        common_dtype(starts, TensorType(INT64, ()))
        length.shape_of_rank(0, "the length")
        length.require("i", "the length")
        size = length.single
        if new.shape is None or past.shape is None:
            return TensorType(dtype, None)

        def problem() -> str:
            return f"a past of shape {describe(past.shape)} does not fit new cells of shape {describe(new.shape)}"

        require(len(past.shape) == len(new.shape) and normalize_axis(self.axis, len(new.shape)) > 0, problem)
        require_equal(replace_axis(past.shape, self.axis), replace_axis(new.shape, self.axis), problem)
        require_equal(starts.shape, new.shape[:1], lambda: f"the starts {starts} do not fit the batch of {new}")
        require(at_least(size, new.shape[self.axis]), lambda: f"a cache of length {size} cannot take {new}")
        return TensorType(dtype, replace_axis(new.shape, self.axis, size))
