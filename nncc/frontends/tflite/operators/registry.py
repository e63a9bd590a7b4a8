"""The table of importers. One takes the builder, the inputs, and the options that it needs as keywords.

The keyword `operator` receives the operator itself, and `call` the way to other subgraphs. A fused activation is
applied afterwards.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from nncc.errors import ModelError
from nncc.frontends.tflite import quantization
from nncc.frontends.tflite.meanings import as_its_kernel_sees_it
from nncc.frontends.tflite.quantization import Activation
from nncc.frontends.tflite.reader import File, Operator
from nncc.frontends.tflite.tensors import Tensor
from nncc.ir import ops, steps
from nncc.ir.builder import Builder
from nncc.ir.graph import Value
from nncc.ir.types import INT8, INT32, UINT8, kind_of

_ACTIVATION = "fused_activation_function"

Function = TypeVar("Function", bound=Callable[..., Value | Sequence[Value]])


@dataclass(frozen=True)
class Call:
    file: File
    walk: Callable[[Builder, int, Sequence[Value]], list[Value]]

    def __call__(self, b: Builder, subgraph: int, inputs: Sequence[Value]) -> list[Value]:
        """Adds a subgraph's operators to a builder, and gives its outputs."""
        return self.walk(b, subgraph, inputs)

    def changed_places(self, subgraph: int, count: int) -> list[int]:
        """Of its first `count` outputs, those that are not simply the input at the same place."""
        graph = self.file.subgraph(subgraph)
        return [place for place in range(count) if graph.outputs[place : place + 1] != graph.inputs[place : place + 1]]


@dataclass(frozen=True)
class Importer:
    function: Callable[..., Value | Sequence[Value]]
    on_integers: Callable[..., Value] | None
    widest: int
    """The most bytes of the integers that `on_integers` takes, but for a bias."""
    is_recurrent: bool
    """Whether it gives its new states too. The fused activation is then its own business."""

    def run(self, b: Builder, stated: Operator, stored: Sequence[Value | None], call: Call) -> list[Value]:
        """Gives the outputs, and then the new states, each in its tensor's type."""
        if not stated.outputs:
            raise ModelError("it has no outputs")
        operator = as_its_kernel_sees_it(stated)
        inputs = [_reread(b, x, tensor) for x, tensor in zip(stored, operator.inputs, strict=True)]
        results = self._results(b, operator, inputs, call)
        tensors = operator.outputs
        if self.is_recurrent and operator.states:
            tensors = [*tensors, *operator.states]
        elif self.is_recurrent:
            results = results[: len(tensors)]
        if len(results) != len(tensors):
            raise ModelError(f"it gives {len(results)} tensors, which its outputs and its states do not fit")
        return [b.cast(_as_stored(b, y, tensor), tensor.dtype) for y, tensor in zip(results, tensors, strict=True)]

    def _results(self, b: Builder, operator: Operator, inputs: Sequence[Value | None], call: Call) -> list[Value]:
        """Without integer arithmetic of its own, a quantised operator works on the real numbers."""
        activation = Activation.NONE if self.is_recurrent else operator.options.get(_ACTIVATION, Activation.NONE)
        if self.on_integers and self._is_in_integers(operator):
            (y,) = _call(self.on_integers, b, operator, inputs, call)
            return [quantization.activated_integers(b, y, operator.outputs[0], activation)]
        reals = [_as_real(b, value, tensor) for value, tensor in zip(inputs, operator.inputs, strict=True)]
        return [quantization.activated(b, y, activation) for y in _call(self.function, b, operator, reals, call)]

    def _is_in_integers(self, operator: Operator) -> bool:
        # An input of int32 is a bias or a shape.
        inputs = [tensor for tensor in operator.inputs if tensor and tensor.dtype != INT32]
        tensors = [*inputs, operator.outputs[0]]
        are_narrow = all(tensor.dtype.itemsize <= self.widest for tensor in tensors)
        return bool(inputs) and are_narrow and all(map(quantization.is_quantized, tensors))


OPERATORS: dict[str, Importer] = {}
_signature = functools.cache(inspect.signature)


def imports(
    *kinds: str, on_integers: Callable[..., Value] | None = None, widest: int = 1, is_recurrent: bool = False
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        OPERATORS.update(dict.fromkeys(kinds, Importer(function, on_integers, widest, is_recurrent)))
        return function

    return register


def _call(
    function: Callable[..., Any], b: Builder, operator: Operator, inputs: Sequence[Value | None], call: Call
) -> list[Value]:
    signature = _signature(function)
    known = operator.options | {"operator": operator, "call": call}
    keywords = {}
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.KEYWORD_ONLY and name in known:
            keywords[name] = known[name]
    try:
        bound = signature.bind(b, *inputs, **keywords)
    except TypeError:
        raise ModelError(f"its {len(inputs)} inputs or its options are not those of this operator") from None
    for name, value in bound.arguments.items():
        is_absent = value is None or (isinstance(value, tuple) and None in value)
        if is_absent and signature.parameters[name].annotation is Value:
            raise ModelError(f"its input {name} is missing")
    results = function(b, *inputs, **keywords)
    return [results] if isinstance(results, Value) else list(results)


def _reread(b: Builder, x: Value | None, tensor: Tensor | None) -> Value | None:
    is_signed_now = x and tensor and tensor.quantization and (x.dtype, tensor.dtype) == (UINT8, INT8)
    return b.apply(ops.BitCast(INT8), x) if x and is_signed_now else x


def _as_real(b: Builder, x: Value | None, tensor: Tensor | None) -> Value | None:
    if x and tensor and quantization.is_quantized(tensor):
        return steps.dequantized(b, quantization.scaled(b, x, tensor))
    return x


def _as_stored(b: Builder, y: Value, tensor: Tensor) -> Value:
    if quantization.is_quantized(tensor) and kind_of(y.dtype) == "f":
        return quantization.quantized(b, y, tensor)
    return y


def numbers(value: Value, role: str, count: int | None = None) -> list[int]:
    """An operand that must be known when the model is loaded."""
    known: Sequence[int] | None = None
    if value.data is None:
        known = value.tensor.numbers(role)
    elif kind_of(value.dtype) == "i":
        known = value.integers
    if known is None or count not in (None, len(known)):
        noun = "number" if count == 1 else "numbers"
        raise ModelError(f"{role} must be {count or 'a list of'} constant whole {noun}")
    return list(known)
