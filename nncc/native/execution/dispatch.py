"""The generated code that walks a plan's table and shares each step's items between threads.

Each thread has a ticket: one word with its range of items, and the number of threads that may work on them. It takes
items from the front of its own range, then from the back of the others', by compare-and-swap. A worker looks at the
step only while it holds an item, so the step cannot end under it, and a sleeping worker delays nobody.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from nncc.native.codegen.function import Function, Variable
from nncc.native.codegen.values import WORD, CodeValue, Pointer
from nncc.native.target import Target

# The words of a job, which the caller owns. Its table of base addresses follows them.
TABLE, FIRST_STEP, END_STEP, THREADS, SCRATCH, SCRATCH_BYTES, BASES = range(7)
# The words of a step and of a call in the table. Places count words from the table's start.
ITEMS, CALLS, CALL_COUNT, CALLS_PER_ITEM, STEP_WORDS = range(5)
KERNEL, ARGUMENTS, COUNT, STRIDE, CALL_WORDS = range(5)
# The words of the pool. What different threads write lies a pair of cache lines apart.
LINE = 16
JOB, STEP, DONE, TICKETS = 0, 1, LINE, 2 * LINE

_FIELD = 24
MOST_ITEMS = (1 << _FIELD) - 1
_IDLE_SPINS = 20_000
"""About half a millisecond: longer than the interpreter's turns between the native parts of a model."""


@dataclass(frozen=True)
class Caller:
    """`run(job, pool)`. With one thread the pool is not touched."""

    def function(self, name: str, target: Target) -> Function:
        f = Function(name, {"job": "ptr", "pool": "ptr"}, target)
        job, pool = f.pointer("job"), f.pointer("pool")
        threads = job[THREADS]
        with f.when(threads > 1):
            _store(pool + JOB, _number(job))
        for number in f.range(job[FIRST_STEP], job[END_STEP]):
            step = _pointer(job[TABLE]) + number * STEP_WORDS
            items = step[ITEMS]
            for is_shared in f.cases((threads > 1) & (items > 1) & (items <= MOST_ITEMS)):
                if is_shared:
                    _share(f, pool, step, items, threads)
                else:
                    for item in f.range(items):
                        _run_item(f, job, step, item, f.word(0))
        with f.when(threads > 1):
            _store(pool + JOB, f.word(0))
        return f


@dataclass(frozen=True)
class Worker:
    """`work(pool, thread)`, which returns when it has been idle for a while."""

    def function(self, name: str, target: Target) -> Function:
        f = Function(name, {"pool": "ptr", "thread": WORD}, target)
        pool, thread = f.pointer("pool"), f.parameter("thread")
        idle = Variable(f.word(0))
        for again in f.repeat():
            ticket = _load(pool + (thread * LINE + TICKETS))
            first, end, threads = _fields(ticket)
            idle.value += 1
            with f.when(first < end):
                _work(f, pool, thread, threads)
                idle.value = f.word(0)
            _pause(f)
            # A long step of one item is no reason to sleep in the middle of a job, but another model's job is.
            again.value = idle.value < _load(pool + JOB).equals(0).select(f.word(_IDLE_SPINS), 8 * _IDLE_SPINS)
        return f


def _share(f: Function, pool: Pointer, step: Pointer, items: CodeValue, threads: CodeValue) -> None:
    _store(pool + STEP, _number(step))
    _store(pool + DONE, f.word(0))
    for thread in f.range(threads):
        first, end = ((items * count + threads - 1) // threads for count in (thread, thread + 1))
        _store(pool + (thread * LINE + TICKETS), first | end << _FIELD | threads << 2 * _FIELD)
    _work(f, pool, f.word(0), threads)
    for again in f.repeat():
        again.value = _load(pool + DONE) < items
        with f.when(again.value):
            _pause(f)


def _work(f: Function, pool: Pointer, thread: CodeValue, threads: CodeValue) -> None:
    done = Variable(f.word(0))
    for turn in f.range(threads):
        for item in _claims(f, pool + (divmod(thread + turn, threads)[1] * LINE + TICKETS), thread, turn.equals(0)):
            _run_item(f, _pointer(_load(pool + JOB)), _pointer(_load(pool + STEP)), item, thread)
            done.value += 1
    with f.when(done.value > 0):
        f.instruction(WORD, f"atomicrmw add {pool + DONE}, {done.value} acq_rel")


def _claims(f: Function, slot: Pointer, thread: CodeValue, is_own: CodeValue) -> Iterator[CodeValue]:
    for again in f.repeat():
        ticket = _load(slot)
        first, end, threads = _fields(ticket)
        again.value = (first < end) & (thread < threads)
        with f.when(again.value):
            rest = is_own.select(ticket + 1, ticket - (1 << _FIELD))
            outcome = f.instruction("{i64, i1}", f"cmpxchg {slot}, {ticket}, {rest} acq_rel acquire")
            with f.when(f.instruction("i1", f"extractvalue {outcome}, 1")):
                yield is_own.select(first, end - 1)


def _run_item(f: Function, job: Pointer, step: Pointer, item: CodeValue, thread: CodeValue) -> None:
    table, scratch = _pointer(job[TABLE]), _pointer(job[SCRATCH] + thread * job[SCRATCH_BYTES])
    for number in f.range(step[CALL_COUNT]):
        call = table + (step[CALLS] + (item * step[CALLS_PER_ITEM] + number) * CALL_WORDS)
        first = item * call[STRIDE]
        for part in f.range(first, first + call[COUNT]):
            f.call("void", (call + KERNEL).load("ptr"), table + call[ARGUMENTS], job + BASES, scratch, part)


def _fields(ticket: CodeValue) -> tuple[CodeValue, CodeValue, CodeValue]:
    return ticket & MOST_ITEMS, ticket >> _FIELD & MOST_ITEMS, ticket >> 2 * _FIELD


def _load(word: Pointer) -> CodeValue:
    return word.f.instruction(WORD, f"load atomic {WORD}, {word} acquire, align 8")


def _store(word: Pointer, value: CodeValue) -> None:
    word.f.statement(f"store atomic {value}, {word} release, align 8")


def _pointer(number: CodeValue) -> Pointer:
    return Pointer(number.f, WORD, number.convert("inttoptr", "ptr").name)


def _number(pointer: Pointer) -> CodeValue:
    return pointer.f.instruction(WORD, f"ptrtoint {pointer} to {WORD}")


def _pause(f: Function) -> None:
    if f.target.is_x86:
        f.call("void", "llvm.x86.sse2.pause")
    elif f.target.triple.startswith(("aarch64", "arm64")):
        f.call("void", "llvm.aarch64.isb", CodeValue(f, "i32", "15"))
