"""Builds the graph of a TFLite file."""

from collections.abc import Iterator, Sequence

import numpy as np

from nncc.errors import ModelError, located, quoted, refuse_layers
from nncc.files import Readable, read_range
from nncc.frontends.inputs import InputShapes, declare_inputs
from nncc.frontends.shapes import declared_shape
from nncc.frontends.tflite.operators import OPERATORS
from nncc.frontends.tflite.reader import COMPLEX, File, Operator, Tensor, read
from nncc.interpreter import fold
from nncc.ir.builder import Builder
from nncc.ir.graph import Graph, Origin, Value
from nncc.ir.names import Names
from nncc.ir.types import Array, TensorType

# Complex numbers are carried as bits, which only these operators may see.
_COMPLEX_CARRIERS = (
    "RFFT2D",
    "REAL",
    "IMAG",
    "COMPLEX_ABS",
    "RESHAPE",
    "SQUEEZE",
    "EXPAND_DIMS",
    "TRANSPOSE",
    "STRIDED_SLICE",
)
_COMPLEX_REFUSAL = "complex numbers are supported only from RFFT2D to their parts or size"


def load(path: Readable, *, input_shapes: InputShapes | None = None) -> Graph:
    with located(path):
        file = read(read_range(path))
        unknown = [operator for operator in file.operators if operator.kind not in OPERATORS]
        refuse_layers((origin_of(operator), "this operator is not supported") for operator in unknown)
        refuse_layers((origin, _COMPLEX_REFUSAL) for origin in _misuses_of_complex(file))
        names = _unique_names(file)
        b = Builder(fold, names.values())
        declared = {names[tensor]: _input_type(names[tensor], tensor) for tensor in file.inputs}
        inputs = declare_inputs(b, declared, input_shapes)
        values = {tensor: inputs[names[tensor]] for tensor in file.inputs}

        def value_of(tensor: Tensor) -> Value:
            if tensor not in values:
                values[tensor] = b.constant(_stored(tensor), name=names[tensor])
            return values[tensor]

        for operator in file.operators:
            with b.layer(origin_of(operator)):
                operands = [value_of(tensor) if tensor else None for tensor in operator.inputs]
                results = OPERATORS[operator.kind].run(b, operator, operands)
                _check_outputs(operator.outputs, results, values)
                for tensor, result in zip(operator.outputs, results, strict=True):
                    converted = b.cast(result, tensor.dtype)
                    values[tensor] = b.named(converted, names[tensor])
        outputs = [value_of(tensor) for tensor in dict.fromkeys(file.outputs)]
        return b.finish(outputs, str(path))


def origin_of(operator: Operator) -> Origin:
    name = operator.outputs[0].name if operator.outputs else ""
    return Origin(name, operator.kind)


def _check_outputs(outputs: Sequence[Tensor], results: Sequence[Value], known: dict[Tensor, Value]) -> None:
    if len(results) != len(outputs) or not known.keys().isdisjoint(outputs):
        raise ModelError(f"it gives {len(results)} new tensors, which its {len(outputs)} outputs do not fit")


def _misuses_of_complex(file: File) -> Iterator[Origin]:
    for operator in file.operators:
        tensors = filter(None, [*operator.inputs, *operator.outputs])
        is_complex = any(tensor.type_code == COMPLEX for tensor in tensors)
        if is_complex and operator.kind not in _COMPLEX_CARRIERS:
            yield origin_of(operator)
    for tensor in (*file.inputs, *file.outputs):
        if tensor.type_code == COMPLEX:
            yield Origin(tensor.name, "input or output")


def _unique_names(file: File) -> dict[Tensor, str]:
    """Tensors are told apart by number, and their names may repeat or be empty. The graph's ends choose first."""
    tensors = [*file.inputs, *file.outputs]
    for operator in file.operators:
        tensors += operator.outputs
        tensors += filter(None, operator.inputs)
    namer = Names()
    return {tensor: namer.fresh(tensor.name) for tensor in dict.fromkeys(tensors)}


def _input_type(name: str, tensor: Tensor) -> TensorType:
    return TensorType(tensor.dtype, declared_shape(name, tensor.shape))


def _stored(tensor: Tensor) -> Array:
    if tensor.data is not None:
        return tensor.data
    label = f"tensor {quoted(tensor.name)}"
    if not tensor.is_variable or min(tensor.shape, default=1) < 0:
        raise ModelError(f"{label} of type {tensor.dtype} has no data, and no earlier operator gives it")
    TensorType(tensor.dtype, tensor.shape).check_limits(label)
    return np.zeros(tensor.shape, tensor.dtype)  # a state, as it is before the first run
