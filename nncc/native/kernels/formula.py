"""Elementwise arithmetic that is inlined into a kernel, and the operands that it reads and writes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from nncc.native.codegen import transcendental
from nncc.native.codegen.function import Function
from nncc.native.codegen.kernel import Addresses
from nncc.native.codegen.lanes import Lanes
from nncc.native.codegen.values import CodeValue, Pointer

Term: TypeAlias = tuple[Any, ...]
"""An operation and the numbers of the terms that it reads, or one of these:

("result",) is what the kernel computed, ("number", x) a literal, ("load", operand) an operand's element,
("power", term, exponent) a constant power, and ("lookup", operand, tables...) an element that index tables point at.
"""

OPERATIONS: dict[str, Callable[..., CodeValue]] = {
    "abs": abs,
    "neg": lambda x: -x,
    "sign": lambda x: (x > 0.0).select(1.0, (x < 0.0).select(-1.0, x)),
    "relu": lambda x: x.at_least(0.0),
    "floor": lambda x: x.intrinsic("floor"),
    "ceil": lambda x: x.intrinsic("ceil"),
    "round": lambda x: x.intrinsic("rint"),
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "exp": transcendental.exp,
    "expm1": transcendental.expm1,
    "log": transcendental.log,
    "log1p": transcendental.log1p,
    "sigmoid": transcendental.sigmoid,
    "tanh": transcendental.tanh,
    "erf": transcendental.erf,
    "not": lambda x: ~x,
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b,
    "max": transcendental.maximum,
    "min": transcendental.minimum,
    "at_least": CodeValue.at_least,
    "at_most": CodeValue.at_most,
    "times_plus": CodeValue.times_plus,
    "prelu": lambda x, slope: (x < 0.0).select(x * slope, x),
    "and": lambda a, b: a & b,
    "or": lambda a, b: a | b,
    "xor": lambda a, b: a ^ b,
    "equal": CodeValue.equals,
    "less": lambda a, b: a < b,
    "less_equal": lambda a, b: a <= b,
    "select": CodeValue.select,
    "cast": lambda x: x if x.element == "float" else x.select(x.f.floats(1.0), 0.0),
}
_LONG_OPERATIONS = {"exp", "expm1", "log", "log1p", "sigmoid", "tanh", "erf", "power"}


class Access(NamedTuple):
    """How an operand lies along the kernel's vectors."""

    dtype: str
    step: int | None
    """0 or 1, or None for any other step, which is then an argument."""
    is_fixed: bool = False
    """Whether every row of the kernel's work reads the same elements, as of a bias."""

    @property
    def element(self) -> str:
        return {"f32": "float", "bool": "i8"}.get(self.dtype) or f"i{self.dtype[1:]}"


@dataclass(frozen=True)
class Formula:
    """The last term is stored. Operand 0 is the destination."""

    terms: tuple[Term, ...]
    accesses: tuple[Access, ...]

    @property
    def is_long(self) -> bool:
        """Too long to be written out once for each register of a tile."""
        slow = any(term[0] in _LONG_OPERATIONS for term in self.terms) or any(a.step is None for a in self.accesses)
        return slow or len(self.terms) > 24


class Operands:
    """A formula's operands at run time. `details` has three words each: the step, and what a table indexes."""

    def __init__(self, f: Function, formula: Formula, addresses: Addresses, details: Pointer) -> None:
        self.f, self.formula = f, formula
        self._details = details
        self._starts = [addresses[index].to(access.element) for index, access in enumerate(formula.accesses)]
        self._steps = [
            details[3 * i] if access.step is None else access.step for i, access in enumerate(formula.accesses)
        ]

    def __len__(self) -> int:
        return len(self._starts)

    def start(self, operand: int) -> Pointer:
        return self._starts[operand]

    def row(self, offsets: Sequence[CodeValue]) -> "Row":
        accesses = self.formula.accesses
        starts = [start if accesses[i].is_fixed else start + offsets[i] for i, start in enumerate(self._starts)]
        return Row(self, starts)

    def cell(self, start: Pointer, operand: int, column: CodeValue | int) -> Pointer:
        step = self._steps[operand]
        return start if isinstance(step, int) and step == 0 else start + column * step

    def looked_up(self, table: int, cell: Pointer) -> CodeValue:
        """An index's offset. One out of range is reported in the arena's first word, and reads cell 0."""
        f, stride, size = self.f, self._details[3 * table + 1], self._details[3 * table + 2]
        index = cell[0] if cell.element == "i64" else cell[0].convert("sext", "i64")
        index = (index < 0).select(index + size, index)
        with f.when(~index.is_index_of(size)):
            Pointer(f, "i64", f.pointer("bases", "ptr")[1].name)[0] = f.word(1)
        return index.is_index_of(size).select(index, 0) * stride


class Row:
    """The operands along one row of a kernel's work."""

    def __init__(self, operands: Operands, starts: list[Pointer]) -> None:
        self._operands, self._starts, self._accesses = operands, starts, operands.formula.accesses
        self._lane_tables: dict[int, list[int]] = {}
        for operand, *tables in (term[1:] for term in operands.formula.terms if term[0] == "lookup"):
            self._lane_tables[operand] = [table for table in tables if self._accesses[table].step != 0]
            for table in (table for table in tables if self._accesses[table].step == 0):
                starts[operand] += operands.looked_up(table, starts[table])

    def moved(self, offsets: Sequence[CodeValue | int]) -> "Row":
        return Row(self._operands, [start + offset for start, offset in zip(self._starts, offsets, strict=True)])

    def finish(self, column: CodeValue, lanes: Lanes, result: CodeValue | None = None) -> None:
        self.store(column, lanes, self.evaluate(column, lanes, result))

    def evaluate(self, column: CodeValue, lanes: Lanes, result: CodeValue | None = None) -> CodeValue:
        values: list[Any] = []
        for operation, *arguments in self._operands.formula.terms:
            match operation:
                case "result":
                    values.append(result)
                case "number":
                    values.append(lanes.f.floats(arguments[0]))
                case "load" | "lookup":
                    values.append(self._load(arguments[0], column, lanes))
                case "power":
                    values.append(transcendental.power(values[arguments[0]], arguments[1]))
                case _:
                    values.append(OPERATIONS[operation](*(values[term] for term in arguments)))
        last: CodeValue = values[-1]
        return last

    def store(self, column: CodeValue, lanes: Lanes, vector: CodeValue) -> None:
        vector = vector.convert("zext", "i8") if vector.element == "i1" else vector
        if self._accesses[0].step == 1:
            lanes.store(self._starts[0] + column, vector)
        else:
            lanes.scatter(self._cells(0, column, lanes), vector)

    def start(self, operand: int) -> Pointer:
        return self._starts[operand]

    def _load(self, operand: int, column: CodeValue, lanes: Lanes) -> CodeValue:
        access, start, tables = self._accesses[operand], self._starts[operand], self._lane_tables.get(operand, ())
        if access.step is None or tables:
            vector = lanes.gather(self._cells(operand, column, lanes, tables))
        else:
            vector = lanes.load(start + column) if access.step else lanes.f.splat(start[0])
        if access.dtype == "bool":
            return ~vector.equals(0)
        return (
            vector
            if access.dtype == "f32"
            else vector.convert("sitofp" if access.dtype[0] == "i" else "uitofp", "float")
        )

    def _cells(self, operand: int, column: CodeValue, lanes: Lanes, tables: Sequence[int] = ()) -> list[Pointer]:
        operands, indices = self._operands, lanes.indices()
        first = operands.cell(self._starts[operand], operand, column)
        cells = [operands.cell(first, operand, lane) for lane in indices]
        for table in tables:
            entries = self._cells(table, column, lanes)
            cells = [cell + operands.looked_up(table, entry) for cell, entry in zip(cells, entries, strict=True)]
        return cells
