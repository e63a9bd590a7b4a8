"""A plan as text: its buffers, then each step with its calls."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from nncc.ir.spelling import spelt_name, spelt_string
from nncc.native.codegen.kernel import Kernel
from nncc.native.kernels.formula import Formula, Immediate, Load, Lookup, Operation, Power, Result, Term
from nncc.native.kernels.product import Product
from nncc.native.kernels.reduction import ReductionKernel
from nncc.native.kernels.running_total import RunningTotal
from nncc.native.kernels.window import WindowKernel
from nncc.native.kernels.winograd import WinogradInput, WinogradOutput
from nncc.native.plan import Call, Plan
from nncc.native.plan.reaches import Reach, reaches
from nncc.native.views import Buffer, Region

_DEEPEST_TERM = 8
"""A term that lies deeper gets a name, so that a long chain stays readable."""


def format_plan(plan: Plan) -> str:
    names = _Names(plan)
    steps = []
    for step in plan.steps:
        steps.append(f"run {spelt_string(step.layer)} items={step.items}  # {step.label}")
        steps += [f"  {_call(call, plan.lanes, names)}" for call in step.calls]
    head = f"plan lanes={plan.lanes} threads={plan.threads} arena={plan.arena_bytes} scratch={plan.scratch_bytes}"
    return "\n".join([head, *names.declarations, *steps])


class _Names:
    """The caller's arrays keep their names. Other buffers are numbered as they are met, after their region's letter."""

    def __init__(self, plan: Plan) -> None:
        self.declarations: list[str] = []
        self._names: dict[object, str] = {}
        self._numbers: defaultdict[Region, Iterator[int]] = defaultdict(lambda: itertools.count(1))
        for number, value in enumerate(plan.inputs + plan.outputs):
            self._names[number] = f"%{spelt_name(value.name)}"
            role = "input" if number < len(plan.inputs) else "output"
            self.declarations.append(f"{self._names[number]} = {role} : {value.type}")

    def of(self, buffer: Buffer) -> str:
        if buffer.region is Region.ARGUMENT:
            return self._names[buffer.place]
        # Each view of a constant has a buffer of its own.
        key = buffer if buffer.data is None else (id(buffer.data),)
        if key not in self._names:
            region = buffer.region.value
            self._names[key] = f"{region[0]}{next(self._numbers[buffer.region])}"
            place = f"+{buffer.place}" if buffer.data is None else ""
            self.declarations.append(f"{self._names[key]} = {region}{place} : {buffer.nbytes} bytes")
        return self._names[key]


def _call(call: Call, lanes: int, names: _Names) -> str:
    touched = reaches(call.kernel, call.arguments, lanes)
    operands = [_reach(reach, names) for reach in touched.operands]
    formula: Formula | None = getattr(call.kernel, "formula", None)
    value = "result" if formula is None else _formula(formula, operands)
    others = "".join(f"  {role}={_reach(reach, names)}" for role, reach in touched.others.items())
    return f"{_kernel(call.kernel)} {operands[0]} = {value}{others}"


def _kernel(kernel: Kernel) -> str:
    match kernel:
        case Product(rows=rows, vectors=vectors):
            return f"product<{rows}x{vectors}>"
        case WindowKernel(operation=operation, pixels=pixels):
            return f"window<{operation},{pixels}>"
        case ReductionKernel(operation=operation):
            return f"reduce<{operation}>"
        case RunningTotal(product=product):
            return f"running<{'mul' if product else 'add'}>"
        case WinogradInput():
            return "transform_input"
        case WinogradOutput():
            return "transform_output"
    return "map"


def _reach(reach: Reach, names: _Names) -> str:
    """`a1+3{0,8}[4:16,2:1]` is 4 rows, 16 apart, of 2 elements, from the element 3 and from the element 11."""
    buffer, start = reach.address
    text = names.of(buffer)
    if start:
        text += f"{start // reach.itemsize:+}"
    if list(reach.offsets) != [0]:
        text += f"{{{','.join(map(str, reach.offsets))}}}"
    axes = (f"{size}:{stride}" for size, stride in reach.axes if size > 1 and stride)
    return f"{text}[{','.join(axes)}]"


def _formula(formula: Formula, operands: Sequence[str]) -> str:
    """A term that is used twice is named, and defined after a `where`."""
    uses = Counter(number for term in formula.terms for number in _earlier(term))
    texts: list[str] = []
    depths: list[int] = []
    definitions: list[str] = []
    for number, term in enumerate(formula.terms):
        text = _term(term, texts, operands)
        depth = max((depths[earlier] + 1 for earlier in _earlier(term)), default=0)
        is_shared = uses[number] > 1 and not isinstance(term, Result | Immediate)
        if is_shared or (uses[number] and depth >= _DEEPEST_TERM):
            definitions.append(f"t{len(definitions) + 1}={text}")
            text, depth = f"t{len(definitions)}", 0
        texts.append(text)
        depths.append(depth)
    return f"{texts[-1]} where {', '.join(definitions)}" if definitions else texts[-1]


def _earlier(term: Term) -> Sequence[int]:
    if isinstance(term, Power):
        return [term.base]
    return term.terms if isinstance(term, Operation) else ()


def _term(term: Term, texts: Sequence[str], operands: Sequence[str]) -> str:
    match term:
        case Result():
            return "result"
        case Immediate(number):
            return f"{number:g}"
        case Load(operand):
            return operands[operand]
        case Lookup(operand, tables):
            return f"lookup({','.join(operands[number] for number in (operand, *tables))})"
        case Power(base, exponent):
            return f"pow({texts[base]},{exponent:g})"
        case Operation(name, terms):
            return f"{name}({','.join(texts[number] for number in terms)})"
