"""Working out a node whose operands are constants, as far as memory allows."""

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from nncc import limits
from nncc.interpreter.evaluation import evaluate
from nncc.ir.dims import is_static
from nncc.ir.op import Op
from nncc.ir.ops import Cast, Reshaping
from nncc.ir.types import MAX_CONTENTS, Array, TensorType, Type, is_half

_FREE_LIMITS = 4
"""So many times the limit for one node may be made from nothing."""
_TIMES_THE_WEIGHTS = 32
"""On their way to float32, 8-bit weights pass through about five copies, each four times their size."""

_LEAST_NARROW_WEIGHTS = 1 << 13

_folded = weakref.WeakValueDictionary[int, Array]()


class _Budget:
    """The bytes that folding may still make. Each array that it has not made itself earns more, once."""

    def __init__(self, earnings: int) -> None:
        self.nbytes = _FREE_LIMITS * limits.FOLDED_BYTES.value
        self._earnings = earnings
        self._counted = weakref.WeakValueDictionary[int, Array]()

    def earn(self, operands: Sequence[Array]) -> None:
        for array in operands:
            if id(array) not in _folded and id(array) not in self._counted:
                self._counted[id(array)] = array
                self.nbytes += self._earnings * array.nbytes


_budget: ContextVar[_Budget | None] = ContextVar("budget", default=None)


@contextmanager
def bounded_folding(*, widens_weights: bool = True) -> Iterator[None]:
    """All the folding inside shares one budget, in subgraphs too."""
    token = _budget.set(_budget.get() or _Budget(_TIMES_THE_WEIGHTS if widens_weights else 0))
    try:
        yield
    finally:
        _budget.reset(token)


def fold(op: Op, operands: Sequence[Array], types: Sequence[Type]) -> list[Array] | None:
    """The builder's `Fold`. It leaves to run time what is no constant tensor, or too large."""
    tensors = [type for type in types if isinstance(type, TensorType)]
    if not op.folds or len(tensors) < len(types):
        return None
    if all(type.is_small for type in tensors):
        return list(map(_read_only, evaluate(op, operands)))
    if isinstance(op, Cast) and is_narrow_weight(operands[0]):
        return None
    made = 0 if isinstance(op, Reshaping) else sum(type.nbytes for type in tensors if is_static(type.shape))
    budget = _budget.get() or _Budget(_TIMES_THE_WEIGHTS)
    budget.earn(operands)
    growth = made - sum(array.nbytes for array in operands)
    if not limits.FOLDED_BYTES.allows(growth) or made > max(budget.nbytes, 0):
        return None
    results = list(map(_read_only, evaluate(op, operands)))
    _folded.update({id(result): result for result in results})
    budget.nbytes -= 0 if isinstance(op, Reshaping) else sum(result.nbytes for result in results)
    return results


def is_narrow_weight(array: Array) -> bool:
    """Of 16-bit floats, and large or a matrix. A bias or a gain is better folded into its layer."""
    is_matrix = sum(size > 1 for size in array.shape) > 1 and array.size > MAX_CONTENTS
    return is_half(array.dtype) and (is_matrix or array.size >= _LEAST_NARROW_WEIGHTS)


def _read_only(array: Array) -> Array:
    view = np.asarray(array, order="C").view()  # a view, so that an operand that is passed through stays writeable
    view.flags.writeable = False
    return view
