"""What the subcommands share."""

import contextlib
import enum
import re
import sys
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nncc.errors import quoted

if TYPE_CHECKING:
    from rich.progress import Progress

    from nncc.data.preparation import Preparation

_TIMES_SIGN = re.compile(r"(?<=[\d?])\s*[xX\u00d7*]\s*(?=[\d?-])")
_SIZE = re.compile(
    r"""[1-9]\d{0,17}            # a number that fits in 64 bits
    | -1 | \?                    # a free size
    | (?![xX]\d) [A-Za-z_]\w*    # a name, unless it is a stray times sign and a number
    """,
    re.VERBOSE,
)


class Backend(enum.StrEnum):
    NATIVE = "native"
    INTERPRETER = "interpreter"


class Precision(enum.StrEnum):
    F32 = "f32"
    BF16 = "bf16"
    STRICT = "strict"


class Layout(enum.StrEnum):
    SOURCE = "source"
    NHWC = "nhwc"


class Fit(enum.StrEnum):
    STRETCH = "stretch"
    CROP = "crop"
    LETTERBOX = "letterbox"


class Normalization(enum.StrEnum):
    IMAGENET = "imagenet"
    CAFFE = "caffe"
    UNIT = "unit"
    SIGNED = "signed"
    NONE = "none"


# Typer must not look at the files: nncc explains a missing or unreadable one itself.
ModelArgument = Annotated[
    Path, typer.Argument(metavar="MODEL", readable=False, help="The model, in any format that nncc reads.")
]
WeightsOption = Annotated[
    Path | None, typer.Option(metavar="FILE", readable=False, help="The .caffemodel of a Caffe prototxt.")
]
ShapesOption = Annotated[
    list[str] | None,
    typer.Option("--input-shape", metavar="[NAME=]SIZES", help="An input's shape, such as 1,3,224,224. Repeatable."),
]
FetchOption = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="Cut the model at this tensor, and give it. Repeatable.")
]
SignatureOption = Annotated[str | None, typer.Option(metavar="NAME", help="One of a TFLite file's signatures.")]
BackendOption = Annotated[Backend, typer.Option(help="Generated vector code, or the plain reference.")]
PrecisionOption = Annotated[
    Precision, typer.Option(help="bf16 lets products round to bfloat16; strict computes every product directly.")
]
ThreadsOption = Annotated[int | None, typer.Option(min=1, metavar="N", help="Threads.  [default: all usable cores]")]
NormalizeOption = Annotated[
    Normalization | None,
    typer.Option(
        case_sensitive=False,
        help="For pictures. unit is 0 to 1, signed -1 to 1, caffe BGR less the ImageNet mean."
        "  [default: the model's own, or unit; for an input of integers, the pixels as they are]",
    ),
]
MeanOption = Annotated[
    str | None, typer.Option(metavar="R,G,B", help="Taken from pixels of 0 to 255. One number or three.")
]
StdOption = Annotated[str | None, typer.Option(metavar="R,G,B", help="What the pixels are then divided by.")]
BgrOption = Annotated[bool, typer.Option("--bgr", help="The model takes blue first. --mean and --std stay red first.")]
FitOption = Annotated[Fit, typer.Option(case_sensitive=False, help="How a picture gets the input's proportions.")]
LayoutOption = Annotated[
    Layout,
    typer.Option(case_sensitive=False, help="nhwc makes the pictures among the inputs and outputs channels-last."),
]
VerifyOption = Annotated[bool, typer.Option("--no-verify", help="Do not load and run the written file to check it.")]
LevelOption = Annotated[int, typer.Option("-O", min=0, max=1, metavar="LEVEL", help="-O0 turns the rewrites off.")]


def parse_preparation(normalize: str | None, mean: str | None, std: str | None, bgr: bool, fit: Fit) -> "Preparation":
    from nncc.data.preparation import Preparation

    return Preparation(normalize, _numbers(mean, "--mean"), _numbers(std, "--std"), bgr, fit.value)


def _numbers(text: str | None, flag: str) -> list[float] | None:
    if text is None:
        return None
    with contextlib.suppress(ValueError):
        if len(numbers := list(map(float, _words(text)))) in (1, 3, 4):
            return numbers
    raise typer.BadParameter(
        f"{quoted(text)} must be one number or three, such as 127.5 or 123,117,104", param_hint=flag
    )


def parse_shapes(texts: Sequence[str] | None) -> dict[str, list[int | str | None]]:
    """Takes 1,3,224,224 or 1x3x224x224 or [1, 3, 224, 224]. A name, ? or -1 in place of a size leaves it free."""
    shapes = {}
    for text in texts or ():
        name, _, sizes = text.rpartition("=")
        if name in shapes:
            raise _bad_shape(text, "is given twice")
        words = _words(sizes)
        if not words or not all(map(_SIZE.fullmatch, words)):
            raise _bad_shape(text, "must be sizes of at least 1, such as 1,3,224,224 or image=1x3x224x224")
        shapes[name] = [_size(word) for word in words]
    return shapes


def _words(text: str) -> list[str]:
    # Pasted text may have full-width digits, and invisible characters, whose category is Cf.
    text = unicodedata.normalize("NFKC", text)
    text = "".join(letter for letter in text if unicodedata.category(letter) != "Cf")
    text = text.strip().strip("[](){}'\"")
    return re.findall(r"[^\s,;]+", _TIMES_SIGN.sub(",", text))


def _size(word: str) -> int | str | None:
    if word in ("?", "-1", "None"):
        return None
    return int(word) if word.isdigit() else word


def _bad_shape(text: str, problem: str) -> typer.BadParameter:
    return typer.BadParameter(f"{quoted(text)} {problem}", param_hint="--input-shape")


def complain(message: str) -> None:
    print(f"nncc: {message}", file=sys.stderr)


def progress_bar() -> "Progress":
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    return Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=Console(stderr=True),
        disable=not sys.stderr.isatty(),
        transient=True,
        redirect_stdout=False,
    )
