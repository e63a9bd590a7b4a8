"""The code that reads a formula's operands, evaluates its terms and stores its result."""

from __future__ import annotations

from collections.abc import Sequence

from nncc.native.codegen import quantized, transcendental
from nncc.native.codegen.function import Function
from nncc.native.codegen.kernel import Addresses, report_fault
from nncc.native.codegen.lanes import Lanes
from nncc.native.codegen.values import WORD, CodeValue, Index, Pointer
from nncc.native.kernels.formula import (
    DIVISIONS,
    ELEMENTS,
    OPERATIONS,
    Conversion,
    Entry,
    Formula,
    Immediate,
    Load,
    Lookup,
    Operation,
    Position,
    Power,
    Result,
)

# The details of an operand: its step along the vectors and, of a table, the stride and size of the axis it indexes.
_STEP, _INDEXED_STRIDE, _INDEXED_SIZE, DETAIL_WORDS = range(4)


class Operands:
    """A formula's operands at run time."""

    def __init__(self, f: Function, formula: Formula, addresses: Addresses, details: Pointer) -> None:
        self.f = f
        self.formula = formula
        self.held: dict[tuple[int, str], CodeValue] = {}
        """By operand, and by the name of the column."""
        self._details = details
        numbered = list(enumerate(formula.accesses))
        self._starts = [addresses[operand].to(access.element) for operand, access in numbered]
        self._steps: list[Index] = []
        for operand, access in numbered:
            step = self._detail(operand, _STEP) if access.step is None else access.step
            self._steps.append(step)

    def __len__(self) -> int:
        return len(self._starts)

    def start(self, operand: int) -> Pointer:
        return self._starts[operand]

    def hold_fixed(self, columns: Sequence[CodeValue], lanes: Lanes) -> None:
        """Loads what all rows have in common, once. LLVM cannot, for it does not know that stores leave it alone."""
        self.held = {}
        first = Row(self, list(self._starts))
        loaded = (term.operand for term in self.formula.terms if isinstance(term, Load))
        for operand in (operand for operand in loaded if self.formula.accesses[operand].is_fixed):
            is_scalar = self.formula.accesses[operand].step == 0
            for column in columns:
                vector = self.held.get((operand, columns[0].name)) if is_scalar else None
                self.held[operand, column.name] = first.load(operand, column, lanes) if vector is None else vector

    def row(self, offsets: Sequence[CodeValue]) -> Row:
        starts = []
        for access, start, offset in zip(self.formula.accesses, self._starts, offsets, strict=True):
            starts.append(start if access.is_fixed else start + offset)
        return Row(self, starts)

    def cell(self, start: Pointer, operand: int, column: Index) -> Pointer:
        if self.formula.accesses[operand].step == 0:
            return start
        return start + column * self._steps[operand]

    def positions(self, start: Pointer, operand: int, column: Index) -> CodeValue:
        f = self.f
        first = self.cell(start, operand, column).number
        return f.splat(first) + f.lane_numbers(WORD) * f.splat(f.word(self._steps[operand]))

    def looked_up(self, table: int, cell: Pointer) -> CodeValue:
        """An index's offset. One out of range is a fault, and reads cell 0."""
        stride = self._detail(table, _INDEXED_STRIDE)
        size = self._detail(table, _INDEXED_SIZE)
        index = cell[0] if cell.element == WORD else cell[0].convert("sext", WORD)
        index = (index < 0).select(index + size, index)
        report_fault(self.f, ~index.is_index_of(size))
        return index.is_index_of(size).select(index, 0) * stride

    def _detail(self, operand: int, word: int) -> CodeValue:
        return self._details[operand * DETAIL_WORDS + word]


class Row:
    """The operands along one row of a kernel's work."""

    def __init__(self, operands: Operands, starts: list[Pointer]) -> None:
        self.operands = operands
        self._starts = starts
        self._accesses = operands.formula.accesses
        self._lane_tables: dict[int, list[int]] = {}
        for term in operands.formula.terms:
            if isinstance(term, Lookup):
                self._prepare(term)

    def _prepare(self, lookup: Lookup) -> None:
        """A table that has one index for the whole row is read here, once. The others are read lane by lane."""
        self._lane_tables[lookup.operand] = []
        for table in lookup.tables:
            if self._accesses[table].step == 0:
                self._starts[lookup.operand] += self.operands.looked_up(table, self._starts[table])
            else:
                self._lane_tables[lookup.operand].append(table)

    def start(self, operand: int) -> Pointer:
        return self._starts[operand]

    def moved(self, offsets: Sequence[Index]) -> Row:
        starts = [start + offset for start, offset in zip(self._starts, offsets, strict=True)]
        return Row(self.operands, starts)

    def finish(self, column: CodeValue, lanes: Lanes, result: CodeValue | None = None) -> None:
        self.store(column, lanes, self.evaluate(column, lanes, result))

    def finish_neighbours(self, columns: Sequence[CodeValue], lanes: Lanes, results: Sequence[CodeValue]) -> None:
        """For whole vectors that lie side by side. x86 saturates up to four to bytes in as many instructions."""
        last = self.operands.formula.saturated_term
        pairs = list(zip(columns, results, strict=True))
        if last is None or not lanes.f.target.is_x86 or not 1 < len(pairs) <= quantized.MOST_PACKED:
            for column, result in pairs:
                self.finish(column, lanes, result)
            return
        wide = [self.evaluate(column, lanes, result, last) for column, result in pairs]
        (self._starts[0] + columns[0]).store(quantized.packed(wide, is_unsigned=self._accesses[0].dtype == "u8"))

    def evaluate(
        self, column: CodeValue, lanes: Lanes, result: CodeValue | None = None, last: int | None = None
    ) -> CodeValue:
        values: list[CodeValue] = []
        for term in self.operands.formula.terms[: None if last is None else last + 1]:
            match term:
                case Result():
                    assert result is not None
                    value = result
                case Immediate(number, dtype):
                    value = lanes.f.filled(ELEMENTS[dtype], number)
                case Position(operand):
                    value = self.operands.positions(self._starts[operand], operand, column)
                case Conversion(earlier, dtype):
                    value = values[earlier].cast(ELEMENTS[dtype])
                case Load(operand) | Lookup(operand):
                    value = self.load(operand, column, lanes)
                case Entry(operand, earlier):
                    entries = quantized.entries(lanes.f, self._starts[operand], values[earlier])
                    value = entries.cast(ELEMENTS[self._accesses[operand].dtype])
                case Power(base, exponent):
                    value = transcendental.power(values[base], exponent)
                case Operation(name, terms):
                    value = _operate(name, [values[earlier] for earlier in terms], lanes)
            values.append(value)
        return values[-1]

    def store(self, column: CodeValue, lanes: Lanes, vector: CodeValue) -> None:
        if vector.element == "i1":
            vector = vector.convert("zext", "i8")
        tables = self._lane_tables.get(0, ())
        if self._accesses[0].step == 1 and not tables:
            lanes.store(self._starts[0] + column, vector)
        else:
            lanes.scatter(self._cells(0, column, lanes, tables), vector)

    def store_one(self, scalar: CodeValue) -> None:
        self._starts[0].store(scalar.convert("zext", "i8") if scalar.element == "i1" else scalar)

    def load(self, operand: int, column: CodeValue, lanes: Lanes) -> CodeValue:
        if (operand, column.name) in self.operands.held:
            return self.operands.held[operand, column.name]
        access = self._accesses[operand]
        tables = self._lane_tables.get(operand, ())
        if access.step is None or tables:
            vector = lanes.gather(self._cells(operand, column, lanes, tables))
        elif access.step == 1:
            vector = lanes.load(self._starts[operand] + column)
        else:
            vector = lanes.f.splat(self._starts[operand][0])
        return vector.cast(ELEMENTS[access.dtype])

    def _cells(self, operand: int, column: CodeValue, lanes: Lanes, tables: Sequence[int] = ()) -> list[Pointer]:
        """Where each lane's element lies."""
        operands = self.operands
        indices = lanes.indices()
        first = operands.cell(self._starts[operand], operand, column)
        cells = [operands.cell(first, operand, lane) for lane in indices]
        for table in tables:
            for lane, entry in enumerate(self._cells(table, column, lanes)):
                cells[lane] += operands.looked_up(table, entry)
        return cells


def _operate(name: str, operands: Sequence[CodeValue], lanes: Lanes) -> CodeValue:
    if name in DIVISIONS and not operands[1].is_float:
        report_fault(lanes.f, (operands[1].equals(0) & lanes.mask()).any())
    return OPERATIONS[name](*operands)
