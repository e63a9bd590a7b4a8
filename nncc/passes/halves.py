"""Makes 16-bit floats a way to store numbers: all arithmetic between a graph's ends is in float32.

A value is rounded only where it is an output, where the model casts it, and where it joins a cache.
"""

from collections.abc import Sequence
from dataclasses import replace

from nncc.interpreter import bounded_folding, fold
from nncc.ir import ops
from nncc.ir.builder import Builder
from nncc.ir.graph import Graph, Node, Value
from nncc.ir.op import Op
from nncc.ir.rebuild import typed_for
from nncc.ir.types import FLOAT32, TensorType, Type, is_half

_MOVING = (ops.Concat, ops.Gather, ops.Identity, ops.Reshaping, ops.Shape, ops.Slice, ops.Transpose)
_CACHING = (ops.Append, ops.Concat)


@bounded_folding()
def compute_in_float32(graph: Graph) -> Graph:
    if not any(is_half(value.dtype) for value in graph.all_values()):
        return graph
    return _Widening(graph, stored=graph.outputs).graph([value.type for value in graph.inputs])


class _Widening:
    """Of one graph. Those of its outputs that are `stored` keep their type, and the others become float32."""

    def __init__(self, graph: Graph, stored: Sequence[Value]) -> None:
        self._old = graph
        self._stored = set(stored)
        self._b = Builder(fold, graph.names())
        self._values: dict[Value, Value] = {}
        self._wide: dict[Value, Value] = {}
        self._outputs: dict[Value, Value] = {}

    def graph(self, inputs: Sequence[Type]) -> Graph:
        b, old = self._b, self._old
        b.pinned = old.pinned
        self._values = {value: b.input(value.name, type) for value, type in zip(old.inputs, inputs, strict=True)}
        for node in old.nodes:
            with b.layer(node.origin):
                for before, after in zip(node.outputs, self._results(node), strict=True):
                    self._define(before, after)
        return b.finish(map(self._output, old.outputs), old.source, old.description)

    def _define(self, old: Value, new: Value) -> None:
        self._values[old] = new
        if old in self._stored:
            self._outputs[old] = self._b.named(self._as_stored(old), old.name)
        else:
            self._b.inherit_name(new, old.name)

    def _output(self, old: Value) -> Value:
        return self._outputs.get(old) or (self._as_stored(old) if old in self._stored else self._as_wide(old))

    def _results(self, node: Node) -> Sequence[Value]:
        op = node.op
        if isinstance(op, ops.Declare):
            return [self._as_wide(node.inputs[0])]
        if isinstance(op, ops.Control):
            return self._control(op, node)
        convert = self._as_stored if self._works_on_stored(node) else self._as_wide
        return self._b.apply_many(op, *map(convert, node.inputs))

    def _works_on_stored(self, node: Node) -> bool:
        if not node.op.takes_only_tensors or isinstance(node.op, ops.BitCast):
            return True
        are_stored = [is_half(self._new(value).dtype) for value in node.inputs if is_half(value.dtype)]
        if isinstance(node.op, _CACHING) and node.output in self._stored:
            return any(are_stored)
        return isinstance(node.op, _MOVING) and all(are_stored)

    def _control(self, op: ops.Control, node: Node) -> Sequence[Value]:
        """A loop's states are wide. What a subgraph only reads comes as it is."""
        operands = list(map(self._new, node.inputs))
        changed: Op = op
        if isinstance(op, ops.Loop):
            end = 2 + op.carried
            operands[2:end] = map(self._as_wide, node.inputs[2:end])
            changed = replace(op, body=_inner(op.body, operands, stored=()))
        elif isinstance(op, ops.If):
            places = [place for place, value in enumerate(node.outputs) if value in self._stored]
            branches = (
                _inner(branch, operands[1:], [branch.outputs[place] for place in places])
                for branch in (op.then, op.otherwise)
            )
            changed = ops.If(*branches)
        return self._b.apply_many(typed_for(changed, [value.type for value in operands], fold), *operands)

    def _new(self, old: Value) -> Value:
        return self._values.get(old, old)

    def _as_stored(self, old: Value) -> Value:
        new = self._new(old)
        return new if new.dtype == old.dtype else self._b.cast(new, old.dtype)

    def _as_wide(self, old: Value) -> Value:
        new = self._new(old)
        if isinstance(new.type, TensorType) and is_half(new.dtype) and new not in self._wide:
            self._wide[new] = self._b.cast(new, FLOAT32)
        return self._wide.get(new, new)


def _inner(graph: Graph, operands: Sequence[Value], stored: Sequence[Value]) -> Graph:
    types = [
        TensorType(operand.dtype, value.shape)
        if isinstance(value.type, TensorType) and is_half(value.dtype)
        else value.type
        for value, operand in zip(graph.inputs, operands, strict=True)
    ]
    return _Widening(graph, stored).graph(types)
