"""Kernels that pick elements: the best, the boxes that overlap no better one, and those that are true.

They have no vectors. Their operands are dense, and an item is one line along the last axis.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, NamedTuple

from nncc.native.codegen.function import Function, Variable
from nncc.native.codegen.kernel import Addresses, Kernel, Places, Word, read_arguments
from nncc.native.codegen.values import WORD, CodeValue, Pointer
from nncc.native.kernels.formula import ELEMENTS


class PickArguments(NamedTuple, Generic[Word, Places]):
    addresses: Places
    """The destination of the picked indices, the lines, and what else the kernel reads."""
    lines: Word
    length: Word
    most: Word
    """Of the indices for one line."""
    group: Word
    """So many lines share their boxes."""


def _arguments(f: Function) -> PickArguments[CodeValue, Addresses]:
    return read_arguments(f, PickArguments[CodeValue, Addresses])


@dataclass(frozen=True)
class Best(Kernel):
    """Best first, and of equals the first. A NaN is larger than any number."""

    dtype: str
    smallest: bool

    def emit(self, f: Function, item: CodeValue) -> None:
        a = _arguments(f)
        element = ELEMENTS[self.dtype]
        line = a.addresses[1].to(element.name) + item * a.length

        def is_worse(i: CodeValue, j: CodeValue) -> CodeValue:
            x, y = (line[index].with_sign(is_unsigned=element.is_unsigned) for index in (i, j))
            return _ranks_above(*((x, y) if self.smallest else (y, x)), j < i)

        heap = _Heap(f, a.addresses[0].to(WORD) + item * a.most, is_worse)
        for index in f.range(a.most):
            heap.cells[index] = index
        heap.arrange(a.most)
        for index in f.range(a.most, a.length):
            with f.when(is_worse(heap.cells[0], index)):
                heap.sink(index, f.word(0), a.most)
        for taken in f.range(a.most):
            heap.move_top_to(a.most - 1 - taken)


def _ranks_above(x: CodeValue, y: CodeValue, if_equal: CodeValue) -> CodeValue:
    return _exceeds(x, y) | (~_exceeds(y, x) & if_equal)


def _exceeds(x: CodeValue, y: CodeValue) -> CodeValue:
    return (x > y) | (x.is_nan() & ~y.is_nan()) if x.is_float else x > y


@dataclass(frozen=True)
class Suppression(Kernel):
    """A line has scores. Its places that no box takes get -1.

    It also reads boxes as their lower and upper corners, the number to keep, the overlap and the least score. Last
    comes a line's worth of scratch.
    """

    dtype = "f32"

    def emit(self, f: Function, item: CodeValue) -> None:
        a = _arguments(f)
        kept, scores, boxes, most, overlap, least_score, scratch = (a.addresses[index] for index in range(7))
        kept, scores = kept.to(WORD) + item * a.most, scores + item * a.length
        boxes += item // a.group * a.length * 4
        wanted = most.to(WORD)[0].at_most(a.most)
        heap = _Heap(f, scratch.to(WORD), lambda i, j: _ranks_above(scores[i], scores[j], i < j))
        left, count = Variable(f.word(0)), Variable(f.word(0))
        for index in f.range(a.length):
            with f.when(scores[index] > least_score[0]):
                heap.cells[left.value] = index
                left.value += 1
        heap.arrange(left.value)
        for again in f.repeat():
            again.value = (left.value > 0) & (count.value < wanted)
            with f.when(again.value):
                left.value -= 1
                best = heap.move_top_to(left.value)
                is_hidden = Variable(CodeValue(f, "i1", "false"))
                for place in f.range(count.value):
                    is_hidden.value |= _overlap(boxes + kept[place] * 4, boxes + best * 4) > overlap[0]
                with f.when(~is_hidden.value):
                    kept[count.value] = best
                    count.value += 1
        for place in f.range(count.value, a.most):
            kept[place] = f.word(-1)


def _overlap(one: Pointer, other: Pointer) -> CodeValue:
    """The share of their union that they have in common. It is NaN for two boxes without area."""
    a, b = one.read(4), other.read(4)
    own, others = ((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
    down, across = ((a[axis + 2].at_most(b[axis + 2]) - a[axis].at_least(b[axis])).at_least(0.0) for axis in (0, 1))
    shared = down * across
    return shared / (own + others - shared)


@dataclass(frozen=True)
class Truths(Kernel):
    """Their number, and then their indices."""

    dtype = "bool"

    def emit(self, f: Function, item: CodeValue) -> None:
        a = _arguments(f)
        found, line = a.addresses[0].to(WORD), a.addresses[1].to("i8")
        count = Variable(f.word(0))
        for index in f.range(a.length):
            found[count.value + 1] = index
            count.value += (~line[index].equals(0)).convert("zext", WORD)
        found[0] = count.value


@dataclass(frozen=True)
class _Heap:
    """Indices, of which none belongs above its parent."""

    f: Function
    cells: Pointer
    is_above: Callable[[CodeValue, CodeValue], CodeValue]

    def arrange(self, size: CodeValue) -> None:
        for step in self.f.range(size >> 1):
            place = (size >> 1) - 1 - step
            self.sink(self.cells[place], place, size)

    def move_top_to(self, last: CodeValue) -> CodeValue:
        """The heap then ends before that place."""
        top = self.cells[0]
        self.sink(self.cells[last], self.f.word(0), last)
        self.cells[last] = top
        return top

    def sink(self, index: CodeValue, start: CodeValue, size: CodeValue) -> None:
        f, cells = self.f, self.cells
        hole = Variable(start)
        for again in f.repeat():
            left = 2 * hole.value + 1
            again.value = left < size
            with f.when(again.value):
                right = (left + 1).at_most(size - 1)
                child = self.is_above(cells[right], cells[left]).select(right, left)
                again.value = self.is_above(cells[child], index)
                with f.when(again.value):
                    cells[hole.value] = cells[child]
                    hole.value = child
        cells[hole.value] = index
