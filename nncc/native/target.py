"""The processor that code is generated for."""

import functools
import json
import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from nncc.errors import InputError, quoted, suggestion
from nncc.execution import cache
from nncc.execution.processors import processor_identity

MULTIPLY_ADDS_A_CYCLE = 2
"""Of whole vectors, in one core."""
FINISH_DEPTH = 8
"""Roughly, starting and storing a product's tile takes as long as this many more steps along the depth."""

_CACHE_SIZE_FILE = Path("/sys/devices/system/cpu/cpu0/cache/index2/size")
_USUAL_CACHE_KILOBYTES = 512
# The file may describe a cache that several cores share, so it is believed only within what one core has.
_LEAST_CACHE_KILOBYTES = 256
_MOST_CACHE_KILOBYTES = 2048


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    lanes: int
    """Floats in one vector."""
    registers: int
    cache_bytes: int = field(default=_USUAL_CACHE_KILOBYTES << 10, repr=False)
    """One core's second-level cache. It decides how work is blocked, which changes neither code nor results."""

    dots: tuple[str, ...] = field(default=(), repr=False)
    """If there are any, the only instructions for integer products. One that it lacks is then spelt out."""
    precision: str = field(default="f32", repr=False)
    """As the user has asked for. It decides which kernels are chosen, and changes none."""
    keeps_narrow: bool = field(default=False, repr=False)
    """Whether narrow weights and bytes must stay so, even where wider ones would be faster."""

    @property
    def vector_bits(self) -> int:
        return 32 * self.lanes

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def is_thumb(self) -> bool:
        return self.triple.startswith("thumb")

    @property
    def is_wasm(self) -> bool:
        return self.triple.startswith("wasm")

    @property
    def address_bits(self) -> int:
        return 32 if self.is_thumb or self.is_wasm else 64

    @property
    def can_round(self) -> bool:
        """Whether it has instructions that round floats to whole numbers. x86 got them with SSE4.1."""
        return (self.lanes > 4 or self.has("sse4.1")) if self.is_x86 else not self.is_thumb

    @property
    def converts_halves(self) -> bool:
        """Whether it has instructions between float16 and float32."""
        return self.is_arm or self.has("f16c")

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")


_X86 = Target("x86_64-unknown-linux-gnu", "x86-64", "+sse2", lanes=4, registers=16)
_AVX2 = replace(_X86, cpu="x86-64-v3", features="+avx2,+f16c", lanes=8)
_AVX512 = replace(_X86, cpu="x86-64-v4", features="+avx512bw,+f16c", lanes=16, registers=32, cache_bytes=1 << 20)
_NEON = Target("aarch64-unknown-linux-gnu", "generic", "+neon", lanes=4, registers=32)

# LLVM aborts the process on a name that it does not know, so users choose from these.
TARGETS = {
    "x86-64": _X86,
    "x86-64-avx2": _AVX2,
    "x86-64-avx2-vnni": replace(_AVX2, features=f"{_AVX2.features},+avxvnni"),
    "x86-64-avx512": _AVX512,
    "x86-64-avx512-vnni": replace(_AVX512, features=f"{_AVX512.features},+avx512vnni"),
    "aarch64": _NEON,
    "aarch64-dotprod": replace(_NEON, features="+neon,+dotprod"),
    # It has no vectors, so LLVM spells each out in four of its 32 registers for floats.
    "cortex-m4": Target("thumbv7em-unknown-none-eabihf", "cortex-m4", "", lanes=4, registers=8),
    "wasm32": Target("wasm32-unknown-unknown", "generic", "+simd128", lanes=4, registers=16),
}
_NICKNAMES = {"wasm": "wasm32", "arm64": "aarch64", "neon": "aarch64", "avx2": "x86-64-avx2", "avx512": "x86-64-avx512"}


def named(name: str) -> Target:
    spelling = name.lower().replace("_", "-")
    for suffix in ("-linux-gnu", "-linux", "-neon"):
        spelling = spelling.removesuffix(suffix)
    spelling = spelling.replace("avx-512", "avx512")
    spelling = _NICKNAMES.get(spelling, spelling)
    if spelling == "host":
        return host()
    if spelling not in TARGETS:
        choices = ", ".join(["host", *TARGETS])
        raise InputError(f"there is no target {quoted(name)}; choose {choices}{suggestion(name, TARGETS)}")
    return TARGETS[spelling]


def host() -> Target:
    """This processor. NNCC_VECTOR_BITS holds it to a narrower vector unit, and NNCC_DOTS to some instructions."""
    bits = os.environ.get("NNCC_VECTOR_BITS") or "512"
    if bits not in ("128", "256", "512"):
        raise InputError(f"NNCC_VECTOR_BITS must be 128, 256 or 512, not {quoted(bits)}")
    return replace(_host(int(bits)), dots=tuple(os.environ.get("NNCC_DOTS", "").replace(",", " ").split()))


@functools.cache
def _host(most_bits: int) -> Target:
    # The answer is kept, so that a model whose kernels are all in the cache never loads LLVM.
    name = f"processor-{cache.key_of(processor_identity())}"
    triple, cpu, features = json.loads(cache.remembered(name, _ask_llvm))
    target = Target(triple, cpu, features, lanes=4, registers=32, cache_bytes=_cache_bytes())
    if not target.is_x86:
        return target
    if target.has("avx512vl") and most_bits == 512:
        return replace(target, lanes=16)
    lanes = 8 if target.has("avx2") and most_bits >= 256 else 4
    return replace(target, features=f"{target.features},-avx512f", lanes=lanes, registers=16)


def _ask_llvm() -> bytes:
    import llvmlite.binding as llvm

    features = llvm.get_host_cpu_features().flatten()
    return json.dumps([llvm.get_process_triple(), llvm.get_host_cpu_name(), features]).encode()


def _cache_bytes() -> int:
    try:
        kilobytes = int(_CACHE_SIZE_FILE.read_text().strip().removesuffix("K"))
    except (OSError, ValueError):
        kilobytes = _USUAL_CACHE_KILOBYTES
    return min(max(kilobytes, _LEAST_CACHE_KILOBYTES), _MOST_CACHE_KILOBYTES) << 10
