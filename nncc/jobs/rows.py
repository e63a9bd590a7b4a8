"""From one picture to its JSON row, in this process or on a worker."""

import collections
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from nncc.data import pictures
from nncc.data.results import as_reals, plain, top_classes
from nncc.errors import InputError, NnccError, located
from nncc.files import read_bytes
from nncc.ir.graph import Value
from nncc.ir.scales import Scale
from nncc.ir.types import Array
from nncc.runtime import Model

Outcome = tuple[str, str | None]
"""A row, or else the message that says why the picture has none."""

Item = TypeVar("Item")


@dataclass(frozen=True)
class RowMaker:
    model: Model
    normalize: str | None
    top: int | None
    labels: Sequence[str] | None

    def __post_init__(self) -> None:
        if len(self._inputs) != 1:
            raise InputError(f"a folder of pictures feeds one input, but the model has {len(self._inputs)}")
        pictures.check_input(self._inputs[0], self.normalize, self._scale)

    @property
    def _inputs(self) -> list[Value]:
        read = [value for value in self.model.inputs if value.name not in self.model.header.unread_inputs]
        return read or list(self.model.inputs)

    @property
    def _scale(self) -> Scale | None:
        return self.model.scales.get(self._inputs[0].name)

    def decode(self, path: Path, data: bytes | NnccError | None) -> Array | NnccError:
        """`data` is the file's contents if they have been read elsewhere."""
        if isinstance(data, NnccError):
            return data
        try:
            with located(path):
                image = pictures.decode(read_bytes(path) if data is None else data)
                return pictures.to_tensor(image, self._inputs[0], self.normalize, self._scale)
        except NnccError as error:
            return error

    def finish(self, path: Path, tensor: Array | NnccError) -> Outcome:
        if isinstance(tensor, NnccError):
            return "", str(tensor)
        try:
            with located(path):
                outputs = self.model.run({self._inputs[0].name: tensor})
        except NnccError as error:
            return "", str(error)
        row: dict[str, Any] = {"path": str(path)}
        if self.top:
            row["top"] = top_classes(as_reals(outputs, self.model.scales), self.top, self.labels)[0]
        else:
            row["outputs"] = {name: plain(array) for name, array in outputs.items()}
        return json.dumps(row), None


def ahead(items: Iterable[Item], count: int) -> Iterator[Item]:
    """The items in order, each made `count` items before it is needed and no earlier, which bounds the memory."""
    waiting: collections.deque[Item] = collections.deque()
    for item in items:
        waiting.append(item)
        if len(waiting) > count:
            yield waiting.popleft()
    yield from waiting
