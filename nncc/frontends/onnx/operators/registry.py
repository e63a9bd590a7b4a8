"""The table of importers. One takes the builder, the node's inputs, and its attributes as keywords with defaults.

The keyword `outputs` receives the number of outputs that the node names. A keyword whose type is a subclass of
`Attributes` stands for all the fields of that class.
"""

import enum
import functools
import inspect
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from inspect import Parameter
from typing import Any, TypeAlias, TypeVar

import numpy as np

from nncc.errors import ModelError, UnsupportedError, quoted
from nncc.ir.builder import Builder
from nncc.ir.graph import Value
from nncc.ir.ops import Declare
from nncc.ir.types import FLOAT32, DType, is_half, kind_of

Ints: TypeAlias = tuple[int, ...]
Floats: TypeAlias = tuple[float, ...]
Choice = TypeVar("Choice")
Function = TypeVar("Function", bound=Callable[..., Value | Sequence[Value]])


class Attributes:
    """The base of a frozen dataclass whose fields are attributes that several operators have in common."""


@dataclass(frozen=True)
class Subgraph:
    """A graph attribute."""

    build: Callable[[Builder, Sequence[Value]], list[Value]]
    """Adds its nodes to a builder, for the given inputs."""
    names: Sequence[str]
    output_count: int
    input_ranks: Sequence[int]
    """As declared, or else 0."""


@dataclass(frozen=True)
class Importer:
    function: Callable[..., Value | Sequence[Value]]
    since: int
    in_float32: bool
    most_outputs: int | None

    @functools.cached_property
    def attributes(self) -> list[str]:
        """The names of the attributes that it honours."""
        names: list[str] = []
        for keyword in self._keywords:
            if fields := _fields_of(keyword.annotation):
                names += [field.name for field in fields]
            elif keyword.name != "outputs":
                names.append(keyword.name)
        return names

    def run(self, b: Builder, inputs: list[Any], attributes: Mapping[str, Any], outputs: int) -> Sequence[Value]:
        self._check_inputs(inputs)
        keywords = _filled(self._keywords, {**attributes, "outputs": outputs})
        if not self.in_float32 or not is_half(inputs[0].dtype):
            return self._call(b, inputs, keywords)
        narrow = inputs[0].dtype
        wide = [b.cast(value, FLOAT32) if value and value.dtype == narrow else value for value in inputs]
        results = self._call(b, wide, keywords)
        return [declared(b, result, narrow) for result in results]

    def _call(self, b: Builder, inputs: list[Any], keywords: dict[str, Any]) -> list[Value]:
        returned = self.function(b, *inputs, **keywords)
        return [returned] if isinstance(returned, Value) else list(returned)

    def _check_inputs(self, inputs: list[Any]) -> None:
        named = self._named_inputs
        while len(inputs) > len(named) and inputs[-1] is None:
            inputs.pop()
        surplus = inputs[len(named) :]
        rest = next((each for each in self._parameters if each.kind is Parameter.VAR_POSITIONAL), None)
        if surplus and (rest is None or (None in surplus and rest.annotation != Value | None)):
            raise ModelError(f"it cannot take these {len(inputs)} inputs")
        for index, parameter in enumerate(named):
            absent = index >= len(inputs) or (inputs[index] is None and parameter.annotation is Value)
            if absent and parameter.default is Parameter.empty:
                raise ModelError(f"its input {index} ({parameter.name}) is missing")

    @functools.cached_property
    def _parameters(self) -> list[Parameter]:
        """All but the builder."""
        return list(inspect.signature(self.function).parameters.values())[1:]

    @functools.cached_property
    def _named_inputs(self) -> list[Parameter]:
        return [parameter for parameter in self._parameters if parameter.kind is Parameter.POSITIONAL_OR_KEYWORD]

    @functools.cached_property
    def _keywords(self) -> list[Parameter]:
        return [parameter for parameter in self._parameters if parameter.kind is Parameter.KEYWORD_ONLY]


MICROSOFT = "com.microsoft"
OPERATORS: dict[str, list[Importer]] = {}
DOMAINS: dict[str, dict[str, list[Importer]]] = {"": OPERATORS, MICROSOFT: {}}


def imports(
    name: str, since: int = 1, *, domain: str = "", in_float32: bool = False, most_outputs: int | None = None
) -> Callable[[Function], Function]:
    """With `in_float32`, 16-bit floats are widened first, so that a composition's own numbers are not rounded.

    A node that names more than `most_outputs` is left to ONNX's definition.
    """

    def register(function: Function) -> Function:
        importers = DOMAINS[domain].setdefault(name, [])
        importers.append(Importer(function, since, in_float32, most_outputs))
        importers.sort(key=lambda importer: -importer.since)
        return function

    return register


def importer_for(domain: str, name: str, opset: int) -> Importer | None:
    """The newest importer that is not above the domain's opset."""
    for importer in DOMAINS.get(domain, {}).get(name, ()):
        if importer.since <= opset:
            return importer
    return None


def choose(name: str, given: Any, options: Mapping[Any, Choice]) -> Choice:
    if given not in options:
        raise UnsupportedError(f"{name} is {quoted(str(given))}, but must be one of {', '.join(map(str, options))}")
    return options[given]


def refuse_inputs(**inputs: Value | None) -> None:
    for name, value in inputs.items():
        if value:
            raise UnsupportedError(f"its input {name} is not supported; export the model without it")


def require_defaults(**attributes: tuple[object, object]) -> None:
    """Each has its given value, and the only one that is honoured."""
    for name, (given, default) in attributes.items():
        if given != default:
            raise UnsupportedError(f"the attribute {name} is {quoted(str(given))}, but only {default} is supported")


def unless_empty(optional: Value | None) -> Value | None:
    """Exporters write an empty list for an input that they do not mean to give."""
    return None if optional is None or optional.shape == (0,) else optional


def declared(b: Builder, x: Value, dtype: DType) -> Value:
    """Floats in the type that the model states for them. Other values stay as they are."""
    if x.dtype == FLOAT32 and is_half(dtype):
        return b.apply(Declare(dtype), x)
    return b.cast(x, dtype) if kind_of(x.dtype) == "f" else x


@functools.cache
def _fields_of(annotation: Any) -> list[Parameter]:
    """The attributes in a subclass of `Attributes`; none for any other type."""
    if isinstance(annotation, type) and issubclass(annotation, Attributes):
        return list(inspect.signature(annotation).parameters.values())
    return []


def _filled(keywords: Sequence[Parameter], attributes: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments that a node's attributes give for these keywords."""
    arguments = {}
    for keyword in keywords:
        name = keyword.name
        if fields := _fields_of(keyword.annotation):
            arguments[name] = keyword.annotation(**_filled(fields, attributes))
        elif name in attributes:
            arguments[name] = _conform(name, attributes[name], keyword.annotation)
        elif keyword.default is Parameter.empty:
            raise ModelError(f"the attribute {name} is missing")
    return arguments


def _conform(name: str, value: Any, annotation: Any) -> Any:
    """An attribute's value as the type that its keyword declares."""
    if annotation is Any or type(value) is annotation:
        return value
    origin = typing.get_origin(annotation)
    arguments = typing.get_args(annotation)
    if origin in (types.UnionType, typing.Union):
        return _conform(name, value, arguments[0])
    if origin is tuple and isinstance(value, tuple):
        return tuple(_conform(name, item, arguments[0]) for item in value)
    if annotation in (bool, float) and isinstance(value, int):
        return annotation(value)
    if isinstance(annotation, enum.EnumType) and isinstance(value, str):
        members: Any = annotation
        return choose(name, value, {member.value: member for member in members})
    if not isinstance(value, _class_of(annotation)):
        raise ModelError(f"the attribute {name} has a value of the wrong type")
    return value


def _class_of(annotation: Any) -> type:
    if isinstance(annotation, type):
        return annotation
    # `Array` is the only other generic type that an attribute has.
    return tuple if typing.get_origin(annotation) is tuple else np.ndarray
