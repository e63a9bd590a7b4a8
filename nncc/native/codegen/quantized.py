"""Rounding to steps, fixed-point products and tables of bytes, on vectors."""

from nncc.native.codegen.function import Function
from nncc.native.codegen.lanes import Lanes
from nncc.native.codegen.values import WORD, CodeValue, Element, Pointer, literal

_ROUNDER = 1.5 * 2**23
"""Floats from half to one and a third of this are whole numbers, and count up in their lowest bits."""
_FRACTION_BITS = 31
TABLE_BYTES = 256


def saturated(x: CodeValue, low: CodeValue, high: CodeValue) -> CodeValue:
    """The nearest whole number between the bounds, in the low 16 bits of an int32. NaN gives the lower bound."""
    raised = (x > low).select(x, low)
    held = (raised < high).select(raised, high)
    return (held + _ROUNDER).seen_as("i32")


def fixed_product(x: CodeValue, multiplier: CodeValue, shift: CodeValue, half: CodeValue) -> CodeValue:
    """`x * multiplier / 2**31` with halves up, and then `/ 2**shift` with halves away from zero."""
    high = _high_product(x, multiplier)
    size = high.intrinsic("abs", literal(x.code, "i1", 0))
    rounded = (size + half).with_sign(is_unsigned=True) >> shift
    return (high < 0).select(-rounded, rounded).with_sign(is_unsigned=False)


def _high_product(x: CodeValue, multiplier: CodeValue) -> CodeValue:
    nudge = 1 << _FRACTION_BITS - 1
    if not x.code.target.is_x86:
        product = x.cast(Element(WORD)) * multiplier.cast(Element(WORD))
        return (product + nudge >> _FRACTION_BITS).cast(Element("i32"))
    # x86 multiplies the even lanes into 64 bits, so the odd ones take a turn in their places.
    pairs = x.seen_as(WORD), multiplier.seen_as(WORD)
    even, odd = ((pairs[0] << up >> 32) * (pairs[1] << up >> 32) + nudge for up in (32, 0))
    lower = even.with_sign(is_unsigned=True) >> _FRACTION_BITS
    upper = odd << 32 - _FRACTION_BITS
    lanes = x.code.lanes
    return lower.seen_as("i32").mixed(upper.seen_as("i32"), [lane + lane % 2 * lanes for lane in range(lanes)])


def entries(f: Function, table: Pointer, indices: CodeValue) -> CodeValue:
    """For each lane's byte, that entry of a table of 256."""
    wide = indices.with_sign(is_unsigned=True).cast(Element("i32"))
    if f.lanes < 16:
        return Lanes.full(f).gather([table + wide.lane(lane).cast(Element(WORD)) for lane in range(f.lanes)])
    # AVX-512 holds the table in four registers, and picks words of four entries from two of them at a time.
    parts = [(table + start).load(wide.type) for start in range(0, TABLE_BYTES, 64)]
    halves = [
        CodeValue(f, wide.type, f.call(wide.type, "llvm.x86.avx512.vpermi2var.d.512", first, wide >> 2, second))
        for first, second in (parts[:2], parts[2:])
    ]
    words = (wide < TABLE_BYTES // 2).select(*halves)
    return (words >> ((wide & 3) << 3)).cast(Element("i8"))
