"""Measures the processor's peak rate of multiply-adds."""

from nncc.execution.image import StepTime
from nncc.execution.memory import Workspaces
from nncc.execution.program import Program
from nncc.execution.table import ALIGNMENT, FIRST_ARGUMENT_BASE, SCRATCH_BASE
from nncc.native.assemble import assemble
from nncc.native.kernels.peak import CHAINS, Peak, PeakArguments
from nncc.native.plan import Call, Need, Plan, Run, Sizes, Step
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
    zeros = Address(Buffer(Region.SCRATCH, ALIGNMENT, SCRATCH_BASE), 0)
    call = Call(Peak(), PeakArguments(zeros=zeros, rounds=_ROUNDS), items)
    # Every item writes to its thread's scratch, so these lie several cache lines apart.
    steps: list[Step] = [Sizes(needs=[Need(SCRATCH_BASE, 4 * ALIGNMENT * threads)]), Run("", "", items, [call], 0)]
    plan = Plan((), (), {}, {}, steps, FIRST_ARGUMENT_BASE, threads, target.lanes)
    program = Program(assemble(plan, target))
    workspaces = Workspaces()
    times: list[StepTime] = []
    for _ in range(_RUNS):
        program.run([], workspaces, times)
    seconds = min(time.seconds for time in times)
    return 2 * CHAINS * target.lanes * _ROUNDS * items / seconds
