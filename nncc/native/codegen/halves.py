"""Between float32 and the bits of 16-bit floats, on vectors. LLVM's own casts would call a library on some targets."""

from nncc.native.codegen.values import CodeValue, Element, call

_INT32 = Element("i32", is_unsigned=True)
_BITS = Element("i16")
_HIGH_HALF = -(1 << 16)
_INFINITY = 0x7F800000
_F16_INFINITY = 0x7C00
_DROPPED = 13
"""The bits of a mantissa that float32 has beyond float16's."""
_REBIAS = 127 - 15


def from_bf16(bits: CodeValue) -> CodeValue:
    return _floats(_wide(bits) << 16)


def bf16_pair(words: CodeValue) -> list[CodeValue]:
    """The two that each 32-bit lane holds."""
    return [_floats(words << 16), _floats(words & _HIGH_HALF)]


def to_bf16(x: CodeValue) -> CodeValue:
    bits = _bits(x)
    rounded = (bits + (bits >> 16 & 1) + 0x7FFF) >> 16
    return x.is_nan().select(bits >> 16 | 0x40, rounded).cast(_BITS)


def to_bf16_roughly(x: CodeValue) -> CodeValue:
    """The instruction takes subnormal numbers for 0, as the products do."""
    if x.count != 16 or not x.code.target.has("avx512bf16"):
        return to_bf16(x)
    return call("x86.avx512bf16.cvtneps2bf16.512", x.holding("bfloat"), x).convert("bitcast", "i16")


def from_f16(bits: CodeValue) -> CodeValue:
    if bits.code.target.converts_halves:
        return bits.convert("bitcast", "half").convert("fpext", "float")
    wide = _wide(bits)
    size = wide & 0x7FFF
    # As a float32, a subnormal number would be slow to multiply.
    small = size.cast(Element("float")) * 2.0**-24
    moved = size << _DROPPED
    large = (size < _F16_INFINITY).select(moved + (_REBIAS << 23), moved | _INFINITY)
    return _floats((size < 0x400).select(_bits(small), large) | (wide & 0x8000) << 16)


def to_f16(x: CodeValue) -> CodeValue:
    if x.code.target.converts_halves:
        return x.convert("fptrunc", "half").convert("bitcast", "i16")
    size = abs(x)
    bits = _bits(size)
    # Beside a half, float32 has the same steps as a subnormal float16.
    small = _bits(size + 0.5) - _bits(x.like(0.5))
    normal = (bits - (_REBIAS << 23) + (bits >> _DROPPED & 1) + 0xFFF) >> _DROPPED
    rounded = (size < 2.0**-14).select(small, normal.at_most(_F16_INFINITY))
    return (x.is_nan().select(0x7E00, rounded) | _bits(x) >> 16 & 0x8000).cast(_BITS)


WIDENINGS = {"f16": from_f16, "bf16": from_bf16}


def _wide(bits: CodeValue) -> CodeValue:
    return bits.with_sign(is_unsigned=True).cast(_INT32)


def _bits(x: CodeValue) -> CodeValue:
    return x.convert("bitcast", "i32").with_sign(is_unsigned=True)


def _floats(bits: CodeValue) -> CodeValue:
    return bits.convert("bitcast", "float")
