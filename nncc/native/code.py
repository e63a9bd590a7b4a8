"""The machine code of generated functions, for this process. Each is compiled once for a user."""

import os
import threading
from dataclasses import replace
from typing import Protocol

from nncc.errors import UnsupportedError
from nncc.execution import cache
from nncc.execution.image import Code
from nncc.execution.table import ALIGNMENT
from nncc.native.codegen.flatten import PAGE, flatten
from nncc.native.codegen.function import Function, module_text
from nncc.native.codegen.kernel import Kernel
from nncc.native.target import Target


class Generator(Protocol):
    """Hashable, and with a repr that says all that its code depends on."""

    def function(self, name: str, target: Target) -> Function: ...


_codes: dict[tuple[Generator, Target], Code] = {}
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    # A child must not inherit LLVM in the middle of another thread's work.
    os.register_at_fork(
        before=_lock.acquire,
        after_in_parent=_lock.release,
        after_in_child=_lock._at_fork_reinit,  # type: ignore[attr-defined]
    )


def is_at_hand(generator: Generator, target: Target) -> bool:
    return (generator, target) in _codes


def code_of(generator: Generator, target: Target) -> Code:
    if code := _codes.get((generator, target)):
        return code
    name = f"kernel-{cache.key_of(generator, target)}"
    contents = cache.remembered(name, lambda: _compile(generator, target))
    return _codes.setdefault((generator, target), Code(name, contents, PAGE if target.is_arm else ALIGNMENT))


def _compile(generator: Generator, target: Target) -> bytes:
    """As for Linux on every system, so that there is one object format to link. Only Python's own call differs."""
    if not (target.is_x86 or target.is_arm):
        raise UnsupportedError(f"there is no code generator for {target.triple}; use --backend interpreter")
    is_windows = "windows" in target.triple
    is_called_by_python = not isinstance(generator, Kernel)
    text = module_text(
        [generator.function("code", target)],
        convention="win64cc" if is_windows and target.is_x86 and is_called_by_python else "",
        # Windows grows a stack page by page, and keeps nothing that lies below its end.
        attributes='noredzone "probe-stack"="inline-asm"' if is_windows else "",
    )
    with _lock:
        from nncc.native.codegen.llvm import compile_object  # slow to load, and not needed while the cache has the code

        return flatten(compile_object(text, _as_for_linux(target)))


def _as_for_linux(target: Target) -> Target:
    if target.is_x86:
        return replace(target, triple="x86_64-unknown-linux-gnu")
    # macOS and Windows keep this register for themselves.
    features = ",".join(filter(None, [target.features, "+reserve-x18"]))
    return replace(target, triple="aarch64-unknown-linux-gnu", features=features)
