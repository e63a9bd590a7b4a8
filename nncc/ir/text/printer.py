"""Graphs to text."""

import dataclasses
import enum
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from nncc.ir.graph import Graph, Node, Value
from nncc.ir.padding import Window
from nncc.ir.spelling import spelt_name, spelt_string
from nncc.ir.types import DTYPE_NAMES, Array, kind_of

MOST_PRINTED_ELEMENTS = 8

Store = Callable[[Array], int]
"""Keeps a constant's array outside the text, and gives the number by which the text refers to it."""


def format_graph(graph: Graph, store: Store | None = None) -> str:
    """Without a `store`, large constants are printed by name and type alone."""
    return "\n".join(_lines(graph, store))


def attributes(holder: Any) -> Iterator[tuple[str, Any]]:
    """The attributes of an op that say something: a window's are listed in its place, and defaults are left out."""
    for field in dataclasses.fields(holder) if dataclasses.is_dataclass(holder) else ():
        value = getattr(holder, field.name)
        if isinstance(value, Window):
            yield from attributes(value)
        elif isinstance(holder, Window) and field.name in ("strides", "dilations"):
            yield from [(field.name, value)] if set(value) != {1} else []
        elif field.name == "padding" or field.default is dataclasses.MISSING or value != field.default:
            yield field.name, value


def format_attribute(value: Any, store: Store | None = None) -> str:
    match value:
        case bool():
            return str(value).lower()
        case enum.Enum():
            return str(value.value)
        case np.dtype():
            return DTYPE_NAMES[value]
        case str():
            return spelt_string(value)
        case Graph():
            return "\n  ".join(["{", *format_graph(value, store).split("\n")]) + "\n}"
        case tuple():
            items = (f"({item[0]},{item[1]})" if isinstance(item, tuple) else format_attribute(item) for item in value)
            return f"[{','.join(items)}]"
    return str(value)


def _lines(graph: Graph, store: Store | None) -> Iterator[str]:
    if graph.pinned:
        yield "pinned"
    for value in graph.inputs:
        yield f"{_references([value])} = input : {value.type}"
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
    if listed := " ".join(f"{name}={format_attribute(value, store)}" for name, value in attributes(node.op)):
        text += f"  {listed}"
    text += f" : {', '.join(str(value.type) for value in node.outputs)}"
    return f"{text}  @{spelt_name(node.origin.kind)}({spelt_string(node.origin.name)})" if node.origin else text


def _elements(constant: Value, store: Store | None) -> str:
    array = constant.data
    assert array is not None
    if array.size > MOST_PRINTED_ELEMENTS:
        return f" stored={store(array)}" if store else ""
    if kind_of(array.dtype) == "f":
        elements = [str(element) for element in array.astype(np.promote_types(array.dtype, np.float32)).flat]
    else:
        elements = list(map(format_attribute, array.ravel().tolist()))
    return f" [{','.join(elements)}]"


def _references(values: Any) -> str:
    return ", ".join(f"%{spelt_name(value.name)}" for value in values)
