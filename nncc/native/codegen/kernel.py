"""What every kernel has in common: one signature, and arguments that are read from a table of words."""

import abc
import typing
from types import SimpleNamespace
from typing import Any

from nncc.native.codegen.function import Function
from nncc.native.codegen.values import CodeValue, Pointer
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


class Addresses:
    """A list of addresses, each a base's number and an offset. Base 0 is the running thread's scratch."""

    def __init__(self, words: Pointer) -> None:
        self._words = words

    def __getitem__(self, index: int) -> Pointer:
        f, base = self._words.f, self._words[2 * index]
        start = Pointer(f, "i8", f.pointer("bases", "ptr")[base].name).unless(
            base.equals(0), f.pointer("scratch", "i8")
        )
        return (start + self._words[2 * index + 1]).to("float")


def read_arguments(f: Function, layout: type[tuple[Any, ...]]) -> Any:
    """The fields of a NamedTuple, as generated values: a list of numbers is a pointer, and so is an address."""
    words, read = f.pointer("arguments"), SimpleNamespace()
    for index, (name, annotation) in enumerate(typing.get_type_hints(layout).items()):
        field: Any = words[index] if annotation is int else words + words[index]
        if annotation in (Address, list[Address]):
            field = Addresses(field)[0] if annotation is Address else Addresses(field)
        setattr(read, name, field)
    return read
