"""All the memory of a call, laid out before it begins."""

from collections.abc import Iterator
from typing import NamedTuple

from nncc.execution.image import Table
from nncc.execution.table import FIRST_ARGUMENT_BASE
from nncc.ir.dims import LONGEST_AXIS
from nncc.ir.graph import Origin
from nncc.native.numbers import Flag, Number, aligned, less, most, product, step_of, typical
from nncc.native.objects.bounds import Bounds
from nncc.native.plan import Plan, Run, Sizes
from nncc.native.target import Target


class Room(NamedTuple):
    """Formulas of the inputs' sizes. Where the data has a say, they are the most that it can ask for."""

    conditions: list[Flag]
    """The plan serves a call only if all hold."""
    parts: dict[int, tuple[Number, Number]]
    """For each base, its start in the arena and its size. Any copy of the table comes first."""
    arena_bytes: Number
    output_shapes: list[list[Number]]
    has_exact_outputs: bool


def room_for(plan: Plan, table: Table, target: Target) -> Room:
    bounds = Bounds()
    steps = [step for step in plan.steps if isinstance(step, Sizes)]
    largest: dict[int, Number] = {}
    for base, nbytes in (need for step in steps for need in step.needs):
        largest[base] = most(largest.get(base, 0), bounds.highest(nbytes))
    end = aligned(table.words.nbytes if table.instructions.size else 1)
    parts = {}
    for base, nbytes in largest.items():
        parts[base] = end, nbytes
        end += aligned(nbytes)
    made = {view.buffer.base: view for step in steps for view in step.outputs}
    outputs = [made[FIRST_ARGUMENT_BASE + len(plan.inputs) + number] for number in range(len(plan.outputs))]
    shapes = [list(map(bounds.highest, view.shape)) for view in outputs]
    conditions = [guard.holds for guard in steps[0].guards]
    if target.address_bits < 64:
        output_bytes = (product(shape) * view.dtype.itemsize for shape, view in zip(shapes, outputs, strict=True))
        conditions.append(less(sum(output_bytes, end), 1 << target.address_bits - 1))
    return Room(conditions, parts, end, shapes, all(step_of(size) == 0 for view in outputs for size in view.shape))


def boundless_layers(plan: Plan) -> Iterator[tuple[Origin, str]]:
    """Only the first, since later ones may have got their sizes from it."""
    bounds = Bounds()
    for index, step in enumerate(plan.steps):
        if not isinstance(step, Sizes):
            continue
        numbers = [*(need.nbytes for need in step.needs), *(size for view in step.outputs for size in view.shape)]
        if any(step_of(number) and typical(bounds.highest(number)) >= LONGEST_AXIS for number in numbers):
            layers = (later.layer for later in plan.steps[index:] if isinstance(later, Run))
            yield Origin(next(layers, plan.outputs[0].name), "layer"), "its sizes depend on the data, and have no bound"
            return
