"""What LLVM calls for 64-bit arithmetic on 32-bit targets. The object has its own, so that it needs no library."""

import re

from nncc.errors import UnsupportedError
from nncc.native.codegen.function import Function, Variable
from nncc.native.codegen.values import WORD, CodeValue, Element
from nncc.native.target import Target

_PAIR = f"{{{WORD}, {WORD}}}"
_HALF_BITS = 32
_LOW_HALF = (1 << _HALF_BITS) - 1
_U32, _U64, _FLOAT = Element("i32", is_unsigned=True), Element(WORD, is_unsigned=True), Element("float")


def routines(target: Target) -> list[Function]:
    if target.is_thumb:
        return [_division(target), _signed_division(target), _to_integer(target), *_to_floats(target)]
    return [_wide_product(target)] if target.is_wasm else []


def require_no_other(contents: bytes, target: Target) -> None:
    own = {function.name.encode() for function in routines(target)}
    if set(re.findall(rb"__aeabi_(?!unwind)\w+", contents)) - own:
        raise UnsupportedError(f"it computes in float64, for which {target.cpu} has no instructions")


def _unsigned(f: Function, name: str) -> CodeValue:
    return f.parameter(name).with_sign(is_unsigned=True)


def _leave_with(f: Function, quotient: CodeValue, remainder: CodeValue) -> None:
    first = f.value(_PAIR, f"insertvalue {_PAIR} poison, {quotient}, 0")
    f.leave(f.value(_PAIR, f"insertvalue {first}, {remainder}, 1"))


def _division(target: Target) -> Function:
    f = Function("__aeabi_uldivmod", {"a": WORD, "b": WORD}, target, _PAIR)
    a, b = _unsigned(f, "a"), _unsigned(f, "b")
    with f.when((a | b) <= _LOW_HALF):
        _leave_with(f, *(part.cast(_U64) for part in divmod(a.cast(_U32), b.cast(_U32))))
    # The dividend's bits leave at the top as the quotient's come in below.
    bits, rest = Variable(a), Variable(a.like(0))
    for _ in f.range(64):
        longer = rest.value << 1 | bits.value >> 63
        fits = (longer >= b) | (rest.value >= 1 << 63)
        rest.value = fits.select(longer - b, longer)
        bits.value = bits.value << 1 | fits.cast(_U64)
    _leave_with(f, bits.value, rest.value)
    return f


def _signed_division(target: Target) -> Function:
    f = Function("__aeabi_ldivmod", {"a": WORD, "b": WORD}, target, _PAIR)
    a, b = f.parameter("a"), f.parameter("b")
    size = abs(a) // abs(b)
    quotient = ((a ^ b) < 0).select(-size, size)
    _leave_with(f, quotient, a - quotient * b)
    return f


def _to_integer(target: Target) -> Function:
    """These routines get and give floats in the registers for integers."""
    f = Function("__aeabi_f2lz", {"bits": "i32"}, target, WORD)
    x = f.parameter("bits").convert("bitcast", "float")
    high = (abs(x) * 2.0**-_HALF_BITS).convert("fptoui", "i32").frozen()
    low = (abs(x) - high.convert("uitofp", "float") * 2.0**_HALF_BITS).convert("fptoui", "i32").frozen()
    size = high.convert("zext", WORD) << _HALF_BITS | low.convert("zext", WORD)
    f.leave((x < 0.0).select(-size, size))
    return f


def _to_floats(target: Target) -> list[Function]:
    f = Function("__aeabi_ul2f", {"a": WORD}, target, "i32")
    rest, scale = Variable(_unsigned(f, "a")), Variable(CodeValue(f, "float", "1.0"))
    for again in f.repeat():
        again.value = rest.value > _LOW_HALF
        with f.when(again.value):
            rest.value = rest.value >> 1 | rest.value & 1  # a lost 1 still decides a tie
            scale.value *= 2.0
    f.leave((rest.value.cast(_U32).cast(_FLOAT) * scale.value).convert("bitcast", "i32"))

    signed = Function("__aeabi_l2f", {"a": WORD}, target, "i32")
    a = signed.parameter("a")
    size = abs(a).with_sign(is_unsigned=True).cast(_FLOAT)
    signed.leave((a < 0).select(-size, size).convert("bitcast", "i32"))
    return [f, signed]


def _wide_product(target: Target) -> Function:
    f = Function("__multi3", {"result": "ptr", "a": WORD, "a_high": WORD, "b": WORD, "b_high": WORD}, target)
    a, b = _unsigned(f, "a"), _unsigned(f, "b")
    (a0, a1), (b0, b1) = ((x & _LOW_HALF, x >> _HALF_BITS) for x in (a, b))
    first = a1 * b0 + (a0 * b0 >> _HALF_BITS)
    second = a0 * b1 + (first & _LOW_HALF)
    carried = a1 * b1 + (first >> _HALF_BITS) + (second >> _HALF_BITS)
    result = f.pointer("result")
    result[0] = a * b
    result[1] = carried + a * f.parameter("b_high") + b * f.parameter("a_high")
    return f
