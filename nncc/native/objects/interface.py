"""What the header declares and the entry points define."""

import enum
import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from nncc.ir.graph import Value


class Status(enum.IntEnum):
    OK = 0
    BAD_DATA = 1
    BAD_SIZE = 2
    SMALL_ARENA = 3


class Usual(NamedTuple):
    """The numbers of a model whose sizes are fixed, or of a batch of 1 if nothing else is free."""

    shapes: list[tuple[int, ...]]
    """Of the inputs, and then the largest of the outputs."""
    arena_bytes: int


@dataclass(frozen=True)
class Interface:
    name: str
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    threads: int
    usual: Usual | None
    has_run: bool
    """Whether `NAME_run` is there, which is told no sizes and tells none."""
    is_sized: bool
    """Whether `NAME_measure` and `NAME_run_sized` are."""

    @property
    def ends(self) -> tuple[Value, ...]:
        return self.inputs + self.outputs

    @cached_property
    def fields(self) -> list[int]:
        """The words at which `NAME_shapes` has each end's shape, and last the arena's size. C has no empty arrays."""
        return list(itertools.accumulate((len(value.shape or ()) or 1 for value in self.ends), initial=0))
