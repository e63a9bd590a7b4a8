"""An index space of any rank, given at run time, that several operands are walked through together."""

from collections.abc import Sequence

from nncc.native.codegen.function import Function, Variable
from nncc.native.codegen.values import CodeValue, Index, Pointer
from nncc.native.numbers import Number
from nncc.native.views import Axis


def space_words(axes: Sequence[Axis]) -> list[Number]:
    """The rank, then each axis from the innermost on: its size and the operands' strides."""
    words: list[Number] = [len(axes)]
    for size, strides in reversed(axes):
        words += size, *strides
    return words


class Space:
    def __init__(self, f: Function, words: Pointer, operands: int) -> None:
        self._f = f
        self._words = words
        self._operands = operands

    @property
    def inner_size(self) -> CodeValue:
        return self._words[1]

    def inner_stride(self, operand: int) -> CodeValue:
        return self._words[2 + operand]

    def offsets(self, index: CodeValue) -> list[CodeValue]:
        """Each operand's offset at a flat index."""
        f = self._f
        rest = Variable(index)
        offsets = [Variable(f.word(0)) for _ in range(self._operands)]
        axis_words = 1 + self._operands
        for number in f.range(self._words[0]):
            axis = self._words + (number * axis_words + 1)
            rest.value, position = divmod(rest.value, axis[0])
            for operand, offset in enumerate(offsets):
                offset.value += position * axis[1 + operand]
        return [offset.value for offset in offsets]


def advanced(offsets: Sequence[CodeValue], steps: CodeValue, strides: Sequence[Index]) -> list[CodeValue]:
    """Each operand's offset after so many of its own strides."""
    return [offset + steps * stride for offset, stride in zip(offsets, strides, strict=True)]
