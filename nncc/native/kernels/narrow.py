"""The matrix product for weights that are packed in fewer than 32 bits, and widened in registers."""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple

from nncc.ir.expansions.narrow import LARGEST_STEP
from nncc.native.codegen import halves, quantized, transcendental
from nncc.native.codegen.across import folded
from nncc.native.codegen.function import Function, Variable
from nncc.native.codegen.kernel import Kernel, Place, Word, Words, read_arguments
from nncc.native.codegen.lanes import Lanes
from nncc.native.codegen.values import CodeValue, Element, Pointer
from nncc.native.kernels.dots import FLOATS, Dot
from nncc.native.kernels.product import Arguments, Panel, Product
from nncc.native.kernels.space import Space

BLOCK_TRAILER = 8
"""The bytes after a block of rounded inputs: its step and its sum, as float32."""
_FLOAT = Element("float")

_Rows = list[list[CodeValue]]
_Sums = list[list[Variable]]
_Next = Callable[[], list[CodeValue]]
"""Reads a row of the panel's words."""


@dataclass(frozen=True)
class Coding:
    """How a column of weights lies in words. Each block of integers starts with its scale and its zero point."""

    dtype: str
    """f16, bf16, u2, u4 or u8."""
    has_zeros: bool = False
    """If not, every zero point is the middle of the range, and is left out."""
    byte_dot: Dot | None = None
    """If the left matrix is rounded to bytes, block by block: what multiplies them by the integers."""

    @property
    def bits(self) -> int:
        return int(self.dtype.lstrip("bfu"))

    @property
    def header_words(self) -> int:
        return 0 if self.bits == 16 else 1 + self.has_zeros

    @property
    def word(self) -> Dot:
        """What the kernel does with one word."""
        if self.dtype == "f16":
            return Dot(self.dtype, "f32", "f16")
        count = 32 // self.bits
        if self.byte_dot:
            steps = count // self.byte_dot.count
            return Dot(f"{self.dtype} {self.byte_dot.name}", "i8", "i8", count, instructions=steps)
        return Dot(self.dtype, "f32", "i8", count, instructions=count)

    @property
    def step(self) -> Dot:
        """What it does for one step along the depth, which decides the tile."""
        if self.byte_dot:
            return replace(self.byte_dot, spare_registers=self.byte_dot.spare_registers + 3, widening=1)
        if self.bits == 16:
            return replace(FLOATS, spare_registers=3 * (self.dtype == "bf16"), widening=1)
        return replace(FLOATS, spare_registers=4, widening=3)


@dataclass(frozen=True, kw_only=True)
class NarrowProduct(Product):
    """A tap is a block of weights."""

    coding: Coding

    def _sums(self, f: Function, a: Arguments, lefts: list[Pointer], panel: Panel) -> list[list[CodeValue]]:
        coding = self.coding
        sums = [[Variable(f.floats(0)) for _ in panel.columns] for _ in lefts]
        position = Variable(f.word(0))

        def next_words() -> list[CodeValue]:
            words = self._weights(a, panel, [start + position.value for start in panel.starts], 0)
            self._advance(a, panel, position)
            return words

        for block in f.range(a.tap_count):
            starts = [left + a.taps[block] for left in lefts]
            header = [[words.convert("bitcast", "float") for words in next_words()] for _ in range(coding.header_words)]
            if coding.byte_dot:
                self._add_integers(f, a, starts, header, next_words, sums)
            else:
                self._add_floats(f, a, starts, header, next_words, sums)
        return [[total.value for total in row] for row in sums]

    def _add_floats(
        self, f: Function, a: Arguments, lefts: list[Pointer], header: _Rows, next_words: _Next, sums: _Sums
    ) -> None:
        for k in f.range(0, a.depth, self.dot.count):
            words = next_words()
            for field in range(self.dot.count):
                weights = [self._widened(word, field, *own) for word, *own in zip(words, *header, strict=True)]
                for left, row in zip(lefts, sums, strict=True):
                    factor = f.splat((left + k)[field])
                    for total, weight in zip(row, weights, strict=True):
                        total.value = factor.times_plus(weight, total.value)

    def _widened(self, word: CodeValue, field: int, *header: CodeValue) -> CodeValue:
        coding = self.coding
        if not header:
            return halves.from_f16(word) if coding.dtype == "f16" else halves.bf16_pair(word)[field]
        scale, zero = header[0], header[1:]
        place, byte = divmod(field, 4)  # four neighbouring weights lie in the four bytes of a word
        mask: int = 2**coding.bits - 1
        code = (word >> 8 * byte + place * coding.bits & mask).cast(_FLOAT)
        # The middle is a power of two, so its product with the scale is exact.
        return (code - zero[0]) * scale if zero else code.times_plus(scale, scale * -self._middle)

    def _add_integers(
        self, f: Function, a: Arguments, lefts: list[Pointer], header: _Rows, next_words: _Next, sums: _Sums
    ) -> None:
        """The weights take the instruction's unsigned side."""
        dot, bits = self.coding.byte_dot, self.coding.bits
        assert dot is not None
        wholes = [[Variable(f.filled(Element("i32"), 0)) for _ in row] for row in sums]
        for k in f.range(0, a.depth, self.dot.count):
            words = next_words()
            for step in range(self.dot.count // dot.count):
                codes = words if bits == 8 else [word >> step * bits & 0x01010101 * (2**bits - 1) for word in words]
                for left, row in zip(lefts, wholes, strict=True):
                    factor = dot.repeated(f, left + k + step * dot.count, dot.count)
                    for whole, code in zip(row, codes, strict=True):
                        whole.value = dot.add(whole.value, code, factor)
        scales, *zeros = header
        for left, whole_row, row in zip(lefts, wholes, sums, strict=True):
            unit, amount = map(f.splat, (left + a.depth).to("float").read(2))
            for vector, (whole, total) in enumerate(zip(whole_row, row, strict=True)):
                surplus = amount * (zeros[0][vector] if zeros else self._middle)
                total.value = (whole.value.cast(_FLOAT) - surplus).times_plus(scales[vector] * unit, total.value)

    @property
    def _middle(self) -> float:
        return 2.0 ** (self.coding.bits - 1)


class RoundingArguments(NamedTuple, Generic[Word, Words, Place]):
    destination: Place
    source: Place
    space: Words
    """Of the rows, each of which is an item."""
    blocks: Word


@dataclass(frozen=True)
class Rounding(Kernel):
    """Makes the left matrix for a `byte_dot`."""

    block: int

    def emit(self, f: Function, item: CodeValue) -> None:
        a = read_arguments(f, RoundingArguments[CodeValue, Pointer, Pointer])
        written, read = Space(f, a.space, 2).offsets(item)
        for block in f.range(a.blocks):
            source = a.source + (read + block * self.block)
            destination = a.destination.to("i8") + (written + block * (self.block + BLOCK_TRAILER))
            vectors = {start: Lanes.full(f).load(source + start) for start in range(0, self.block, f.lanes)}
            sizes = functools.reduce(transcendental.maximum, map(abs, vectors.values()))
            step = folded(sizes, transcendental.maximum) / float(LARGEST_STEP)
            divisor = step.equals(0.0).select(1.0, step)
            wholes = [quantized.nearest(vector / divisor) for vector in vectors.values()]
            for start, whole in zip(vectors, wholes, strict=True):
                (destination + start).store(whole.cast(Element("i8")))
            trailer = (destination + self.block).to("float")
            trailer[0] = step.lane(0)
            trailer[1] = folded(functools.reduce(operator.add, wholes), operator.add).lane(0).cast(_FLOAT)
