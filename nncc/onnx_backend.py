"""ONNX's `Backend` interface, so that ONNX's own test runner works on nncc: `BackendTest(nncc.onnx_backend)`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, helper
from onnx.backend import base

from nncc import api
from nncc.errors import InputError
from nncc.frontends.onnx.library import NEWEST_OPSET
from nncc.runtime import Model

_COMPILE_OPTIONS = ("backend", "threads", "optimize")


class Prepared(base.BackendRep):
    def __init__(self, model: Model) -> None:
        self._model = model

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a dict by name, a list in the model's order, or the only array."""
        outputs = self._model.run(self._by_name(inputs))
        outputs_type = base.namedtupledict("Outputs", list(outputs))
        return outputs_type(*outputs.values())

    def _by_name(self, inputs: Any) -> Mapping[str, Any]:
        if isinstance(inputs, Mapping):
            return inputs
        arrays = [inputs] if isinstance(inputs, np.ndarray) else inputs
        names = [value.name for value in self._model.inputs]
        if len(arrays) > len(names):
            raise InputError(f"the model has {len(names)} inputs, but is given {len(arrays)}")
        return dict(zip(names, arrays, strict=False))


class Backend(base.Backend):
    @classmethod
    def prepare(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> Prepared:
        """Takes the `backend`, `threads` and `optimize` of `nncc.compile`."""
        if not cls.supports_device(device):
            raise InputError(f"nncc runs on the CPU, not on {device}")
        options = {name: kwargs[name] for name in _COMPILE_OPTIONS if name in kwargs}
        return Prepared(api.compile(model, **options))

    @classmethod
    def run_node(
        cls, node: NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        if not isinstance(inputs, Mapping):
            names = [name for name in node.input if name]  # an operand that is left out has no name
            inputs = dict(zip(names, map(np.asarray, inputs), strict=False))
        model = _model_of(node, inputs, kwargs.get("opset_version", NEWEST_OPSET))
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"


def _model_of(node: NodeProto, arrays: Mapping[str, Any], opset: int) -> ModelProto:
    inputs = []
    for name, array in arrays.items():
        element_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        inputs.append(helper.make_tensor_value_info(name, element_type, array.shape))
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    graph = helper.make_graph([node], "node", inputs, outputs)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
