"""Measures the processor's peak rate of multiply-adds."""

from nncc.execution.memory import Arenas
from nncc.execution.program import Program, StepTime
from nncc.execution.table import ALIGNMENT
from nncc.native.assemble import assemble
from nncc.native.kernels.peak import CHAINS, Peak, PeakArguments
from nncc.native.plan import Call, Plan, Step
from nncc.native.target import host
from nncc.native.views import Address, Buffer, Region

_ROUNDS = 50_000
"""Makes an item some 300,000 cycles long, beside which handing it to a thread costs nothing."""
_ITEMS_PER_THREAD = 16
"""Enough for the other threads to take over from one that wakes late."""
_RUNS = 20
"""Other processes only ever slow a run, so the best of many short ones is nearest to the truth."""


def peak_flops(threads: int) -> float:
    """Floating-point operations a second."""
    target = host()
    items = _ITEMS_PER_THREAD * threads
    zeros = Address(Buffer(Region.SCRATCH, ALIGNMENT), 0)
    call = Call(Peak(), PeakArguments(zeros=zeros, rounds=_ROUNDS))
    step = Step(layer="", label="", items=items, calls=[call])
    # Every item writes to its thread's scratch, so these lie several cache lines apart.
    plan = Plan((), (), [step], arena_bytes=ALIGNMENT, scratch_bytes=4 * ALIGNMENT, threads=threads, lanes=target.lanes)
    program = Program(assemble(plan, target))
    arenas = Arenas()
    times: list[StepTime] = []
    for _ in range(_RUNS):
        program.run([], arenas, times)
    seconds = min(time.seconds for time in times)
    return 2 * CHAINS * target.lanes * _ROUNDS * items / seconds
