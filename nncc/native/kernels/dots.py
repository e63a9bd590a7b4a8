"""The instructions that add products to sums, lane by lane. All the integer ones give the same bits."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from nncc.errors import InputError, quoted
from nncc.ir.types import BFLOAT16, DTYPE_NAMES, DTYPES, Array, DType, is_byte, kind_of
from nncc.native.codegen.function import Function
from nncc.native.codegen.halves import bf16_pair
from nncc.native.codegen.values import CodeValue, Pointer, call
from nncc.native.kernels.formula import ELEMENTS
from nncc.native.target import Target

_LANE_BITS = 32

Emit = Callable[[CodeValue, CodeValue, CodeValue], CodeValue]
"""From the sums and two vectors of words, to the new sums."""


@dataclass(frozen=True)
class Dot:
    """A word is what one lane multiplies: `count` neighbouring elements along the depth."""

    name: str
    left: str
    right: str
    count: int = 1
    features: Mapping[int, str] = field(default_factory=dict, compare=False, repr=False)
    """What it needs, for each number of lanes."""
    emit: Emit | None = field(default=None, compare=False, repr=False)
    instructions: int = 1
    spare_registers: int = 0
    widening: int = 0
    """The instructions that a vector of weights takes before it can be multiplied."""
    largest_weight: int | None = None
    """Above this, the instruction would saturate."""
    is_plain: bool = False
    """Whether it is spelt out in ordinary multiplications and additions."""

    @property
    def total(self) -> str:
        return "f32" if kind_of(DTYPES[self.left]) == "f" else "i32"

    @property
    def word(self) -> str:
        """The type of a word of weights."""
        if self.count == 1:
            return self.right
        return "i16" if (self.left, self.right) == ("i16", "i8") else "i32"

    @property
    def word_bytes(self) -> int:
        return DTYPES[self.word].itemsize

    def takes(self, left: DType) -> bool:
        """As it is, or widened."""
        own = DTYPES[self.left]
        return own == left or (kind_of(own) == kind_of(left) == "i" and own.itemsize > left.itemsize)

    def holds(self, lowest: int, highest: int) -> bool:
        bounds = np.iinfo(DTYPES[self.right])
        largest = self.largest_weight or -bounds.min
        return -largest <= lowest and highest <= min(largest, bounds.max)

    def repeated(self, f: Function, start: Pointer, count: int) -> CodeValue:
        """A word of the left matrix in every lane. Where it has fewer than `self.count` elements, zeros follow."""
        element = ELEMENTS[self.left]
        if self.count == 1:
            return f.splat(start[0].with_sign(is_unsigned=element.is_unsigned).cast(ELEMENTS[self.total]))
        word = start.load(f"i{count * element.bits}").with_sign(is_unsigned=True)
        return f.splat(word.cast(ELEMENTS["i32"]))

    def add(self, sums: CodeValue, left: CodeValue, right: CodeValue) -> CodeValue:
        if self.left == "f32":
            return left.times_plus(right, sums)
        if self.count == 1:
            return sums + left * right.cast(ELEMENTS[self.total])
        if self.word == "i16":
            pairs = right.seen_as("i8").cast(ELEMENTS["i16"]).seen_as("i32")
            return replace(self, right="i16").add(sums, left, pairs)
        if self.emit and not self.is_plain:
            return self.emit(sums, left, right)
        if self.left == "bf16":
            for first, second in zip(bf16_pair(left), bf16_pair(right), strict=True):
                sums = first.times_plus(second, sums)
            return sums
        for place in range(self.count):
            sums += self._element(left, self.left, place) * self._element(right, self.right, place)
        return sums

    def _element(self, words: CodeValue, dtype: str, place: int) -> CodeValue:
        element = ELEMENTS[dtype]
        at_the_top = words << _LANE_BITS - (place + 1) * element.bits
        widened = at_the_top.with_sign(is_unsigned=element.is_unsigned) >> _LANE_BITS - element.bits
        return widened.with_sign(is_unsigned=False)


def _vnni(name: str) -> Emit:
    def emit(sums: CodeValue, left: CodeValue, right: CodeValue) -> CodeValue:
        return call(f"x86.avx512.{name}.{sums.code.target.vector_bits}", sums.type, sums, left, right)

    return emit


_PMADDWD = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}
_PMADDUBSW = {4: "ssse3.pmadd.ub.sw.128", 8: "avx2.pmadd.ub.sw", 16: "avx512.pmaddubs.w.512"}


def _pmaddwd(sums: CodeValue, left: CodeValue, right: CodeValue) -> CodeValue:
    return sums + call(f"x86.{_PMADDWD[sums.code.lanes]}", sums.type, left.seen_as("i16"), right.seen_as("i16"))


def _pmaddubsw(sums: CodeValue, left: CodeValue, right: CodeValue) -> CodeValue:
    lanes = sums.code.lanes
    pairs = call(f"x86.{_PMADDUBSW[lanes]}", f"<{2 * lanes} x i16>", left.seen_as("i8"), right.seen_as("i8"))
    return _pmaddwd(sums, pairs, pairs.like(1))


def _sdot(sums: CodeValue, left: CodeValue, right: CodeValue) -> CodeValue:
    return call("aarch64.neon.sdot.v4i32.v16i8", sums.type, sums, left.seen_as("i8"), right.seen_as("i8"))


def _vdpbf16ps(sums: CodeValue, left: CodeValue, right: CodeValue) -> CodeValue:
    return call("x86.avx512bf16.dpbf16ps.512", sums.type, sums, left.seen_as("bfloat"), right.seen_as("bfloat"))


_VNNI = {4: "avxvnni", 8: "avxvnni", 16: "avx512vnni"}
_HAS_PMADDWD = {4: "sse2", 8: "avx2", 16: "avx512bw"}

FLOATS = Dot("plain", "f32", "f32")

# The first that fits is taken.
DOTS = (
    Dot("vpdpbusd", "u8", "i8", 4, _VNNI, _vnni("vpdpbusd")),
    Dot("sdot", "i8", "i8", 4, {4: "dotprod"}, _sdot),
    # Two products share 16 bits, which 255 * (64 + 64) just fits.
    Dot("pmaddubsw", "u8", "i8", 4, {4: "ssse3", 8: "avx2", 16: "avx512bw"}, _pmaddubsw, 3, 2, largest_weight=64),
    Dot("pmaddwd", "i16", "i8", 2, _HAS_PMADDWD, _pmaddwd, 2, 1, widening=1),
    Dot("vpdpwssd", "i16", "i16", 2, _VNNI, _vnni("vpdpwssd")),
    Dot("pmaddwd", "i16", "i16", 2, _HAS_PMADDWD, _pmaddwd, 2, 1),
    Dot("vdpbf16ps", "bf16", "bf16", 2, {16: "avx512bf16"}, _vdpbf16ps),
    Dot("plain", "u8", "i8", instructions=2, spare_registers=1),
    Dot("plain", "i16", "i16", instructions=2, spare_registers=1),
    Dot("plain", "i32", "i32", instructions=2, spare_registers=1),
)


def dot_for(target: Target, left: DType, weights: Array | None) -> Dot:
    """Weights that are no constants have the type of the left matrix, and are not packed into words."""
    if kind_of(left) == "f":
        return (left == BFLOAT16 and bf16_dot(target)) or FLOATS
    if weights is None or left.itemsize == 4:
        return DOTS[-1]
    lowest, highest = int(weights.min(initial=0)), int(weights.max(initial=0))
    return next(dot for dot in _usable(target) if dot.takes(left) and dot.holds(lowest, highest))


def depthwise_dot(target: Target, left: DType, weights: Array | None) -> Dot:
    """Bytes are read as they are: four at a time, or else one by one."""
    dot = dot_for(target, left, weights)
    return dot if dot.count == 4 or not is_byte(left) else replace(DOTS[-1], left=DTYPE_NAMES[left], right=dot.right)


def bf16_dot(target: Target) -> Dot | None:
    return next((dot for dot in _usable(target) if dot.left == "bf16"), None) if target.precision == "bf16" else None


def wide_dot(target: Target) -> Dot:
    """For int16 on both sides."""
    return next(dot for dot in _usable(target) if dot.left == dot.right == "i16")


def block_dot(target: Target, bits: int) -> Dot | None:
    """For unsigned weights of so many bits on the left side, and any signed bytes on the right."""
    takes_any = (dot for dot in _usable(target) if dot.count == 4)
    return next((dot for dot in takes_any if bits < 8 or (dot.left == "u8" and dot.largest_weight is None)), None)


def byte_type(target: Target) -> DType:
    """That of the activations which the target multiplies fastest."""
    return next(DTYPES[dot.left] for dot in _usable(target) if DTYPES[dot.left].itemsize == 1)


def _usable(target: Target) -> Iterator[Dot]:
    names = list(dict.fromkeys(dot.name for dot in DOTS))
    for name in set(target.dots).difference(names):
        raise InputError(f"NNCC_DOTS names {quoted(name)}, but there are only {', '.join(names)}")
    for dot in DOTS:
        if dot.widening and not target.keeps_narrow:
            continue
        is_there = dot.emit is None or target.has(dot.features.get(target.lanes, "none"))
        if dot.name in target.dots or (is_there and (dot.emit is None or not target.dots)):
            yield dot if is_there else replace(dot, is_plain=True)
