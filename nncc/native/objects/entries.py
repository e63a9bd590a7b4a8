"""The functions that a C program calls. They do what `execution.job` does for Python."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nncc.execution import table as layout
from nncc.execution.image import Sizing
from nncc.native.assemble import Encoding
from nncc.native.codegen.function import Function, Variable
from nncc.native.codegen.values import WORD, CodeValue, Pointer, literal
from nncc.native.kernels.evaluator import checked, derived
from nncc.native.numbers import Atom, Derived, Number, atoms_in, terms_of
from nncc.native.objects.interface import Interface, Status
from nncc.native.objects.room import Room
from nncc.native.plan import Plan
from nncc.native.target import Target

WALKER = "nncc.walk"
_STATUS = "i32"
_SERVING = {"shapes": "ptr", "arrays": "ptr", "arena": "ptr", "arena_bytes": WORD, "pool": "ptr"}
"""Without arrays, a call only measures."""


class Variant(NamedTuple):
    """A plan for some of the sizes. Its data and its function have the name as a prefix."""

    name: str
    plan: Plan
    encoding: Encoding
    room: Room
    known: dict[Atom, int]
    """The sizes that are built into its table."""


def entries(interface: Interface, variants: Sequence[Variant], target: Target) -> Iterator[Function]:
    arrays = {f"array{number}": "ptr" for number in range(len(interface.ends))}
    plain = {**arrays, "arena": "ptr"}
    sized = {"shapes": "ptr", **plain, "arena_bytes": f"i{target.address_bits}"}
    signatures = {"run": plain} if interface.has_run else {}
    if interface.is_sized:
        signatures |= {"measure": {"shapes": "ptr"}, "run_sized": sized}
    if interface.threads > 1:
        signatures["run_shared"] = {"pool": "ptr", **(sized if interface.is_sized else plain)}
    for suffix, parameters in signatures.items():
        f = Function(f"{interface.name}_{suffix}", parameters, target, _STATUS)
        given = {name: f.parameter(name) for name in parameters}
        if "arena" in given:
            given["arrays"] = _address(f.spill([f.pointer(name).number for name in arrays]))
        if "shapes" not in given:
            given["shapes"] = _address(_usual_shapes(f, interface))
        _try_each(f, variants, given)
        yield f


def _address(pointer: Pointer) -> CodeValue:
    return CodeValue(pointer.code, "ptr", pointer.name)


def _usual_shapes(f: Function, interface: Interface) -> Pointer:
    assert interface.usual is not None
    shapes = f.stack(WORD, interface.fields[-1] + 1)
    for field, shape in zip(interface.fields, interface.usual.shapes[: len(interface.inputs)], strict=False):
        for place, size in enumerate(shape, field):
            shapes[place] = f.word(size)
    return shapes


def _try_each(f: Function, variants: Sequence[Variant], given: dict[str, CodeValue]) -> None:
    room = given.get("arena_bytes", f.word(-1))
    given = {**given, "arena_bytes": room if room.type == WORD else room.convert("zext", WORD)}
    arguments = [given.get(name, CodeValue(f, "ptr", "null")) for name in _SERVING]
    for variant in variants:
        status = CodeValue(f, _STATUS, f.call(_STATUS, f"{variant.name}.serve", *arguments))
        with f.when(~status.equals(Status.BAD_SIZE)):
            f.leave(status)
    f.leave(literal(f, _STATUS, Status.BAD_SIZE))


def serving(interface: Interface, variant: Variant, target: Target) -> Function:
    f = Function(f"{variant.name}.serve", _SERVING, target, _STATUS)
    shapes, fields = f.pointer("shapes"), interface.fields
    room = variant.room
    given: dict[Atom, CodeValue] = {
        size: shapes[fields[number] + axis] for size, (number, axis) in variant.plan.axes.items()
    }
    formulas = _Formulas(f, given | {size: f.word(number) for size, number in variant.known.items()})
    for variable, number in variant.known.items():
        formulas.require(given[variable].equals(number))
    for field, value in zip(fields, interface.inputs, strict=False):
        for place, size in enumerate(value.shape or (), field):
            formulas.require(shapes[place].equals(size) if isinstance(size, int) else shapes[place] >= 0)
    for condition in room.conditions:
        formulas.require(~formulas[condition].equals(0))
    parts = {base: (formulas[start], formulas[nbytes]) for base, (start, nbytes) in room.parts.items()}
    largest = [[formulas[size] for size in shape] for shape in room.output_shapes]
    shapes[fields[-1]] = formulas[room.arena_bytes]
    _leave_if(f, ~formulas.are_sound.value, Status.BAD_SIZE)
    _tell_outputs(shapes, interface, largest)
    _leave_if(f, f.pointer("arrays").number.equals(0), Status.OK)
    _leave_if(f, f.parameter("arena_bytes").with_sign(is_unsigned=True) < shapes[fields[-1]], Status.SMALL_ARENA)

    words = Pointer(f, WORD, f"@{variant.name}.table")
    if variant.encoding.table.instructions.size:  # they write to the words
        for index in f.range(len(variant.encoding.table.words)):
            f.pointer("arena")[index] = words[index]
        words = f.pointer("arena")
        for place, number, axis in variant.encoding.signature.axes:
            words[place] = shapes[fields[number] + axis]
    _leave_if(f, ~_walk(f, _job(f, variant, words, parts)).equals(layout.FINISHED), Status.BAD_DATA)
    sizings = [step for step in variant.encoding.steps.values() if isinstance(step, Sizing)]
    made = sorted(output[:2] for step in sizings for output in step.outputs)
    _tell_outputs(shapes, interface, [words.read(sizes.stop - sizes.start, sizes.start) for _, sizes in made])
    f.leave(literal(f, _STATUS, Status.OK))
    return f


def _leave_if(f: Function, condition: CodeValue, status: Status) -> None:
    with f.when(condition):
        f.leave(literal(f, _STATUS, status))


def _tell_outputs(shapes: Pointer, interface: Interface, found: Sequence[Sequence[CodeValue]]) -> None:
    for field, shape in zip(interface.fields[len(interface.inputs) :], found, strict=False):
        for place, size in enumerate(shape, field):
            shapes[place] = size


def _job(f: Function, variant: Variant, words: Pointer, parts: dict[int, tuple[CodeValue, CodeValue]]) -> Pointer:
    plan = variant.plan
    job = f.stack(WORD, layout.BASES + plan.bases)
    for place in f.range(layout.BASES + plan.bases):
        job[place] = f.word(0)
    job[layout.TABLE] = words.number
    job[layout.INSTRUCTIONS] = Pointer(f, "i32", f"@{variant.name}.instructions").number
    job[layout.KERNELS] = Pointer(f, "ptr", f"@{variant.name}.kernels").number
    job[layout.THREADS] = f.pointer("pool").number.equals(0).select(f.word(1), plan.threads)
    job[layout.BASES + layout.CONSTANT_BASE] = Pointer(f, "i8", "@weights").number
    for base, (start, nbytes) in parts.items():
        job[layout.BASES + base] = f.pointer("arena").number + start
        if base == layout.SCRATCH_BASE:
            job[layout.SCRATCH_BYTES] = nbytes // plan.threads & -layout.ALIGNMENT
    for number in range(len(plan.inputs) + len(plan.outputs)):
        job[layout.BASES + layout.FIRST_ARGUMENT_BASE + number] = f.pointer("arrays")[number]
    return job


def _walk(f: Function, job: Pointer) -> CodeValue:
    """The memory that a step asks for is there already."""
    for again in f.repeat():
        job[layout.FUEL] = f.word(1 << 62)
        status = CodeValue(f, WORD, f.call(WORD, WALKER, job, f.pointer("pool")))
        again.value = status.equals(layout.GOING_ON) | status.equals(layout.MEMORY_NEEDED)
    return status


class _Formulas:
    """Numbers as straight code, since a table would need the very memory that is being measured."""

    def __init__(self, f: Function, known: dict[Atom, CodeValue]) -> None:
        self._f = f
        self._known = known
        self.are_sound = Variable(CodeValue(f, "i1", "true"))

    def require(self, holds: CodeValue) -> None:
        self.are_sound.value &= holds

    def __getitem__(self, number: Number) -> CodeValue:
        for atom in atoms_in([number], self._known):
            assert isinstance(atom, Derived)
            self._known[atom] = derived(atom.operation, *(self[operand] for operand in atom.operands))
        total = None
        for monomial, coefficient in terms_of(number).items():
            if not -(1 << 63) <= coefficient < 1 << 63:
                self.require(CodeValue(self._f, "i1", "false"))
            factors = [self._known[atom] for atom in monomial]
            term = factors.pop() if factors and coefficient == 1 else self._f.word(coefficient % (1 << 64))
            for factor in factors:
                term = self._checked("smul", term, factor)
            total = term if total is None else self._checked("sadd", total, term)
        assert total is not None
        return total

    def _checked(self, operation: str, a: CodeValue, b: CodeValue) -> CodeValue:
        result, overflows = checked(self._f, operation, a, b)
        self.require(~overflows)
        return result
