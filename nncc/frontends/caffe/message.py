"""A parsed message, whose fields read as attributes with Caffe's defaults."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from nncc.errors import quoted
from nncc.frontends.caffe.schema import MESSAGES, Field


class Unknown(NamedTuple):
    """A field that the schema lacks."""

    name: str
    owner: str
    """The kind of message that it is in."""
    line: int
    misspelt: str | None
    """The field whose name is so near that it must be meant."""

    def as_misspelling(self) -> str:
        return f"line {self.line}: unknown field {quoted(self.name)}; did you mean {quoted(self.misspelt or '')}?"


class Message:
    def __init__(self, kind: str, /, **given: Any) -> None:
        self.kind = kind
        self.given = given
        self.unknown: dict[str, Unknown] = {}

    def changed(self, kind: str, /, **changes: Any) -> "Message":
        copy = Message(kind, **self.given | changes)
        copy.unknown = self.unknown
        return copy

    def unknown_fields(self) -> Iterator[Unknown]:
        """With those of the messages inside it."""
        yield from self.unknown.values()
        for given in self.given.values():
            for value in given if isinstance(given, list) else [given]:
                if isinstance(value, Message):
                    yield from value.unknown_fields()

    def has(self, *names: str) -> bool:
        """Whether any of the fields is written out. Several of Caffe's rules ask that, whatever the value."""
        return any(name in self.given for name in names)

    def __getattr__(self, name: str) -> Any:
        if name in self.given:
            return self.given[name]
        return _default(MESSAGES[self.kind][name])


def _default(field: Field) -> Any:
    if field.repeated:
        return []
    match field.kind:
        case "u" | "i":
            return int(field.default or 0)
        case "f":
            return float(field.default or 0)
        case "b":
            return field.default == "true"
        case "s":
            return field.default
    if field.kind in MESSAGES:
        return Message(field.kind)
    first_of_enum = field.kind.split("|")[0]
    return field.default or first_of_enum
