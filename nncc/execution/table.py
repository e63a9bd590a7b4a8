"""The words that the compiler writes, the generated walker reads, and a program fills in."""

ALIGNMENT = 64
"""Bytes in a cache line, and in the widest vector."""

# A job is one call, and belongs to the caller. The bases follow these words.
TABLE, INSTRUCTIONS, KERNELS, THREADS, SCRATCH_BYTES, FUEL, NEXT_STEP, LAST_STEP, FAULT, BASES = range(10)

# A kernel finds memory as an offset from one of the bases. The caller's arrays follow these, and then a plan's own.
SCRATCH_BASE, ZERO_BASE, CONSTANT_BASE, FIRST_ARGUMENT_BASE = range(4)

# The table starts with the steps. Each has a block further on: its calls, then their arguments.
ITEMS, BLOCK, CALL_COUNT, IS_FRAMED, COST, STATUS, FOLLOWING, STEP_WORDS = range(8)
KERNEL, ARGUMENTS, PARTS, LENGTH, STRIDE, CALL_WORDS = range(6)

FRAME_BYTES = 32 << 10
"""The start of a thread's scratch, where a block whose words depend on the work item is worked out."""

# Why the walker has returned. It can go on after all but the first three.
FINISHED, FAULTED, GUARD_FAILED, MEMORY_NEEDED, HOST_DUE = range(1, 6)
GOING_ON = 0

# An instruction has an operation and the places of its result and of three operands. Those below 0 are in the frame.
INSTRUCTION_WORDS = 5
MULTIPLY_ADD, QUOTIENT, MIN, MAX, LESS, EQUAL, LOAD = range(7)
COMPARING = {"min": MIN, "max": MAX, "less": LESS, "equal": EQUAL}

# The pool's state. What different threads write lies a pair of cache lines apart.
LINE = 16
JOB = 0
STEP = 1
DONE = LINE
TICKETS = 2 * LINE


def pool_bytes(threads: int) -> int:
    return 8 * (TICKETS + LINE * threads)


def aligned(nbytes: int, alignment: int = ALIGNMENT) -> int:
    return nbytes + -nbytes % alignment
