"""Builds a kernel's formula, and keeps the views that it reads."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nncc.ir.graph import Node, Value
from nncc.ir.ops import Binary, Cast
from nncc.ir.types import DTYPE_NAMES, FLOAT32, DType, kind_of
from nncc.native.kernels.formula import (
    Access,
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
    Term,
)
from nncc.native.numbers import Number
from nncc.native.tracing.primitives import Rounded, Tabled
from nncc.native.views import Address, Cells, Region, View

_COMMUTATIVE = {"add", "mul", "max", "min"}
_CLAMPS = {"max": "at_least", "min": "at_most"}

# Multiples of a quarter up to 256 are what activations and pixel scales are made of, such as 0.5, 6 and 255.
_IMMEDIATE_GRAIN = 0.25
_LARGEST_IMMEDIATE = 256


class IndexTable(NamedTuple):
    """Indices, with the stride and the size of the axis that they point into."""

    indices: View
    stride: Number
    size: Number


class Binding(NamedTuple):
    """A formula, and the arguments that `Operands` reads it with."""

    formula: Formula
    addresses: list[Address]
    details: list[Number]


@dataclass
class Expression:
    """View 0 is the destination, and all the views have its shape. Methods that add a term give its number."""

    views: list[View]
    terms: list[Term] = field(default_factory=list)
    indexed: dict[int, tuple[Number, Number]] = field(default_factory=dict)
    """For each view that is a table of indices: the stride and the size of the axis that it points into."""

    @staticmethod
    def of_result(destination: View, bias: View | None = None) -> Expression:
        expression = Expression([destination], [Result()])
        if bias is not None:
            expression.apply("add", 0, expression.load(bias))
        return expression

    @property
    def destination(self) -> View:
        return self.views[0]

    @property
    def shape(self) -> tuple[Number, ...]:
        return self.views[0].shape

    @property
    def last(self) -> int:
        return len(self.terms) - 1

    def apply(self, operation: str, *terms: int) -> int:
        return self._add(Operation(operation, terms))

    def load(self, view: View) -> int:
        return self._add(Load(self._operand(view)))

    def count(self, start: Number, dtype: DType) -> int:
        """The numbers from `start` on, in the destination's shape."""
        position = self._add(Position(self._operand(View.counting(self.shape, start))))
        return self._add(Conversion(position, DTYPE_NAMES[dtype]))

    def lookup(self, source: View, indices: Mapping[int, View]) -> int:
        """On the listed axes, the source is read where a table says. Its sizes there need not be the expression's."""
        strides = list(source.strides)
        tables = []
        for axis, view in indices.items():
            tables.append(IndexTable(view, source.strides[axis], source.shape[axis]))
            strides[axis] = 0
        return self.look_up_along(source.laid_out(self.shape, strides), tables)

    def look_up_along(self, source: View, tables: Sequence[IndexTable]) -> int:
        return self.look_up_in(self._operand(source), tables)

    def look_up_in(self, operand: int, tables: Sequence[IndexTable]) -> int:
        numbers = tuple(self._operand(table.indices) for table in tables)
        for number, table in zip(numbers, tables, strict=True):
            self.indexed[number] = table.stride, table.size
        return self._add(Lookup(operand, numbers))

    def extend(self, nodes: Sequence[Node], known: dict[Value, int], view_of: Callable[[Value], View]) -> None:
        """Adds elementwise nodes. `known` has the terms of values that are not in memory."""

        def term_of(value: Value, *, may_be_built_in: bool = True) -> int:
            if value not in known:
                immediate = _immediate(value) if may_be_built_in else None
                known[value] = self._add(immediate) if immediate else self.load(view_of(value))
            return known[value]

        # Where the kernel's own sum is rounded differently anyway, a product may be too.
        is_inexact = bool(self.terms) and isinstance(self.terms[0], Result) and next(iter(known)).dtype == FLOAT32
        for node in nodes:
            is_inexact &= node.op is not Rounded.EXACT
            if isinstance(node.op, Tabled):
                index, table = node.inputs
                term: Term = Entry(self._operand(view_of(table).laid_out((), ())), term_of(index))
            else:
                own_term_of = functools.partial(term_of, may_be_built_in=not _reads_zero_points(node))
                term = self._term_for(node, own_term_of, is_inexact and node.output.dtype == FLOAT32)
            known[node.output] = self._add(term)

    def _term_for(self, node: Node, term_of: Callable[[Value], int], is_inexact: bool) -> Term:
        name = node.op.mnemonic
        inputs = node.inputs
        if name in _COMMUTATIVE and inputs[0].number is not None:
            inputs = inputs[::-1]
        number = inputs[-1].number
        first = term_of(inputs[0])
        match node.op, self.terms[first]:
            case Cast(to), _:
                return Conversion(first, DTYPE_NAMES[to])
            case Binary.POW, _:
                assert number is not None
                return Power(first, number)
            case Binary.ADD, Operation("mul", factors) if is_inexact:
                return Operation("times_plus", (*factors, term_of(inputs[1])))
        # A clamp is cheaper than a maximum, which must also pass on a NaN in its second operand.
        if name in _CLAMPS and number is not None and not math.isnan(number):
            name = _CLAMPS[name]
        return Operation(name, tuple(map(term_of, inputs)))

    def mapped(self, change: Callable[[View], View]) -> Expression:
        return Expression(list(map(change, self.views)), self.terms, self.indexed)

    def sliced(self, axis: int, cells: Cells) -> Expression:
        return self.mapped(lambda view: view.sliced(axis, cells))

    def with_zero_result(self, dtype: str) -> Expression:
        """What is left of an expression made by `of_result` where the kernel has nothing to sum."""
        return Expression(self.views, [Immediate(0, dtype), *self.terms[1:]])

    def bind(self, steps: Sequence[Number], *, mark_fixed: bool = False) -> Binding:
        """`steps` has each view's step along the kernel's vectors."""
        accesses = []
        details: list[Number] = []
        for index, (view, step) in enumerate(zip(self.views, steps, strict=True)):
            is_fixed = mark_fixed and view.buffer.region is Region.CONSTANT and view.is_one_row
            built_in_step = step if isinstance(step, int) and step in (0, 1) else None
            accesses.append(Access(DTYPE_NAMES[view.dtype], built_in_step, is_fixed))
            details += [step, *self.indexed.get(index, (0, 0))]
        formula = Formula(tuple(self.terms), tuple(accesses))
        return Binding(formula, [view.address for view in self.views], details)

    def bind_last_axis(self) -> Binding:
        """For kernels whose vectors lie along the last axis."""
        steps: Sequence[Number] = [view.strides[-1] for view in self.views]
        if self.shape[-1] == 1:
            steps = self.lone_steps
        return self.bind(steps, mark_fixed=True)

    @property
    def lone_steps(self) -> tuple[int, ...]:
        """For vectors of one element, where any step would do: those with which nothing is gathered or scattered."""
        return (1,) + (0,) * (len(self.views) - 1)

    def _add(self, term: Term) -> int:
        self.terms.append(term)
        return len(self.terms) - 1

    def _operand(self, view: View) -> int:
        self.views.append(view.broadcast(self.shape))
        return len(self.views) - 1


def _reads_zero_points(node: Node) -> bool:
    """These are round numbers, but each layer has its own."""
    adds_integers = node.op in (Binary.ADD, Binary.SUB) and kind_of(node.output.dtype) == "i"
    return adds_integers or isinstance(node.op, Rounded)


def _immediate(value: Value) -> Immediate | None:
    """Round numbers are built into the code. Learned ones are operands, or no two layers could share a kernel."""
    number = value.number
    is_arithmetic = value.dtype == FLOAT32 or kind_of(value.dtype) == "i"
    if number is None or not is_arithmetic:
        return None
    # Formulas with 0.0 and with -0.0 would be equal, and so get the same kernel.
    if number == 0 and math.copysign(1, number) < 0:
        return None
    is_round = (number / _IMMEDIATE_GRAIN).is_integer() and abs(number) <= _LARGEST_IMMEDIATE
    return Immediate(number, DTYPE_NAMES[value.dtype]) if is_round else None
