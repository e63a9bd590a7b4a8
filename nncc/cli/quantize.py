"""`nncc quantize`."""

import enum
import itertools
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import nncc
from nncc.cli.compile import write
from nncc.cli.options import (
    BgrOption,
    FetchOption,
    Fit,
    FitOption,
    Layout,
    LayoutOption,
    MeanOption,
    ModelArgument,
    NormalizeOption,
    ShapesOption,
    SignatureOption,
    StdOption,
    VerifyOption,
    WeightsOption,
    parse_preparation,
    parse_shapes,
    progress_bar,
)
from nncc.cli.tables import print_table

if TYPE_CHECKING:
    from nncc.quantizer.losses import Losses

_SUFFIXES = (".nncc", ".onnx", ".tflite")
_MOST_COMPARED_SAMPLES = 16
_MOST_LAYERS_SHOWN = 5


class Form(enum.StrEnum):
    INT8 = "int8"
    F16_WEIGHTS = "f16-weights"
    INT8_WEIGHTS = "int8-weights"
    INT4_WEIGHTS = "int4-weights"


def command(
    model: ModelArgument,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="FILE", help="A .tflite, .onnx or .nncc file.")],
    samples: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[SAMPLE...]", readable=False, help="Pictures, .npy or .npz files, or folders of them."),
    ] = None,
    to: Annotated[Form, typer.Option(case_sensitive=False, help="Only int8 needs samples.")] = Form.INT8,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="LAYER", help="Keep this layer in float. Repeatable.")
    ] = None,
    weights: WeightsOption = None,
    input_shape: ShapesOption = None,
    fetch: FetchOption = None,
    signature: SignatureOption = None,
    normalize: NormalizeOption = None,
    mean: MeanOption = None,
    std: StdOption = None,
    bgr: BgrOption = False,
    fit: FitOption = Fit.STRETCH,
    layout: LayoutOption = Layout.SOURCE,
    no_verify: VerifyOption = False,
) -> None:
    """Make an int8 model from samples of its input, or narrow its weights alone."""
    from nncc.analysis.samples import sample_inputs
    from nncc.data.feeds import sample_files
    from nncc.jobs.quantizing import quantized, read_samples
    from nncc.passes.dead_code import without_unread_inputs
    from nncc.quantizer.calibration import Sample
    from nncc.quantizer.losses import losses

    if output.suffix.lower() not in _SUFFIXES:
        raise typer.BadParameter(f"only {', '.join(_SUFFIXES)} files keep narrow numbers", param_hint="-o")
    preparation = parse_preparation(normalize, mean, std, bgr, fit)
    graph = nncc.load(
        model, weights=weights, input_shapes=parse_shapes(input_shape), outputs=fetch or None, signature=signature
    )
    graph = without_unread_inputs(graph) if fetch else graph
    files = [file for path in samples or () for file in sample_files(path)]
    with progress_bar() as bar:
        read = read_samples(graph, bar.track(files, description="samples"), preparation)
        result = quantized(graph, read, to.value, keep or ())
    compared = read_samples(graph, files, preparation) if files else iter([Sample("", sample_inputs(graph))])
    found = losses(result.exact, result.graph, itertools.islice(compared, _MOST_COMPARED_SAMPLES))
    write(result.graph, output, verify=not no_verify, layout=layout.value)
    _print_losses(found, "" if files else " on made-up input")


def _print_losses(found: "Losses", remark: str) -> None:
    print_table(
        ["output", f"error{remark}"], [[name, f"{error:.2%}"] for name, error in found.outputs.items()], right=[1]
    )
    if worst := list(found.layers.items())[:_MOST_LAYERS_SHOWN]:
        print()
        print_table(["layer, for --keep", "error added"], [[name, f"{error:.2%}"] for name, error in worst], right=[1])
