"""From a plan to the table that the walker walks, and to an image."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nncc.execution import table as layout
from nncc.execution.image import Check, Hosting, Image, Label, Operand, Signature, Sizing, Table
from nncc.interpreter.timing import Interpreted
from nncc.ir.types import Array
from nncc.native.bytecode import Bytecode, Words
from nncc.native.code import code_of
from nncc.native.codegen.kernel import Kernel
from nncc.native.kernels.evaluator import Evaluator, EvaluatorArguments
from nncc.native.numbers import Atom, Number, Variable, either, less, where
from nncc.native.plan import Call, Held, Host, Jump, Plan, Run, Sizes, buffer_of, holds_addresses
from nncc.native.target import Target
from nncc.native.views import Address, Buffer
from nncc.native.walker import Walker, Worker

_STEP_CYCLES = 50
"""Roughly, what it costs to walk a step that does nothing."""


def assemble(plan: Plan, target: Target) -> Image:
    encoding = Encoding(plan)
    has_shared_steps = any(isinstance(step, Run) and step.items != 1 for step in plan.steps)
    return Image(
        table=encoding.table,
        walker=code_of(Walker(), target),
        worker=code_of(Worker(), target),
        kernels=tuple(code_of(kernel, target) for kernel in encoding.kernels),
        signature=encoding.signature,
        steps=encoding.steps,
        threads=plan.threads if has_shared_steps else 1,
    )


class Encoding:
    """A plan as words. Every step is walked alike: whether it stops, and what follows it, are words too."""

    def __init__(self, plan: Plan, known: Mapping[Atom, int] | None = None) -> None:
        """With `known` sizes, it serves only those."""
        self.kernels: dict[Kernel, int] = {}
        self.steps: dict[int, Label | Sizing | Hosting] = {}
        self._plan = plan
        self._words = Words(known or {})
        self._frames: dict[int, slice] = {}
        self._arrays = plan.constants()
        self._constants = {id(constant): number for number, constant in enumerate(self._arrays)}
        self._references: list[tuple[int, int]] = []
        self._starts: dict[int, Variable] = {}

        self._words.add([0] * layout.STEP_WORDS * (len(plan.steps) + 1))
        self._declare_variables()
        for index, step in enumerate(plan.steps):
            self._add_step(index, step)
        self._set(len(plan.steps), layout.STATUS, layout.FINISHED)
        self._lengths = [self._words.add_one(cache.length) for cache in plan.caches]
        self.table = self._finished(self._instructions())

    @property
    def signature(self) -> Signature:
        plan, places = self._plan, self._words.variables
        return Signature(
            ranks=tuple(None if value.shape is None else len(value.shape) for value in plan.inputs),
            axes=tuple((places[variable], *source) for variable, source in plan.axes.items()),
            elements=tuple((places[variable], *source) for variable, source in plan.elements.items()),
            outputs=len(plan.outputs),
            carried=plan.carried,
            caches=tuple(
                (cache.growth, places[cache.capacity], length)
                for cache, length in zip(plan.caches, self._lengths, strict=True)
            ),
        )

    def _declare_variables(self) -> None:
        for step in self._plan.steps:
            for variable in step.variables if isinstance(step, Sizes) else ():
                self._words.declare(variable)

    def _add_step(self, index: int, step: Run | Sizes | Jump | Host) -> None:
        following: Number = index + 1
        cycles: Number = _STEP_CYCLES
        match step:
            case Run():
                self.steps[index] = self._run(index, step)
                cycles += step.cycles
            case Sizes():
                self.steps[index] = self._sizing(index, step)
            case Host():
                self.steps[index] = self._hosting(step)
                self._set(index, layout.STATUS, layout.HOST_DUE)
            case Jump():
                following = where(step.condition, step.target, following)
        self._set(index, layout.FOLLOWING, following)
        self._set(index, layout.COST, cycles)

    def _run(self, index: int, step: Run) -> Label:
        if step.item is None:
            self._add_block(index, step.items, step.calls)
        else:
            self._frames[index] = self._add_block(index, step.items, [_evaluation(step.items), *step.calls])
            self._words.declare(step.item)
            self._set(index, layout.IS_FRAMED, 1)
        return Label(step.layer, step.label, self._words.add_one(step.flops))

    def _sizing(self, index: int, step: Sizes) -> Sizing:
        words = self._words
        checks = [Check(words.add_one(guard.holds), guard.purpose, guard.results) for guard in step.guards]
        needs = []
        shortages = []
        for base, nbytes in step.needs:
            needs.append((base, words.add_one(nbytes)))
            capacity = Variable("capacity", 0, index)
            words.declare(capacity)
            shortages.append(less(capacity.number, nbytes))
        outputs = [(view.buffer.base, words.add(view.shape), view.dtype) for view in step.outputs]
        needs_memory = 1 if outputs or index == 0 else either(*shortages)
        has_failed = either(*(1 - guard.holds for guard in step.guards))
        self._set(index, layout.STATUS, where(has_failed, layout.GUARD_FAILED, needs_memory * layout.MEMORY_NEEDED))
        return Sizing(tuple(checks), tuple(needs), tuple(outputs))

    def _hosting(self, step: Host) -> Hosting:
        results = []
        for result, sizes in step.results:
            places = None if isinstance(result, Buffer) else tuple(self._words.variables[size] for size in sizes)
            results.append((buffer_of(result).base, places))
        operands = tuple(map(self._operand, step.operands))
        return Hosting(Interpreted(step.graph), operands, tuple(results), tuple(buffer.base for buffer in step.spent))

    def _operand(self, held: Held) -> Operand:
        if isinstance(held, Buffer):
            return Operand(held.base)
        first = len(self._words)
        self._add_offset(held.address)
        self._words.add([*held.shape, *(stride * held.dtype.itemsize for stride in held.strides)])
        return Operand(held.buffer.base, held.dtype, slice(first, len(self._words)))

    def _add_block(self, index: int, items: Number, calls: Sequence[Call]) -> slice:
        words = self._words
        start = words.add([0] * layout.CALL_WORDS * len(calls)).start
        for number, call in enumerate(calls):
            kernel = self.kernels.setdefault(call.kernel, len(self.kernels))
            fields = kernel, len(words) - start, call.parts, call.length, call.stride
            for place, field in enumerate(fields, start + number * layout.CALL_WORDS):
                words.set(place, field)
            self._add_arguments(call.arguments)
        self._set(index, layout.ITEMS, items)
        self._set(index, layout.BLOCK, start)
        self._set(index, layout.CALL_COUNT, len(calls))
        return slice(start, len(words))

    def _add_arguments(self, arguments: tuple[Any, ...]) -> None:
        """As `read_arguments` reads them: a list lies behind the rest, and its place stands for it."""
        words = self._words
        first = words.add([0] * len(arguments)).start
        for place, argument in enumerate(arguments, first):
            if not isinstance(argument, Address | list):
                words.set(place, argument)
                continue
            words.set(place, len(words) - first)
            if isinstance(argument, list) and not holds_addresses(argument):
                words.add(argument)
                continue
            for address in argument if isinstance(argument, list) else [argument]:
                words.add([address.buffer.base])
                self._add_offset(address)

    def _add_offset(self, address: Address) -> None:
        buffer, offset = address
        if buffer.data is None:
            self._words.add([buffer.place + offset])
        elif isinstance(offset, int):
            self._references.append((self._words.add_one(offset), self._constants[id(buffer.data)]))
        else:
            self._words.add([self._start_of(buffer.data).number + offset])

    def _start_of(self, constant: Array) -> Variable:
        """It gets its word at the end, so that no list of words is cut in two."""
        return self._starts.setdefault(self._constants[id(constant)], Variable("start", 0, 0))

    def _instructions(self) -> Array:
        words = self._words
        self._references += [(words.declare(start), number) for number, start in self._starts.items()]
        code = Bytecode(words, self._frames)
        for step in self._plan.steps:
            for variable, (buffer, offset) in step.loads.items() if isinstance(step, Sizes) else ():
                code.load(variable, buffer.base, buffer.place + offset)
        for place, number in words.varying:
            code.store(place, number)
        for index, step in enumerate(self._plan.steps):
            if isinstance(step, Jump) and step.assignments:
                code.assign(index, step.assignments)
        listed: list[Any] = []
        for index, instructions in sorted(code.instructions.items()):
            self._evaluate_in(index, len(listed), len(listed) + len(instructions))
            listed += instructions
        return np.array(listed, np.int32)

    def _evaluate_in(self, index: int, first: int, end: int) -> None:
        if block := self._frames.get(index):
            arguments = block.start + self._words.words[block.start + layout.ARGUMENTS]
            filled = EvaluatorArguments(first, end, block.start, block.stop - block.start)
            for place, number in enumerate(filled, arguments):
                self._words.set(place, number)
        else:
            self._add_block(index, 1, [_evaluation(1, first, end)])

    def _finished(self, instructions: Array) -> Table:
        return Table(
            words=np.array(self._words.words, np.int64),
            instructions=instructions,
            constants=tuple(self._arrays),
            references=np.array(self._references, np.int64).reshape(-1, 2),
            bases=self._plan.bases,
        )

    def _set(self, index: int, word: int, number: Number) -> None:
        self._words.set(index * layout.STEP_WORDS + word, number)


def _evaluation(items: Number, first: int = 0, end: int = 0) -> Call:
    return Call(Evaluator(), EvaluatorArguments(first, end, block=0, block_words=0), items)
