"""Steps that pick elements."""

from collections.abc import Sequence

from nncc.native.codegen.kernel import Kernel
from nncc.native.kernels.ranking import PickArguments, Suppression
from nncc.native.lowering.layers import maps
from nncc.native.lowering.schedule import Schedule
from nncc.native.numbers import less, product
from nncc.native.plan import Call
from nncc.native.views import View

_ELEMENT_CYCLES = 4


def pick(schedule: Schedule, kernel: Kernel, operands: Sequence[View], destination: View) -> None:
    *outer, length = operands[0].shape
    most = destination.shape[-1]
    picked = destination if _is_dense(destination) else schedule.temporary(destination.shape, dtype=destination.dtype)
    addresses = [picked.address, *(_dense(schedule, view).address for view in operands)]
    if isinstance(kernel, Suppression):
        (heap,) = schedule.scratch(2 * length)
        addresses.append(View.dense(heap, [length], dtype=destination.dtype).address)
    arguments = PickArguments(addresses, product(outer), length, most, group=outer[-1] if outer else 1)
    call = Call(kernel, arguments, product(outer) * less(0, most))
    schedule.add_in_runs("pick", call, _ELEMENT_CYCLES * operands[0].size)
    if picked is not destination:
        maps.copy(schedule, picked, destination)


def _is_dense(view: View) -> bool:
    dense = View.dense(view.buffer, view.shape)
    return view.same_cells(view.laid_out(view.shape, dense.strides))


def _dense(schedule: Schedule, view: View) -> View:
    if _is_dense(view):
        return view
    copy = schedule.temporary(view.shape, dtype=view.dtype)
    maps.copy(schedule, view, copy)
    return copy
