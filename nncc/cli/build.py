"""`nncc build`."""

from pathlib import Path
from typing import Annotated

import typer

import nncc
from nncc.cli.options import (
    FetchOption,
    ModelArgument,
    Precision,
    PrecisionOption,
    ShapesOption,
    SignatureOption,
    WeightsOption,
    complain,
    parse_shapes,
)


def command(
    model: ModelArgument,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="The folder for NAME.o and NAME.h.")],
    name: Annotated[
        str, typer.Option("--name", metavar="NAME", help="The files' name, and the prefix of the C symbols.")
    ] = "net",
    target: Annotated[
        str,
        typer.Option(
            "--target", metavar="TARGET", help="host, or a processor such as x86-64-avx2, aarch64, cortex-m4 or wasm32."
        ),
    ] = "host",
    weights: WeightsOption = None,
    input_shape: ShapesOption = None,
    fetch: FetchOption = None,
    signature: SignatureOption = None,
    precision: PrecisionOption = Precision.F32,
    threads: Annotated[
        int, typer.Option("--threads", metavar="N", help="How many threads the program may lend, its own among them.")
    ] = 1,
) -> None:
    """Write an object file and a C header."""
    shapes = parse_shapes(input_shape)
    built = nncc.build(
        model,
        output,
        name=name,
        target=target,
        weights=weights,
        input_shapes=shapes,
        precision=precision.value,
        outputs=fetch or None,
        signature=signature,
        threads=threads,
    )
    complain(f"wrote {built[0]} and {built[1]}")
    code, weight, arena = (size if size is None else f"{size:,} bytes" for size in built.footprint)
    typer.echo(f"code: {code}\nweights: {weight}\narena: {arena or f'as {name}_measure says'}")
