"""Every fault of a model, a file or an input is an `NnccError`."""

import difflib
import importlib
from collections.abc import Iterable, Sequence
from types import TracebackType
from typing import Any, Protocol

_MOST_NAMES = 2
_MOST_OPERATORS = 12
_MOST_REASONS = 8


class Layer(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def kind(self) -> str: ...


def printable(text: str) -> str:
    """`text` with its control characters spelt out, so that a name from a model cannot steer a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def quoted(name: str) -> str:
    return f'"{printable(name)}"'


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name, offering the nearest known one if any is near."""
    near = difflib.get_close_matches(name, list(known), n=1)
    return f"; did you mean {quoted(near[0])}?" if near else ""


class NnccError(Exception):
    """A fault in what nncc was given. The message names the file, the layer and the values."""

    def __str__(self) -> str:
        return "\n".join(map(printable, super().__str__().split("\n")))


class ModelError(NnccError):
    """A model file is unreadable or contradicts itself."""


class DamagedError(ModelError):
    """A file is cut short, garbled, or no model at all."""


class ShapeError(ModelError):
    """An operator does not fit the shapes or element types of its operands."""


class UnsupportedError(NnccError):
    """The model may be valid, but it needs something that nncc cannot do."""


class LimitError(UnsupportedError):
    """The model is larger than a limit allows."""


class InputError(NnccError):
    """An array, picture or option does not fit the model."""


class MisfitError(ShapeError, InputError):
    """The arrays of a call do not fit a layer. Either may be at fault."""


class NnccWarning(UserWarning):
    """Something in a model was skipped or read in a way that its author may not expect."""


def refuse_layers(problems: Iterable[tuple[Layer, str]], advice: str = "") -> None:
    """Raises one `UnsupportedError` that counts the layers by reason and by operator, unless there are none."""
    distinct = list(dict.fromkeys(problems))
    last_line = advice and f"\n  {advice}"
    if len(distinct) == 1:
        raise UnsupportedError("{}: {}".format(*distinct[0]) + last_line)
    names: dict[str, dict[str, list[str]]] = {}
    for layer, reason in distinct:
        names.setdefault(reason, {}).setdefault(printable(layer.kind), []).append(quoted(layer.name))
    lines = []
    for reason, by_kind in names.items():
        counts = [f"{len(listed)} {kind} ({_first(listed, _MOST_NAMES)})" for kind, listed in by_kind.items()]
        lines.append(f"{_first(counts, _MOST_OPERATORS)}: {reason}")
    if lines:
        reasons = _first(lines, _MOST_REASONS, separator="\n  ")
        raise UnsupportedError(f"{len(distinct)} layers are not supported:\n  {reasons}{last_line}")


def _first(items: Sequence[str], count: int, separator: str = ", ") -> str:
    rest = [f"and {len(items) - count} more"] if len(items) > count else []
    return separator.join([*items[:count], *rest])


def require_extra(module: str, extra: str, purpose: str) -> Any:
    """Imports an optional dependency, or says how to get it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise UnsupportedError(f"{purpose} needs {module}; install nncc with its extra, as nncc[{extra}]") from None


class located:  # noqa: N801 - used like a function, as contextlib's classes are
    """Puts `place` in front of any `NnccError` raised inside: the op states the fact, its callers say where."""

    def __init__(self, place: object) -> None:
        self._place = place

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if isinstance(error, MemoryError):
            error = NnccError("out of memory; use smaller inputs")
            self._prefix(error)
            raise error from None
        if isinstance(error, NnccError):
            self._prefix(error)

    def _prefix(self, error: NnccError) -> None:
        place = printable(str(self._place or ""))
        if place and not error.args[0].startswith(f"{place}: "):
            error.args = (f"{place}: {error.args[0]}",)
