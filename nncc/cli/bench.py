"""`nncc bench`."""

from __future__ import annotations

import statistics
import time
from typing import TYPE_CHECKING, Annotated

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
    parse_shapes,
    print_table,
)
from nncc.errors import printable

if TYPE_CHECKING:
    from nncc.execution.image import StepTime

_MOST_PROFILED_RUNS = 15
"""Enough for a steady median of each step."""


def command(
    model: ModelArgument,
    inputs: Annotated[
        list[str] | None, typer.Argument(metavar="[[NAME=]INPUT...]", help="Input files, instead of made-up inputs.")
    ] = None,
    weights: WeightsOption = None,
    input_shape: ShapesOption = None,
    fetch: FetchOption = None,
    signature: SignatureOption = None,
    profile: Annotated[
        bool, typer.Option("--profile", help="Show each step's kernel, time and share of the peak.")
    ] = False,
    runs: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Timed runs.  [default: a second's worth]")
    ] = None,
    normalize: NormalizeOption = None,
    backend: BackendOption = Backend.NATIVE,
    threads: ThreadsOption = None,
    precision: PrecisionOption = Precision.F32,
    level: LevelOption = 1,
) -> None:
    """Measure a model's latency."""
    from nncc.analysis.samples import sample_inputs
    from nncc.data.feeds import read_feeds
    from nncc.ir.dims import describe
    from nncc.jobs.timing import latencies, median_profile

    began = time.perf_counter()
    graph = nncc.load(
        model, weights=weights, input_shapes=parse_shapes(input_shape), outputs=fetch or None, signature=signature
    )
    compiled = nncc.compile(
        graph, backend=backend.value, threads=threads, optimize=bool(level), precision=precision.value
    )
    feeds = read_feeds(graph.inputs, inputs, normalize, compiled.scales).arrays if inputs else sample_inputs(graph)
    compiled.run(feeds)
    first = time.perf_counter() - began
    times = latencies(compiled, feeds, runs)
    if profile:
        steps = median_profile(compiled, feeds, min(len(times), _MOST_PROFILED_RUNS))
        _print_profile(steps, compiled.threads)
    shapes = ", ".join(f"{name} {describe(array.shape)}" for name, array in feeds.items())
    print(printable(f"inputs: {shapes}"))
    print(f"back end: {backend.value}; threads: {compiled.threads}; first result after {first:.2f} s")
    median, best = statistics.median(times), min(times)
    print(f"latency: median {_milliseconds(median)} ms, best {_milliseconds(best)} ms, of {len(times)} runs")


def _print_profile(steps: list[StepTime], threads: int) -> None:
    from nncc.native.peak import peak_flops

    peak = peak_flops(threads)
    total = sum(step.seconds for step in steps)
    rows = []
    for step in steps:
        rate = step.flops / step.seconds
        duration = [_milliseconds(step.seconds), f"{step.seconds / total:.1%}"]
        speed = [f"{rate / 1e9:.1f}", f"{rate / peak:.0%}"] if rate else ["", ""]
        rows.append([step.layer, step.backend, step.kernel, *duration, *speed])
    header = ("layer", "back end", "kernel", "ms", "of time", "GFLOP/s", "of peak")
    print_table(header, rows, right=(3, 4, 5, 6))
    print(f"\nmeasured peak: {peak / 1e9:.1f} GFLOP/s; Winograd can pass it, as FLOPs are those of the direct form")


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.3f}"
