"""What a model's file says about it, beside the computation."""

from typing import NamedTuple, TypeAlias

DeclaredShape: TypeAlias = list[int | str | None]
"""Each size is a number, a name, or left open."""


class Description(NamedTuple):
    """Plain data, which JSON can hold and a start from the cache can read without the IR."""

    metadata: dict[str, str]
    declared_shapes: dict[str, DeclaredShape]
    """Of the inputs and outputs, by name. They are only ever reported, never trusted."""
    producer: str = ""
    domain: str = ""
    version: int | None = None
    notes: str = ""
    graph_name: str = ""
    graph_notes: str = ""

    @property
    def is_well_formed(self) -> bool:
        if not (isinstance(self.metadata, dict) and isinstance(self.declared_shapes, dict)):
            return False
        texts = [self.producer, self.domain, self.notes, self.graph_name, self.graph_notes]
        return (
            all(isinstance(text, str) for text in (*texts, *self.metadata, *self.metadata.values()))
            and all(isinstance(shape, list) for shape in self.declared_shapes.values())
            and (self.version is None or (isinstance(self.version, int) and self.version.bit_length() < 64))
        )


def no_description() -> Description:
    return Description({}, {})
