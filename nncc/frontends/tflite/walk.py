"""Walks the operators of a subgraph, and keeps what its tensors and the file's variables stand for."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from nncc import limits
from nncc.errors import ModelError, NnccError, UnsupportedError, quoted, refuse_layers
from nncc.frontends.importing import ANY_TENSOR, Importing
from nncc.frontends.shapes import stated_shape
from nncc.frontends.tflite.operators import OPERATORS
from nncc.frontends.tflite.operators.registry import Call
from nncc.frontends.tflite.reader import File, Operator, Subgraph
from nncc.frontends.tflite.tensors import COMPLEX, RESOURCE, Tensor
from nncc.ir import ops
from nncc.ir.builder import Builder
from nncc.ir.graph import Origin, Value
from nncc.ir.scan import Body
from nncc.ir.types import INT8, Array, TensorType

VARIABLE_OPERATORS = ("CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE")

# Complex numbers are carried as bits, which only these operators may see.
_COMPLEX_CARRIERS = (
    "RFFT2D REAL IMAG COMPLEX_ABS CAST RESHAPE SQUEEZE EXPAND_DIMS TRANSPOSE STRIDED_SLICE SLICE"
).split()
_COMPLEX_REFUSAL = "complex numbers are supported only from RFFT2D to their parts or size"


@dataclass
class _Shared:
    """What all the walks of one file have in common."""

    file: File
    main: Builder
    variables: dict[str, Value] = field(default_factory=dict)
    walked: int = 0


class _Walk:
    def __init__(self, b: Builder, shared: _Shared, depth: int) -> None:
        self._b = b
        self._shared = shared
        self._depth = depth
        self._values: dict[Tensor, Value] = {}
        self._handles: dict[Tensor | None, str] = {}

    def run(self, graph: Subgraph, inputs: Sequence[Value]) -> list[Value]:
        limits.NESTING.check(self._depth, "the model")
        if len(inputs) != len(graph.inputs):
            raise ModelError(f"its subgraph takes {len(graph.inputs)} inputs, but is given {len(inputs)}")
        self._values = dict(zip(graph.inputs, inputs, strict=True))
        for operator in graph.operators:
            self._shared.walked += 1
            limits.NODES.check(self._shared.walked, "the model, with its subgraphs expanded,")
            with self._b.layer(self._b.origin or origin_of(operator)):
                self._step(operator)
        return list(map(self._value, graph.outputs))

    def _step(self, operator: Operator) -> None:
        match operator.kind, operator.inputs, operator.outputs:
            case "VAR_HANDLE", _, [handle]:
                parts = (operator.options.get(part) for part in ("container", "shared_name"))
                self._handles[handle] = "/".join(filter(None, parts))
            case "ASSIGN_VARIABLE", [handle, Tensor() as source], _ if handle in self._handles:
                self._assign(self._handles[handle], self._value(source))
            case _:
                self._define(operator, self._results(operator))

    def _results(self, operator: Operator) -> Sequence[Value]:
        """Its outputs, and then the new values of the states among its inputs."""
        if reason := next(_reasons_to_refuse(operator), None):
            raise UnsupportedError(f"{origin_of(operator)}: {reason}" if self._depth else reason)
        if operator.kind == "CALL_ONCE":
            return self._call(self._b, operator.options.get("init_subgraph_index", -1), [])
        if operator.kind in VARIABLE_OPERATORS:
            return [self._read(operator)]
        operands = [self._value(tensor) if tensor else None for tensor in operator.inputs]
        return OPERATORS[operator.kind].run(self._b, operator, operands, Call(self._shared.file, self._call))

    def _define(self, operator: Operator, results: Sequence[Value]) -> None:
        if not self._values.keys().isdisjoint(operator.outputs):
            raise ModelError("one of its outputs has been given before")
        for tensor, result in zip(operator.outputs, results, strict=False):
            self._values[tensor] = self._named(result, tensor)

    def _call(self, b: Builder, index: int, inputs: Sequence[Value]) -> list[Value]:
        return _Walk(b, self._shared, self._depth + 1).run(self._shared.file.subgraph(index), inputs)

    def _read(self, operator: Operator) -> Value:
        name = next((self._handles[tensor] for tensor in operator.inputs if tensor in self._handles), None)
        if operator.kind != "READ_VARIABLE" or name is None or len(operator.outputs) != 1:
            raise ModelError("its tensors are not those of this operator")
        if name not in self._shared.variables:
            raise ModelError(f"the variable {quoted(name)} is read before it has a value")
        value = self._shared.variables[name]
        return self._b.reach(value, self._shared.main) if isinstance(self._b, Body) else value

    def _assign(self, name: str, value: Value) -> None:
        if self._b is not self._shared.main:
            raise UnsupportedError(f"assigning the variable {quoted(name)} in a loop or a branch is not supported")
        self._shared.variables[name] = value

    def _value(self, tensor: Tensor) -> Value:
        if tensor not in self._values:
            self._values[tensor] = self._stored(tensor)
        return self._values[tensor]

    def _stored(self, tensor: Tensor) -> Value:
        if tensor.is_variable:
            raise UnsupportedError(f"the state {quoted(tensor.name)} is in a subgraph, which is not supported")
        return self._b.constant(_first_contents(tensor), name=self._b.fresh_name(tensor.name))

    def _named(self, value: Value, tensor: Tensor) -> Value:
        return value


class MainWalk(_Walk):
    """An operator that cannot be imported becomes an opaque one, and states are recalled and remembered."""

    _b: Importing

    def __init__(self, b: Importing, file: File, names: dict[Tensor, str]) -> None:
        super().__init__(b, _Shared(file, b), depth=0)
        self._names = names
        self._recalled: set[str] = set()

    def run(self, graph: Subgraph, inputs: Sequence[Value]) -> list[Value]:
        outputs = super().run(graph, inputs)
        for name, value in self._shared.variables.items():
            if name in self._recalled:
                with self._b.layer(Origin(name, "variable")):
                    self._b.apply(ops.Remember(name), value)
        return outputs

    def _step(self, operator: Operator) -> None:
        super()._step(operator)
        if operator.kind == "CALL_ONCE":
            variables = self._shared.variables
            variables |= {
                name: self._recall(name, first) for name, first in variables.items() if first.data is not None
            }

    def _results(self, operator: Operator) -> Sequence[Value]:
        origin = origin_of(operator)
        operands = [self._values.get(tensor) for tensor in operator.inputs if tensor]
        operands += [self._shared.variables.get(self._handles.get(tensor, "")) for tensor in operator.inputs]
        refusals = [(origin, reason) for reason in _reasons_to_refuse(operator)]
        add_layer = functools.partial(super()._results, operator)
        return self._b.attempt(origin, add_layer, operands, map(_stated_type, operator.outputs), refusals[:1])

    def _define(self, operator: Operator, results: Sequence[Value]) -> None:
        super()._define(operator, results)
        for tensor, value in zip(operator.states, results[len(operator.outputs) :], strict=False):
            self._values[tensor] = self._shared.variables[self._names[tensor]] = value

    def _stored(self, tensor: Tensor) -> Value:
        first = self._b.constant(_first_contents(tensor), name=self._names[tensor])
        return self._recall(self._names[tensor], first) if tensor.is_variable else first

    def _recall(self, name: str, first: Value) -> Value:
        self._recalled.add(name)
        return self._b.apply(ops.Recall(name), first)

    def _named(self, value: Value, tensor: Tensor) -> Value:
        return self._b.named(value, self._names[tensor])


def origin_of(operator: Operator) -> Origin:
    name = operator.outputs[0].name if operator.outputs else ""
    return Origin(name, operator.kind)


def refuse_complex_ends(ends: Iterable[Tensor]) -> None:
    refuse_layers((Origin(end.name, "input or output"), _COMPLEX_REFUSAL) for end in ends if end.type_code == COMPLEX)


def _reasons_to_refuse(operator: Operator) -> Iterator[str]:
    if operator.kind in VARIABLE_OPERATORS:
        return
    if operator.kind not in OPERATORS:
        yield "this operator is not supported"
    if operator.has_newer_options:
        yield "it has options that are newer than nncc, and may change its result"
    for tensor in filter(None, [*operator.inputs, *operator.outputs]):
        if tensor.refusal:
            yield f"tensor {quoted(tensor.name)} {tensor.refusal}"
        if tensor.type_code == RESOURCE:
            yield "passing it a variable's handle is not supported"
        if tensor.type_code == COMPLEX and operator.kind not in _COMPLEX_CARRIERS:
            yield _COMPLEX_REFUSAL


def _stated_type(tensor: Tensor) -> TensorType:
    with suppress(NnccError):
        return TensorType(tensor.dtype, stated_shape(tensor.shape) or None)
    return ANY_TENSOR


def _first_contents(tensor: Tensor) -> Array:
    if tensor.data is not None:
        return tensor.data
    label = f"tensor {quoted(tensor.name)}"
    if not tensor.is_variable or min(tensor.shape, default=1) < 0:
        raise ModelError(f"{label} of type {tensor.dtype} has no data, and no earlier operator gives it")
    TensorType(tensor.dtype, tensor.shape).check_limits(label)
    zero = tensor.quantization.zeros.flat[0] if tensor.quantization and tensor.dtype == INT8 else 0
    return np.full(tensor.shape, np.asarray(zero).astype(tensor.dtype))
