"""Collects operators. A value is held in whichever order of axes and form of numbers its writer found natural.

A reader asks for the order and the form that it needs, and only then is the tensor transposed or converted.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nncc.exporters.tflite.tables import SIGN_OFFSET, Operator, Scaling, Subgraph, Tensor
from nncc.exporters.tflite.weights import Weights, weights_of
from nncc.ir import ops
from nncc.ir.graph import Graph, Value
from nncc.ir.layouts import inverse
from nncc.ir.scales import Scale
from nncc.ir.types import FLOAT16, FLOAT32, INT8, INT32, UINT8, Array, DType, kind_of
from nncc.passes.activations import only_readers

Perm: TypeAlias = tuple[int, ...]

_PLAIN_RANK = 4
"""Delegates take no more axes."""


class Held(NamedTuple):
    """The tensor is the value transposed by `perm`."""

    tensor: Tensor
    perm: Perm


def identity(value: Value) -> Perm:
    return tuple(range(len(value.tensor.sizes)))


def permuted(shape: Sequence[int], perm: Perm) -> tuple[int, ...]:
    return tuple(shape[axis] for axis in perm)


def scale_of(scale: Value, zero: Value) -> Scale:
    return Scale(scale.number or 0, int(zero.number or 0) - SIGN_OFFSET * (zero.dtype == UINT8))


class Network:
    def __init__(self, graph: Graph) -> None:
        self.held: dict[Value, Held] = {}
        self.name = ""
        """For the tensors that are made next."""
        self.only_reader = only_readers(graph)
        self._operators: list[Operator] = []
        self._derived: dict[Hashable, Tensor] = {}

    # Adding operators

    def add(
        self, kind: str, inputs: Sequence[Tensor], shape: Sequence[int], like: Tensor | None = None, /, **options: Any
    ) -> Tensor:
        """Its result has the type and the scale of `like`, or of the first input."""
        like = like or inputs[0]
        return self.add_many(kind, inputs, [Tensor(self.name, like.dtype, tuple(shape), like.scale)], **options)[0]

    def add_many(self, kind: str, inputs: Sequence[Tensor], outputs: list[Tensor], **options: Any) -> list[Tensor]:
        self._operators.append(Operator(kind, list(inputs), outputs, options))
        return outputs

    def of_type(self, dtype: DType, scale: Scale | None = None) -> Tensor:
        """A pattern for `like`."""
        return Tensor(self.name, dtype, (), scale)

    def constant(self, data: Array, scale: Scale | None = None, scaling: Scaling | None = None) -> Tensor:
        return Tensor(f"{self.name}.constant", data.dtype, data.shape, scale, data, scaling)

    def integers(self, numbers: object) -> Tensor:
        return self.constant(np.array(numbers, INT32))

    def reshaped(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return x if x.shape == tuple(shape) else self.copied(x, shape, x.scale)

    def copied(self, x: Tensor, shape: Sequence[int], scale: Scale | None) -> Tensor:
        """The same bytes."""
        return self.add("RESHAPE", [x, self.integers(list(shape))], shape, self.of_type(x.dtype, scale))

    def subgraph(self, inputs: list[Tensor], outputs: list[Tensor]) -> Subgraph:
        needed = set(outputs)
        kept = []
        for operator in reversed(self._operators):
            if not needed.isdisjoint(operator.outputs):
                kept.append(operator)
                needed.update(operator.inputs)
        return Subgraph(inputs, kept[::-1], outputs)

    # Looking at the graph

    def wanted_scale(self, value: Value) -> Scale | None:
        """That to which the value is rounded before anything computes with it."""
        reader = self.only_reader(value)
        if reader and isinstance(reader.op, ops.Transpose | ops.Reshaping):
            return self.wanted_scale(reader.output)
        return scale_of(*reader.inputs[1:]) if reader and isinstance(reader.op, ops.Quantize) else None

    def perm_of(self, *values: Value) -> Perm:
        """That of the largest operand that is no constant, for a result with as many axes as any of them."""
        rank = max(len(value.tensor.sizes) for value in values)
        held = [self.held[value] for value in values if value in self.held and len(self.held[value].perm) == rank]
        return max(held, key=lambda each: math.prod(each.tensor.shape)).perm if held else tuple(range(rank))

    def is_scaled(self, value: Value) -> bool:
        """Whether the value is real, but held as bytes."""
        if value in self.held:
            return kind_of(value.dtype) == "f" and self.held[value].tensor.scale is not None
        return self._with_one_scale(value) is not None

    # Reading values. `perm` may have more axes than the value, which then gets them in front.

    def moved(self, value: Value, perm: Perm) -> Tensor:
        """In whichever form it is held."""
        if value not in self.held:
            return self.plain(value, perm)
        tensor, own = self.held[value]
        added = len(perm) - len(own)
        places = inverse((*range(added), *(axis + added for axis in own)))
        order = tuple(places[axis] for axis in perm)
        return self._once((tensor, order), lambda: self._transposed(tensor, (1,) * added + tensor.shape, order))

    def plain(self, value: Value, perm: Perm) -> Tensor:
        """In the value's own type, without a scale."""
        if value not in self.held:
            return self.real_weights(self._arranged(value, perm))
        x = self.moved(value, perm)
        if x.scale is None:
            return x
        if kind_of(value.dtype) == "f":
            return self.dequantized(x)
        own = self.rescaled(x, value.dtype, x.scale)
        return self._once((own, "bare"), lambda: self.copied(own, own.shape, None))

    def scaled(self, value: Value, perm: Perm, dtype: DType) -> Tensor:
        """For a value that `is_scaled`."""
        if value in self.held:
            x = self.moved(value, perm)
            assert x.scale is not None
            return self.rescaled(x, dtype, x.scale)
        return self.constant(with_sign(self._arranged(value, perm).codes, dtype), self._with_one_scale(value))

    # Converting tensors

    def rescaled(self, x: Tensor, dtype: DType, scale: Scale) -> Tensor:
        if (x.dtype, x.scale) == (dtype, scale):
            return x
        return self._once((x, dtype, scale), lambda: self.add("QUANTIZE", [x], x.shape, self.of_type(dtype, scale)))

    def dequantized(self, x: Tensor) -> Tensor:
        return self._once((x, "real"), lambda: self.add("DEQUANTIZE", [x], x.shape, self.of_type(FLOAT32)))

    def real_weights(self, weights: Weights) -> Tensor:
        """Narrow ones are widened by operators, whose results LiteRT keeps."""
        codes = weights.codes
        if codes.dtype == FLOAT16 and weights.scales is None:
            return self.dequantized(self.constant(codes))
        if (scales := weights.four_bit_blocks()) is not None:
            steps = self.four_bits(weights.moved(lambda part: part.reshape(scales.size, -1)))
            steps.scale = Scale(1, 0)
            factors = self.dequantized(self.constant(scales.reshape(-1, 1)))
            return self.reshaped(self.add("MUL", [self.dequantized(steps), factors], steps.shape), codes.shape)
        if scaling := next(filter(None, map(weights.along, range(codes.ndim))), None):
            return self.dequantized(self.constant(codes, scaling=scaling))
        return self.constant(weights.real())

    def four_bits(self, weights: Weights) -> Tensor:
        tensor = self.constant(weights.codes - weights.zeros)
        tensor.has_four_bits = True
        return tensor

    def _once(self, key: Hashable, make: Callable[[], Tensor]) -> Tensor:
        if key not in self._derived:
            self._derived[key] = make()
        return self._derived[key]

    def _arranged(self, value: Value, perm: Perm) -> Weights:
        weights = weights_of(value)
        assert weights is not None
        shape = (1,) * (len(perm) - weights.codes.ndim) + weights.codes.shape
        return weights.moved(lambda part: part.reshape(shape).transpose(perm))

    def _with_one_scale(self, value: Value) -> Scale | None:
        weights = weights_of(value)
        scaling = weights.along(0) if weights else None
        return Scale(scaling.scales.item(), scaling.zeros.item()) if scaling and scaling.scales.size == 1 else None

    def _transposed(self, x: Tensor, shape: Sequence[int], perm: Perm) -> Tensor:
        result_shape = permuted(shape, perm)
        runs = _runs([axis for axis in perm if shape[axis] != 1])
        if len(runs) < 2:
            return self.reshaped(x, result_shape)
        if len(shape) > _PLAIN_RANK:  # axes that stay together count as one
            shape = [math.prod(shape[axis] for axis in run) for run in sorted(runs)]
            perm = tuple(map(sorted(runs).index, runs))
        moved = self.add("TRANSPOSE", [self.reshaped(x, shape), self.integers(perm)], permuted(shape, perm))
        return self.reshaped(moved, result_shape)


def with_sign(codes: Array, dtype: DType) -> Array:
    """int8 codes in the form of that type."""
    return codes if dtype == INT8 else (codes.astype(np.int16) + SIGN_OFFSET).astype(UINT8)


def _runs(axes: list[int]) -> list[list[int]]:
    """Cut wherever an axis is not the next one of them."""
    ranks = sorted(axes)
    runs: list[list[int]] = []
    for axis in axes:
        if runs and ranks.index(axis) == ranks.index(runs[-1][-1]) + 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return runs
