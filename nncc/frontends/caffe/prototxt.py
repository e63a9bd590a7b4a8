"""Protobuf's text format. The protobuf library's own parser cannot tell a fork's field from a misspelt one."""

import codecs
import functools
import re
import warnings
from typing import Any

from nncc import limits
from nncc.errors import ModelError, quoted
from nncc.frontends.caffe.message import Message, Unknown
from nncc.frontends.caffe.schema import MESSAGES, V1_TYPES, Field

_SPACE_AND_COMMENTS = r"(?:[\s\ufeff]+|\#[^\n\r]*)*+"
_DOUBLE_QUOTED = r'"(?:[^"\\\n]|\\.)*+"'
_SINGLE_QUOTED = r"'(?:[^'\\\n]|\\.)*+'"
_WORD = r"[-+.\w]+"
_TOKEN = re.compile(rf"{_SPACE_AND_COMMENTS}({_DOUBLE_QUOTED}|{_SINGLE_QUOTED}|{_WORD}|.|\Z)", re.DOTALL)

_CLOSING = {"{": "}", "<": ">"}
_TRUE = dict.fromkeys(["true", "True", "t", "1"], True)
_BOOLEANS = _TRUE | dict.fromkeys(["false", "False", "f", "0"], False)
_EXPECTED = {
    "u": "a whole number, not negative",
    "i": "a whole number",
    "f": "a number",
    "b": "true or false",
    "s": "a quoted string",
}
_ENGINES = ("DEFAULT", "CAFFE", "CUDNN", "0", "1", "2")
_MOST_EDITS_IN_A_MISSPELLING = 2
_LONGEST_QUOTE = 30
_SOLVER = "this is a solver file, which holds training settings; give the prototxt of the net itself"
_SOLVER_FIELDS = {"net", "train_net", "test_net", "base_lr", "lr_policy", "max_iter", "test_iter", "solver_mode"}


def parse_net(text: str) -> Message:
    return _Parser(text).message("Net", "", 0)


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens = _TOKEN.finditer(text)
        self._next = ""
        self._place = 0  # where `_next` starts
        self._last_place = 0  # where the token before it starts
        self._counted = 0, 1  # a place, and its line
        self._take()

    def message(self, kind: str | None, closing: str, depth: int) -> Message:
        """With no kind, the message is only passed over."""
        limits.NESTING.check(depth, "the text")
        message = Message(kind or "Net")
        while self._next != closing:
            if not self._next:
                raise self._error(f"the file ends before a closing {quoted(closing)}; it may be cut short")
            name = self._take()
            if not name.isidentifier():
                raise self._error(f"expected the name of a field, but found {_shown(name)}")
            field = self._field(message, name) if kind else None
            values = self._values(name, field, depth)
            if field and field.repeated:
                message.given.setdefault(name, []).extend(values)
            elif field and (message.has(name) or len(values) != 1):
                raise self._error(f"{name} takes one value, but is given more than one")
            elif field:
                message.given[name] = values[0]
            if self._next in (",", ";"):
                self._take()
        self._take()
        return message

    def _field(self, message: Message, name: str) -> Field | None:
        fields = MESSAGES[message.kind]
        if name in fields:
            if name == "engine":
                self._note_engine(message)
            return None if fields[name].kind == "_" else fields[name]
        if message.kind == "Net" and name in _SOLVER_FIELDS:
            raise ModelError(_SOLVER)
        unknown = Unknown(name, message.kind, self._line(), _misspelt(name, message.kind))
        # A parameter is judged with its layer, whose type may be unknown, or which may be cut off.
        is_parameter = name.endswith("_param") or message.kind.endswith("_param")
        if unknown.misspelt and not is_parameter:
            raise ModelError(unknown.as_misspelling())
        message.unknown.setdefault(name, unknown)
        return None

    def _note_engine(self, message: Message) -> None:
        value = re.compile(r"\s*:\s*(\w+)").match(self._text, self._place)
        if value and value[1] not in _ENGINES:
            message.unknown["engine"] = Unknown(f"engine: {value[1]}", message.kind, self._line(), None)

    def _values(self, name: str, field: Field | None, depth: int) -> list[Any]:
        if self._next == ":":
            self._take()
        elif self._next not in (*_CLOSING, "["):
            found = _shown(self._take())
            raise self._error(f'expected ":" or "{{" after {name}, but found {found}')
        if self._next != "[":
            return [self._value(name, field, depth)]
        self._take()
        values: list[Any] = []
        while self._next != "]":
            if values and self._take() != ",":
                raise self._error(f'expected "," or "]" in the list of {name}')
            values.append(self._value(name, field, depth))
        self._take()
        return values

    def _value(self, name: str, field: Field | None, depth: int) -> Any:
        token = self._take()
        kind = field.kind if field else None
        if token in _CLOSING and (kind is None or kind in MESSAGES):
            return self.message(kind, _CLOSING[token], depth + 1)
        if _is_string(token) and kind in (None, "s"):
            while _is_string(self._next):
                token = token[:-1] + self._take()[1:]
            return self._unescaped(token[1:-1])
        if kind is None and re.match(_WORD, token):
            return None
        kind = kind or "s"
        try:
            return _scalar(token, kind)
        except (ValueError, LookupError):
            raise self._error(f"{name} must be {_expected(kind)}, not {_shown(token)}") from None

    def _unescaped(self, body: str) -> str:
        if "\\" not in body:
            return body
        try:
            with warnings.catch_warnings(action="ignore"):
                raw = codecs.escape_decode(body.encode(errors="surrogateescape"))[0]
        except ValueError:
            raise self._error("a string has a malformed escape") from None
        return raw.decode(errors="surrogateescape")

    def _take(self) -> str:
        token = self._next
        self._last_place = self._place
        if found := next(self._tokens, None):
            self._next = found[1]
            self._place = found.start(1)
        else:
            self._next = ""
            self._place = len(self._text)
        return token

    def _line(self) -> int:
        place, line = self._counted
        self._counted = self._last_place, line + self._text.count("\n", place, self._last_place)
        return self._counted[1]

    def _error(self, problem: str) -> ModelError:
        return ModelError(f"line {self._line()}: {problem}")


def _is_string(token: str) -> bool:
    return len(token) > 1 and token[0] in "\"'"


def _shown(token: str) -> str:
    return quoted(token[:_LONGEST_QUOTE])


def _expected(kind: str) -> str:
    if kind in MESSAGES:
        return "a block in braces"
    return _EXPECTED.get(kind) or kind.replace("|", " or ")


def _scalar(token: str, kind: str) -> Any:
    """Raises a `ValueError` or a `LookupError` if the token is not of this kind."""
    if not token.isascii():
        raise ValueError
    if kind in ("u", "i"):
        is_octal = re.fullmatch(r"-?0\d+", token)
        number = int(token, 8 if is_octal else 0)
        lowest = 0 if kind == "u" else -(2**63)
        if not lowest <= number < 2**63:
            raise ValueError
        return number
    if kind == "f":
        return float(re.sub(r"(?<=[\d.])[fF]$", "", token))
    if kind == "b":
        return _BOOLEANS[token]
    if kind == V1_TYPES and token.isidentifier():
        return token
    names = kind.split("|") if "|" in kind else []
    index = int(token) if token.isdigit() else names.index(token)
    return names[index]


@functools.lru_cache
def _misspelt(name: str, kind: str) -> str | None:
    near = min(MESSAGES[kind], key=lambda known: _edits(name, known))
    is_short_block = name.endswith("_param") and len(name) < len("relu_param")  # as near to many as to any
    return near if _edits(name, near) <= _MOST_EDITS_IN_A_MISSPELLING and not is_short_block else None


def _edits(a: str, b: str) -> int:
    """Levenshtein's distance. Names of very unequal length only get a distance that is too large for a misspelling."""
    if abs(len(a) - len(b)) > _MOST_EDITS_IN_A_MISSPELLING:
        return _MOST_EDITS_IN_A_MISSPELLING + 1
    row = list(range(len(b) + 1))
    for i, x in enumerate(a, 1):
        above = row
        row = [i]
        for j, y in enumerate(b):
            replaced = above[j] + (x != y)
            row.append(min(replaced, above[j + 1] + 1, row[j] + 1))
    return row[-1]
