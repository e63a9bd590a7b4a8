"""`nncc diff`."""

from pathlib import Path
from typing import Annotated

import typer

import nncc
from nncc.cli.options import (
    BgrOption,
    FetchOption,
    Fit,
    FitOption,
    MeanOption,
    NormalizeOption,
    Precision,
    PrecisionOption,
    ShapesOption,
    SignatureOption,
    StdOption,
    parse_preparation,
    parse_shapes,
)


def command(
    first: Annotated[Path, typer.Argument(metavar="A", readable=False, help="A model.")],
    second: Annotated[
        Path | None,
        typer.Argument(metavar="[B]", readable=False, help="Another. Without it, A's two back ends are compared."),
    ] = None,
    weights: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="For the Caffe prototxts: one for both, or one each.")
    ] = None,
    input_shape: ShapesOption = None,
    fetch: FetchOption = None,
    signature: SignatureOption = None,
    input: Annotated[
        list[str] | None,
        typer.Option("-i", "--input", metavar="[NAME=]FILE", help="A's input, instead of a seeded one. Repeatable."),
    ] = None,
    normalize: NormalizeOption = None,
    mean: MeanOption = None,
    std: StdOption = None,
    bgr: BgrOption = False,
    fit: FitOption = Fit.STRETCH,
    seed: Annotated[int, typer.Option(metavar="N", help="For the made-up inputs.")] = 0,
    tolerance: Annotated[
        float, typer.Option(min=0, metavar="SHARE", help="Allowed error, as a share of a tensor's largest value.")
    ] = 1e-3,
    precision: PrecisionOption = Precision.F32,
) -> None:
    """Name the first layer at which two models disagree. Exits 0 for same, 1 for different, 2 for trouble."""
    from nncc.data.feeds import read_feeds
    from nncc.ir.scales import scales_of_ends
    from nncc.jobs.questions import load_pair

    preparation = parse_preparation(normalize, mean, std, bgr, fit)
    graph, other = load_pair(first, second, weights or [], parse_shapes(input_shape), fetch or None, signature)
    inputs = (
        read_feeds(graph.inputs, input, preparation, graph.metadata, scales_of_ends(graph)).arrays if input else None
    )
    comparison = nncc.diff(graph, other, inputs=inputs, seed=seed, tolerance=tolerance, precision=precision.value)
    print(comparison)
    raise typer.Exit(0 if comparison.same else 1)
