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
    parse_preparation,
    parse_shapes,
)
from nncc.cli.tables import kernel_text, print_line, print_table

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
    mean: MeanOption = None,
    std: StdOption = None,
    bgr: BgrOption = False,
    fit: FitOption = Fit.STRETCH,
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

    preparation = parse_preparation(normalize, mean, std, bgr, fit)
    began = time.perf_counter()
    graph = nncc.load(
        model, weights=weights, input_shapes=parse_shapes(input_shape), outputs=fetch or None, signature=signature
    )
    compiled = nncc.compile(
        graph, backend=backend.value, threads=threads, optimize=bool(level), precision=precision.value
    )
    feeds = (
        read_feeds(graph.inputs, inputs, preparation, graph.metadata, compiled.scales).arrays
        if inputs
        else sample_inputs(graph)
    )
    compiled.run(feeds)
    first = time.perf_counter() - began
    times = latencies(compiled, feeds, runs)
    if profile:
        steps = median_profile(compiled, feeds, min(len(times), _MOST_PROFILED_RUNS))
        _print_profile(steps, graph, compiled.threads)
    shapes = ", ".join(f"{name} {describe(array.shape)}" for name, array in feeds.items())
    print_line(f"inputs: {shapes}")
    print(f"back end: {backend.value}; threads: {compiled.threads}; first result after {first:.2f} s")
    median, best = statistics.median(times), min(times)
    print(f"latency: median {_milliseconds(median)} ms, best {_milliseconds(best)} ms, of {len(times)} runs")


def _print_profile(steps: list[StepTime], graph: nncc.Graph, threads: int) -> None:
    from nncc.analysis.layers import layers_of
    from nncc.native.peak import peak_flops

    peak = peak_flops(threads)
    total = sum(step.seconds for step in steps)
    described = {
        layer.origin.name: [kernel_text(layer.window.kernel if layer.window else None), str(layer.results[0].dtype)]
        for layer in layers_of(graph)
    }
    rows = []
    for step in steps:
        rate = step.flops / step.seconds
        duration = [_milliseconds(step.seconds), f"{step.seconds / total:.1%}"]
        speed = [f"{rate / 1e9:.1f}", f"{rate / peak:.0%}"] if rate else ["", ""]
        rows.append([step.layer, step.backend, step.kernel, *described.get(step.layer, ["", ""]), *duration, *speed])
    header = ("layer", "back end", "kernel", "window", "elements", "ms", "of time", "GFLOP/s", "of peak")
    print_table(header, rows, right=(5, 6, 7, 8))
    print()
    print_line(f"measured peak: {peak / 1e9:.1f} GFLOP/s; Winograd can pass it, as FLOPs are those of the direct form")


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.3f}"
