"""What is known of the elements of small tensors, through which a model computes its own shapes.

An element is a number, a formula, a `Ratio` in a float tensor, or unknown. A boolean is 0 or 1.
"""

from collections.abc import Sequence
from typing import cast

import numpy as np

from nncc.ir import ops
from nncc.ir.contents.arithmetic import computed
from nncc.ir.contents.movement import moved
from nncc.ir.dims import UNKNOWN, Symbol
from nncc.ir.op import Op
from nncc.ir.ratios import Ratio
from nncc.ir.types import Array, TensorType, Type, kind_of


def with_contents(op: Op, operands: Sequence[Type], result: Type) -> Type:
    """The result's type, with what the operands reveal of its elements."""
    if not (op.takes_only_tensors and isinstance(result, TensorType) and result.is_small):
        return result
    tensors = cast(Sequence[TensorType], operands)
    if isinstance(op, ops.Shape):
        sizes = tensors[0].shape or ()
        return TensorType(result.dtype, result.shape, sizes[op.start : op.end])
    if not _is_about_sizes(tensors, result):
        return result
    arrays = list(map(_as_array, tensors))
    if isinstance(op, ops.Elementwise | ops.Reduce | ops.Range):
        elements = computed(op, tensors[0].dtype, result, arrays)
    else:
        elements = moved(op, result.sizes, arrays)
    contents = () if elements is None else tuple(np.asarray(elements, object).flat)
    is_revealing = any(element is not UNKNOWN for element in contents)
    return TensorType(result.dtype, result.shape, contents) if is_revealing else result


def _is_about_sizes(operands: Sequence[TensorType], result: TensorType) -> bool:
    if not all(operand.is_small for operand in operands):
        return False
    known = [element for operand in operands for element in operand.contents or ()]
    if kind_of(result.dtype) != "f":
        return bool(known)
    # Floats count only if they come from free sizes: a small bias is no clue to what it is added to.
    return any(isinstance(element, Symbol | Ratio) for element in known)


def _as_array(type: TensorType) -> Array:
    """An array of objects, which NumPy moves about as it would numbers."""
    if type.contents is None:
        return np.full(type.sizes, UNKNOWN, object)
    contents = [int(element) if isinstance(element, bool) else element for element in type.contents]
    return np.array(contents, object).reshape(type.sizes)
