"""A plan as text: its buffers, then each step with its calls."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

from nncc.execution.table import FIRST_ARGUMENT_BASE, SCRATCH_BASE
from nncc.ir.spelling import spelt_name, spelt_string
from nncc.native.codegen.kernel import Kernel
from nncc.native.kernels.append import AppendKernel
from nncc.native.kernels.attention import RowAttention, TileAttention
from nncc.native.kernels.dots import FLOATS
from nncc.native.kernels.formula import Formula
from nncc.native.kernels.narrow import Rounding
from nncc.native.kernels.norm import Norm
from nncc.native.kernels.product import Product
from nncc.native.kernels.ranking import Best, Suppression, Truths
from nncc.native.kernels.reduction import ReductionKernel
from nncc.native.kernels.running_total import RunningTotal
from nncc.native.kernels.scatter import Scatter
from nncc.native.kernels.window import WindowKernel
from nncc.native.kernels.winograd import WinogradInput, WinogradOutput
from nncc.native.plan import Call, Held, Host, Jump, Plan, Run, Sizes, buffer_of
from nncc.native.plan.formula_text import formula_text
from nncc.native.plan.number_text import Speller
from nncc.native.plan.reaches import Reach, reaches
from nncc.native.views import Address, Buffer, Region, View

_PLAIN_NAMES: dict[type[Kernel], str] = {
    AppendKernel: "append",
    Best: "best",
    Norm: "norm",
    Rounding: "round_to_bytes",
    RowAttention: "attend_by_rows",
    Scatter: "scatter",
    Suppression: "suppress",
    TileAttention: "attend",
    Truths: "truths",
    WinogradInput: "transform_input",
    WinogradOutput: "transform_output",
}


def format_plan(plan: Plan) -> str:
    return _Printer(plan).text()


class _Printer:
    """The caller's arrays keep their names. Other buffers are numbered as they are met, after their region's letter."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._spelt = Speller()
        self._declarations: list[str] = []
        self._names: dict[object, str] = {}
        self._numbers: defaultdict[Region, Iterator[int]] = defaultdict(lambda: itertools.count(1))
        self._bases = {SCRATCH_BASE: "scratch"}
        self._labels = {step.target for step in plan.steps if isinstance(step, Jump)}
        for number, value in enumerate(plan.inputs + plan.outputs):
            name = self._bases[FIRST_ARGUMENT_BASE + number] = f"%{spelt_name(value.name)}"
            role = "input" if number < len(plan.inputs) else "output"
            self._declarations.append(f"{name} = {role} : {value.type}")
        for buffer in (buffer for step in plan.steps for buffer in step.buffers()):
            if buffer.region in (Region.ARENA, Region.GROWING, Region.HOST) and buffer.base not in self._bases:
                self._bases[buffer.base] = self._base_name(buffer.region)

    def text(self) -> str:
        plan = self._plan
        steps = list(map(self._step, plan.steps))
        lines = [f"plan lanes={plan.lanes} threads={plan.threads}", *self._declarations]
        for index, (head, *details) in enumerate(steps):
            details = [*self._spelt.definitions[index], *details]
            if index in self._labels:
                lines.append(f"step{index}:")
            if details or head != "sizes":
                lines += [head, *(f"  {detail}" for detail in details)]
        return "\n".join(lines)

    def _step(self, step: Run | Sizes | Jump | Host) -> list[str]:
        """A heading, and the lines under it."""
        spelt = self._spelt
        match step:
            case Run():
                head = f"run {spelt_string(step.layer)} items={spelt(step.items)}  # {step.label}"
                return [head, *map(self._call, step.calls)]
            case Sizes():
                return ["sizes", *self._sizes(step)]
            case Jump():
                condition = "" if step.condition == 1 else f" if {spelt(step.condition)}"
                assignments = (f"{spelt(variable.number)} = {spelt(new)}" for variable, new in step.assignments.items())
                return [f"jump step{step.target}{condition}", *assignments]
            case Host():
                results = ", ".join(self._held(result) for result, _ in step.results)
                operations = " ".join(node.op.mnemonic for node in step.graph.nodes) or "move"
                return [f"host {results} = {operations} {', '.join(map(self._held, step.operands))}"]

    def _sizes(self, step: Sizes) -> Iterator[str]:
        for variable, (buffer, offset) in step.loads.items():
            yield f"{self._spelt(variable.number)} = load {self._reach(Reach(Address(buffer, offset), [], 8))}"
        for guard in step.guards:
            yield f"{guard.purpose.value} {self._spelt(guard.holds)}"
        for base, nbytes in step.needs:
            yield f"{self._bases.get(base, 'unused')} : {self._spelt(nbytes)} bytes"

    def _call(self, call: Call) -> str:
        touched = reaches(call.kernel, call.arguments, self._plan.lanes)
        operands = list(map(self._reach, touched.operands))
        formula: Formula | None = getattr(call.kernel, "formula", None)
        value = "result" if formula is None else formula_text(formula, operands)
        others = "".join(f"  {role}={self._reach(reach)}" for role, reach in touched.others.items())
        return f"{_kernel(call.kernel)} {operands[0]} = {value}{others}"

    def _held(self, held: Held) -> str:
        if not isinstance(held, View):
            return self._buffer(buffer_of(held))
        return self._reach(Reach.of(held))

    def _reach(self, reach: Reach) -> str:
        """`a1+3{0,8}[4:16,2:1]` is 4 rows, 16 apart, of 2 elements, from the element 3 and from the element 11."""
        buffer, start = reach.address
        text = self._buffer(buffer)
        if start != 0:
            text += f"+{self._spelt(start // reach.itemsize)}".replace("+-", "-")
        if list(reach.offsets) != [0]:
            text += f"{{{','.join(map(self._spelt, reach.offsets))}}}"
        axes = (
            f"{self._spelt(size)}:{self._spelt(stride)}" for size, stride in reach.axes if size != 1 and stride != 0
        )
        return f"{text}[{','.join(axes)}]"

    def _buffer(self, buffer: Buffer) -> str:
        if buffer.region is Region.NOWHERE:
            return "count"
        if buffer.region in (Region.ARGUMENT, Region.GROWING, Region.HOST):
            return self._bases[buffer.base]
        # Each view of a constant has a buffer of its own.
        key = buffer if buffer.data is None else (id(buffer.data),)
        if key not in self._names:
            self._names[key] = f"{buffer.region.value[0]}{next(self._numbers[buffer.region])}"
            place = "constant" if buffer.data is not None else f"{self._bases[buffer.base]}+{self._spelt(buffer.place)}"
            self._declarations.append(f"{self._names[key]} = {place} : {self._spelt(buffer.nbytes)} bytes")
        return self._names[key]

    def _base_name(self, region: Region) -> str:
        earlier = sum(name.startswith(region.value) for name in self._bases.values())
        return f"{region.value}{earlier + 1 if earlier else ''}"


def _kernel(kernel: Kernel) -> str:
    match kernel:
        case Product(rows=rows, vectors=vectors, dot=dot):
            return f"product<{rows}x{vectors}{'' if dot == FLOATS else f',{dot.name}'}>"
        case WindowKernel(operation=operation, pixels=pixels):
            return f"window<{operation},{pixels}>"
        case ReductionKernel(operation=operation):
            return f"reduce<{operation}>"
        case RunningTotal(product=product):
            return f"running<{'mul' if product else 'add'}>"
    return _PLAIN_NAMES.get(type(kernel), "map")
