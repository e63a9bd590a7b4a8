"""What a call needs to know of a model, as plain data: a start from the cache imports none of the IR."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from nncc.description import Description

FREE = -1


class Port(NamedTuple):
    """An input or an output. Only a tensor of known rank has `sizes`, each a number or `FREE`."""

    name: str
    dtype: np.dtype[Any]
    sizes: tuple[int, ...] | None
    containers: tuple[str, ...]
    """What holds its tensors, from the outside in: "optional", "sequence"."""

    def takes(self, given: object) -> bool:
        if type(given) is not np.ndarray or given.dtype != self.dtype or self.sizes is None:
            return False
        if given.shape == self.sizes:
            return True
        pairs = zip(given.shape, self.sizes, strict=False)
        return given.ndim == len(self.sizes) and all(fixed in (FREE, size) for size, fixed in pairs)


class Variable(NamedTuple):
    input: str
    output: str
    first: np.ndarray[Any, Any]


class Header(NamedTuple):
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    has_one_case: bool
    """Whether its plan can be made before any input is seen."""
    source: str
    scales: dict[str, tuple[float, int]]
    """Of the quantised inputs and outputs, by name."""
    description: Description
    unread_inputs: frozenset[str]
    """A call may leave them out."""
    variables: tuple[Variable, ...]
    """They are the last of the inputs and of the outputs, and hidden from users."""

    def first_values(self) -> dict[str, Any]:
        return {variable.input: variable.first for variable in self.variables}

    def as_they_are(self, feeds: Mapping[str, Any]) -> list[Any] | None:
        """The feeds in order, unless any has to be converted or refused, which `feeds.arrange` does."""
        if type(feeds) is not dict or len(feeds) != len(self.inputs):
            return None
        operands = [feeds.get(port.name) for port in self.inputs]
        return operands if all(map(Port.takes, self.inputs, operands)) else None
