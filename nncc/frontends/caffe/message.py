"""A parsed message, whose fields read as attributes with Caffe's defaults."""

from typing import Any

from nncc.frontends.caffe.schema import MESSAGES, Field


class Message:
    def __init__(self, kind: str, /, **given: Any) -> None:
        self.kind = kind
        self.given = given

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
