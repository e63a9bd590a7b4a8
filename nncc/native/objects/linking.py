"""An object file for some plans: the walker, the kernels and the tables that the JIT would run."""

import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from typing import BinaryIO, NamedTuple

from nncc.errors import InputError, UnsupportedError, quoted
from nncc.execution import table as layout
from nncc.ir.types import Array
from nncc.native.assemble import Encoding
from nncc.native.codegen import llvm
from nncc.native.codegen.function import module_text
from nncc.native.codegen.kernel import Kernel
from nncc.native.codegen.values import WORD
from nncc.native.numbers import Atom, typical
from nncc.native.objects.entries import WALKER, Variant, entries, serving
from nncc.native.objects.header import header_text
from nncc.native.objects.interface import Interface, Usual
from nncc.native.objects.room import room_for
from nncc.native.objects.routines import require_no_other, routines
from nncc.native.objects.variants import admits
from nncc.native.plan import Plan
from nncc.native.target import Target
from nncc.native.walker import Walker, Worker

_LARGEST_WEIGHTS = 2**31 - 2**24
"""The small code model reaches 2 GiB, of which this leaves 16 MiB to the rest of the program."""

_MARK = b"The weights of a model built by nncc follow.".ljust(layout.ALIGNMENT)
"""As text for LLVM, the weights would take many times their size. So it is given zeros, behind this mark."""


class Footprint(NamedTuple):
    code_bytes: int
    """All that the object file holds beside the weights."""
    weight_bytes: int
    arena_bytes: int | None
    """None if it depends on the sizes of a call."""


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise InputError(f"the name {quoted(name)} must be a C identifier, such as net")


def write_object(plans: list[Plan], name: str, target: Target, file: BinaryIO) -> tuple[str, Footprint]:
    """Gives the header's text. Only what starts with `NAME_` is exported, so models link side by side.

    It empties the list, so that the packed weights wait on disk while LLVM holds two copies of the object.
    """
    with tempfile.TemporaryFile() as weights:
        text, interface = _module(plans, name, target, weights)
        plans.clear()
        contents = llvm.compile_object(text, target)
        start = contents.index(_MARK) + len(_MARK)
        end = start + weights.tell()
        require_no_other(contents[:start] + contents[end:], target)
        file.write(contents[:start])
        weights.seek(0)
        shutil.copyfileobj(weights, file)
        file.write(_for_any_float_abi(contents[end:]) if target.is_thumb else contents[end:])
    arena_bytes = interface.usual.arena_bytes if interface.usual else None
    return header_text(interface, target), Footprint(len(contents) - (end - start), end - start, arena_bytes)


def _for_any_float_abi(contents: bytes) -> bytes:
    """Sets Tag_ABI_VFP_args to say that the program passes no float, so it may have either `-mfloat-abi`."""
    return re.sub(rb"(?s)(aeabi\0\x01.*?\x1c)\x01", b"\\1\x03", contents, count=1)


def _module(plans: Sequence[Plan], name: str, target: Target, weights: BinaryIO) -> tuple[str, Interface]:
    variants = list(_variants(plans, target))
    interface = _interface(name, variants)
    starts = _write_weights(
        [constant for variant in variants for constant in variant.encoding.table.constants], weights
    )
    used = dict.fromkeys(kernel for variant in variants for kernel in variant.encoding.kernels)
    kernels = {kernel: f"nncc.kernel{number}" for number, kernel in enumerate(used)}
    exported = list(entries(interface, variants, target))
    if interface.threads > 1:
        exported.append(Worker().function(f"{name}_work", target))
    internal = [
        Walker(shares=interface.threads > 1).function(WALKER, target),
        *(serving(interface, variant, target) for variant in variants),
        *(kernel.function(symbol, target) for kernel, symbol in kernels.items()),
        *routines(target),
    ]
    zeros, mark = f"[{weights.tell()} x i8]", f"[{len(_MARK)} x i8]"
    lines = [
        *(line for variant in variants for line in _tables(variant, starts, kernels)),
        _constant("weights", f"{{{mark}, {zeros}}}", f'{{{mark} c"{_MARK.decode()}", {zeros} zeroinitializer}}'),
        module_text(exported, internal),
    ]
    return "\n".join(lines), interface


def _variants(plans: Sequence[Plan], target: Target) -> Iterator[Variant]:
    """A batch of 1 gets a table of its own, which is worked out here and so need not be copied to the arena."""
    cases: list[tuple[Plan, dict[Atom, int]]] = [(plan, {}) for plan in plans]
    if single := next((plan for plan in plans if plan.axes and _usual_inputs(plan)), None):
        others = [] if target.is_thumb else cases  # flash is dear, and batches gain nothing there
        cases = [(single, dict.fromkeys(single.axes, 1)), *others]
    for number, (plan, known) in enumerate(cases):
        encoding = Encoding(plan, known)
        yield Variant(f"nncc.plan{number}", plan, encoding, room_for(plan, encoding.table, target), known)


def _interface(name: str, variants: Sequence[Variant]) -> Interface:
    first = variants[0].plan
    usual = _usual(variants[0])
    are_exact = all(variant.room.has_exact_outputs for variant in variants)
    has_run = usual is not None and are_exact
    is_sized = not has_run or len(variants) > 1
    return Interface(name, first.inputs, first.outputs, first.threads, usual, has_run, is_sized)


def _usual(variant: Variant) -> Usual | None:
    inputs = _usual_inputs(variant.plan)
    if inputs is None:
        return None
    outputs = [tuple(map(typical, shape)) for shape in variant.room.output_shapes]
    return Usual(inputs + outputs, typical(variant.room.arena_bytes))


def _usual_inputs(plan: Plan) -> list[tuple[int, ...]] | None:
    """Their shapes at a batch of 1, if nothing else is free. Only a batch has the typical size 1."""
    shapes = [tuple(size if isinstance(size, int) else 1 for size in value.shape or ()) for value in plan.inputs]
    return shapes if all(variable.typical == 1 for variable in plan.axes) and admits(plan, shapes) else None


def _write_weights(constants: Sequence[Array], file: BinaryIO) -> dict[int, int]:
    """Gives where each starts, by its id and counted from the mark."""
    distinct = {id(constant): constant for constant in constants}
    if sum(layout.aligned(constant.nbytes) for constant in distinct.values()) > _LARGEST_WEIGHTS:
        raise UnsupportedError("its weights are more than the 2 GiB that an ordinary program can link")
    starts = {}
    for key, constant in distinct.items():
        starts[key] = len(_MARK) + file.tell()
        file.write(constant.data)
        file.write(bytes(-constant.nbytes % layout.ALIGNMENT))
    return starts


def _tables(variant: Variant, starts: dict[int, int], kernels: dict[Kernel, str]) -> Iterator[str]:
    table = variant.encoding.table
    words = table.placed([starts[id(constant)] for constant in table.constants])
    yield _array(f"{variant.name}.table", WORD, words.tolist())
    yield _array(f"{variant.name}.instructions", "i32", table.instructions.ravel().tolist())
    yield _array(f"{variant.name}.kernels", "ptr", [f"@{kernels[kernel]}" for kernel in variant.encoding.kernels])


def _array(name: str, element: str, items: Sequence[object]) -> str:
    listed = ", ".join(f"{element} {item}" for item in items)
    return _constant(name, f"[{len(items)} x {element}]", f"[{listed}]")


def _constant(name: str, type: str, value: str) -> str:
    return f"@{name} = internal constant {type} {value}, align {layout.ALIGNMENT}"
