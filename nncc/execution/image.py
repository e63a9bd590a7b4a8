"""A compiled plan as plain data. It holds offsets and numbers, never an address, so it can be mapped from a file.

A place is the index of a word in the table.
"""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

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
    instructions: Array
    """They write to the words, so with any, each caller needs a copy of those."""
    constants: tuple[Array, ...]
    references: Array
    """A row for each word that says where a constant starts: the word's place, and the constant's number."""
    bases: int

    def placed(self, starts: Sequence[int]) -> Array:
        """The words, given where each constant starts."""
        words = self.words.copy()
        places, numbers = self.references.T
        words[places] += np.array(starts, np.int64)[numbers]
        return words


@dataclass(frozen=True)
class StepTime:
    layer: str
    kernel: str
    seconds: float
    flops: int
    """What the layer costs by its definition, whatever the kernel saves."""
    backend: str = "native"


class Label(NamedTuple):
    """Of a step that runs kernels."""

    layer: str
    kernel: str
    flops_place: int


class Purpose(enum.Enum):
    """Of a guard, and so what is to be done where it fails."""

    REQUIRED = "require"  # the interpreter says what is wrong
    CASE = "assume"  # the inputs need another variant
    GUESS = "guess"  # the nodes that guessed about a size from data become host steps


class Check(NamedTuple):
    place: int
    purpose: Purpose
    results: frozenset[str]


class Sizing(NamedTuple):
    """What a step that works out sizes may ask of its program."""

    checks: tuple[Check, ...]
    needs: tuple[tuple[int, int], ...]
    """A base, and the place of the bytes that it needs. The next word says how many it has."""
    outputs: tuple[tuple[int, slice, np.dtype[Any]], ...]
    """A base, and the places of the sizes."""


class Work(Protocol):
    def __call__(self, operands: Sequence[Any], times: list[StepTime] | None) -> list[Any]:
        """With `times`, each part is timed and appended to it."""


class Operand(NamedTuple):
    """Without a type, it is whatever object the base stands for."""

    base: int
    dtype: np.dtype[Any] | None = None
    layout: slice = slice(0)
    """The places of the offset, the sizes and the strides, in bytes."""


class Hosting(NamedTuple):
    """A step that Python does."""

    work: Work
    operands: tuple[Operand, ...]
    results: tuple[tuple[int, tuple[int, ...] | None], ...]
    """A base and, of a tensor, the places for its sizes."""
    spent: tuple[int, ...]
    """The bases of earlier results that can go."""


class Carry(NamedTuple):
    """A stream feeds this input from this output."""

    input: int
    output: int


class Growth(NamedTuple):
    """A carried output that is its input with more cells along an axis."""

    input: int
    output: int
    axis: int


class Signature(NamedTuple):
    ranks: tuple[int | None, ...]
    """Of the inputs. Only a tensor has one."""
    axes: tuple[tuple[int, int, int], ...]
    """A place, and the input and the axis whose size goes there."""
    elements: tuple[tuple[int, int, int], ...]
    """A place, and the input and the index of the element that goes there."""
    outputs: int
    carried: tuple[Carry, ...]
    caches: tuple[tuple[Growth, int, int], ...]
    """Each with the places of the input's capacity, and of the output's length."""


class Image(NamedTuple):
    table: Table
    walker: Code
    worker: Code
    kernels: tuple[Code, ...]
    signature: Signature
    steps: Mapping[int, Label | Sizing | Hosting]
    """By index. A jump has no entry."""
    threads: int
