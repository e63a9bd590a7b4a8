"""Text to graphs. Types are inferred anew; those that the text states must not contradict them."""

import dataclasses
import enum
import functools
import math
import typing
from collections.abc import Callable
from typing import Any

import numpy as np

from nncc import limits
from nncc.errors import quoted
from nncc.ir.builder import Builder, Fold
from nncc.ir.dims import is_static
from nncc.ir.graph import Graph, Origin, Value
from nncc.ir.input_shapes import FreeSizes
from nncc.ir.op import OP_CLASSES, Op, mnemonic_of
from nncc.ir.ops import Placeholder
from nncc.ir.padding import Window
from nncc.ir.rebuild import typed_for
from nncc.ir.spelling import WORD
from nncc.ir.text.scanner import Scanner
from nncc.ir.types import Array, TensorType, Type, contradicts, kind_of, with_usual_sizes

_ELEMENT_READERS: dict[str, Callable[[str], float]] = {"f": float, "i": int, "b": ["false", "true"].index}


def parse(text: str, fetch: Callable[[int], Array] | None = None, fold: Fold | None = None) -> Graph:
    """`fetch` gives the stored constants. One whose elements are neither printed nor stored becomes a placeholder."""
    scanner = Scanner(text)
    graph = _GraphParser(scanner, fetch, fold, 0).graph()
    scanner.expect(r"\Z", "the end of the text")
    return graph


@functools.cache
def mnemonics() -> dict[str, Any]:
    """What each mnemonic stands for: an op's class, or the op itself if it is the member of an enum."""
    known: dict[str, Any] = {}
    for cls in OP_CLASSES:
        if issubclass(cls, enum.Enum):
            known.update((member.value, member) for member in cls)
        else:
            known[mnemonic_of(cls)] = cls
    return known


@functools.cache
def _annotations(cls: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(cls)
    own = {field.name: hints[field.name] for field in dataclasses.fields(cls)}
    # A window's attributes are written in its place.
    if own.pop("window", None):
        own |= _annotations(Window)
    return own


class _GraphParser:
    def __init__(self, scanner: Scanner, fetch: Callable[[int], Array] | None, fold: Fold | None, depth: int) -> None:
        limits.NESTING.check(depth, "the text")
        self._scanner = scanner
        self._fetch = fetch
        self._depth = depth
        self._builder = Builder(fold)
        self._free_sizes = FreeSizes()
        self._values: dict[str, Value] = {}

    def graph(self) -> Graph:
        self._builder.pinned = bool(self._scanner.accept(r"pinned\b"))
        while not self._scanner.accept(r"return\b"):
            names = self._names()
            self._scanner.expect("=")
            values = self._definition(names[0])
            if len(names) != len(values):
                raise self._scanner.error(f"{len(names)} names stand for {len(values)} results")
            for name, value in zip(names, values, strict=True):
                if not name or name in self._values:
                    raise self._scanner.error(f"the name {quoted(name)} is empty or defined twice")
                value.name = name
                self._values[name] = value
        return self._builder.finish(self._operands())

    def _definition(self, name: str) -> tuple[Value, ...]:
        if self._scanner.accept(r"input\s*:"):
            return (self._input(name, self._scanner.type()),)
        if self._scanner.accept(r"constant\b"):
            return (self._constant(name),)
        return self._node()

    def _input(self, name: str, stated: Type) -> Value:
        # A subgraph is typed again from its operands, so its free sizes must prove nothing until then.
        type = with_usual_sizes(stated) if self._depth else self._free_sizes.declare(name, stated)
        return self._builder.input(name, type)

    def _constant(self, name: str) -> Value:
        scanner = self._scanner
        stored = scanner.integer() if scanner.accept("stored=") else None
        words = scanner.items(scanner.element) if scanner.peek(r"\[") else None
        scanner.expect(":")
        type = scanner.type()
        if not isinstance(type, TensorType) or not is_static(type.shape):
            raise scanner.error(f"constant {quoted(name)} must be a tensor of fixed sizes")
        type.check_limits(f"constant {quoted(name)}")
        if stored is not None and self._fetch:
            array = self._fetch(stored)
        elif words is not None:
            array = self._elements(words, type)
        else:
            return self._builder.apply(Placeholder(type))
        if TensorType.of(array) != type:
            raise scanner.error(f"the elements of constant {quoted(name)} are not {type}")
        return self._builder.constant(array, name=name)

    def _elements(self, words: tuple[str, ...], type: TensorType) -> Array:
        read = _ELEMENT_READERS[kind_of(type.dtype)]
        try:
            with np.errstate(over="ignore"):
                elements = list(map(read, words))
                return np.array(elements, type.dtype).reshape(type.sizes)
        except (ValueError, OverflowError):
            raise self._scanner.error(f"expected {math.prod(type.sizes)} elements of type {type.dtype}") from None

    def _node(self) -> tuple[Value, ...]:
        scanner = self._scanner
        known = scanner.choice(mnemonics(), "an op")
        operands = self._operands() if scanner.line_has("%") else []
        op = self._op(known)
        stated = self._separated(scanner.type) if scanner.accept(":") else []
        with self._builder.layer(self._origin()):
            op = typed_for(op, [value.type for value in operands], self._builder.fold)
            results = self._builder.apply_many(op, *operands)
        for type, value in zip(stated, results, strict=False):
            # In a file that an earlier version saved, a formula takes all axes of one name to be equal.
            claimed = with_usual_sizes(type) if self._fetch else type
            if contradicts(claimed, value.type):
                raise scanner.error(f"the result is {value.type}, not {type}")
        return results

    def _op(self, cls: Any) -> Op:
        if isinstance(cls, Op):  # the member of an enum
            return cls
        annotations = _annotations(cls)
        given = {}
        while self._scanner.peek(WORD + "="):
            name = self._scanner.choice({name: name for name in annotations}, f"an attribute of {mnemonic_of(cls)}")
            self._scanner.expect("=")
            given[name] = self._attribute(annotations[name])
        if "kernel" in annotations:
            window = {name: given.pop(name) for name in _annotations(Window) if name in given}
            given["window"] = self._construct(Window, window)
        op: Op = self._construct(cls, given)
        return op

    def _attribute(self, annotation: Any) -> Any:
        if annotation is Op:
            return self._inner_op()
        return self._subgraph() if annotation is Graph else self._scanner.value(annotation)

    def _inner_op(self) -> Op:
        """It holds no op itself, so a text cannot nest them without end."""
        self._scanner.expect(r"\(")
        known = self._scanner.choice(mnemonics(), "an op")
        if not isinstance(known, Op) and Op in _annotations(known).values():
            raise self._scanner.error(f"{mnemonic_of(known)} cannot be part of another op")
        op = self._op(known)
        self._scanner.expect(r"\)")
        return op

    def _construct(self, cls: Any, given: dict[str, Any]) -> Any:
        for field in dataclasses.fields(cls):
            if field.default is dataclasses.MISSING and field.name not in given:
                raise self._scanner.error(f"the attribute {field.name} is missing")
        return cls(**given)

    def _subgraph(self) -> Graph:
        self._scanner.expect(r"\{")
        inner = _GraphParser(self._scanner, self._fetch, self._builder.fold, self._depth + 1)
        graph = inner.graph()
        self._scanner.expect(r"\}")
        return graph

    def _origin(self) -> Origin | None:
        if not self._scanner.accept("@"):
            return None
        kind = self._scanner.name()
        self._scanner.expect(r"\(")
        origin = Origin(self._scanner.string(), kind)
        self._scanner.expect(r"\)")
        return origin

    def _operands(self) -> list[Value]:
        names = self._names()
        for name in names:
            if name not in self._values:
                raise self._scanner.error(f"{quoted(name)} is read before it is defined")
        return [self._values[name] for name in names]

    def _names(self) -> list[str]:
        return self._separated(self._name)

    def _name(self) -> str:
        self._scanner.expect("%", 'a value or "return"')
        return self._scanner.name()

    def _separated(self, read: Callable[[], Any]) -> list[Any]:
        items = [read()]
        while self._scanner.accept(","):
            items.append(read())
        return items
