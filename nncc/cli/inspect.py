"""`nncc inspect`."""

import json
import re
import string
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

import nncc
from nncc.cli.options import (
    FetchOption,
    ModelArgument,
    ShapesOption,
    SignatureOption,
    WeightsOption,
    complain,
    parse_shapes,
)
from nncc.cli.tables import kernel_text, print_line, print_table, spelt_bytes

_LONGEST_SIZE_NAME = 10  # a name recurs in every row's shape
_LONGEST_FORMULA = 200  # a longer one is of use only as data, which --json gives
_HEADER = (
    "layer",
    "type",
    "output shape",
    "elements",
    "kernel",
    "padding",
    "parameters",
    "FLOPs",
    "memory",
    "receptive field",
    "stride",
    "offset",
)
_QUANTIZED_HEADER = ("scale", "zero point")
_FIGURE_COLUMNS = tuple(map(_HEADER.index, ("parameters", "FLOPs", "memory")))
_TITLES = {"coreml": "Core ML, as nncc exports it", "tflite_delegate": "TFLite's Core ML delegate"}


def command(
    model: ModelArgument,
    weights: WeightsOption = None,
    input_shape: ShapesOption = None,
    fetch: FetchOption = None,
    signature: SignatureOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the same as data.")] = False,
    output: Annotated[Path | None, typer.Option("-o", "--output", metavar="FILE.svg", help="Draw the graph.")] = None,
    target: Annotated[
        str | None, typer.Option(metavar="coreml", help="Show what Core ML would take, and why not the rest.")
    ] = None,
) -> None:
    """List a model's layers with their shapes, pads, costs and receptive fields."""
    if output is not None and output.suffix.lower() != ".svg":
        raise typer.BadParameter("the drawing goes to a .svg file", param_hint="-o")
    report = nncc.inspect(
        model,
        weights=weights,
        input_shapes=parse_shapes(input_shape),
        outputs=fetch or None,
        signature=signature,
        target=target,
        svg=output,
    )
    if output is not None:
        complain(f"wrote {output}")
    if as_json:
        print(json.dumps(report, indent=2))
    elif target:
        for key, title in _TITLES.items():
            if key in report:
                _print_support(title, report[key])
    elif output is None:
        _print_report(report)


def _print_report(report: dict[str, Any]) -> None:
    shortened = _shortening(report)
    for role in ("input", "output"):
        for tensor in report[f"{role}s"]:
            scale = ", scale {}, zero point {}".format(*_scale_cells(tensor)) if "scale" in tensor else ""
            print_line(f"{role} {tensor['name']}: {tensor['dtype']} {shortened(_shape(tensor['shape']))}{scale}")
    print()
    _print_layers(report["layers"], shortened)
    print()
    _print_totals(report, shortened)
    _print_free_sizes(report, shortened)
    for layer in report["unsupported"]:
        print_line(f"not supported: {layer['name']} ({layer['type']}): {layer['reason']}")
    if opaque := sum(layer["opaque"] for layer in report["layers"]):
        print_line(
            f"the figures leave out {opaque} opaque layer{'s' * (opaque != 1)}; --fetch cuts the model before them"
        )


def _print_layers(layers: list[dict[str, Any]], shortened: Callable[[str], str]) -> None:
    header = list(_HEADER)
    rows = [_cells(layer, shortened) for layer in layers]
    if any("scale" in layer for layer in layers):
        header += _QUANTIZED_HEADER
        for row, layer in zip(rows, layers, strict=True):
            row += _scale_cells(layer)
    print_table(header, rows, right=_FIGURE_COLUMNS)


def _scale_cells(tensor: dict[str, Any]) -> tuple[str, str]:
    return (f"{tensor['scale']:.6g}", str(tensor["zero_point"])) if "scale" in tensor else ("", "")


def _cells(row: dict[str, Any], shortened: Callable[[str], str]) -> list[str]:
    from nncc.analysis.drawing import pads_text

    return [
        row["name"],
        f"{row['type']} (opaque)" if row["opaque"] else row["type"],
        shortened(_shape(row["shape"])),
        row["dtype"],
        kernel_text(row["kernel"]),
        pads_text(row),
        f"{row['parameters']:,}",
        f"{row['flops']:,}",
        spelt_bytes(row["activation_bytes"]),
        *(_field(row["receptive_field"], part) for part in ("size", "stride", "offset")),
    ]


def _print_totals(report: dict[str, Any], shortened: Callable[[str], str]) -> None:
    totals = report["totals"]
    if report["sizes"]:
        print_line(f"pads, FLOPs and memory are for {shortened(_stated_sizes(report))}")
    parameters = f"{totals['parameters']:,} parameters ({spelt_bytes(totals['parameter_bytes'])})"
    costs = f"{totals['flops']:,} FLOPs, {spelt_bytes(totals['activation_bytes'])} of activations"
    print_line(f"total: {totals['layers']} layers, {parameters}, {costs}")
    print_line(f"peak activation memory: {spelt_bytes(totals['peak_activation_bytes'])}")
    formula = shortened(totals["formulas"].get("flops", ""))
    if 0 < len(formula) <= _LONGEST_FORMULA:
        print_line(f"FLOPs as a formula: {formula}")


def _stated_sizes(report: dict[str, Any]) -> str:
    sizes = report["sizes"]
    from_data = list(report["sizes_from_data"])
    stated = [f"{name} = {sizes[name]}" for name in report["accepted_sizes"]]
    if from_data:
        stated.append(f"{sizes[from_data[0]]} for each size that depends on the data")
    return ", ".join(stated) + ("; --input-shape gives other sizes" if report["accepted_sizes"] else "")


def _print_free_sizes(report: dict[str, Any], shortened: Callable[[str], str]) -> None:
    for name, sizes in report["accepted_sizes"].items():
        title = name if shortened(name) == name else f"{shortened(name)} = {name}"
        print_line(f"accepted sizes of {title}: {sizes['text']}")
    for condition in report["joint_conditions"]:
        print_line(f"the sizes must also meet: {shortened(condition)}")
    for name, place in report["sizes_from_data"].items():
        print_line(f"{name} depends on the data: it is axis {place['axis']} of {place['value']}")


def _shortening(report: dict[str, Any]) -> Callable[[str], str]:
    """Puts a letter in place of each free size whose name would make the table too wide."""
    long = [name for name in report["accepted_sizes"] if len(name) > _LONGEST_SIZE_NAME]
    letters = (letter for letter in string.ascii_uppercase if letter not in report["accepted_sizes"])
    aliases = dict(zip(long, letters, strict=False))
    if not aliases:
        return str
    # One name may begin another, so the longer is tried first.
    longest_first = sorted(aliases, key=len, reverse=True)
    pattern = re.compile("|".join(map(re.escape, longest_first)))
    return lambda text: pattern.sub(lambda name: aliases[name[0]], text)


def _shape(sizes: list[Any] | None) -> str:
    from nncc.ir.dims import describe

    return describe(sizes)


def _print_support(title: str, support: dict[str, Any]) -> None:
    taken = sum(partition["device"] == "coreml" for partition in support["partitions"])
    print_line(f"{title}: {taken} Core ML partition{'s' * (taken != 1)}, {len(support['unsupported'])} layers left out")
    for layer in support["unsupported"]:
        print_line(f"  left out: {layer['name']} ({layer['type']}): {layer['reason']}")
    for number, partition in enumerate(support["partitions"], 1):
        device = "Core ML" if partition["device"] == "coreml" else "the CPU"
        print_line(f"  partition {number}, on {device}: {', '.join(partition['layers'])}")


def _field(field: dict[str, list[float | None]] | None, part: str) -> str:
    if field is None:
        return ""
    if not any(field["size"]):
        return "all" if part == "size" else ""
    separator = "," if part == "offset" else "x"
    return separator.join("all" if number is None else f"{number:g}" for number in field[part])
