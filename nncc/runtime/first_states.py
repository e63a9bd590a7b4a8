"""What a stream carries before its first call: zeros, and caches that are empty."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nncc.ir.dims import Dim, Symbol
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
    shapes = [(value.shape or (), array.shape) for value, array in zip(given, arrays, strict=True)]
    known: dict[Dim, int] = {
        size: number for declared, shape in shapes for size, number in zip(declared, shape, strict=False)
    }
    batch: int = next((shape[0] for _, shape in shapes if shape), 1)

    def number(own: Dim, later: Dim | None, is_along_positions: bool) -> int:
        if isinstance(own, int):
            return own
        if isinstance(own, Symbol) and own in known:
            return known[own]
        if isinstance(later, int):
            return later
        has_grown = isinstance(own, Symbol) and isinstance(later, Symbol) and later != own and own.name in later.names
        return 0 if has_grown or is_along_positions else batch

    def zeros(input: Value, output: Value) -> Any:
        shape = input.shape or ()
        later = output.shape if output.shape and len(output.shape) == len(shape) else [None] * len(shape)
        along_positions = [len(shape) >= _CACHE_RANK and axis == len(shape) - 2 for axis in range(len(shape))]
        return np.zeros(list(map(number, shape, later, along_positions)), input.dtype)

    return {
        name: zeros(inputs[name], outputs[output]) for name, output in missing.items() if inputs[name].shape is not None
    }
