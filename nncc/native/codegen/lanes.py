"""Vector loads and stores that never touch memory beyond a tensor.

A run of at least one vector needs no mask: its last vector moves back to end where the run ends, and computes a few
elements twice. Only a run shorter than a vector has dead lanes.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from nncc.native.codegen.function import Function
from nncc.native.codegen.values import CodeValue, Pointer, mangled

VARIES = 0
"""In place of a count of live lanes that is known only at run time."""


@dataclass(frozen=True)
class Lanes:
    f: Function
    count: int | CodeValue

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
        numbers = CodeValue(f, f"<{f.lanes} x i32>", f"<{', '.join(f'i32 {lane}' for lane in range(f.lanes))}>")
        return numbers < f.splat(f.word(self.count).convert("trunc", "i32"))

    def load(self, start: Pointer) -> CodeValue:
        f, type = self.f, f"<{self.f.lanes} x {start.element}>"
        if isinstance(self.count, CodeValue):
            zeros = CodeValue(f, type, "zeroinitializer")
            return f.call(
                type, f"llvm.masked.load.{mangled(type)}.p0", start, CodeValue(f, "i32", "1"), self.mask(), zeros
            )
        live = start.load(f"<{self.count} x {start.element}>")
        return live if self.count == f.lanes else f.shuffle(live, [min(lane, self.count) for lane in range(f.lanes)])

    def store(self, start: Pointer, vector: CodeValue) -> None:
        f = self.f
        if isinstance(self.count, CodeValue):
            f.call(
                "void",
                f"llvm.masked.store.{mangled(vector.type)}.p0",
                vector,
                start,
                CodeValue(f, "i32", "1"),
                self.mask(),
            )
        else:
            start.store(vector if self.count == f.lanes else f.shuffle(vector, range(self.count)))

    def indices(self) -> list[CodeValue | int]:
        """Each lane's number. Dead lanes repeat the last live one."""
        if isinstance(self.count, int):
            return [min(lane, self.count - 1) for lane in range(self.f.lanes)]
        return [(self.count - 1).at_most(lane) for lane in range(self.f.lanes)]

    def gather(self, cells: list[Pointer]) -> CodeValue:
        vector = CodeValue(self.f, f"<{len(cells)} x {cells[0].element}>", "poison")
        for lane, cell in enumerate(cells):
            vector = self.f.instruction(vector.type, f"insertelement {vector}, {cell[0]}, i32 {lane}")
        return vector

    def scatter(self, cells: list[Pointer], vector: CodeValue) -> None:
        # Backwards, so that the last live lane overwrites what the dead ones wrote to its cell.
        for lane in reversed(range(len(cells))):
            cells[lane][0] = vector.lane(lane)


def vector_start(column: CodeValue, extent: CodeValue) -> CodeValue:
    return column.at_most((extent - column.f.lanes).at_least(0))
