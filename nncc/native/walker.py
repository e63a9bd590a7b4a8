"""The generated code that walks a plan's table and shares each step's items between threads.

Each thread has a ticket: one word with its range of items, and the number of threads that may work on them. It takes
items from the front of its own range, then from the back of the others', by compare-and-swap. A worker looks at the
step only while it holds an item, so the step cannot end under it, and a sleeping worker delays nobody.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from nncc.execution.table import (
    ARGUMENTS,
    BASES,
    BLOCK,
    CALL_COUNT,
    CALL_WORDS,
    COST,
    DONE,
    FAULT,
    FAULTED,
    FOLLOWING,
    FUEL,
    GOING_ON,
    IS_FRAMED,
    ITEMS,
    JOB,
    KERNEL,
    KERNELS,
    LAST_STEP,
    LENGTH,
    LINE,
    NEXT_STEP,
    PARTS,
    SCRATCH_BASE,
    SCRATCH_BYTES,
    STATUS,
    STEP,
    STEP_WORDS,
    STRIDE,
    TABLE,
    THREADS,
    TICKETS,
)
from nncc.native.codegen.function import Function, Variable
from nncc.native.codegen.values import WORD, CodeValue, Pointer, literal
from nncc.native.target import Target

_FIELD = 24
"""Bits for each end of a ticket's range, which leaves enough of the word for the number of threads."""
MOST_ITEMS = (1 << _FIELD) - 1
_IDLE_SPINS = 20_000
"""About half a millisecond: longer than most host steps."""
_BUSY_SPINS = 8 * _IDLE_SPINS
"""A long step of one item is no reason to sleep in the middle of a job, but a job that does not use this worker is."""


class _Ticket(NamedTuple):
    first: CodeValue
    end: CodeValue
    threads: CodeValue

    @staticmethod
    def of(word: CodeValue) -> "_Ticket":
        first = word & MOST_ITEMS
        end = (word >> _FIELD) & MOST_ITEMS
        return _Ticket(first, end, threads=word >> 2 * _FIELD)

    def word(self) -> CodeValue:
        return self.first | self.end << _FIELD | self.threads << 2 * _FIELD


@dataclass(frozen=True)
class Walker:
    """`walk(job, pool)` goes on until a step has a status or the fuel is spent, and gives the status.

    With one thread the pool is not touched, and a caller that finds it busy works alone.
    """

    shares: bool = True
    """If not, it needs no atomic instructions."""

    def function(self, name: str, target: Target) -> Function:
        f = Function(name, {"job": "ptr", "pool": "ptr"}, target, WORD)
        job = f.pointer("job")
        pool = f.pointer("pool")
        granted = Variable(f.word(1))
        if self.shares:
            with f.when(job[THREADS] > 1), f.when(_swap(f, pool + JOB, f.word(0), job.number)):
                granted.value = job[THREADS]
        threads = granted.value
        # Workers read the job, so it is not written from step to step.
        following = Variable(job[NEXT_STEP])
        fuel = Variable(job[FUEL])
        for again in f.repeat():
            number = following.value
            step = job[TABLE].as_address(WORD) + number * STEP_WORDS
            if self.shares:
                _run_step(f, job, pool, step, threads)
            else:
                _run_alone(f, job, step)
            status = job[FAULT].equals(0).select(step[STATUS], FAULTED)
            following.value = step[FOLLOWING]
            fuel.value -= step[COST]
            again.value = status.equals(GOING_ON) & (fuel.value > 0)
        if self.shares:
            with f.when(threads > 1):
                _store(f, pool + JOB, f.word(0))
        job[LAST_STEP] = number
        job[NEXT_STEP] = following.value
        f.leave(status)
        return f


@dataclass(frozen=True)
class Worker:
    """`work(pool, thread)`, which returns when it has been idle for a while."""

    def function(self, name: str, target: Target) -> Function:
        f = Function(name, {"pool": "ptr", "thread": WORD}, target)
        pool = f.pointer("pool")
        thread = f.parameter("thread")
        idle = Variable(f.word(0))
        for again in f.repeat():
            ticket = _Ticket.of(_load(f, _ticket_slot(pool, thread)))
            idle.value += 1
            with f.when(ticket.first < ticket.end):
                _work(f, pool, thread, ticket.threads)
                idle.value = f.word(0)
            _pause(f)
            spins = idle.value
            has_no_job = _load(f, pool + JOB).equals(0)
            again.value = spins < has_no_job.select(f.word(_IDLE_SPINS), _BUSY_SPINS)
        return f


def _run_step(f: Function, job: Pointer, pool: Pointer, step: Pointer, threads: CodeValue) -> None:
    items = step[ITEMS]
    can_share = (threads > 1) & (items > 1) & (items <= MOST_ITEMS)
    for is_shared in f.cases(can_share):
        if is_shared:
            _share(f, pool, step, items, threads)
        else:
            _run_alone(f, job, step)


def _run_alone(f: Function, job: Pointer, step: Pointer) -> None:
    for item in f.range(step[ITEMS]):
        _run_item(f, job, step, item, f.word(0))


def _share(f: Function, pool: Pointer, step: Pointer, items: CodeValue, threads: CodeValue) -> None:
    """Hands out a step's items, works as thread 0, and waits until all are done."""

    def first_item(thread: CodeValue) -> CodeValue:
        # Rounded up, so that thread 0, which is surely awake, always has an item.
        return (items * thread + threads - 1) // threads

    _store(f, pool + STEP, step.number)
    _store(f, pool + DONE, f.word(0))
    for thread in f.range(threads):
        following = thread + 1
        ticket = _Ticket(first_item(thread), first_item(following), threads)
        _store(f, _ticket_slot(pool, thread), ticket.word())
    _work(f, pool, f.word(0), threads)
    for again in f.repeat():
        again.value = _load(f, pool + DONE) < items
        with f.when(again.value):
            _pause(f)


def _work(f: Function, pool: Pointer, thread: CodeValue, threads: CodeValue) -> None:
    """Empties the thread's own range, and then each of the others' in turn."""
    done = Variable(f.word(0))
    for turn in f.range(threads):
        slot = _ticket_slot(pool, (thread + turn) % threads)
        for item in _claims(f, slot, thread, is_own=turn.equals(0)):
            job = _load(f, pool + JOB).as_address(WORD)
            step = _load(f, pool + STEP).as_address(WORD)
            _run_item(f, job, step, item, thread)
            done.value += 1
    with f.when(done.value > 0):
        f.instruction(f"atomicrmw add {pool + DONE}, {done.value} acq_rel")


def _claims(f: Function, slot: Pointer, thread: CodeValue, is_own: CodeValue) -> Iterator[CodeValue]:
    """A loop over the items that the thread wins from one ticket."""
    for again in f.repeat():
        word = _load(f, slot)
        ticket = _Ticket.of(word)
        again.value = (ticket.first < ticket.end) & (thread < ticket.threads)
        with f.when(again.value):
            without_first = word + 1
            without_last = word - (1 << _FIELD)
            rest = is_own.select(without_first, without_last)
            with f.when(_swap(f, slot, word, rest)):
                yield is_own.select(ticket.first, ticket.end - 1)


def _run_item(f: Function, job: Pointer, step: Pointer, item: CodeValue, thread: CodeValue) -> None:
    block = job[TABLE].as_address(WORD) + step[BLOCK]
    scratch = (job[BASES + SCRATCH_BASE] + thread * job[SCRATCH_BYTES]).as_address(WORD)
    for number in f.range(step[CALL_COUNT]):
        # The first call of a framed step makes the frame, in which the others are then found.
        own_block = block.unless(number * step[IS_FRAMED] > 0, scratch)
        call = own_block + number * CALL_WORDS
        first = item * call[STRIDE]
        kernel = job[KERNELS].as_address("ptr")[call[KERNEL]]
        for part in f.range(first, (first + call[LENGTH]).at_most(call[PARTS])):
            f.call("void", kernel, own_block + call[ARGUMENTS], job + BASES, scratch, part)


def _ticket_slot(pool: Pointer, thread: CodeValue) -> Pointer:
    return pool + (thread * LINE + TICKETS)


def _load(f: Function, word: Pointer) -> CodeValue:
    return f.value(WORD, f"load atomic {WORD}, {word} acquire, align 8")


def _store(f: Function, word: Pointer, value: CodeValue) -> None:
    f.statement(f"store atomic {value}, {word} release, align 8")


def _swap(f: Function, word: Pointer, old: CodeValue, new: CodeValue) -> CodeValue:
    """Whether the word still held `old`, and so has become `new`."""
    outcome = f.value("{i64, i1}", f"cmpxchg {word}, {old}, {new} acq_rel acquire")
    return f.value("i1", f"extractvalue {outcome}, 1")


def _pause(f: Function) -> None:
    """Lets a spinning thread leave the core's resources to others."""
    if f.target.is_x86:
        f.call("void", "llvm.x86.sse2.pause")
    elif f.target.is_arm:
        full_system = literal(f, "i32", 15)
        f.call("void", "llvm.aarch64.isb", full_system)
