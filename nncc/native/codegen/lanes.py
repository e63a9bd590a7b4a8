"""Vector loads and stores that never touch memory beyond a tensor.

A run of at least one vector needs no mask: its last vector moves back to end where the run ends, and computes a few
elements twice. Only a run shorter than a vector has dead lanes.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nncc.native.codegen.function import Function
from nncc.native.codegen.values import CodeValue, Index, Pointer, literal, mangled

VARIES = 0
"""In place of a count of live lanes that is known only at run time."""
MOST_INTERLEAVED = 4


@dataclass(frozen=True)
class Lanes:
    f: Function
    count: Index

    @staticmethod
    def full(f: Function) -> Lanes:
        return Lanes(f, f.lanes)

    @staticmethod
    def cases(f: Function, extent: CodeValue, live: int = VARIES) -> Iterator[Lanes]:
        """The lanes for a run of this extent: one case if their count is known, else the full and the masked one."""
        if live != VARIES:
            yield Lanes(f, live)
            return
        for is_full in f.cases(extent >= f.lanes):
            yield Lanes(f, f.lanes if is_full else extent)

    def mask(self) -> CodeValue:
        f = self.f
        count = f.word(self.count).convert("trunc", "i32")
        return f.lane_numbers("i32") < f.splat(count)

    def load(self, start: Pointer) -> CodeValue:
        """Dead lanes are zeros."""
        f = self.f
        if isinstance(self.count, CodeValue):
            return self._load_masked(start)
        live = start.load(f"<{self.count} x {start.element}>")
        if self.count == f.lanes:
            return live
        return f.shuffle(live, [min(lane, self.count) for lane in range(f.lanes)])

    def store(self, start: Pointer, vector: CodeValue) -> None:
        if isinstance(self.count, CodeValue):
            self._store_masked(start, vector)
        elif self.count == self.f.lanes:
            start.store(vector)
        else:
            start.store(self.f.shuffle(vector, range(self.count)))

    def _load_masked(self, start: Pointer) -> CodeValue:
        f = self.f
        type = f.vector_of(start.element)
        alignment = literal(f, "i32", 1)
        zeros = CodeValue(f, type, "zeroinitializer")
        name = f.call(type, f"llvm.masked.load.{mangled(type)}.p0", start, alignment, self.mask(), zeros)
        return CodeValue(f, type, name)

    def _store_masked(self, start: Pointer, vector: CodeValue) -> None:
        alignment = literal(self.f, "i32", 1)
        self.f.call("void", f"llvm.masked.store.{mangled(vector.type)}.p0", vector, start, alignment, self.mask())

    def indices(self) -> list[Index]:
        """Each lane's number. Dead lanes repeat the last live one."""
        lanes = range(self.f.lanes)
        if isinstance(self.count, int):
            return [min(lane, self.count - 1) for lane in lanes]
        return [(self.count - 1).at_most(lane) for lane in lanes]

    def gather(self, cells: list[Pointer]) -> CodeValue:
        type = self.f.vector_of(cells[0].element)
        vector = CodeValue(self.f, type, "poison")
        for lane, cell in enumerate(cells):
            vector = self.f.value(type, f"insertelement {vector}, {cell[0]}, i32 {lane}")
        return vector

    def scatter(self, cells: list[Pointer], vector: CodeValue) -> None:
        # Backwards, so that the last live lane overwrites what the dead ones wrote to its cell.
        for lane in reversed(range(len(cells))):
            cells[lane][0] = vector.lane(lane)


def interleaved(vectors: Sequence[CodeValue], count: int) -> CodeValue:
    """Groups of `count` elements, one from each of up to four vectors. Where there are fewer, the rest is anything."""
    lanes = vectors[0].count
    first, second, third, fourth = (*vectors, *[vectors[-1]] * (MOST_INTERLEAVED - len(vectors)))
    places = [part * lanes + lane if part < len(vectors) else None for lane in range(lanes) for part in range(count)]
    both = range(2 * lanes)
    return first.mixed(second, both).mixed(third.mixed(fourth, both), places).frozen()


def vector_start(column: CodeValue, extent: CodeValue) -> CodeValue:
    """The column, or an earlier one if a vector from there would reach beyond the extent."""
    last_start = (extent - column.code.lanes).at_least(0)
    return column.at_most(last_start)
