"""Walks the nodes of a graph, a subgraph or a function, and keeps what their names stand for."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TensorProto

from nncc import limits
from nncc.errors import ModelError, UnsupportedError, quoted, suggestion
from nncc.frontends.onnx.library import Library, Opsets, importer_of, opsets_of, origin_of
from nncc.frontends.onnx.operators import Subgraph
from nncc.frontends.onnx.ordering import in_running_order
from nncc.frontends.onnx.ranks import for_any_rank
from nncc.frontends.onnx.tensors import text, type_of
from nncc.ir.builder import Builder
from nncc.ir.graph import Value
from nncc.ir.scan import Body

_TYPES_BY_FIELD = {
    "f": AttributeProto.FLOAT,
    "i": AttributeProto.INT,
    "s": AttributeProto.STRING,
    "t": AttributeProto.TENSOR,
    "g": AttributeProto.GRAPH,
    "floats": AttributeProto.FLOATS,
    "ints": AttributeProto.INTS,
    "strings": AttributeProto.STRINGS,
}


@dataclass
class Scope:
    builder: Builder
    library: Library
    opsets: Opsets
    values: dict[str, Any]
    parent: Scope | None = None
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)
    """The attributes of the call, inside a function."""
    keeps_names: bool = True
    depth: int = 0

    def run_graph(self, graph: GraphProto) -> list[Value]:
        for position, tensor in self.library.tensors.distinct(graph.initializer, is_main=not self.depth):
            self._define(text(tensor.name), self._initializer(tensor, position))
        for sparse in graph.sparse_initializer:
            self._define(text(sparse.values.name), self.builder.constant(self.library.tensors.dense(sparse)))
        return self._run(graph.node, [value.name for value in graph.output])

    def _run(self, nodes: Sequence[NodeProto], outputs: Sequence[str]) -> list[Value]:
        limits.NESTING.check(self.depth, "the model")
        for node in in_running_order(nodes):
            self.library.count_node()
            with self.builder.layer(origin_of(node) if self.keeps_names else self.builder.origin):
                for name, value in zip(node.output, self._results(node), strict=False):
                    if name:
                        self._define(text(name), value)
        return [self._lookup(text(name)) for name in outputs]

    def _initializer(self, tensor: TensorProto, position: int) -> Value:
        return self.library.tensors.value(self.builder, tensor, None)

    def _results(self, node: NodeProto) -> Sequence[Any]:
        results = self._call(self._with_arguments(node))
        if any(node.output[len(results) :]):
            raise UnsupportedError(f"it names {len(node.output)} outputs, but gives {len(results)}")
        return results

    def _call(self, node: NodeProto) -> Sequence[Any]:
        inputs = [self._lookup(text(name)) if name else None for name in node.input]
        function = self.library.local_function(node)
        if function is not None:
            return self._expand(function, function.attribute_proto, node, inputs)
        if importer := importer_of(node, self.opsets):
            attributes = {text(attribute.name): self._decoded(attribute) for attribute in node.attribute}
            layer = functools.partial(importer.run, attributes=attributes, outputs=len(node.output))
            # A subgraph reads this scope's values, so it cannot move into a branch. Its own nodes see to their ranks.
            has_subgraphs = any(isinstance(attribute, Subgraph) for attribute in attributes.values())
            return layer(self.builder, inputs) if has_subgraphs else for_any_rank(self.builder, layer, inputs)
        self.builder.pinned = True  # the definition may be written for these sizes
        function, defaults = self.library.standard_function(node, self.opsets.get("", 0), inputs)
        return self._expand(function, defaults, node, inputs)

    def _expand(
        self,
        function: FunctionProto,
        defaults: Sequence[AttributeProto],
        node: NodeProto,
        inputs: Sequence[Value | None],
    ) -> list[Value | None]:
        """The function's results, with None for those that the node leaves unnamed."""
        if len(inputs) > len(function.input):
            raise ModelError(f"it has {len(inputs)} inputs, but its function takes {len(function.input)}")
        names = [text(name) for name in function.input]
        values = dict.fromkeys(names)
        values.update(zip(names, inputs, strict=False))
        inner = Scope(
            self.builder,
            self.library,
            opsets={**self.opsets, **opsets_of(function)},
            values=values,
            parent=self,  # a graph among the arguments may read the caller's names
            arguments={attribute.name: attribute for attribute in (*defaults, *node.attribute)},
            keeps_names=False,
            depth=self.depth + 1,
        )
        outputs = list(zip(function.output, node.output, strict=False))
        wanted = [name for name, used in outputs if used]
        results = iter(inner._run(function.node, wanted))
        return [next(results) if used else None for _, used in outputs]

    def _with_arguments(self, node: NodeProto) -> NodeProto:
        """The node with the call's attributes in place of references to them."""
        if not any(attribute.ref_attr_name for attribute in node.attribute):
            return node
        copy = NodeProto()
        copy.CopyFrom(node)
        del copy.attribute[:]
        for attribute in node.attribute:
            reference = attribute.ref_attr_name
            given = self.arguments.get(reference) if reference else attribute
            if given is not None:
                copy.attribute.append(given)
                # Protobuf takes only a name that is valid UTF-8.
                name = text(attribute.name).encode(errors="replace").decode()
                copy.attribute[-1].name = name
        return copy

    def _decoded(self, attribute: AttributeProto) -> Any:
        match attribute.type or _evident_type(attribute):
            case AttributeProto.INT:
                return attribute.i
            case AttributeProto.FLOAT:
                return attribute.f
            case AttributeProto.STRING:
                return text(attribute.s)
            case AttributeProto.INTS | AttributeProto.FLOATS | AttributeProto.STRINGS:
                return (*attribute.ints, *attribute.floats, *map(text, attribute.strings))
            case AttributeProto.TENSOR:
                return self.library.tensors.array(attribute.t)
            case AttributeProto.SPARSE_TENSOR:
                return self.library.tensors.dense(attribute.sparse_tensor)
            case AttributeProto.TYPE_PROTO:
                return type_of(attribute.tp, text(attribute.name))
            case AttributeProto.GRAPH:
                return self._subgraph(attribute.g)
        raise ModelError(f"the attribute {quoted(text(attribute.name))} has no usable value")

    def _subgraph(self, graph: GraphProto) -> Subgraph:
        constants = initializer_names(graph)
        declared = [text(value.name) for value in graph.input]
        names = [name for name in declared if name not in constants]

        def build(builder: Builder, inputs: Sequence[Value]) -> list[Value]:
            if len(inputs) != len(names):
                raise ModelError(f"its subgraph takes {len(names)} inputs, but is given {len(inputs)}")
            inner = Scope(
                builder,
                self.library,
                self.opsets,
                values=dict(zip(names, inputs, strict=True)),
                parent=self,
                arguments=self.arguments,
                keeps_names=self.keeps_names and builder is not self.builder,
                depth=self.depth + 1,
            )
            return inner.run_graph(graph)

        ranks = [len(value.type.tensor_type.shape.dim) for value in graph.input if text(value.name) in names]
        return Subgraph(build, defined_names(graph), len(graph.output), ranks)

    def _define(self, name: str, value: Value) -> None:
        if name in self.values or not name:
            raise ModelError(f"the name {quoted(name)} is empty or given to two values")
        self.values[name] = self.builder.named(value, name) if self.keeps_names else value

    def _lookup(self, name: str) -> Any:
        if name in self.values:
            return self.values[name]
        if self.parent is None:
            raise ModelError(f"nothing in the model gives the value {quoted(name)}{suggestion(name, self.values)}")
        value = self.parent._lookup(name)
        if value and isinstance(self.builder, Body):
            return self.builder.reach(value, self.parent.builder)
        return value


def initializer_names(graph: GraphProto) -> set[str]:
    names = {text(tensor.name) for tensor in graph.initializer}
    return names | {text(sparse.values.name) for sparse in graph.sparse_initializer}


def defined_names(graph: GraphProto) -> list[str]:
    results = [text(name) for node in graph.node for name in node.output]
    return [*initializer_names(graph), *results]


def _evident_type(attribute: AttributeProto) -> int:
    """The first files did not state an attribute's type."""
    for descriptor, _ in attribute.ListFields():
        if descriptor.name in _TYPES_BY_FIELD:
            return _TYPES_BY_FIELD[descriptor.name]
    return AttributeProto.UNDEFINED
