"""`nncc compile`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import nncc
from nncc.cli.options import (
    FetchOption,
    Layout,
    LayoutOption,
    LevelOption,
    ModelArgument,
    ShapesOption,
    SignatureOption,
    VerifyOption,
    WeightsOption,
    complain,
    parse_shapes,
)


def command(
    model: ModelArgument,
    weights: WeightsOption = None,
    input_shape: ShapesOption = None,
    fetch: FetchOption = None,
    signature: SignatureOption = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "-o",
            "--output",
            metavar="FILE",
            help="Convert to .nncc, .onnx, .tflite, .mlpackage, .mlmodel, .model or .armnn.",
        ),
    ] = None,
    dump_after: Annotated[
        str | None,
        typer.Option(metavar="PASS", help="Print the IR after this pass, or the plan after lowering."),
    ] = None,
    opset: Annotated[int | None, typer.Option(metavar="N", help="The opset of an ONNX file.")] = None,
    layout: LayoutOption = Layout.SOURCE,
    level: LevelOption = 1,
    no_verify: VerifyOption = False,
) -> None:
    """Print a model's IR, or convert the model."""
    from nncc.jobs.dumping import dump
    from nncc.passes.dead_code import without_unread_inputs

    graph = nncc.load(
        model, weights=weights, input_shapes=parse_shapes(input_shape), outputs=fetch or None, signature=signature
    )
    if fetch:
        graph = without_unread_inputs(graph)
    if dump_after or output is None:
        print(dump(graph, dump_after, optimize=bool(level), for_export=output is not None))
    if output is not None:
        write(graph, output, optimize=bool(level), verify=not no_verify, opset=opset, layout=layout.value)


def write(graph: "nncc.Graph", output: Path, **options: Any) -> None:
    complain(f"wrote {output}; {_verdict(output, nncc.convert(graph, output, **options))}")


def _verdict(output: Path, largest: float | None) -> str:
    if largest is None:
        return "not checked"
    checker = "ONNX's checker accepts it, and " if output.suffix.lower() == ".onnx" else ""
    return f"checked: {checker}in nncc's own interpreter the largest difference is {largest:.3g}"
