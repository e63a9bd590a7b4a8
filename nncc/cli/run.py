"""`nncc run`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import nncc
from nncc.cli.options import (
    Backend,
    BackendOption,
    FetchOption,
    LevelOption,
    ModelArgument,
    NormalizeOption,
    Precision,
    PrecisionOption,
    ShapesOption,
    SignatureOption,
    ThreadsOption,
    WeightsOption,
    complain,
    parse_shapes,
    progress_bar,
)
from nncc.errors import printable

if TYPE_CHECKING:
    from nncc.jobs.folders import FolderResult

_TOP_WITH_LABELS = 5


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
        typer.Option("-o", "--output", metavar="FILE", help=".npz, .npy, .json or a picture; .jsonl for a folder."),
    ] = None,
    normalize: NormalizeOption = None,
    top: Annotated[
        int | None, typer.Option(min=1, metavar="K", help="Print the K best classes: index and score.")
    ] = None,
    labels: Annotated[Path | None, typer.Option(metavar="FILE", help="Class names, one a line.")] = None,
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

    files = inputs or []
    folder = _only_folder(files)
    _check_usage(folder, output, resume, workers, scheduler)
    if output is not None:
        results.check_destination(output)
    names = results.read_labels(labels) if labels else None
    if labels and top is None:
        top = _TOP_WITH_LABELS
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
    if folder:
        _run_folder(
            compiled,
            folder,
            output,
            normalize=normalize,
            top=top,
            labels=names,
            resume=resume,
            workers=workers,
            scheduler=scheduler,
        )
    else:
        _run_once(compiled, files, output, normalize, top, names)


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
        goes_to_rows = output is not None and output.suffix.lower() == ".jsonl"
        if (output or resume) and not goes_to_rows:
            raise typer.BadParameter("a folder's rows go to a .jsonl file", param_hint="-o")


def _run_once(
    model: nncc.Model,
    files: list[str],
    output: Path | None,
    normalize: str | None,
    top: int | None,
    labels: list[str] | None,
) -> None:
    from nncc.data import results
    from nncc.data.feeds import read_feeds
    from nncc.data.pictures import is_picture

    feeds = read_feeds(model.inputs, files, normalize, model.scales)
    outputs = model.run(feeds.arrays)
    # Ranked before anything is written, as outputs that have no classes are an error.
    reals = results.as_reals(outputs, model.scales)
    samples = results.top_classes(reals, top, labels) if top else []
    if feeds.picture:
        samples = samples[:1]  # a picture that was repeated to fill a fixed batch has one answer
    if output is not None:
        # A picture has its normalisation undone, which is of real numbers.
        results.write_results(output, reals if normalize and is_picture(output) else outputs, feeds, normalize)
    if top:
        print("\n\n".join(map(_class_lines, samples)))
    elif output is None:
        summaries = (results.summary(name, result) for name, result in outputs.items())
        print("\n".join(summaries))


def _class_lines(classes: list[dict[str, Any]]) -> str:
    lines = []
    for entry in classes:
        score = "nan" if entry["score"] is None else f"{entry['score']:.6g}"
        label = f"\t{printable(entry['label'])}" if "label" in entry else ""
        lines.append(f"{entry['class']}\t{score}{label}")
    return "\n".join(lines)


def _run_folder(model: nncc.Model, folder: Path, output: Path | None, **options: Any) -> None:
    with progress_bar() as bar:
        task = bar.add_task("pictures", total=None)

        def show(state: FolderResult, failure: str | None) -> None:
            if failure:
                complain(failure)
            completed = state.written + state.skipped + state.failed
            bar.update(task, total=state.total, completed=completed)

        destination = output or sys.stdout.buffer
        result = nncc.run_folder(model, folder, destination, on_picture=show, **options)
    complain(f"{result.written} rows written, {result.skipped} already there, {result.failed} pictures failed")
    if result.failed:
        raise typer.Exit(1)
