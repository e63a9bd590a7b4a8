"""The one way to make a graph. Each node is type-checked as it is added."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np

from nncc import limits
from nncc.description import Description, no_description
from nncc.errors import ModelError, ShapeError, located, quoted
from nncc.ir.dims import describe, is_static
from nncc.ir.graph import Graph, Node, Origin, Value, subgraphs
from nncc.ir.inference import Fold, Inference
from nncc.ir.names import Names
from nncc.ir.op import Op
from nncc.ir.ops import Binary, Cast, Compare, Identity, Quantizing, Select
from nncc.ir.scale_checks import check_scales
from nncc.ir.types import INT64, Array, DType, TensorType, Type, exact_array

__all__ = ["Builder", "Fold", "Operand", "UnknownRankError"]

Operand: TypeAlias = Value | Array | float | Sequence[int]
"""A number takes the element type of the values beside it in an elementwise op. Lists of ints are int64."""


class UnknownRankError(ShapeError):
    """A layer cannot be put together without the rank of a value."""


class Builder:
    def __init__(self, fold: Fold | None = None, reserved: Iterable[str] = ()) -> None:
        """No generated name will be one of `reserved`."""
        self.fold = fold
        self.inputs: list[Value] = []
        self.nodes: list[Node] = []
        self.origin: Origin | None = None
        self.pinned = False
        self._names = Names(reserved)
        self._unnamed: set[Value] = set()
        self._inference = Inference(fold)

    @contextmanager
    def layer(self, origin: Origin | None) -> Iterator[None]:
        """Nodes added inside come from this layer, and errors name it."""
        outer, self.origin = self.origin, origin
        try:
            with located(origin):
                yield
        finally:
            self.origin = outer

    def input(self, name: str, type: Type) -> Value:
        if isinstance(type, TensorType):
            type.check_limits(f"input {quoted(name)}")
        self._names.take(name)
        self.inputs.append(Value(name, type))
        return self.inputs[-1]

    def constant(self, data: Array | float | Sequence[float], dtype: DType | None = None, name: str = "") -> Value:
        array = np.asarray(data, dtype)
        # A read-only array keeps its identity, by which back ends find the weights that they have already packed.
        if array.flags.writeable:
            array = array.view()
            array.flags.writeable = False
        value = Value(name or self.fresh_name(), TensorType.of(array), data=array)
        self._names.take(value.name)
        if not name:
            self._unnamed.add(value)
        return value

    def apply(self, op: Op, *operands: Operand) -> Value:
        (result,) = self.apply_many(op, *operands)
        return result

    def apply_many(self, op: Op, *operands: Operand) -> tuple[Value, ...]:
        node = self.make_node(op, self._as_values(op, operands), self.origin)
        for value in node.outputs:
            value.name = self.fresh_name()
        self._unnamed.update(node.outputs)
        self.append(node)
        return node.outputs

    def append(self, node: Node) -> None:
        self.nodes.append(node)
        limits.NODES.check(len(self.nodes), "the graph")
        for subgraph in subgraphs(node.op).values():
            self.pinned |= subgraph.pinned

    def add(self, a: Operand, b: Operand) -> Value:
        return self.apply(Binary.ADD, a, b)

    def sub(self, a: Operand, b: Operand) -> Value:
        return self.apply(Binary.SUB, a, b)

    def mul(self, a: Operand, b: Operand) -> Value:
        return self.apply(Binary.MUL, a, b)

    def div(self, a: Operand, b: Operand) -> Value:
        return self.apply(Binary.DIV, a, b)

    def cast(self, x: Value, dtype: DType) -> Value:
        return x if x.dtype == dtype else self.apply(Cast(dtype), x)

    def rank(self, x: Value) -> int:
        if x.tensor.rank is None:
            raise UnknownRankError(f"the number of axes of {quoted(x.name)} must be known; give it with --input-shape")
        return x.tensor.rank

    def sizes(self, x: Value, axes: slice = slice(None)) -> tuple[int, ...]:
        """Sizes as numbers, for a layer that cannot do without. The graph then holds only for these sizes."""
        sizes = x.shape and x.shape[axes]
        if not is_static(sizes):
            raise ShapeError(f"the shape of {quoted(x.name)}, {describe(x.shape)}, must be fixed; use --input-shape")
        self.pinned |= x.data is None
        return sizes

    def named(self, value: Value, name: str) -> Value:
        """`value` under a name from the source: renamed if it has none yet, else passed through an Identity."""
        if value not in self._unnamed:
            value = self.apply(Identity(), value)
        self.inherit_name(value, name)
        return value

    def inherit_name(self, value: Value, name: str) -> None:
        """Names a value that this builder made, unless it has been named before."""
        if value in self._unnamed:
            self._unnamed.remove(value)
            self._names.take(name)
            value.name = name

    def fresh_name(self, stem: str = "") -> str:
        if stem:
            return self._names.fresh(stem)
        return self._names.numbered(self.origin.name if self.origin else "t")

    def make_node(self, op: Op, inputs: Sequence[Value], origin: Origin | None) -> Node:
        """A typed node that is not yet in the graph, with nameless results."""
        if isinstance(op, Quantizing):
            check_scales(op, inputs)
        filled, results = self._inference.results(op, inputs)
        node = Node(filled, tuple(inputs), (), origin)
        node.outputs = tuple([Value("", type, node, data) for type, data in results])
        return node

    def finish(
        self, outputs: Mapping[str, Value] | Iterable[Value], source: str = "", description: Description | None = None
    ) -> Graph:
        """The graph. In a mapping, each output takes its key as its name."""
        if isinstance(outputs, Mapping):
            outputs = [self._as_output(value, name) for name, value in outputs.items()]
        results = tuple(outputs)
        if not results:
            raise ModelError("the model has no outputs")
        description = description or no_description()
        return Graph(tuple(self.inputs), tuple(self.nodes), results, self.pinned, source, description)

    def _as_output(self, value: Value, name: str) -> Value:
        return value if value.name == name else self.named(value, name)

    def _as_values(self, op: Op, operands: Sequence[Operand]) -> list[Value]:
        return [
            operand if isinstance(operand, Value) else self.constant(_as_array(operand, op, operands))
            for operand in operands
        ]


def _as_array(operand: Array | float | Sequence[int], op: Op, operands: Sequence[Operand]) -> Array:
    if isinstance(operand, np.ndarray):
        return operand
    if not (isinstance(operand, int | float) and isinstance(op, Binary | Compare | Select)):
        return exact_array(operand, INT64)
    peers = operands[1:] if isinstance(op, Select) else operands
    dtypes = (peer.dtype for peer in peers if isinstance(peer, Value | np.ndarray))
    return exact_array(operand, next(dtypes, INT64))
