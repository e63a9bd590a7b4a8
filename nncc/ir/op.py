"""What every operator has in common."""

from __future__ import annotations

import enum
import functools
import inspect
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from nncc.errors import ShapeError
from nncc.ir.types import TensorType, Type

OP_CLASSES: list[type[Op]] = []


class Op:
    """A frozen value that owns its type rule: a dataclass, or a member of an enum if it has no attributes."""

    size_operands: ClassVar[tuple[int, ...]] = ()
    """The operands whose contents, not only their shapes, decide the shapes of the results."""

    takes_only_tensors: ClassVar[bool] = True

    folds: ClassVar[bool] = True
    """Whether the results may be worked out ahead of time, and shared between nodes with equal operands."""

    lacks_values: ClassVar[bool] = False
    """Whether the op only stands for values that the model does not hold."""

    format_version: ClassVar[int] = 1
    """The first version of the `.nncc` file that has the op."""

    def __init_subclass__(cls, *, family: bool = False) -> None:
        """A `family` is a base that several ops share, and no op itself."""
        if not family:
            OP_CLASSES.append(cls)

    @property
    def mnemonic(self) -> str:
        return str(self.value) if isinstance(self, enum.Enum) else mnemonic_of(type(self))

    def infer(self, *operands: Any, **named: Any) -> Type | tuple[Type, ...]:
        """The types of the results. Raises `ShapeError` only for what is provably wrong."""
        raise NotImplementedError

    def filled(self, *operands: Any, **named: Any) -> Op:
        """This op with the attributes that follow from its operands' shapes."""
        return self


def resolve(op: Op, operands: Sequence[Type]) -> tuple[Op, tuple[Type, ...]]:
    """Applies an op's type rule: the op with its pads filled, and its result types."""
    check_operand_count(op, len(operands))
    if op.takes_only_tensors and not all(isinstance(operand, TensorType) for operand in operands):
        raise ShapeError(f"{op.mnemonic} takes tensors, not sequences or optionals")
    inferred = op.infer(*operands)
    results = inferred if isinstance(inferred, tuple) else (inferred,)
    for result in results:
        if isinstance(result, TensorType):
            result.check_limits("the result")
    return op.filled(*operands), results


def check_operand_count(op: Op, count: int) -> None:
    least, most = _operand_counts(type(op).infer)
    if not least <= count <= most:
        raise ShapeError(f"{op.mnemonic} cannot take {count} operands")


def mnemonic_of(op_class: type[Op]) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", op_class.__name__).lower()


@functools.cache
def _operand_counts(rule: Callable[..., object]) -> tuple[int, float]:
    parameters = list(inspect.signature(rule).parameters.values())[1:]
    single = [parameter for parameter in parameters if parameter.kind is not parameter.VAR_POSITIONAL]
    least = sum(parameter.default is parameter.empty for parameter in single)
    takes_any_number = len(single) < len(parameters)
    return least, math.inf if takes_any_number else len(single)
