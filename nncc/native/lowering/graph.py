"""Lowers a whole trace: the caller's arrays, the block, and then the memory."""

import functools
from collections.abc import Callable, Sequence

from nncc.execution.image import Growth, Purpose
from nncc.execution.table import FIRST_ARGUMENT_BASE
from nncc.ir.graph import Value
from nncc.ir.guards import TYPICAL_SIZE
from nncc.ir.types import DType
from nncc.native.lowering.arena import place_buffers
from nncc.native.lowering.blocks import BlockLowering
from nncc.native.lowering.lifetimes import lifetimes, mark_spent
from nncc.native.lowering.memo import Memo
from nncc.native.lowering.placement import Room
from nncc.native.lowering.schedule import Schedule
from nncc.native.lowering.variables import Variables, is_size
from nncc.native.numbers import Number, Variable, less, product, step_of, where
from nncc.native.plan import Cache, Held, Plan, Run
from nncc.native.target import Target
from nncc.native.tracing.graph import Element, Trace
from nncc.native.views import Buffer, Region, View


def lower(trace: Trace, target: Target, threads: int, memo: Memo, on_run: Callable[[Run], None] | None = None) -> Plan:
    sources = trace.sources
    first_output = FIRST_ARGUMENT_BASE + len(trace.inputs)
    variables = Variables(sources.typical)
    schedule = Schedule(target, threads, memo, variables, first_output + len(trace.outputs), on_run)
    schedule.learn(sources.axes)
    axes = {variables[name]: source for name, source in sources.axes.items()}
    elements = {_element(schedule, name, element): element[:2] for name, element in sources.elements.items()}

    held = {value: _argument(schedule, value, base) for base, value in enumerate(trace.inputs, FIRST_ARGUMENT_BASE)}
    rooms: list[Room] = [
        functools.partial(_output, schedule, value, base) for base, value in enumerate(trace.outputs, first_output)
    ]
    caches = [_cache(schedule, trace, growth, held, rooms) for growth in trace.growths]
    BlockLowering(schedule, held, sources.known.keys()).lower(trace.block, rooms)

    spans = lifetimes(schedule.steps)
    place_buffers(schedule, spans)
    mark_spent(schedule.steps, spans)
    ends = tuple(trace.inputs), tuple(trace.outputs)
    return Plan(*ends, axes, elements, schedule.steps, schedule.bases, threads, target.lanes, trace.carried, caches)


def _element(schedule: Schedule, name: str, element: Element) -> Variable:
    variable = schedule.variables.define(name, 0, is_natural=False)
    schedule.sizes_at(0).variables.append(variable)
    fits = is_size(variable.number)
    schedule.require(fits if element.is_size else 1 - fits, Purpose.CASE)
    return variable


def _cache(schedule: Schedule, trace: Trace, growth: Growth, held: dict[Value, Held], rooms: list[Room]) -> Cache:
    """Lays an input and its output out with room along the axis. If that runs out, the output gets twice the need."""
    past, present = trace.inputs[growth.input], trace.outputs[growth.output]
    capacity = Variable("capacity", TYPICAL_SIZE, 0)
    schedule.sizes_at(0).variables.append(capacity)

    def with_room(value: Value, base: int, room: Number) -> tuple[View, View]:
        """The whole array, and the part in use."""
        shape = schedule.variables.shape(value)
        whole = _array((*shape[: growth.axis], room, *shape[growth.axis + 1 :]), value.dtype, base)
        whole.buffer.grows = True
        return whole, whole.laid_out(shape, whole.strides)

    def length() -> Number:
        return schedule.variables.shape(present)[growth.axis]

    def output() -> View:
        room = where(less(capacity.number, length()), 2 * length(), capacity.number)
        whole, used = with_room(present, FIRST_ARGUMENT_BASE + len(trace.inputs) + growth.output, room)
        _hand_out(schedule, whole)
        cache.length = length()
        return used

    cache = Cache(growth, capacity)
    _, held[past] = with_room(past, FIRST_ARGUMENT_BASE + growth.input, capacity.number)
    rooms[growth.output] = output
    return cache


def _array(shape: Sequence[Number], dtype: DType, base: int) -> View:
    return View.dense(Buffer(Region.ARGUMENT, product(shape) * dtype.itemsize, base), shape, dtype=dtype)


def _argument(schedule: Schedule, value: Value, base: int) -> Held:
    if value.shape is None:
        return Buffer(Region.ARGUMENT, 0, base)
    return _array(schedule.variables.shape(value), value.dtype, base)


def _output(schedule: Schedule, value: Value, base: int) -> Held:
    output = _argument(schedule, value, base)
    if isinstance(output, View):
        _hand_out(schedule, output)
    return output


def _hand_out(schedule: Schedule, output: View) -> None:
    schedule.require_allowed(output.shape, output.dtype)
    # What rules a negative size out may lie in a branch or a body, and so come too late.
    for size in output.shape:
        schedule.require(less(-1, size))
    schedule.sizes_at(max(map(step_of, output.shape), default=0)).outputs.append(output)
