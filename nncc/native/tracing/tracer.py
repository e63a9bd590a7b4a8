"""Types each node anew while guards are recorded, and decides what runs it."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from nncc.interpreter import fold
from nncc.interpreter.stored import computed, is_stored
from nncc.ir import guards, ops
from nncc.ir.builder import Builder, Operand
from nncc.ir.dims import UNKNOWN, Dim, equal, is_exact, is_static, named
from nncc.ir.graph import Graph, Node, Value
from nncc.ir.inference import array_key
from nncc.ir.names import Names
from nncc.ir.op import Op
from nncc.ir.rebuild import moved, retyped
from nncc.ir.types import BOOL, INT64, TensorType, kind_of
from nncc.native.target import Target
from nncc.native.tracing import control, picking, weights
from nncc.native.tracing.decompose import decompose
from nncc.native.tracing.draft import Draft, NoKernelError
from nncc.native.tracing.primitives import Barrier, Block, OnHost, Reshaped, Reveal, RoundedToBytes
from nncc.native.tracing.support import extent_operands, has_kernel


@dataclass
class Context:
    """What all the blocks of one model share."""

    target: Target
    early: Collection[str]
    """The names of the sizes that are known when a call begins."""
    on_host: Collection[str]
    """The results of the nodes that must not guess."""
    widened: dict[Value, Value]
    """The constants that narrow weights have become. Variants share them, and so their packed forms."""
    delicate: Collection[str]

    def __post_init__(self) -> None:
        self.names = set(self.early)
        self._unused = Names(self.early)

    def new_name(self, stem: str = "size") -> str:
        name = self._unused.numbered(stem)
        self.names.add(name)
        return name


class Tracer(Draft):
    """Makes one block."""

    def __init__(self, context: Context) -> None:
        super().__init__(fold)
        self.context = context
        self.target = context.target
        self.delicate = context.delicate
        self.in_bf16 = {}
        self._guards: dict[guards.Guard, set[str]] = {}
        self._shared: dict[Hashable, Value] = {}

    def inner(self) -> Tracer:
        tracer = Tracer(self.context)
        tracer.origin = self.origin
        return tracer

    def inline(self, graph: Graph, operands: Sequence[Value]) -> list[Value]:
        values = dict(zip(graph.inputs, operands, strict=True))

        def traced(value: Value) -> Value:
            if value not in values and value.data is None:
                is_late = self.target.keeps_narrow and weights.is_worth_keeping_narrow(value)
                values[value] = self._widened_at_each_call(value) if is_late else self._widened(value)
            return values.get(value, value)

        for node in graph.nodes:
            if node.outputs[0].data is None and is_stored(node.outputs[0]):
                continue  # its readers decide whether it is widened
            with self.layer(node.place), guards.apart() as left:
                product = weights.narrow_product(self, node, traced) if node.op == ops.MatMul() else None
                results = [product] if product else self._traced(node, tuple(map(traced, node.inputs)))
            self.keep(left, node.outputs[0].name)
            values.update(zip(node.outputs, results, strict=True))
        return list(map(traced, graph.outputs))

    def keep(self, left: Collection[guards.Guard], owner: str) -> None:
        for guard in left:
            assert guard is not guards.UNCHECKED
            self._guards.setdefault(guard, set()).add(owner)

    def block(self, results: Sequence[Value]) -> Block:
        """Without the nodes that only computed sizes, which are formulas by now."""
        needed = set(results)
        nodes = []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs) or (isinstance(node.op, Barrier) and node.op.has_effects):
                nodes.append(node)
                needed.update(node.inputs)
        return Block(nodes[::-1], list(results), self._guards)

    def emit(self, op: Op, operands: Sequence[Value], type: TensorType) -> Value:
        result = Value(self.fresh_name(), type)
        return self._added(Node(op, tuple(operands), (result,), self.origin))

    def apply_many(self, op: Op, *operands: Operand) -> tuple[Value, ...]:
        values = self._as_values(op, operands)
        with guards.apart() as left:
            node = self.make_node(op, values, self.origin)
        return tuple(self._placed(node, left))

    def single(self, value: Value) -> Dim:
        """The element of a condition or a count. It is no size, unless it was one already."""
        if value.shape is None:
            raise NoKernelError
        for size in value.shape:
            guards.require(equal(size, 1), lambda: "a condition or a trip count must be a single value")
        (entry,) = self._entries(self.reshaped(value, ()) if not value.tensor.is_small else value, guesser=None)
        return entry

    def counted(self, listed: Value, highest: Dim) -> Dim:
        name = self.context.new_name("count")
        self.append(Node(Reveal({0: name}, None, highest), (listed,), (), self.origin))
        return named(name)

    def _widened(self, stored: Value) -> Value:
        widened = self.context.widened
        if stored not in widened:
            widened[stored] = self.constant(np.asarray(computed(stored), order="C"), name=stored.name)
        return widened[stored]

    def _widened_at_each_call(self, stored: Value) -> Value:
        if stored.data is not None:  # a copy that nothing folds, unless it is a setting
            return stored if stored.tensor.is_small else self.emit(Reshaped(), [stored], stored.tensor)
        assert stored.producer is not None
        return self.apply(stored.producer.op, *map(self._widened_at_each_call, stored.producer.inputs))

    def _traced(self, node: Node, operands: tuple[Value, ...]) -> Sequence[Value]:
        if all(value.data is not None for value in node.outputs):
            return _constants(node)
        if isinstance(node.op, ops.Identity):
            return operands
        if isinstance(node.op, ops.Control):
            with contextlib.suppress(NoKernelError):
                return control.trace(self, node, operands)
        elif node.outputs[0].name not in self.context.on_host:
            return self._placed(*self._typed(node, operands))
        with guards.unrecorded():
            return self._hosted(retyped(Builder(fold), node, operands))

    def _typed(self, node: Node, operands: tuple[Value, ...]) -> tuple[Node, Collection[guards.Guard]]:
        if operands != node.inputs and _is_settled(node):
            return moved(self, node, operands), ()
        loaded = list(operands)
        for index in extent_operands(node):
            loaded[index] = self._with_contents(operands[index], node.outputs[0].name)
        with guards.apart() as left:
            return retyped(self, node, loaded), left

    def _with_contents(self, value: Value, guesser: str) -> Value:
        if not value.tensor.is_small or kind_of(value.dtype) != "i" or _exact_entries(value) is not None:
            return value
        return self.numbers(self._entries(value, guesser), value.tensor.sizes, value.dtype)

    def _entries(self, value: Value, guesser: str | None) -> list[Dim]:
        """Those that only the data reveals get names, and are read at run time."""
        count = value.tensor.nbytes // value.dtype.itemsize
        entries = list(map(_as_size, value.tensor.contents or [UNKNOWN] * count))
        unknown = [index for index, entry in enumerate(entries) if not is_exact(entry)]
        names = {index: self.context.new_name() for index in unknown}
        if names:
            listed = self.reshaped(self.cast(value, INT64), [count])
            self.append(Node(Reveal(names, guesser), (listed,), (), self.origin))
        return [named(names[index]) if index in names else entry for index, entry in enumerate(entries)]

    def _placed(self, node: Node, left: Collection[guards.Guard]) -> Sequence[Value]:
        """Adds a node in the form in which it runs, given the guards that its typing has left."""
        guards.leave(guard for guard in left if guard is not guards.UNCHECKED)
        if guards.UNCHECKED in left:
            return self._hosted(node)
        if all(value.data is not None for value in node.outputs):
            return _constants(node)
        result = node.outputs[0]
        if (entries := _exact_entries(result)) is not None:
            return [self.numbers(entries, result.tensor.sizes, result.dtype)]
        if has_kernel(node):
            if is_static(result.shape) and 0 in result.shape:
                return [self.constant(np.empty(result.shape, value.dtype)) for value in node.outputs]
            with contextlib.suppress(NoKernelError):
                return picking.top_k(self, node.op, node) if isinstance(node.op, ops.TopK) else [self._decomposed(node)]
        return self._hosted(node)

    def _decomposed(self, node: Node) -> Value:
        result = decompose(self, node)
        if result is None:
            return self._added(node)
        if node.output.tensor.contents and result.data is None and result not in node.inputs:
            result.type = node.output.type  # what is known of some of its elements
        return result

    def _added(self, node: Node) -> Value:
        """Gives its result, or that of an equal node. Each layer of a model works out the same positions and masks."""
        node.output.producer = node
        if _is_worth_sharing(node):
            key = node.op, node.output.type, *map(_operand_key, node.inputs)
            if (earlier := self._shared.setdefault(key, node.output)) is not node.output:
                return earlier
        self.append(node)
        return node.output

    def _hosted(self, node: Node) -> Sequence[Value]:
        count = len(self.context.names)
        for value in node.outputs:
            if value.shape is not None and not is_exact(*value.shape):
                sizes = [size if is_exact(size) else named(self.context.new_name()) for size in value.shape]
                value.type = value.tensor.with_shape(sizes)
        op = OnHost(node.op, reveals=len(self.context.names) > count)
        self.append(Node(op, node.inputs, node.outputs, node.place))
        return node.outputs


def _is_worth_sharing(node: Node) -> bool:
    """Arithmetic on activations is not: it is fused into its one reader."""
    are_indices = all(value.data is not None or value.dtype in (INT64, BOOL) for value in node.inputs)
    return are_indices or isinstance(node.op, RoundedToBytes)


def _operand_key(value: Value) -> Hashable:
    return value if value.data is None else array_key(value.data)


def _constants(node: Node) -> list[Value]:
    return [Value(value.name, value.type, data=value.data) for value in node.outputs]


def _is_settled(node: Node) -> bool:
    """Whether typing it anew could neither tell more nor leave a guard."""
    unknown = [value for value in node.inputs + node.outputs if value.data is None]
    has_sizes = all(value.data is not None for value in node.inputs[1:]) or not node.op.size_operands
    return has_sizes and all(is_static(value.shape) and value.tensor.contents is None for value in unknown)


def _exact_entries(value: Value) -> list[Dim] | None:
    contents = value.type.contents if isinstance(value.type, TensorType) else None
    if contents is None or kind_of(value.dtype) == "f" or not is_exact(*contents):
        return None
    return list(map(_as_size, contents))


def _as_size(entry: Dim) -> Dim:
    return int(entry) if isinstance(entry, bool) else entry
