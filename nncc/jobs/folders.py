"""`run_folder`: one JSON row for each picture of a folder."""

import collections
import json
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

from nncc.data import pictures
from nncc.data.labels import read_labels
from nncc.data.preparation import Channels, Preparation, Prepared
from nncc.data.showing import Viewer
from nncc.errors import InputError
from nncc.execution.helper import Helper
from nncc.files import FilePath, as_path, files_below, make_folder, write_whole
from nncc.hints import LEAST_SCORE
from nncc.jobs.row_file import RowFile
from nncc.jobs.rows import Outcome, RowMaker, ahead, contents_of
from nncc.runtime import Model

_DECODED_AHEAD = 3
"""Enough pictures to keep the model busy, and few enough to hold in memory."""


@dataclass
class FolderResult:
    total: int
    written: int = 0
    skipped: int = 0
    failed: int = 0
    ignored: int = 0
    """Files that are no pictures."""


def run_folder(
    model: Model,
    folder: FilePath,
    output: FilePath | BinaryIO,
    *,
    normalize: str | None = None,
    top: int | None = None,
    labels: Sequence[str] | FilePath | None = None,
    resume: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    on_picture: Callable[[FolderResult, str | None], None] | None = None,
    mean: Channels | None = None,
    std: Channels | None = None,
    bgr: bool = False,
    fit: str = "stretch",
    show: str | None = None,
    min_score: float = LEAST_SCORE,
    drawings: FilePath | None = None,
) -> FolderResult:
    """Rows are written as they come, so an interrupted run can `resume`. `on_picture` gets each failure's message."""
    root = as_path(folder)
    gallery = None if drawings is None else _Gallery(as_path(drawings), root)
    names = read_labels(as_path(labels)) if isinstance(labels, str | os.PathLike) else labels
    viewer = Viewer(model.metadata, model.scales, show, names, min_score)
    maker = RowMaker(model, Preparation(normalize, mean, std, bgr, fit), viewer, top, draws=gallery is not None)

    def files() -> Iterator[Path]:
        return (path for path in files_below(root) if not (gallery and gallery.holds(path)))

    kinds = collections.Counter(map(pictures.is_picture, files()))
    result = FolderResult(kinds[True], ignored=kinds[False])
    if not result.total:
        raise InputError(f"{root}: there are no pictures in this folder")

    def remaining(rows: RowFile) -> Iterator[Path]:
        for path in filter(pictures.is_picture, files()):
            if resume and rows.holds(path, root):
                result.skipped += 1
            else:
                yield path

    with (
        closing(RowFile(output, resume=resume)) as rows,
        closing(_outcomes(maker, remaining(rows), workers, scheduler)) as outcomes,
    ):
        for path, row, failure, drawn in outcomes:
            if failure is None:
                kept = {"picture": str(gallery.add(Path(path), drawn))} if gallery and drawn else {}
                rows.write(json.dumps({"path": path, **row, **kept}))
                result.written += 1
            else:
                result.failed += 1
            if on_picture:
                on_picture(result, failure)
    return result


def _outcomes(
    maker: RowMaker, paths: Iterable[Path], workers: int | None, scheduler: str | None
) -> Generator[Outcome, None, None]:
    if workers or scheduler:
        from nncc.jobs.cluster import on_cluster

        return on_cluster(maker, paths, workers, scheduler)
    return _locally(maker, paths)


def _locally(maker: RowMaker, paths: Iterable[Path]) -> Generator[Outcome, None, None]:
    """The next pictures are decoded while the model computes."""

    def decoded(path: Path) -> Prepared | str:
        return maker.decode(str(path), contents_of(path))

    decodings = ((path, Helper(partial(decoded, path))) for path in paths)
    for path, decoding in ahead(decodings, _DECODED_AHEAD):
        yield maker.finish(str(path), decoding.wait())


class _Gallery:
    """The folder of what is drawn. It has the subfolders of the photos."""

    def __init__(self, folder: Path, root: Path) -> None:
        self._folder, self._root = folder, root
        if root.resolve().is_relative_to(folder.resolve()):
            raise InputError(f"{folder}: it holds the photos, which the drawings could overwrite; name another folder")

    def holds(self, path: Path) -> bool:
        return path.parent.resolve().is_relative_to(self._folder.resolve())

    def add(self, photo: Path, contents: bytes) -> Path:
        """`a.jpg` gives `a.png`, or `a.jpg.png` if another photo is called `a` too."""
        others = (photo.with_suffix(spelt) for suffix in pictures.SUFFIXES for spelt in (suffix, suffix.upper()))
        has_namesake = any(other.exists() and not other.samefile(photo) for other in others)
        name = f"{photo.name if has_namesake else photo.stem}.png"
        path = self._folder / photo.parent.relative_to(self._root) / name
        make_folder(path.parent)
        with write_whole(path) as file:
            file.write(contents)
        return path
