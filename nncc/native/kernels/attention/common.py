"""What both kernels share. They take one block of keys after the other, with a running maximum and total."""

from dataclasses import dataclass
from typing import Generic, NamedTuple

import numpy as np

from nncc.native.codegen import transcendental
from nncc.native.codegen.function import Function, Variable
from nncc.native.codegen.kernel import Addresses, Kernel, Place, Places, Word, Words
from nncc.native.codegen.values import WORD, CodeValue, Index, Pointer
from nncc.native.kernels.formula import ELEMENTS
from nncc.native.kernels.space import Space

ROLES = "result", "queries", "keys", "values", "bias", "ends", "starts"
LOWEST = float(np.finfo(np.float32).min)


class AttentionArguments(NamedTuple, Generic[Word, Words, Place, Places]):
    addresses: Places
    """For each of the `ROLES`, as are the strides."""
    space: Words
    """Of the heads."""
    row_strides: Words
    column_strides: Words
    queries: Word
    query_blocks: Word
    keys: Word
    scratch: Place


Arguments = AttentionArguments[CodeValue, Pointer, Pointer, Addresses]


class Matrix(NamedTuple):
    start: Pointer
    row_stride: CodeValue
    column_stride: CodeValue

    def row(self, index: Index) -> Pointer:
        return self.start + self.row_stride * index


class Head(NamedTuple):
    """Only the keys and the values may have their columns apart."""

    result: Matrix
    queries: Matrix
    keys: Matrix
    values: Matrix
    bias: Matrix
    ends: Matrix
    starts: Matrix

    def bounds(self, query: CodeValue, keys: CodeValue) -> list[CodeValue]:
        return [bound.row(query)[0].at_least(0).at_most(keys) for bound in (self.starts, self.ends)]


class Softmax:
    """Of one vector of queries."""

    def __init__(self, f: Function) -> None:
        self.largest = Variable(f.floats(LOWEST))
        self.total = Variable(f.floats(0))

    def raise_to(self, score: CodeValue) -> CodeValue:
        """Gives the factor by which all earlier shares shrink."""
        earlier = self.largest.value
        self.largest.value = earlier.at_least(score)
        factor = transcendental.exp(earlier - self.largest.value)
        self.total.value *= factor
        return factor

    def replace_by_share(self, cell: Pointer) -> None:
        share = transcendental.exp(cell[0] - self.largest.value)
        self.total.value += share
        cell[0] = share


@dataclass(frozen=True)
class AttentionKernel(Kernel):
    depth: int
    """The width of a query and of a key."""
    width: int
    """That of a value."""
    scale: float
    softcap: float
    zeros_if_blind: bool
    has_bias: bool
    stored: str
    """The type of the keys and the values."""

    def _head(self, f: Function, a: Arguments, index: CodeValue) -> Head:
        stored = ELEMENTS[self.stored].name
        elements = "float", "float", stored, stored, "float", WORD, WORD
        offsets = Space(f, a.space, len(ROLES)).offsets(index)
        starts = (a.addresses[role].to(elements[role]) + offset for role, offset in enumerate(offsets))
        return Head(*map(Matrix, starts, a.row_strides.read(len(ROLES)), a.column_strides.read(len(ROLES))))

    def _capped(self, scores: CodeValue) -> CodeValue:
        return transcendental.tanh(scores * (1 / self.softcap)) * self.softcap if self.softcap else scores

    def _inverse(self, total: CodeValue, keys: CodeValue) -> CodeValue:
        """Without any keys, the result is an empty sum."""
        is_blind = total.equals(0.0) if self.zeros_if_blind else keys.equals(0)
        return is_blind.select(0.0, 1.0 / total)
