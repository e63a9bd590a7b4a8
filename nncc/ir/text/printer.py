"""Graphs to text."""

import dataclasses
import enum
import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from nncc.ir.dims import UNKNOWN, Dim, Symbol, spelt
from nncc.ir.graph import Graph, Node, Value
from nncc.ir.op import Op
from nncc.ir.ops import Windowed
from nncc.ir.padding import Window
from nncc.ir.spelling import spelt_name, spelt_string
from nncc.ir.types import DTYPE_NAMES, Array, OptionalType, SequenceType, TensorType, Type, kind_of, with_sizes

MOST_PRINTED_ELEMENTS = 8

Store = Callable[[Array], int]
"""Keeps a constant's array outside the text, and gives the number by which the text refers to it."""


def format_graph(graph: Graph, store: Store | None = None) -> str:
    """Without a `store`, large constants are printed by name and type alone.

    With one, the text is for a file. Formulas are then left out: they are inferred anew, and format 1 has few of them.
    """
    return "\n".join(_lines(graph, [value.type for value in graph.inputs], store))


def attributes(holder: Any) -> Iterator[tuple[str, Any]]:
    """The attributes of an op that say something: a window's are listed in its place, and defaults are left out."""
    for field in dataclasses.fields(holder) if dataclasses.is_dataclass(holder) else ():
        value = getattr(holder, field.name)
        if isinstance(value, Window):
            yield from attributes(value)
        elif isinstance(holder, Window) and field.name in ("strides", "dilations"):
            if set(value) != {1}:
                yield field.name, value
        elif field.name == "padding" or field.default is dataclasses.MISSING or value != field.default:
            yield field.name, value


def format_attribute(value: Any, store: Store | None = None) -> str:
    match value:
        case bool():
            return str(value).lower()
        case Op():
            return "(" + " ".join([value.mnemonic, *_settings(value, store)]) + ")"
        case enum.Enum():
            return str(value.value)
        case np.dtype():
            return DTYPE_NAMES[value]
        case str():
            return spelt_string(value)
        case TensorType() | SequenceType() | OptionalType():
            return str(_written(value, store))
        case Graph():
            input_types = [_written(_declared(input.type), store) for input in value.inputs]
            lines = _lines(value, input_types, store)
            return "{\n" + textwrap.indent("\n".join(lines), "  ") + "\n}"
        case tuple():
            return f"[{','.join(_item(item, store) for item in value)}]"
    return str(value)


def _item(item: Any, store: Store | None) -> str:
    return f"({','.join(map(spelt, item))})" if isinstance(item, tuple) else format_attribute(item, store)


def _declared(type: Type) -> Type:
    """A size that is only usually a number would be read back as fixed, and the subgraph may not fit that number."""

    def sure(size: Dim) -> Dim:
        return UNKNOWN if isinstance(size, Symbol) and not size.names else size

    return with_sizes(type, sure)


def _written(type: Type, store: Store | None) -> Type:
    def plain(size: Dim) -> Dim:
        return UNKNOWN if isinstance(size, Symbol) and size.name is None else size

    return with_sizes(type, plain) if store else type


def _lines(graph: Graph, input_types: Sequence[Type], store: Store | None) -> Iterator[str]:
    if graph.pinned:
        yield "pinned"
    for value, type in zip(graph.inputs, input_types, strict=True):
        yield f"{_references([value])} = input : {type}"
    printed: set[Value] = set()

    def new_constants(values: tuple[Value, ...]) -> Iterator[str]:
        for value in values:
            if value.is_constant and value not in printed:
                printed.add(value)
                yield f"{_references([value])} = constant{_elements(value, store)} : {value.type}"

    for node in graph.nodes:
        yield from new_constants(node.inputs)
        yield _node(node, store)
    yield from new_constants(graph.outputs)
    yield f"return {_references(graph.outputs)}"


def _node(node: Node, store: Store | None) -> str:
    text = f"{_references(node.outputs)} = {node.op.mnemonic} {_references(node.inputs)}".rstrip()
    if settings := _settings(node.op, store):
        text += "  " + " ".join(settings)
    text += " : " + ", ".join(format_attribute(value.type, store) for value in node.outputs)
    if node.origin:
        text += f"  @{spelt_name(node.origin.kind)}({spelt_string(node.origin.name)})"
    return text


def _settings(op: Op, store: Store | None) -> list[str]:
    listed = dict(attributes(op))
    if store and isinstance(op, Windowed) and op.window.fixed_pads is None:
        listed.pop("pads", None)
    return [f"{name}={format_attribute(value, store)}" for name, value in listed.items()]


def _elements(constant: Value, store: Store | None) -> str:
    array = constant.data
    assert array is not None
    if array.size > MOST_PRINTED_ELEMENTS:
        return f" stored={store(array)}" if store else ""
    if kind_of(array.dtype) == "f":
        widened = array.astype(np.promote_types(array.dtype, np.float32))
        elements = list(map(str, widened.flat))
    else:
        elements = list(map(format_attribute, array.ravel().tolist()))
    return f" [{','.join(elements)}]"


def _references(values: Sequence[Value]) -> str:
    return ", ".join(f"%{spelt_name(value.name)}" for value in values)
