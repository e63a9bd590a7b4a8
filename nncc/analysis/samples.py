"""Seeded inputs for a model, and comparing what two models make of them."""

from collections.abc import Iterator, Sequence

import numpy as np

from nncc.errors import InputError, NnccError, quoted
from nncc.interpreter import interpret
from nncc.ir.dims import UNKNOWN, Dim, has_fixed_sizes, is_static, value_at
from nncc.ir.graph import Graph, Value
from nncc.ir.input_shapes import typical_sizes
from nncc.ir.layouts import channels_first, channels_last
from nncc.ir.scales import scales_of_ends
from nncc.ir.types import Array, TensorType, kind_of
from nncc.passes.shape_inference import retype

_SIZES = (64, 96, 128, 224, 256, 512, 32, 16, 8, 4, 3, 2, 1)
"""Small multiples of the common strides come first, since they are quick to run and mostly fit."""

_SHARE_OF_ONES = 0.8
"""In a mask, so that most cells count and some do not."""

_LARGEST_COUNTED_ERROR = 1e30
"""One infinite error must not hide which layout has fewer of them."""


def sample_inputs(graph: Graph, seed: int = 0) -> dict[str, Array]:
    """A free batch becomes 1, and other free sizes the first of a few common ones that the model accepts."""
    _require_ranks(graph, "to make a sample of; give --input-shape, or an input file")
    if all(is_static(value.shape) for value in graph.inputs):
        return _feeds(graph, [value.tensor for value in graph.inputs], seed)
    candidates = [_types_at(graph, size) for size in _SIZES]
    fitting = (_feeds(graph, types, seed) for types in candidates if _fits(graph, types))
    running = (feeds for feeds in fitting if _subgraphs_accept(graph, feeds))
    return next(running, None) or _feeds(graph, candidates[0], seed)


def likely_shapes(graph: Graph) -> list[list[tuple[int, ...]]]:
    """Common sizes that the model accepts, with batches of 2 and 1. If it accepts none, those of a sample."""
    _require_ranks(graph, "that C could describe; give --input-shape")
    candidates = dict.fromkeys(tuple(_types_at(graph, size, batch)) for size in _SIZES for batch in (2, 1))
    fitting = [types for types in candidates if _fits(graph, types)] or [tuple(_types_at(graph, _SIZES[0]))]
    return [[type.sizes for type in types] for types in fitting]


def _require_ranks(graph: Graph, purpose: str) -> None:
    for value in graph.inputs:
        if value.shape is None:
            raise InputError(f"input {quoted(value.name)} has no shape {purpose}")


def _types_at(graph: Graph, size: int, batch: int = 1) -> list[TensorType]:
    typical = typical_sizes(graph.inputs)
    sizes = {name: batch if typical[name] == 1 else size for name in typical}

    def fixed(dim: Dim) -> int:
        return size if dim is UNKNOWN else max(value_at(dim, sizes), 0)

    return [value.tensor.with_shape(map(fixed, value.shape or ())) for value in graph.inputs]


def _fits(graph: Graph, types: Sequence[TensorType]) -> bool:
    try:
        retype(graph, types)
    except NnccError:
        return False
    return True


def _feeds(graph: Graph, types: Sequence[TensorType], seed: int) -> dict[str, Array]:
    random = np.random.default_rng(abs(seed))
    return {value.name: _drawn(random, type) for value, type in zip(graph.inputs, types, strict=True)}


def _subgraphs_accept(graph: Graph, feeds: dict[str, Array]) -> bool:
    """Only a run shows whether the branches that it takes fit."""
    try:
        if graph.has_subgraphs:
            interpret(graph, list(feeds.values()))
    except NnccError:
        return False
    return True


def _drawn(random: np.random.Generator, type: TensorType) -> Array:
    kind = kind_of(type.dtype)
    if kind == "f":
        numbers: Array = random.standard_normal(type.sizes, np.float32)
    elif kind == "i" and type.dtype.itemsize == 1:
        numbers = random.integers(0, 256, type.sizes)
    else:
        # Wider integers are ids, masks or lengths, for all of which 1 is valid, and mostly 0.
        share = _SHARE_OF_ONES if len(type.sizes) > 1 else 1
        numbers = random.random(type.sizes) < share
    return np.asarray(numbers).astype(type.dtype)


def layouts(array: Array) -> Iterator[Array]:
    """The array as it is, and moved between channels-first and channels-last."""
    yield array
    if array.ndim >= 3:
        yield array.transpose(channels_last(array.ndim))
        yield array.transpose(channels_first(array.ndim))


def fitted(feeds: dict[str, Array], inputs: Sequence[Value]) -> dict[str, Array]:
    """One model's inputs for another: paired by name or else by position, and in the other's layout."""
    if len(feeds) != len(inputs):
        raise InputError(f"one model has {len(feeds)} inputs and the other {len(inputs)}")
    by_name = all(value.name in feeds for value in inputs)
    arrays = [feeds[value.name] for value in inputs] if by_name else list(feeds.values())

    def arranged(array: Array, value: Value) -> Array:
        fitting = (moved for moved in layouts(array) if has_fixed_sizes(moved.shape, value.shape))
        return next(fitting, array)

    return {value.name: arranged(array, value) for array, value in zip(arrays, inputs, strict=True)}


def carried_over(feeds: dict[str, Array], source: Graph, graph: Graph) -> dict[str, Array]:
    """One model's inputs for another, as `fitted` gives them, and as the same real numbers in the other's scales."""
    theirs, ours = scales_of_ends(source), scales_of_ends(graph)
    reals = {name: theirs[name].real(array) if name in theirs else array for name, array in feeds.items()}
    stored, real = fitted(feeds, graph.inputs), fitted(reals, graph.inputs)

    def converted(value: Value) -> Array:
        if value.name in ours and kind_of(real[value.name].dtype) == "f":
            return ours[value.name].integers(real[value.name], value.dtype)
        return real[value.name] if kind_of(value.dtype) == "f" else stored[value.name]

    return {value.name: converted(value) for value in graph.inputs}


def errors(a: Array, b: Array) -> Array:
    """Each element's difference. Equal infinities and NaNs agree; against anything else they are infinitely far."""
    a, b = a.astype(np.float64), b.astype(np.float64)
    agree = (a == b) | (np.isnan(a) & np.isnan(b))
    with np.errstate(all="ignore"):
        distances = np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf)
    return np.where(agree, 0, distances)


def magnitude(array: Array) -> float:
    """The largest finite size of an element, by which errors are measured."""
    sizes = np.abs(array.astype(np.float64))
    return float(sizes.max(initial=0, where=np.isfinite(sizes)))


def aligned(a: Array, b: Array) -> Array | None:
    """`b` in the layout and shape in which it comes nearest to `a`, if it has one."""
    wanted = a.squeeze().shape
    fitting = [moved.reshape(a.shape) for moved in layouts(b) if moved.squeeze().shape == wanted]
    if len(fitting) == 1:
        return fitting[0]

    def distance(moved: Array) -> float:
        return float(np.minimum(errors(a, moved), _LARGEST_COUNTED_ERROR).sum())

    return min(fitting, key=distance, default=None)


def largest_error(a: Array, b: Array) -> float:
    """Infinite if no layout gives `b` the shape of `a`."""
    moved = aligned(a, b)
    if moved is None:
        return np.inf
    return float(errors(a, moved).max(initial=0))
