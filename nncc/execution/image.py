"""A compiled plan as plain data. It holds offsets and numbers, never an address, so it can be mapped from a file."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


class Code(NamedTuple):
    """Machine code that starts with its function, and runs wherever it is put."""

    name: str
    """Equal names mean equal code."""
    contents: bytes
    alignment: int


class Table(NamedTuple):
    """What the walker walks, in the JIT and in an object file alike."""

    words: Array
    constants: tuple[Array, ...]
    references: Array
    """A row for each word that is an offset into a constant: the word's place, and the constant's number."""
    steps: int
    arena_bytes: int
    """The arena's first word is set if an index is out of range."""
    scratch_bytes: int
    """For each thread, behind the arena."""

    def placed(self, starts: Sequence[int]) -> Array:
        """The words, given where each constant starts."""
        words = self.words.copy()
        places, numbers = self.references.T
        words[places] += np.array(starts, np.int64)[numbers]
        return words


class Label(NamedTuple):
    layer: str
    kernel: str
    flops: int


class Image(NamedTuple):
    table: Table
    walker: Code
    worker: Code
    kernels: tuple[Code, ...]
    labels: tuple[Label, ...]
    inputs: int
    outputs: tuple[tuple[tuple[int, ...], np.dtype[Any]], ...]
    threads: int
