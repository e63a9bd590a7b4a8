"""What becomes of the types and the fields that nncc does not know. Forks add both, and people misspell them."""

from collections.abc import Iterator, Sequence

from nncc.errors import ModelError, printable, quoted, suggestion
from nncc.frontends.caffe.layers import LAYERS, importer_name
from nncc.frontends.caffe.message import Message, Unknown
from nncc.watching import warn

_PYTHON_LAYER = (
    "a Python layer is code of its author's, which nncc cannot run; remove it and do its work outside the net"
)
_MOST_SKIPPED_LISTED = 100

_TELLING_WORDS = (
    "adj additional align aligned alpha anchor axis beta bias boxes broadcast ceil channels clip corners crop decrease"
    " deformable denser density depth dilation eps epsilon fixed flip fusion group height hole kernel kstride label max"
    " method min mode nms normalize offset pad padding polygon pooling ratio relu round sample scale shift size sizes"
    " slope step stride temperature temporal threshold transpose type weight width"
).split()
"""A parameter whose name has one of these is part of a layer's arithmetic or geometry, and cannot be skipped."""


def reasons_to_refuse(layer: Message) -> Iterator[str]:
    """The type is judged first: the fields of an unknown layer are no misspellings."""
    if importer_name(layer) not in LAYERS:
        yield _PYTHON_LAYER if layer.type == "Python" else f"unknown layer type{suggestion(layer.type, LAYERS)}"
    elif telling := [quoted(field.name) for field in layer.unknown_fields() if _changes_results(layer, field)]:
        yield f"a fork's field {', '.join(telling)} changes its result, and is not supported; remove it if it is idle"


def check_spelling(message: Message) -> None:
    for field in message.unknown_fields():
        if field.misspelt:
            raise ModelError(field.as_misspelling())


def warn_of_skipped_fields(net: Message, layers: Sequence[Message], source: str) -> None:
    lines: dict[str, int] = {}
    for field in [*net.unknown.values(), *(field for layer in layers for field in layer.unknown_fields())]:
        if len(lines) < _MOST_SKIPPED_LISTED:
            lines.setdefault(field.name, field.line)
    if lines:
        listed = ", ".join(f"{name} (line {line})" for name, line in lines.items())
        warn(printable(f"{source}: skipped fields that Caffe does not have: {listed}"))


def _changes_results(layer: Message, field: Unknown) -> bool:
    if field.name == f"{layer.type.lower()}_param":  # the layer's own block, under a fork's name
        return True
    is_parameter = field.owner.endswith("_param") or field.owner == "Nms"
    return is_parameter and not field.misspelt and any(word in _TELLING_WORDS for word in field.name.split("_"))
