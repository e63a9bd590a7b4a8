"""`run_folder`: one JSON row for each picture of a folder."""

import json
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from nncc.data import pictures
from nncc.errors import InputError, NnccError
from nncc.execution.helper import Helper
from nncc.files import FilePath, as_path, files_below
from nncc.jobs.rows import Outcome, RowMaker, ahead
from nncc.runtime import Model

_DECODED_AHEAD = 3
"""Enough pictures to keep the model busy, and few enough to hold in memory."""


@dataclass
class FolderResult:
    total: int
    written: int = 0
    skipped: int = 0
    failed: int = 0


def run_folder(
    model: Model,
    folder: FilePath,
    output: FilePath | BinaryIO,
    *,
    normalize: str | None = None,
    top: int | None = None,
    labels: Sequence[str] | None = None,
    resume: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    on_picture: Callable[[FolderResult, str | None], None] | None = None,
) -> FolderResult:
    """Rows are written as they come, so an interrupted run can `resume`. `on_picture` gets each failure's message."""
    root = as_path(folder)
    maker = RowMaker(model, normalize, top, labels)
    result = FolderResult(sum(1 for _ in filter(pictures.is_picture, files_below(root))))
    if not result.total:
        raise InputError(f"{root}: there are no pictures in this folder")
    with closing(_RowFile(output)) as rows:
        done = rows.finished_paths() if resume else set()

        def remaining() -> Iterator[Path]:
            for path in filter(pictures.is_picture, files_below(root)):
                if _absolute(path) in done:
                    result.skipped += 1
                else:
                    yield path

        if workers or scheduler:
            from nncc.jobs.cluster import on_cluster

            outcomes = on_cluster(maker, remaining(), workers, scheduler)
        else:
            outcomes = _locally(maker, remaining())
        with closing(outcomes):
            for row, failure in outcomes:
                if failure is None:
                    rows.write(row, append=resume)
                    result.written += 1
                else:
                    result.failed += 1
                if on_picture:
                    on_picture(result, failure)
    return result


def _absolute(path: FilePath) -> str:
    return os.path.abspath(path)  # noqa: PTH100 - links stay as they are named


def _locally(maker: RowMaker, paths: Iterable[Path]) -> Generator[Outcome, None, None]:
    """The next pictures are decoded while the model computes."""
    decodings = ((path, Helper(partial(maker.decode, path, None))) for path in paths)
    for path, decoding in ahead(decodings, _DECODED_AHEAD):
        yield maker.finish(path, decoding.wait())


class _RowFile:
    """Opened at the first row, so that a run that fails at once leaves an earlier file as it was."""

    def __init__(self, output: FilePath | BinaryIO) -> None:
        self._path = as_path(output) if isinstance(output, str | os.PathLike) else None
        self._file: Any = None if self._path else output
        self._whole_bytes = 0

    def finished_paths(self) -> set[str]:
        """A last line that a crash cut short is not counted, and will be overwritten."""
        paths: set[str] = set()
        if self._path is None or not self._path.exists():
            return paths
        try:
            with self._path.open("rb") as file:
                for line in file:
                    if not line.endswith(b"\n"):
                        break
                    if line.strip():
                        paths.add(_absolute(json.loads(line)["path"]))
                    self._whole_bytes += len(line)
        except (OSError, ValueError, TypeError, KeyError):
            problem = f"line {len(paths) + 1} is not a row that nncc wrote"
            raise InputError(f"{self._path}: cannot be resumed: {problem}") from None
        return paths

    def write(self, row: str, *, append: bool) -> None:
        try:
            if self._file is None and self._path:
                self._file = self._path.open("ab" if append else "wb", buffering=0)
                self._file.truncate(self._whole_bytes)
            data = memoryview(f"{row}\n".encode())
            while data:  # an unbuffered file may take only a part
                written = self._file.write(data)
                data = data[written:]
        except OSError as error:
            if self._path is None:
                raise
            raise NnccError(f"{self._path}: cannot be written: {error.strerror}; --resume goes on from there") from None

    def close(self) -> None:
        if self._path and self._file:
            self._file.close()
