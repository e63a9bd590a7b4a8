"""Works out one node: its filled op, its results' types, and their elements where those can be known."""

from collections.abc import Callable, Collection, Hashable, Sequence
from typing import TypeAlias

from nncc.ir import guards
from nncc.ir.contents import with_contents
from nncc.ir.dims import is_static
from nncc.ir.graph import Value
from nncc.ir.op import Op, resolve
from nncc.ir.types import MAX_CONTENTS, Array, TensorType, Type, exact_array, kind_of

Fold: TypeAlias = Callable[[Op, Sequence[Array], Sequence[Type]], Sequence[Array] | None]
"""Computes a node from constant operands, given its result types, or declines."""

Outcome: TypeAlias = tuple[Op, list[tuple[Type, Array | None]]]


class Inference:
    """Networks repeat their layers and their shape arithmetic, so most nodes have been worked out before."""

    def __init__(self, fold: Fold | None) -> None:
        self._fold = fold
        self._outcomes: dict[Hashable, tuple[Outcome, Collection[guards.Guard]]] = {}
        # Large arrays are known by their identity, which holds only while they live.
        self._kept_alive: list[Array] = []

    def results(self, op: Op, inputs: Sequence[Value]) -> Outcome:
        arrays = [value.data for value in inputs if value.data is not None]
        if len(arrays) == len(inputs):
            key = op, *map(array_key, arrays)
        else:
            key = op, *[_type_key(value.type) for value in inputs]
            arrays = []
        known = self._outcomes.get(key)
        if known is None:
            types = [value.type for value in inputs]
            with guards.apart() as left:
                known = self._outcomes[key] = self._work_out(op, types, arrays), left
            self._kept_alive += arrays
        outcome, needed = known
        if needed:
            guards.leave(needed)
        return outcome

    def _work_out(self, op: Op, operands: Sequence[Type], constants: Sequence[Array]) -> Outcome:
        op, types = resolve(op, operands)
        folded = self._fold(op, constants, types) if self._fold and constants else None
        if folded is not None:
            return op, [(TensorType.of(array), array) for array in folded]
        results = [with_contents(op, operands, type) for type in types]
        return op, [(type, _stated_data(type)) for type in results]


def array_key(array: Array) -> Hashable:
    elements = array.tobytes() if array.size <= MAX_CONTENTS else id(array)
    return array.dtype, array.shape, elements


def _type_key(type: Type) -> Hashable:
    return (type.dtype, type.shape, type.contents) if isinstance(type, TensorType) else type


def _stated_data(type: Type) -> Array | None:
    """The elements of a result of integers or booleans, if they are all known."""
    if isinstance(type, TensorType) and kind_of(type.dtype) != "f" and is_static(type.contents):
        return exact_array(type.contents, type.dtype).reshape(type.sizes)
    return None
