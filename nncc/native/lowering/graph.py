"""Lowers a whole trace: the caller's arrays, the block, and then the memory."""

import functools
from collections.abc import Callable

from nncc.execution.image import Purpose
from nncc.execution.table import FIRST_ARGUMENT_BASE
from nncc.ir.dims import LONGEST_AXIS
from nncc.ir.graph import Value
from nncc.native.lowering.arena import place_buffers
from nncc.native.lowering.blocks import BlockLowering
from nncc.native.lowering.lifetimes import lifetimes, mark_spent
from nncc.native.lowering.memo import Memo
from nncc.native.lowering.schedule import Schedule
from nncc.native.lowering.variables import Variables
from nncc.native.numbers import Variable, less, product, step_of
from nncc.native.plan import Held, Plan, Run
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
    rooms = [
        functools.partial(_output, schedule, value, base) for base, value in enumerate(trace.outputs, first_output)
    ]
    BlockLowering(schedule, held, sources.known.keys()).lower(trace.block, rooms)

    spans = lifetimes(schedule.steps)
    place_buffers(schedule, spans)
    mark_spent(schedule.steps, spans)
    ends = tuple(trace.inputs), tuple(trace.outputs)
    return Plan(*ends, axes, elements, schedule.steps, schedule.bases, threads, target.lanes)


def _element(schedule: Schedule, name: str, element: Element) -> Variable:
    variable = schedule.variables.define(name, 0, is_natural=False)
    schedule.sizes_at(0).variables.append(variable)
    is_size = less(-1, variable.number) * less(variable.number, LONGEST_AXIS + 1)
    schedule.require(is_size if element.is_size else 1 - is_size, Purpose.CASE)
    return variable


def _argument(schedule: Schedule, value: Value, base: int) -> Held:
    if value.shape is None:
        return Buffer(Region.ARGUMENT, 0, base)
    shape = schedule.variables.shape(value)
    buffer = Buffer(Region.ARGUMENT, product(shape) * value.dtype.itemsize, base)
    return View.dense(buffer, shape, dtype=value.dtype)


def _output(schedule: Schedule, value: Value, base: int) -> Held:
    output = _argument(schedule, value, base)
    if isinstance(output, View):
        schedule.require_allowed(output.shape, output.dtype)
        # What rules a negative size out may lie in a branch or a body, and so come too late.
        for size in output.shape:
            schedule.require(less(-1, size))
        schedule.sizes_at(max(map(step_of, output.shape), default=0)).outputs.append(output)
    return output
