"""Ops on sequences and optionals. Positions count as in a Python list."""

from dataclasses import dataclass

from nncc.errors import ShapeError
from nncc.ir.dims import UNKNOWN
from nncc.ir.op import Op
from nncc.ir.types import (
    BOOL,
    INT64,
    OptionalType,
    SequenceType,
    TensorType,
    Type,
    either,
    normalize_axis,
    replace_axis,
)


class _ContainerOp(Op, family=True):
    takes_only_tensors = False
    folds = False


@dataclass(frozen=True)
class Empty(_ContainerOp):
    """A sequence of no tensors, or an optional that holds nothing."""

    type: Type

    def infer(self) -> Type:
        if isinstance(self.type, TensorType):
            raise ShapeError("only a sequence or an optional can be empty")
        return self.type


@dataclass(frozen=True)
class SequenceInsert(_ContainerOp):
    """Appends, if the position is left out."""

    def infer(self, sequence: Type, item: Type, position: Type | None = None) -> SequenceType:
        _check_position(position)
        return SequenceType(_tensor(either(_element(sequence), _tensor(item))))


@dataclass(frozen=True)
class SequenceErase(_ContainerOp):
    def infer(self, sequence: Type, position: Type) -> SequenceType:
        _check_position(position)
        return SequenceType(_element(sequence))


@dataclass(frozen=True)
class SequenceAt(_ContainerOp):
    def infer(self, sequence: Type, position: Type) -> TensorType:
        _check_position(position)
        return _element(sequence)


@dataclass(frozen=True)
class SequenceLength(_ContainerOp):
    def infer(self, sequence: Type) -> TensorType:
        _element(sequence)
        return TensorType(INT64, ())


@dataclass(frozen=True)
class SequenceJoin(_ContainerOp):
    """Concatenates the tensors along an axis, or stacks them along a new one."""

    axis: int
    stack: bool = False

    def infer(self, sequence: Type) -> TensorType:
        element = _element(sequence)
        if element.shape is None:
            return element
        axis = normalize_axis(self.axis, len(element.shape) + self.stack)
        if self.stack:
            return element.with_shape((*element.shape[:axis], UNKNOWN, *element.shape[axis:]))
        return element.with_shape(replace_axis(element.shape, axis, UNKNOWN))


@dataclass(frozen=True)
class SequenceSplit(_ContainerOp):
    """Cuts a tensor into pieces of the listed lengths, or of one length. With no lengths, the axis is taken apart."""

    axis: int

    def infer(self, x: Type, lengths: Type | None = None) -> SequenceType:
        x = _tensor(x)
        if lengths is not None:
            _tensor(lengths).require("i", "the lengths")
        if x.shape is None:
            return SequenceType(x.with_shape(None))
        piece = () if lengths is None else (UNKNOWN,)
        return SequenceType(x.with_shape(replace_axis(x.shape, self.axis, *piece)))


@dataclass(frozen=True)
class OptionalOf(_ContainerOp):
    def infer(self, content: Type) -> OptionalType:
        return content if isinstance(content, OptionalType) else OptionalType(content)


@dataclass(frozen=True)
class OptionalHas(_ContainerOp):
    def infer(self, optional: Type) -> TensorType:
        return TensorType(BOOL, ())


@dataclass(frozen=True)
class OptionalGet(_ContainerOp):
    def infer(self, optional: Type) -> Type:
        return optional.element if isinstance(optional, OptionalType) else optional


def _element(sequence: Type) -> TensorType:
    if not isinstance(sequence, SequenceType):
        raise ShapeError("a sequence is needed here")
    return sequence.element


def _tensor(operand: Type) -> TensorType:
    if not isinstance(operand, TensorType):
        raise ShapeError("a tensor is needed here, not a sequence or an optional")
    return operand


def _check_position(position: Type | None) -> None:
    if position is not None:
        _tensor(position).require("i", "the position")
