"""`nncc run`."""

from __future__ import annotations

import enum
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import nncc
from nncc.cli.options import (
    Backend,
    BackendOption,
    BgrOption,
    FetchOption,
    Fit,
    FitOption,
    LevelOption,
    MeanOption,
    ModelArgument,
    NormalizeOption,
    Precision,
    PrecisionOption,
    ShapesOption,
    SignatureOption,
    StdOption,
    ThreadsOption,
    WeightsOption,
    complain,
    parse_preparation,
    parse_shapes,
    progress_bar,
)
from nncc.errors import printable
from nncc.hints import LEAST_SCORE, Hint

if TYPE_CHECKING:
    from nncc.data.preparation import Preparation
    from nncc.data.showing import Viewer
    from nncc.jobs.folders import FolderResult

_TOP_WITH_LABELS = 5
_ROWS_AMONG_DRAWINGS = "rows.jsonl"


class Show(enum.StrEnum):
    BOXES = "boxes"
    MASK = "mask"
    PICTURE = "picture"


def command(
    model: ModelArgument,
    inputs: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME=]INPUT...", help=".npy, .npz or pictures, or one folder of pictures."),
    ] = None,
    weights: WeightsOption = None,
    input_shape: ShapesOption = None,
    fetch: FetchOption = None,
    signature: SignatureOption = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "-o", "--output", metavar="FILE", help=".npz, .npy, .json or a picture; .jsonl or a folder for a folder."
        ),
    ] = None,
    normalize: NormalizeOption = None,
    mean: MeanOption = None,
    std: StdOption = None,
    bgr: BgrOption = False,
    fit: FitOption = Fit.STRETCH,
    top: Annotated[
        int | None, typer.Option(min=1, metavar="K", help="Print the K best classes: index and score.")
    ] = None,
    labels: Annotated[Path | None, typer.Option(metavar="FILE", help="Class names, one a line.")] = None,
    show: Annotated[
        Show | None, typer.Option(case_sensitive=False, help="What the output is, where that cannot be told.")
    ] = None,
    min_score: Annotated[float, typer.Option(metavar="SCORE", help="Leave out the boxes below this.")] = LEAST_SCORE,
    backend: BackendOption = Backend.NATIVE,
    threads: ThreadsOption = None,
    precision: PrecisionOption = Precision.F32,
    level: LevelOption = 1,
    resume: Annotated[bool, typer.Option("--resume", help="For a folder: skip the rows already written.")] = False,
    workers: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="For a folder: run on a local Dask cluster.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="For a folder: run on this Dask cluster.")
    ] = None,
) -> None:
    """Run a model on arrays, pictures, or a folder of pictures."""
    from nncc.data import results
    from nncc.data.labels import read_labels
    from nncc.data.showing import Viewer

    preparation = parse_preparation(normalize, mean, std, bgr, fit)
    files = inputs or []
    folder = _only_folder(files)
    _check_usage(folder, output, resume, workers, scheduler)
    if output is not None and not folder:
        results.check_destination(output)
    names = read_labels(labels) if labels else None
    if threads is None and (workers or scheduler):
        threads = 1  # the cluster's own threads already fill the cores
    compiled = nncc.compile(
        model,
        weights=weights,
        input_shapes=parse_shapes(input_shape),
        outputs=fetch or None,
        signature=signature,
        backend=backend.value,
        threads=threads,
        optimize=bool(level),
        precision=precision.value,
    )
    if labels and top is None and _may_classify(compiled, show):
        top = _TOP_WITH_LABELS
    if folder:
        _run_folder(
            compiled,
            folder,
            output,
            **asdict(preparation),
            show=show,
            min_score=min_score,
            top=top,
            labels=names,
            resume=resume,
            workers=workers,
            scheduler=scheduler,
        )
    else:
        _run_once(
            compiled,
            files,
            output,
            preparation,
            Viewer(compiled.metadata, compiled.scales, show, names, min_score),
            top,
        )


def _may_classify(model: nncc.Model, show: Show | None) -> bool:
    from nncc.data.results import is_a_list

    roles = Hint.ROLE.read(model.metadata)
    ports = model.header.outputs
    are_lists = (is_a_list(port.sizes or ()) for port in ports)
    return not show and not any(port.name in roles for port in ports) and any(are_lists)


def _only_folder(files: list[str]) -> Path | None:
    if len(files) != 1:
        return None
    path = Path(files[0])
    return path if path.is_dir() else None


def _check_usage(
    folder: Path | None, output: Path | None, resume: bool, workers: int | None, scheduler: str | None
) -> None:
    if not folder and (resume or workers or scheduler):
        raise typer.BadParameter("--resume, --workers and --scheduler are for a folder of pictures")
    if workers and scheduler:
        raise typer.BadParameter("give --workers or --scheduler, not both")
    if folder:
        is_sound = (output.suffix.lower() in ("", ".jsonl") or output.is_dir()) if output else not resume
        if not is_sound:
            raise typer.BadParameter(
                "a folder's rows go to a .jsonl file, or its drawings to a folder", param_hint="-o"
            )


def _run_once(
    model: nncc.Model, files: list[str], output: Path | None, preparation: Preparation, viewer: Viewer, top: int | None
) -> None:
    from nncc.data import pictures, results
    from nncc.data.feeds import read_feeds

    feeds = read_feeds(model.inputs, files, preparation, model.metadata, model.scales)
    outputs = model.run(feeds.arrays)
    # Ranked before anything is written, as outputs that have no classes are an error.
    samples = (
        results.top_classes(results.as_reals(outputs, model.scales), top, viewer.labels, model.metadata) if top else []
    )
    if feeds.seen:
        samples = samples[:1]  # a picture that was repeated to fill a fixed batch has one answer
    is_drawn = output is not None and pictures.can_be_written(output)
    found = viewer.findings(outputs, feeds.seen) if is_drawn or output is None else None
    if output and is_drawn:
        pictures.write_picture(found.drawn() if found else viewer.picture(outputs, feeds.seen, preparation), output)
    elif output:
        results.write_results(output, outputs)
    if top:
        print("\n\n".join("\n".join(map(_line, classes)) for classes in samples))
    elif found and (is_drawn or found.key == "boxes" or viewer.kind or viewer.labels):
        entries = found.entries()
        sys.stdout.writelines(f"{_line(entry)}\n" for entry in entries)
        if not entries:
            complain(f"no box has a score of {viewer.least_score:g}; --min-score lowers that")
    elif output is None:
        print("\n".join(results.summary(name, result) for name, result in outputs.items()))


def _line(entry: dict[str, Any]) -> str:
    """The class, its score or its share of the photo, any corners, and any label."""
    figure = entry.get("share", entry.get("score"))
    cells = [str(entry["class"]), "nan" if figure is None else f"{figure:.6g}", *map(str, entry.get("box", ()))]
    return "\t".join([*cells, printable(entry["label"])] if "label" in entry else cells)


def _run_folder(model: nncc.Model, folder: Path, output: Path | None, **options: Any) -> None:
    with progress_bar() as bar:
        task = bar.add_task("pictures", total=None)

        def show(state: FolderResult, failure: str | None) -> None:
            if failure:
                complain(failure)
            completed = state.written + state.skipped + state.failed
            bar.update(task, total=state.total, completed=completed)

        drawings = output if output and output.suffix.lower() != ".jsonl" else None
        rows = drawings / _ROWS_AMONG_DRAWINGS if drawings else output or sys.stdout.buffer
        result = nncc.run_folder(model, folder, rows, on_picture=show, drawings=drawings, **options)
    others = f"; {result.ignored} other files are no pictures" if result.ignored else ""
    complain(f"{result.written} rows written, {result.skipped} already there, {result.failed} pictures failed{others}")
    if result.failed:
        raise typer.Exit(1)
