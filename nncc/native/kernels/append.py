"""Adds cells to a cache. A past that lies in its place already is not touched."""

from dataclasses import dataclass
from typing import Generic, NamedTuple

from nncc.native.codegen.function import Function
from nncc.native.codegen.kernel import Addresses, Kernel, Places, Word, Words, read_arguments, report_fault
from nncc.native.codegen.lanes import Lanes, vector_start
from nncc.native.codegen.values import WORD, CodeValue, Element, Pointer
from nncc.native.kernels.space import Space

CACHE, PAST, NEW, STARTS = range(4)


class AppendArguments(NamedTuple, Generic[Word, Words, Places]):
    addresses: Places
    space: Words
    """Of the axes before the one that grows. Each of its indices is an item."""
    lengths: Words
    """Of the cache, the past and the new cells."""
    cell_strides: Words
    cell_size: Word


@dataclass(frozen=True)
class AppendKernel(Kernel):
    """Without starts, the new cells follow the whole past."""

    itemsize: int
    has_starts: bool

    def emit(self, f: Function, item: CodeValue) -> None:
        a = read_arguments(f, AppendArguments[CodeValue, Pointer, Addresses])
        element = Element(f"i{8 * self.itemsize}")
        offsets = Space(f, a.space, STARTS + self.has_starts).offsets(item)
        cache, past, new = (a.addresses[role].to(element.name) + offsets[role] for role in range(STARTS))
        length, held, count = a.lengths.read(STARTS)
        strides = a.cell_strides.read(STARTS)
        start = a.addresses[STARTS].to(WORD)[offsets[STARTS]] if self.has_starts else held
        fits = start.is_index_of(held.at_most(length - count) + 1)
        report_fault(f, ~fits)
        start = fits.select(start, 0)

        def fill(first: CodeValue, cells: CodeValue, source: Pointer | None, stride: CodeValue) -> None:
            for lanes in Lanes.cases(f, a.cell_size):
                for cell in f.range(cells):
                    for column in f.range(0, a.cell_size, f.lanes):
                        place = vector_start(column, a.cell_size)
                        vector = lanes.load(source + cell * stride + place) if source else f.filled(element, 0)
                        lanes.store(cache + (first + cell) * strides[CACHE] + place, vector)

        with f.when(fits):
            with f.when(~cache.number.equals(past.number)):
                fill(f.word(0), start, past, strides[PAST])
            fill(start, count, new, strides[NEW])
            fill(start + count, length - start - count, None, strides[NEW])
