"""`nncc compile`."""

from pathlib import Path
from typing import Annotated

import typer

import nncc
from nncc.cli.options import LevelOption, ModelArgument, ShapesOption, WeightsOption, complain, parse_shapes


def command(
    model: ModelArgument,
    weights: WeightsOption = None,
    input_shape: ShapesOption = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "-o", "--output", metavar="FILE", help="Convert to .nncc, .onnx, .mlpackage, .mlmodel, .model or .armnn."
        ),
    ] = None,
    dump_after: Annotated[
        str | None,
        typer.Option(metavar="PASS", help="Print the IR after this pass, or the plan after lowering."),
    ] = None,
    opset: Annotated[int | None, typer.Option(metavar="N", help="The opset of an ONNX file.")] = None,
    level: LevelOption = 1,
    no_verify: Annotated[
        bool, typer.Option("--no-verify", help="Do not load and run the written file to check it.")
    ] = False,
) -> None:
    """Print a model's IR, or convert the model."""
    from nncc.jobs.dumping import dump

    graph = nncc.load(model, weights=weights, input_shapes=parse_shapes(input_shape))
    if dump_after or output is None:
        print(dump(graph, dump_after, optimize=bool(level), for_export=output is not None))
    if output is not None:
        largest = nncc.convert(graph, output, optimize=bool(level), verify=not no_verify, opset=opset)
        verdict = "not checked" if largest is None else f"checked: the largest difference is {largest:.3g}"
        complain(f"wrote {output}; {verdict}")
