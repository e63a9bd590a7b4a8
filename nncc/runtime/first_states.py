"""What a stream carries before its first call: zeros, and caches that are empty."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from nncc.ir.dims import UNKNOWN, Dim, Symbol, exactly
from nncc.ir.graph import Value
from nncc.runtime.blueprint import Ends
from nncc.runtime.feeds import arrange

_CACHE_RANK = 4
"""(batch, heads, positions, width)"""


def first_states(ends: Ends, missing: Mapping[str, str], feeds: Mapping[str, Any]) -> dict[str, Any]:
    """`missing` has the carried inputs that are not fed, each with its output. One of unknown rank gets no state."""
    inputs = {value.name: value for value in ends.inputs}
    outputs = {value.name: value for value in ends.outputs}
    given = [value for value in ends.inputs if value.name in feeds and value.shape]
    arrays = arrange(given, {value.name: feeds[value.name] for value in given})
    known = {
        exactly(size): number
        for value, array in zip(given, arrays, strict=True)
        for size, number in zip(value.shape or (), array.shape, strict=True)
        if isinstance(size, Symbol)
    }
    batch = len(arrays[0]) if arrays else 1
    return {
        name: np.zeros(list(_sizes(inputs[name], outputs[output], known, batch)), inputs[name].dtype)
        for name, output in missing.items()
        if inputs[name].shape is not None
    }


def _sizes(input: Value, output: Value, known: Mapping[Dim, int], batch: int) -> Iterator[int]:
    """A free size that neither the feeds nor the output state is 0 if it grows, and is else taken for the batch."""
    shape = input.shape or ()
    for axis, own in enumerate(map(exactly, shape)):
        later = exactly(output.shape[axis]) if output.shape else UNKNOWN
        grows = isinstance(own, Symbol) and isinstance(later, Symbol) and later != own and own.name in later.names
        is_along_positions = len(shape) >= _CACHE_RANK and axis == len(shape) - 2
        stated = (size for size in (own, known.get(own), later) if isinstance(size, int))
        yield next(stated, 0 if grows or is_along_positions else batch)
