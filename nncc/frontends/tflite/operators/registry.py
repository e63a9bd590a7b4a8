"""The table of importers. One takes the builder, the inputs, and the options that it needs as keywords.

The keyword `operator` receives the operator itself. A fused activation is applied unless the importer asks for it.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from nncc.errors import ModelError
from nncc.frontends.tflite import quantization
from nncc.frontends.tflite.quantization import Activation
from nncc.frontends.tflite.reader import Operator, Tensor
from nncc.ir import steps
from nncc.ir.builder import Builder
from nncc.ir.graph import Value
from nncc.ir.types import INT32, kind_of

_ACTIVATION = "fused_activation_function"

Function = TypeVar("Function", bound=Callable[..., Value | Sequence[Value]])


@dataclass(frozen=True)
class Importer:
    function: Callable[..., Value | Sequence[Value]]
    on_integers: Callable[..., Value] | None
    widest: int
    """The most bytes of the integers that `on_integers` takes, but for a bias."""

    def run(self, b: Builder, operator: Operator, inputs: Sequence[Value | None]) -> list[Value]:
        """Without integer arithmetic of its own, a quantised operator works on the real numbers."""
        if not operator.outputs:
            raise ModelError("it has no outputs")
        activation = self._activation_to_apply(operator)
        if self.on_integers and self._is_in_integers(operator):
            (y,) = _call(self.on_integers, b, operator, inputs)
            return [quantization.activated_integers(b, y, operator.outputs[0], activation)]
        operands = zip(inputs, operator.inputs, strict=True)
        reals = [_as_real(b, value, tensor) for value, tensor in operands]
        results = [quantization.activated(b, y, activation) for y in _call(self.function, b, operator, reals)]
        for index, tensor in enumerate(operator.outputs[: len(results)]):
            results[index] = _as_stored(b, results[index], tensor)
        return results

    def _is_in_integers(self, operator: Operator) -> bool:
        # An input of int32 is a bias or a shape.
        inputs = [tensor for tensor in operator.inputs if tensor and tensor.dtype != INT32]
        tensors = [*inputs, operator.outputs[0]]
        are_narrow = all(tensor.dtype.itemsize <= self.widest for tensor in tensors)
        return bool(inputs) and are_narrow and all(map(quantization.is_quantized, tensors))

    def _activation_to_apply(self, operator: Operator) -> int:
        if _ACTIVATION in _signature(self.function).parameters:
            return Activation.NONE
        return int(operator.options.get(_ACTIVATION, Activation.NONE))


OPERATORS: dict[str, Importer] = {}
_signature = functools.cache(inspect.signature)


def imports(
    *kinds: str, on_integers: Callable[..., Value] | None = None, widest: int = 1
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        OPERATORS.update(dict.fromkeys(kinds, Importer(function, on_integers, widest)))
        return function

    return register


def _call(function: Callable[..., Any], b: Builder, operator: Operator, inputs: Sequence[Value | None]) -> list[Value]:
    signature = _signature(function)
    known = operator.options | {"operator": operator}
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
