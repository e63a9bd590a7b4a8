"""The words that the compiler writes, the generated walker reads, and a program fills in."""

ALIGNMENT = 64
"""Bytes in a cache line, and in the widest vector."""

# A job is one call, and belongs to the caller. The bases follow these words.
TABLE, KERNELS, FIRST_STEP, END_STEP, THREADS, SCRATCH, SCRATCH_BYTES, BASES = range(8)

# A kernel finds memory as an offset from one of the bases. The caller's arrays follow these.
SCRATCH_BASE, ARENA_BASE, CONSTANT_BASE, FIRST_ARGUMENT_BASE = range(4)

# The table holds all the steps, then all their calls, then all the calls' arguments. Places count words from its start.
ITEMS, CALLS, CALL_COUNT, CALLS_PER_ITEM, STEP_WORDS = range(5)
KERNEL, ARGUMENTS, COUNT, STRIDE, CALL_WORDS = range(5)

# The pool's state. What different threads write lies a pair of cache lines apart.
LINE = 16
JOB = 0
STEP = 1
DONE = LINE
TICKETS = 2 * LINE


def aligned(nbytes: int, alignment: int = ALIGNMENT) -> int:
    return nbytes + -nbytes % alignment
