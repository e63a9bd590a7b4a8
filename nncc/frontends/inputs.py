"""How every frontend starts its graph."""

from collections.abc import Mapping

from nncc.ir.builder import Builder
from nncc.ir.graph import Value
from nncc.ir.input_shapes import InputShapes, free_size, override_shapes
from nncc.ir.types import Type

__all__ = ["InputShapes", "declare_inputs", "free_size"]


def declare_inputs(
    builder: Builder, declared: Mapping[str, Type], input_shapes: InputShapes | None
) -> dict[str, Value]:
    """Adds the model's inputs, in order, with the user's `input_shapes` in place of the declared ones."""
    return {name: builder.input(name, type) for name, type in override_shapes(declared, input_shapes).items()}
