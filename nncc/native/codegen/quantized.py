"""Rounding to steps, fixed-point products and tables of bytes, on vectors."""

from collections.abc import Sequence

from nncc.native.codegen.function import Function
from nncc.native.codegen.lanes import Lanes
from nncc.native.codegen.transcendental import rint
from nncc.native.codegen.values import WORD, CodeValue, Element, Pointer, call, literal

_FRACTION_BITS = 31
TABLE_BYTES = 256
_CVTPS2DQ = {4: "sse2.cvtps2dq", 8: "avx.cvt.ps2dq.256", 16: "avx512.mask.cvtps2dq.512"}
_PACKS = {4: "sse2.{}.128", 8: "avx2.{}", 16: "avx512.{}.512"}
_CURRENT_ROUNDING = 4
MOST_PACKED = 4


def held(x: CodeValue, low: CodeValue, high: CodeValue) -> CodeValue:
    """NaN gives the lower bound."""
    raised = (x > low).select(x, low)
    return (raised < high).select(raised, high)


def nearest(x: CodeValue) -> CodeValue:
    """As an int32, which it must fit in. Halves go to the even neighbour."""
    code = x.code
    if not code.target.is_x86:
        return rint(x).convert("fptosi", "i32")
    type = x.holding("i32")
    all_lanes = [literal(code, type, 0), literal(code, "i16", -1), literal(code, "i32", _CURRENT_ROUNDING)]
    return call(f"x86.{_CVTPS2DQ[code.lanes]}", type, x, *(all_lanes if code.lanes == 16 else ()))


def packed(vectors: Sequence[CodeValue], *, is_unsigned: bool) -> CodeValue:
    """Up to four vectors of int32 as one of bytes, each held to a byte's range. It is for x86."""
    lanes = vectors[0].count
    first, second, third, fourth = (*vectors, *vectors, *vectors, *vectors)[:MOST_PACKED]

    def pack(name: str, type: str, *pair: CodeValue) -> CodeValue:
        return call(f"x86.{_PACKS[lanes].format(name)}", type, *pair)

    halves = [pack("packssdw", f"<{2 * lanes} x i16>", *pair) for pair in ((first, second), (third, fourth))]
    words = pack("packuswb" if is_unsigned else "packsswb", f"<{4 * lanes} x i8>", *halves).seen_as("i32")
    # Each 128 bits are packed apart, so the words of one vector lie four apart.
    return words.mixed(words, [word for vector in range(len(vectors)) for word in range(vector, lanes, 4)])


def fixed_product(x: CodeValue, multiplier: CodeValue, shift: CodeValue, half: CodeValue) -> CodeValue:
    """`x * multiplier / 2**31` with halves up, and then `/ 2**shift` with halves away from zero."""
    high = _high_bits(x, multiplier, x.like(0), _FRACTION_BITS)
    size = high.intrinsic("abs", literal(x.code, "i1", 0))
    rounded = (size + half).with_sign(is_unsigned=True) >> shift
    return (high < 0).select(-rounded, rounded).with_sign(is_unsigned=False)


def unsigned_product(x: CodeValue, multiplier: CodeValue, shift: CodeValue, half: CodeValue) -> CodeValue:
    """The same where nothing is negative and no shift is 0. Both halves go up then, and are added at once."""
    return _high_bits(x, multiplier, half, _FRACTION_BITS + 1) >> shift - 1


def _high_bits(x: CodeValue, multiplier: CodeValue, addend: CodeValue, bits: int) -> CodeValue:
    """`(x * multiplier + (addend + 1/2) * 2**31) >> bits`, in int32."""

    def total(x: CodeValue, multiplier: CodeValue, addend: CodeValue) -> CodeValue:
        return x * multiplier + ((addend << _FRACTION_BITS) + (1 << _FRACTION_BITS - 1))

    operands = x, multiplier, addend
    if not x.code.target.is_x86:
        return (total(*(operand.cast(Element(WORD)) for operand in operands)) >> bits).cast(Element("i32"))
    # x86 multiplies the even lanes into 64 bits, so the odd ones take a turn in their places.
    lanes = x.code.lanes
    turns = operands, [operand.mixed(operand, [lane | 1 for lane in range(lanes)]) for operand in operands]
    even, odd = (total(*(operand.seen_as(WORD) << 32 >> 32 for operand in turn)) << 32 - bits for turn in turns)
    return even.seen_as("i32").mixed(odd.seen_as("i32"), [(lane | 1) + lane % 2 * lanes for lane in range(lanes)])


def entries(f: Function, table: Pointer, indices: CodeValue) -> CodeValue:
    """For each lane's byte, that entry of a table of 256."""
    wide = indices.with_sign(is_unsigned=True).cast(Element("i32"))
    if f.lanes < 16:
        return Lanes.full(f).gather([table + wide.lane(lane).cast(Element(WORD)) for lane in range(f.lanes)])
    # AVX-512 holds the table in four registers, and picks words of four entries from two of them at a time.
    parts = [(table + start).load(wide.type) for start in range(0, TABLE_BYTES, 64)]
    halves = [call("x86.avx512.vpermi2var.d.512", wide.type, parts[i], wide >> 2, parts[i + 1]) for i in (0, 2)]
    words = (wide < TABLE_BYTES // 2).select(*halves)
    return (words >> ((wide & 3) << 3)).cast(Element("i8"))
