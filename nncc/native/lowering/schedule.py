"""The steps of a plan as they are made, and what all the lowerings need to know."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from nncc import limits
from nncc.execution.image import Purpose
from nncc.execution.table import SCRATCH_BASE
from nncc.ir.dims import LONGEST_AXIS
from nncc.ir.types import FLOAT32, DType
from nncc.native.lowering.memo import Memo
from nncc.native.lowering.variables import Variables
from nncc.native.numbers import Flag, Number, Variable, aligned, ceil_div, least, less, most, product, step_of
from nncc.native.plan import Call, Guard, Need, Run, Sizes, Step
from nncc.native.target import Target
from nncc.native.views import FLOAT_BYTES, Buffer, Region, View

LEAST_SHARED_CYCLES = 6000
"""Less work than this is not worth an item of its own: handing it to another core would take as long."""
_MOST_ITEMS_PER_THREAD = 8
"""A thread that finishes first then waits for an eighth of its share at most. More items would only cost claims."""


@dataclass
class Schedule:
    target: Target
    threads: int
    memo: Memo
    variables: Variables
    bases: int
    """How many are taken."""
    on_run: Callable[[Run], None] | None = None
    layer: str = ""
    steps: list[Step] = field(default_factory=list)
    scopes: list[int] = field(default_factory=list)
    """For each step, the index of the first step of its branch or body."""
    scope: int = 0
    is_enabled: Flag = 1

    def append(self, step: Step) -> None:
        self.steps.append(step)
        self.scopes.append(self.scope)

    def add(self, label: str, call: Call, cycles: Number, flops: Number = 0) -> None:
        """A step in which each of the call's parts is a work item."""
        self.add_calls(label, call.parts, [call], cycles, flops)

    def add_in_runs(self, label: str, call: Call, cycles: Number, flops: Number = 0) -> None:
        """Joins small parts into runs, so that threads are handed only work that is worth it."""
        if self.wanted_items(cycles) == 1:
            self.add_calls(label, less(0, call.parts), [call.whole()], cycles, flops)
            return
        length = most(call.parts // self.wanted_items(cycles), 1)
        run = call._replace(length=length, stride=length)
        self.add_calls(label, ceil_div(call.parts, length), [run], cycles, flops)

    def add_calls(
        self,
        label: str,
        items: Number,
        calls: Sequence[Call],
        cycles: Number,
        flops: Number = 0,
        item: Variable | None = None,
    ) -> None:
        if items != 0:
            step = Run(self.layer, label, items * self.is_enabled, list(calls), cycles, flops, item)
            self.append(step)
            if self.on_run:
                self.on_run(step)

    def cases(self, flag: Flag) -> Iterator[bool]:
        """Runs its body for each value that the flag may have. At a call, the other one has no items and no memory."""
        outer = self.is_enabled
        for holds, enabled in ((True, flag), (False, 1 - flag)):
            if enabled != 0:
                self.is_enabled = outer * enabled
                yield holds
        self.is_enabled = outer

    def learn(self, sizes: Iterable[str] = ()) -> Sizes:
        """A step from which on these names have numbers."""
        step = Sizes([self.variables.define(name, len(self.steps)) for name in sizes])
        self.append(step)
        for variable in step.variables:
            self.require(less(variable.number, LONGEST_AXIS + 1))
        return step

    @contextmanager
    def inner_scope(self) -> Iterator[None]:
        """For steps that may not run. What they require, and the memory that they need, stays inside."""
        outer, self.scope = self.scope, len(self.steps)
        self.learn()
        yield
        self.scope = outer

    def require(self, holds: Flag, purpose: Purpose = Purpose.REQUIRED, results: Iterable[str] = ()) -> None:
        if holds != 1:
            step = self.sizes_at(0 if purpose is Purpose.CASE else max(step_of(holds), self.scope))
            step.guards[Guard(holds, purpose, frozenset(results))] = None

    def require_allowed(self, shape: Sequence[Number], dtype: DType) -> None:
        """The limit on a tensor's size. Shape inference has seen to it for plain numbers."""
        if not all(isinstance(size, int) for size in shape):
            elements = product(most(size, 1) for size in shape)
            self.require(less(elements, min(limits.TENSOR_BYTES.value // dtype.itemsize, 1 << 62) + 1))

    def need(self, base: int, nbytes: Number) -> None:
        step = self.sizes_at(0 if isinstance(nbytes, int) else max(step_of(nbytes), self.scope))
        others = [need for need in step.needs if need.base != base]
        for earlier in set(step.needs).difference(others):
            nbytes = most(nbytes, earlier.nbytes)
        step.needs = [*others, Need(base, nbytes)]

    def sizes_at(self, index: int) -> Sizes:
        step = self.steps[index]
        assert isinstance(step, Sizes)
        return step

    def new_base(self) -> int:
        self.bases += 1
        return self.bases - 1

    def temporary(self, shape: Sequence[Number], order: Sequence[int] | None = None, dtype: DType = FLOAT32) -> View:
        buffer = Buffer(Region.ARENA, product(shape) * dtype.itemsize * self.is_enabled)
        return View.dense(buffer, shape, order, dtype)

    def scratch(self, *sizes: Number) -> list[Buffer]:
        """Buffers of these many floats, for one step."""
        buffers = []
        place: Number = 0
        for size in sizes:
            nbytes = FLOAT_BYTES * size
            buffers.append(Buffer(Region.SCRATCH, nbytes, SCRATCH_BASE, place))
            place += aligned(nbytes)
        self.need(SCRATCH_BASE, place * self.threads * self.is_enabled)
        return buffers

    def wanted_items(self, cycles: Number) -> Number:
        """Enough for the threads to even out their shares."""
        if self.threads == 1:
            return 1
        return least(most(cycles // LEAST_SHARED_CYCLES, 1), _MOST_ITEMS_PER_THREAD * self.threads)


class Blocks(NamedTuple):
    """An extent cut into parts, of which the last may be shorter."""

    length: Number
    number: Number


def even_blocks(size: Number, longest: Number, multiple: int = 1) -> Blocks:
    """About equal blocks of at most `longest`, each a whole multiple. An empty extent has none."""
    units = ceil_div(size, multiple)
    if longest == size or units == 1:
        return Blocks(most(units, 1) * multiple, less(0, size))
    fewest = most(ceil_div(units, most(longest // multiple, 1)), 1)
    length = most(ceil_div(units, fewest), 1)
    return Blocks(length * multiple, ceil_div(units, length))
