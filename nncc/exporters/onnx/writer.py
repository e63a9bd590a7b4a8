"""Collects the nodes of one ONNX graph. Names are unique across a model's subgraphs, as ONNX demands."""

from collections.abc import Sequence
from typing import Any, BinaryIO, NamedTuple, TypeAlias

import numpy as np
import onnx
from onnx import helper, numpy_helper

from nncc.exporters.onnx.older import Step, fitted
from nncc.frontends.onnx.tensors import ELEMENT_CODES
from nncc.ir.graph import Node, Origin, Value
from nncc.ir.names import Names
from nncc.ir.types import INT64, SUB_BYTES, UINT8, Array, DType, TensorType

BASE_OPSET = 19
OLDEST_OPSET = 13
_OPSETS_BY_BITS = {4: 21, 2: 25}
_OPSET_OF_CONTAINERS = 16
_LEAST_EXTERNAL_BYTES = 1 << 10
"""Shape inference reads small constants, and only from the model's own file."""
_PAGE_BYTES = 1 << 16
"""A runtime can map weights that start on a page, and none has larger pages."""

Operand: TypeAlias = Value | str | Array | None
"""A value of the graph, the name of a step's result, a new constant, or an optional input that is left out."""


def legal(name: str) -> str:
    """Protobuf's strings must be UTF-8, which a name from another format need not be."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


class DataFile(NamedTuple):
    """Holds the weights of a model that is too large for one protobuf."""

    name: str
    file: BinaryIO

    def add(self, array: Array, name: str) -> onnx.TensorProto:
        self.file.write(bytes(-self.file.tell() % _PAGE_BYTES))
        offset = self.file.tell()
        is_packed = array.dtype in SUB_BYTES
        self.file.write(numpy_helper.from_array(array).raw_data if is_packed else np.ravel(array).view(UINT8).data)
        tensor = onnx.TensorProto(name=name, dims=array.shape, data_type=ELEMENT_CODES[array.dtype])
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in {"location": legal(self.name), "offset": offset, "length": self.file.tell() - offset}.items():
            tensor.external_data.add(key=key, value=str(value))
        return tensor


class Writer:
    def __init__(self, outer: "Writer | None" = None) -> None:
        self.root: Writer = outer.root if outer else self
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self.names: dict[Value, str] = {}
        self.layer = Origin("node", "")
        self._results: Sequence[Value] = ()
        # These are used on the root alone.
        self.opset = BASE_OPSET
        self.is_opset_fixed = False
        self.problems: list[tuple[Origin, str]] = []
        self.data_file: DataFile | None = None
        self._value_names = Names()
        self._node_names = Names()

    def begin(self, node: Node) -> None:
        """The steps that follow are for this node."""
        self.layer = node.place
        self._results = node.outputs
        if not all(isinstance(value.type, TensorType) for value in node.inputs + node.outputs):
            self.require_opset(_OPSET_OF_CONTAINERS)
        for bits, _ in filter(None, (SUB_BYTES.get(value.dtype) for value in node.inputs + node.outputs)):
            self.require_opset(_OPSETS_BY_BITS[bits])

    def require_opset(self, version: int) -> None:
        if self.root.is_opset_fixed and version > self.root.opset:
            self.refuse(f"it needs opset {version}; ask for that, or for none")
        elif version > self.root.opset:
            self.root.opset = version

    def fresh(self, stem: str = "") -> str:
        return self.root._value_names.fresh(legal(stem or f"{self.layer.name}.step"))

    def name(self, value: Value) -> str:
        if value not in self.names:
            self.names[value] = self.fresh(value.name)
        return self.names[value]

    def operand(self, operand: Operand) -> str:
        """The name by which a node reads it. A constant is stored when it is first read."""
        if operand is None:
            return ""
        if isinstance(operand, str):
            return operand
        if not isinstance(operand, Value):
            return self._store(np.asarray(operand), self.fresh())
        if operand.is_constant and operand.data is not None and operand not in self.names:
            return self._store(operand.data, self.name(operand))
        return self.name(operand)

    def _store(self, array: Array, name: str) -> str:
        data_file = self.root.data_file if array.nbytes >= _LEAST_EXTERNAL_BYTES else None
        self.initializers.append(data_file.add(array, name) if data_file else numpy_helper.from_array(array, name))
        return name

    def add(self, kind: str, *operands: Operand, outputs: Sequence[str] = (), **attributes: Any) -> str:
        """Adds a step, and gives the name of its first output. An attribute that is None is left out."""
        outputs = outputs or [self.fresh()]
        if self.root.opset < BASE_OPSET:
            kind, operands, attributes = fitted(self, Step(kind, operands, attributes), self.root.opset)
        name = self.root._node_names.fresh(legal(self.layer.name))
        inputs = [self.operand(operand) for operand in operands]
        self.nodes.append(helper.make_node(kind, inputs, outputs, name, **attributes))
        return outputs[0]

    def write(self, kind: str, *operands: Operand, **attributes: Any) -> None:
        """Adds the step that gives the node's results."""
        outputs = [self.name(value) for value in self._results]
        self.add(kind, *operands, outputs=outputs, **attributes)

    def cast(self, value: Value, dtype: DType) -> Operand:
        if value.dtype == dtype:
            return value
        return self.add("Cast", value, to=ELEMENT_CODES[dtype])

    def reshape(self, operand: Operand, *sizes: int) -> str:
        return self.add("Reshape", operand, np.array(sizes, INT64))

    def integers(self, value: Value) -> Operand:
        """A list of int64, which is all that ONNX takes for sizes and axes."""
        if value.dtype == INT64 and value.tensor.rank == 1:
            return value
        if value.data is not None:
            return value.data.astype(INT64).ravel()
        return self.reshape(self.cast(value, INT64), -1)

    def refuse(self, reason: str) -> None:
        self.root.problems.append((self.layer, reason))
