"""From one picture to its JSON row, in this process or on a worker."""

import collections
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from nncc.data import pictures
from nncc.data.preparation import Preparation, Prepared, check_input, prepare
from nncc.data.results import as_reals, plain, top_classes
from nncc.data.showing import Viewer
from nncc.errors import InputError, NnccError, located
from nncc.files import read_bytes
from nncc.ir.graph import Value
from nncc.ir.scales import Scale
from nncc.runtime import Model

Item = TypeVar("Item")


class Outcome(NamedTuple):
    path: str
    """As the sender spells it, whose system may be another than the worker's."""
    row: dict[str, Any]
    failure: str | None = None
    """Why the picture has no row."""
    drawn: bytes | None = None
    """A PNG file."""


@dataclass(frozen=True)
class RowMaker:
    model: Model
    preparation: Preparation
    viewer: Viewer
    top: int | None
    draws: bool

    def __post_init__(self) -> None:
        if len(self._inputs) != 1:
            raise InputError(f"a folder of pictures feeds one input, but the model has {len(self._inputs)}")
        check_input(*self._feeding)

    @cached_property
    def _inputs(self) -> list[Value]:
        read = [value for value in self.model.inputs if value.name not in self.model.header.unread_inputs]
        return read or list(self.model.inputs)

    @cached_property
    def _feeding(self) -> tuple[Value, Preparation, Scale | None]:
        (input,) = self._inputs
        return input, self.preparation.for_input(input, self.model.metadata), self.model.scales.get(input.name)

    def decode(self, path: str, data: bytes | str) -> Prepared | str:
        """A text in place of the contents or of the result says what is wrong."""
        try:
            with located(path):
                return data if isinstance(data, str) else prepare(pictures.decode(data), *self._feeding)
        except NnccError as error:
            return str(error)

    def finish(self, path: str, seen: Prepared | str) -> Outcome:
        if isinstance(seen, str):
            return Outcome(path, {}, seen)
        try:
            with located(path):
                outputs = self.model.run({self._inputs[0].name: seen.tensor})
        except NnccError as error:
            return Outcome(path, {}, str(error))
        row: dict[str, Any] = {}
        viewer = self.viewer
        if self.top:
            row["top"] = top_classes(as_reals(outputs, viewer.scales), self.top, viewer.labels, viewer.metadata)[0]
        elif not self.draws:
            row["outputs"] = {name: plain(array) for name, array in outputs.items()}
        if found := viewer.findings(outputs, seen):
            row[found.key] = found.entries()
        if not self.draws:
            return Outcome(path, row)
        image = found.drawn() if found else viewer.picture(outputs, seen, self.preparation)
        return Outcome(path, row, drawn=pictures.encoded(image, ".png"))


def contents_of(path: Path) -> bytes | str:
    """Or what is wrong."""
    try:
        return read_bytes(path)
    except NnccError as error:
        return str(error)


def ahead(items: Iterable[Item], count: int) -> Iterator[Item]:
    """The items in order, each made `count` items before it is needed and no earlier, which bounds the memory."""
    waiting: collections.deque[Item] = collections.deque()
    for item in items:
        waiting.append(item)
        if len(waiting) > count:
            yield waiting.popleft()
    yield from waiting
