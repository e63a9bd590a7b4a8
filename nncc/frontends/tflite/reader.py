"""Copies what nncc needs out of the flatbuffer. Its accessors verify nothing, so they are called only from `File`."""

import functools
import inspect
import re
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import tflite

from nncc.errors import ModelError
from nncc.frontends.tflite.accessors import has_newer_fields, listed, names_in, number_in, text, vector
from nncc.frontends.tflite.tensors import Tensor, read_tensors
from nncc.frontends.wire import damaged

_BUILTIN_CODE_FIELD = 3
_OFFSET_BYTES = 4
_ABSENT_INPUT = -1


@dataclass(frozen=True, eq=False)
class Operator:
    kind: str
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    intermediates: list[Tensor]
    """They only state scales."""
    options: dict[str, Any]
    has_newer_options: bool
    custom_options: bytes
    version: int

    @property
    def states(self) -> list[Tensor]:
        return [tensor for tensor in self.inputs if tensor and tensor.is_variable]


@dataclass(frozen=True, eq=False)
class Subgraph:
    inputs: list[Tensor]
    operators: list[Operator]
    outputs: list[Tensor]


class File:
    """A subgraph is read when it is first asked for."""

    def __init__(self, data: memoryview) -> None:
        if bytes(data[4:8]) != b"TFL3":
            raise ModelError("this is not a TFLite file: it lacks the mark TFL3")
        self._data = data
        self._subgraphs: dict[int, Subgraph] = {}
        with _unverified():
            self._model = model = tflite.Model.GetRootAs(data, 0)
            codes = _items(data, model.OperatorCodes, model.OperatorCodesLength())
            self._kinds = [(_kind(code), code.Version()) for code in codes]
            entries = _items(data, model.SignatureDefs, model.SignatureDefsLength())
            self.signatures: dict[str, int] = {text(entry.SignatureKey()): entry.SubgraphIndex() for entry in entries}

    def metadata(self) -> bytes | None:
        with _unverified():
            for entry in _items(self._data, self._model.Metadata, self._model.MetadataLength()):
                if entry.Name() == b"TFLITE_METADATA" and entry.Buffer() < self._model.BuffersLength():
                    return vector(self._model.Buffers(entry.Buffer()).DataAsNumpy()).tobytes()
        return None

    def subgraph(self, index: int) -> Subgraph:
        if index not in self._subgraphs:
            with _unverified():
                if not 0 <= index < self._model.SubgraphsLength():
                    raise damaged()
                self._subgraphs[index] = self._read(self._model.Subgraphs(index))
        return self._subgraphs[index]

    def _read(self, graph: Any) -> Subgraph:
        tensors = read_tensors(_items(self._data, graph.Tensors, graph.TensorsLength()), self._model, self._data)
        tables = _items(self._data, graph.Operators, graph.OperatorsLength())
        inputs = [tensors[index] for index in listed(graph.InputsAsNumpy())]
        outputs = [tensors[index] for index in listed(graph.OutputsAsNumpy())]
        return Subgraph(inputs, [self._operator(table, tensors) for table in tables], outputs)

    def _operator(self, operator: Any, tensors: dict[int, Tensor]) -> Operator:
        kind, version = self._kinds[operator.OpcodeIndex()]
        inputs = listed(operator.InputsAsNumpy())
        options = _options_table(operator)
        outside = self._data[operator.LargeCustomOptionsOffset() :][: operator.LargeCustomOptionsSize()]
        return Operator(
            kind=kind,
            inputs=[None if index == _ABSENT_INPUT else tensors[index] for index in inputs],
            outputs=[tensors[index] for index in listed(operator.OutputsAsNumpy())],
            intermediates=[tensors[index] for index in listed(operator.IntermediatesAsNumpy())],
            options={} if options is None else _fields(options),
            has_newer_options=options is not None and has_newer_fields(options),
            custom_options=vector(operator.CustomOptionsAsNumpy()).tobytes() or bytes(outside),
            version=version,
        )


@contextmanager
def _unverified() -> Iterator[None]:
    try:
        yield
    except (struct.error, LookupError, TypeError, ValueError, OverflowError, AttributeError):
        raise damaged() from None


def _items(data: memoryview, item: Callable[[int], Any], count: int) -> list[Any]:
    if count * _OFFSET_BYTES > len(data):
        raise damaged()
    return list(map(item, range(count)))


def _kind(code: Any) -> str:
    # Writers fill the old field, the new one or both, and the package's accessor misreads the second kind.
    number = max(code.DeprecatedBuiltinCode(), number_in(code._tab, _BUILTIN_CODE_FIELD))
    name = names_in(tflite.BuiltinOperator).get(number, f"builtin {number}")
    return f"CUSTOM {text(code.CustomCode())}" if name == "CUSTOM" else name


def _options_table(operator: Any) -> Any:
    """The schema's first union of options is full, and so there is a second."""
    for union in ("BuiltinOptions", "BuiltinOptions2"):
        table = getattr(operator, union)()
        name = names_in(getattr(tflite, union)).get(getattr(operator, f"{union}Type")(), "NONE")
        if table is not None and name != "NONE":
            options = getattr(tflite, name)()
            options.Init(table.Bytes, table.Pos)
            return options
    return None


def _fields(options: Any) -> dict[str, Any]:
    """By their names in the schema."""
    kind: Any = type(options)
    return {field: _plain(getattr(options, accessor)()) for field, accessor in _accessors(kind).items()}


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return text(value)
    return value.tolist() if isinstance(value, np.ndarray) else value


@functools.cache
def _accessors(options: Any) -> dict[str, str]:
    """For each field of an options class, the method that reads all of it."""
    accessors = {}
    for name, member in vars(options).items():
        if inspect.isfunction(member) and member.__code__.co_argcount == 1:
            camel_case = name.removesuffix("AsNumpy")
            field = re.sub(r"(?<!^)(?=[A-Z])", "_", camel_case).lower()
            accessors[field] = name
    return accessors
