"""Reads the small pieces of IR text: names, types, and attribute values of a given Python type."""

import enum
import json
import re
import types
import typing
from typing import Any

import numpy as np

from nncc.errors import ModelError, quoted
from nncc.ir.dims import UNKNOWN, Dim, least, most, named
from nncc.ir.dims.formulas import HEAVIEST
from nncc.ir.spelling import BARE_NAME, WORD
from nncc.ir.types import DTYPES, DType, OptionalType, SequenceType, TensorType, Type

_BLANK = re.compile(r"(?:\s+|#[^\n]*)*+")
_STRING = r'"(?:[^"\\\n]|\\.)*+"'
_DIGITS = r"\d{1,2400}"  # a long chain of strides makes a long divisor
_INTEGER = r"[-+]?\d{1,20}"
_LARGEST_SIZE = 10**20  # as for other whole numbers
_LONGEST_QUOTED = 20  # enough to find the place in its line


class Scanner:
    def __init__(self, text: str) -> None:
        self._text = text
        self._position = self._last_end = 0

    def peek(self, pattern: str) -> re.Match[str] | None:
        blank = _BLANK.match(self._text, self._position)
        self._position = blank.end() if blank else self._position
        return re.compile(pattern).match(self._text, self._position)

    def accept(self, pattern: str) -> str | None:
        found = self.peek(pattern)
        if found:
            self._position = self._last_end = found.end()
        return found.group() if found else None

    def expect(self, pattern: str, what: str = "") -> str:
        found = self.accept(pattern)
        if found is None:
            self._last_end = self._position
            upcoming = self._text[self._position : self._position + _LONGEST_QUOTED]
            in_line, _, _ = upcoming.partition("\n")
            wanted = what or quoted(pattern.replace("\\", ""))
            raise self.error(f"expected {wanted}, but found {quoted(in_line)}")
        return found

    def line_has(self, pattern: str) -> bool:
        """Whether `pattern` comes next, on the same line."""
        return re.compile(r"[ \t]*" + pattern).match(self._text, self._position) is not None

    def error(self, problem: str) -> ModelError:
        line = self._text.count("\n", 0, self._last_end) + 1
        return ModelError(f"line {line}: {problem}")

    def choice(self, options: dict[str, Any], what: str) -> Any:
        word = self.expect(WORD, what)
        if word not in options:
            raise self.error(f"{quoted(word)} is not {what}")
        return options[word]

    def string(self) -> str:
        try:
            return str(json.loads(self.expect(_STRING, "a quoted string")))
        except ValueError:
            raise self.error("a string has a malformed escape") from None

    def name(self) -> str:
        return self.string() if self.peek('"') else self.expect(BARE_NAME, "a name")

    def integer(self) -> int:
        return int(self.expect(_INTEGER, "a whole number"))

    def element(self) -> str:
        """One element of a constant, as it is written."""
        return self.expect(r"[-+.\w]+", "a number")

    def dtype(self) -> DType:
        dtype: DType = self.choice(DTYPES, "an element type")
        return dtype

    def type(self) -> Type:
        if not self.accept("optional<"):
            return self._plain_type()
        element = self._plain_type()
        self.expect(">")
        return OptionalType(element)

    def _plain_type(self) -> TensorType | SequenceType:
        if not self.accept("sequence<"):
            return self._tensor_type()
        element = self._tensor_type()
        self.expect(">")
        return SequenceType(element)

    def _tensor_type(self) -> TensorType:
        dtype = self.dtype()
        shape = None if self.accept(r"\[\*\]") else self.items(self._axis)
        return TensorType(dtype, shape)

    def _axis(self) -> Dim:
        """A negative size says nothing, as in `--input-shape`."""
        size = self.size()
        return UNKNOWN if isinstance(size, int) and size < 0 else size

    def size(self) -> Dim:
        return UNKNOWN if self.accept(r"\?") else self._bounded(self._sum(0))

    def _bounded(self, size: Dim) -> Dim:
        """Python refuses to print a number of thousands of digits, even in a message."""
        if isinstance(size, int) and abs(size) >= _LARGEST_SIZE:
            raise self.error("a size is too large")
        return size

    def _sum(self, depth: int) -> Dim:
        """A formula, with Python's precedence."""
        if depth > HEAVIEST // 2:
            raise self.error("a size has too many brackets")
        total = self._product(depth)
        while sign := self.accept("[-+]"):
            term = self._product(depth)
            total = total + term if sign == "+" else total - term
        return total

    def _product(self, depth: int) -> Dim:
        result = self._factor(depth)
        while operation := self.accept(r"\*|//"):
            factor = self._factor(depth)
            if operation == "//" and isinstance(factor, int) and factor < 1:
                raise self.error(f"a size cannot be divided by {factor}")
            result = self._bounded(result * factor if operation == "*" else result // factor)
        return result

    def _factor(self, depth: int) -> Dim:
        sign = -1 if self.accept("-") else 1
        if number := self.accept(_DIGITS):
            return sign * int(number)
        opening = self.accept(r"(?:min|max)?\(")
        if opening is None:
            name = self.string() if self.peek('"') else self.expect(WORD, "a size")
            return sign * named(name)
        inner = self._sum(depth + 1)
        while opening != "(" and self.accept(","):
            pick = least if opening == "min(" else most
            inner = pick(inner, self._sum(depth + 1))
        self.expect(r"\)")
        return sign * inner

    def items(self, read: typing.Callable[[], Any]) -> tuple[Any, ...]:
        closing = r"\]" if self.expect(r"[\[(]", "a list") == "[" else r"\)"
        items: list[Any] = []
        while not self.accept(closing):
            if items:
                self.expect(",")
            items.append(read())
        return tuple(items)

    def value(self, annotation: Any) -> Any:
        origin = typing.get_origin(annotation)
        arguments = typing.get_args(annotation)
        if annotation in (Type, TensorType):
            return self.type() if annotation == Type else self._plain_type()
        if annotation == Dim:
            return self.size()
        if origin in (types.UnionType, typing.Union):
            return self.value(arguments[0])
        if origin is tuple:
            items = self.items(lambda: self.value(arguments[0]))
            if arguments[-1] is not Ellipsis and len(items) != len(arguments):
                raise self.error(f"expected {len(arguments)} numbers, but found {len(items)}")
            return items
        if origin is np.dtype:
            return self.dtype()
        if issubclass(annotation, enum.Enum):
            members = {member.value: member for member in annotation}
            return self.choice(members, f"a known {annotation.__name__.lower()}")
        if annotation is bool:
            return self.expect("true|false", "true or false") == "true"
        if annotation is float:
            return float(self.expect(r"[-+]?(?:inf|nan|\d+\.?\d*(?:e[-+]?\d+)?)", "a number"))
        return self.string() if annotation is str else self.integer()
