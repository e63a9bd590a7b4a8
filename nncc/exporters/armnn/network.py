"""Collects the layers of an Arm NN network, each as the fields of its table in the schema."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nncc.frontends.armnn import schema
from nncc.ir.graph import Node, Origin, Value
from nncc.ir.types import Array

Fields: TypeAlias = dict[str, Any]


class Slot(NamedTuple):
    """The output of a layer."""

    layer: int
    shape: tuple[int, ...]


def shape_of(value: Value) -> tuple[int, ...]:
    """A scalar is written with one axis."""
    return value.tensor.sizes or (1,)


class Network:
    def __init__(self) -> None:
        self.layers: list[Fields] = []
        self.slots: dict[Value, Slot] = {}
        self.mirror_pads: list[Origin] = []
        self.name = ""
        """The name that new layers get."""

    def add(self, kind: str, sources: Sequence[Slot], shape: Sequence[int], /, **fields: Any) -> Slot:
        """Of the fields, arrays are the layer's constants and the rest is its descriptor."""
        descriptor: Fields = {}
        layer = {"base": self._base(kind, self.name, sources, shape), "descriptor": descriptor}
        for name, field in fields.items():
            if isinstance(field, np.ndarray):
                layer[name] = _constant(field)
            else:
                descriptor[name] = field
        return self._append(kind, layer, shape)

    def write(self, node: Node, kind: str, /, *sources: Slot, **fields: Any) -> Slot:
        """Adds a layer that has the shape of the node's result."""
        return self.add(kind, sources, shape_of(node.output), **fields)

    def add_input(self, value: Value, binding: int) -> None:
        shape = value.tensor.sizes
        base = self._base("Input", value.name, [], shape)
        bindable = {"base": base, "binding": binding}
        self.slots[value] = self._append("Input", {"bindable": bindable}, shape)

    def add_output(self, value: Value, binding: int) -> None:
        base = self._base("Output", value.name, [self.slot(value)], None)
        bindable = {"base": base, "binding": binding}
        self._append("Output", {"bindable": bindable}, ())

    def slot(self, value: Value) -> Slot:
        """A constant becomes a layer when it is first read."""
        if value not in self.slots and value.data is not None:
            shape = shape_of(value)
            base = self._base("Constant", f"{value.name}.constant", [], shape)
            layer = {"base": base, "input": _constant(value.data.reshape(shape))}
            self.slots[value] = self._append("Constant", layer, shape)
        return self.slots[value]

    def activation(self, x: Slot, function: str, a: float = 0, b: float = 0) -> Slot:
        code = schema.ACTIVATIONS.index(function)
        return self.add("Activation", [x], x.shape, function=code, a=a, b=b)

    def scale(self, x: Slot, factor: float) -> Slot:
        return self.activation(x, "linear", a=factor)

    def reshape(self, x: Slot, shape: Sequence[int]) -> Slot:
        return self.add("Reshape", [x], shape, target=list(shape))

    def transpose(self, x: Slot, perm: Sequence[int]) -> Slot:
        shape = [x.shape[axis] for axis in perm]
        return self.add("Transpose", [x], shape, mappings=list(perm))

    def is_pad(self, x: Slot) -> bool:
        tag = schema.LAYER_KINDS["Pad"].tag
        return bool(self.layers) and self.layers[x.layer]["tag"] == tag

    def _base(self, kind: str, name: str, sources: Sequence[Slot], shape: Sequence[int] | None) -> Fields:
        inputs = []
        for number, source in enumerate(sources):
            inputs.append({"index": number, "source": (source.layer, 0)})
        return {
            "index": len(self.layers),
            "name": name,
            "layer_type": schema.LAYER_KINDS[kind].layer_type,
            "inputs": inputs,
            "outputs": [] if shape is None else [{"index": 0, "info": _info(shape)}],
        }

    def _append(self, kind: str, layer: Fields, shape: Sequence[int]) -> Slot:
        self.layers.append({"tag": schema.LAYER_KINDS[kind].tag, "layer": layer})
        return Slot(len(self.layers) - 1, tuple(shape))


def _info(shape: Sequence[int]) -> Fields:
    return {"shape": shape, "data_type": schema.FLOAT32_CODE}


def _constant(array: Array) -> Fields:
    """The format has no vector of floats, so their bits are stored as integers."""
    bits = np.ascontiguousarray(array, "<f4").ravel().view("<i4")
    return {"info": _info(array.shape), "tag": schema.INT_DATA_TAG, "data": {"numbers": bits}}
