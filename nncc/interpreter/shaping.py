"""Rules for the ops that read or change only a shape."""

import numpy as np

from nncc.errors import ModelError
from nncc.interpreter.rules import Datum, computes, result_shape
from nncc.ir.ops import Flatten, Identity, Placeholder, Recall, Remember, Reshape, Reshaping, Shape, Squeeze, Unsqueeze
from nncc.ir.types import Array


@computes(Identity)
def identity(op: Identity, x: Datum) -> Datum:
    return x


@computes(Recall, Remember)
def without_memory(op: Recall | Remember, x: Array) -> Array:
    return x


@computes(Placeholder)
def placeholder(op: Placeholder) -> Array:
    raise ModelError("its weights were not given; name the weights file with --weights")


@computes(Shape)
def shape(op: Shape, x: Array) -> Array:
    return np.array(x.shape[op.start : op.end], np.int64)


@computes(Reshape, Flatten, Squeeze, Unsqueeze)
def reshape(op: Reshaping, x: Array, *sizes_or_axes: Array) -> Array:
    return x.reshape(result_shape(op, x, *sizes_or_axes))
