"""The scope of the outermost graph, in which a node that cannot be imported becomes an opaque one."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from onnx import GraphProto, NodeProto, TensorProto, TypeProto

from nncc.errors import NnccError
from nncc.frontends.importing import ANY_TENSOR, Importing
from nncc.frontends.onnx.library import Library, origin_of
from nncc.frontends.onnx.ordering import read_names
from nncc.frontends.onnx.scope import Scope
from nncc.frontends.onnx.tensors import ELEMENT_TYPES, text, type_of
from nncc.ir.graph import Origin, Value
from nncc.ir.types import Type, with_usual_sizes


class MainScope(Scope):
    builder: Importing

    def __init__(self, builder: Importing, library: Library, inputs: dict[str, Value]) -> None:
        super().__init__(builder, library, library.opsets, inputs)
        self._stated: dict[str, TypeProto] = {}

    def run_graph(self, graph: GraphProto) -> list[Value]:
        self._stated = {value.name: value.type for value in (*graph.value_info, *graph.output)}
        return super().run_graph(graph)

    def _initializer(self, tensor: TensorProto, position: int) -> Value:
        read = functools.partial(self.library.tensors.value, self.builder, tensor, position)
        if tensor.data_type in ELEMENT_TYPES:
            return read()
        return self.builder.attempt(Origin(text(tensor.name), "initializer"), read, [], [ANY_TENSOR])[0]

    def _results(self, node: NodeProto) -> Sequence[Any]:
        add_layer = functools.partial(super()._results, node)
        operands = [self.values.get(text(name)) for name in read_names(node)]
        refusals = self.library.refusals(node)
        return self.builder.attempt(origin_of(node), add_layer, operands, self._stated_types(node), refusals)

    def _stated_types(self, node: NodeProto) -> Iterator[Type]:
        for name in node.output:
            stated: Type = ANY_TENSOR
            with suppress(NnccError, KeyError):
                stated = with_usual_sizes(type_of(self._stated[name], text(name)))
            yield stated
