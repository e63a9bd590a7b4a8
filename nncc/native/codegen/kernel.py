"""What every kernel has in common: one signature, and arguments that are read from a table of words."""

import abc
import typing
from typing import Any, TypeVar

from nncc.execution.table import BASES, FAULT, SCRATCH_BASE
from nncc.native.codegen.function import Function
from nncc.native.codegen.values import CodeValue, Pointer
from nncc.native.numbers import Number
from nncc.native.target import Target
from nncc.native.views import Address

_SIGNATURE = {"arguments": "ptr", "bases": "ptr", "scratch": "ptr", "item": "i64"}


class Kernel(abc.ABC):
    """A frozen dataclass of what is built into the code. Extents are arguments, so equal layers share it."""

    @abc.abstractmethod
    def emit(self, f: Function, item: CodeValue) -> None:
        """Generates the code for one work item."""

    def function(self, name: str, target: Target) -> Function:
        f = Function(name, _SIGNATURE, target)
        self.emit(f, f.parameter("item"))
        return f


def job_of(f: Function) -> Pointer:
    return f.pointer("bases") + -BASES


def report_fault(f: Function, has_happened: CodeValue) -> None:
    """The walker stops after this step."""
    with f.when(has_happened):
        job_of(f)[FAULT] = f.word(1)


class Addresses:
    """A list of addresses, each a base's number and an offset. The scratch is the running thread's own."""

    def __init__(self, f: Function, words: Pointer) -> None:
        self._f = f
        self._words = words

    def __getitem__(self, index: int) -> Pointer:
        base = self._words[2 * index]
        shared = self._f.pointer("bases")[base].as_address("i8")
        start = shared.unless(base.equals(SCRATCH_BASE), self._f.pointer("scratch", "i8"))
        return (start + self._words[2 * index + 1]).to("float")


# A kernel's arguments are a NamedTuple that is generic in these. Each is the first of its two types where a lowering
# makes a call, and the second where the kernel's code is generated.
Word = TypeVar("Word", Number, CodeValue)
Words = TypeVar("Words", list[Number], Pointer)
Place = TypeVar("Place", Address, Pointer)
Places = TypeVar("Places", list[Address], Addresses)

_Arguments = TypeVar("_Arguments", bound=tuple[Any, ...])


def read_arguments(f: Function, layout: type[_Arguments]) -> _Arguments:
    """The reverse of `assemble`. `layout` is the kernel's NamedTuple, subscripted with the generated types."""
    words = f.pointer("arguments")
    kinds = typing.get_type_hints(typing.get_origin(layout)).values()
    return layout(*(_read(f, words, index, kind) for index, kind in enumerate(kinds)))


def _read(f: Function, words: Pointer, index: int, kind: object) -> Any:
    if kind is Word:
        return words[index]
    listed = words + words[index]
    if kind is Words:
        return listed
    addresses = Addresses(f, listed)
    return addresses if kind is Places else addresses[0]
