"""The text of one LLVM function's body as it grows. Values and control flow both append to it."""

import itertools
from typing import Protocol

from nncc.native.target import Target


class Typed(Protocol):
    """What can be an argument of a call."""

    @property
    def type(self) -> str: ...

    @property
    def name(self) -> str: ...


class Emitter:
    """Methods that make a result give its name."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.lanes = target.lanes
        self.declarations: set[str] = set()
        self._entry: list[str] = []
        self._body: list[str] = []
        self._numbers = itertools.count()

    def lines(self) -> list[str]:
        return self._entry + self._body

    def statement(self, text: str) -> None:
        self._body.append(text)

    def instruction(self, text: str) -> str:
        name = f"%v{next(self._numbers)}"
        self._body.append(f"{name} = {text}")
        return name

    def call(self, result: str, callee: str | Typed, *arguments: Typed) -> str:
        """`callee` is a function's name or its address. A call whose result is void gives no name."""
        if isinstance(callee, str) and callee.startswith("llvm."):
            types = ", ".join(argument.type for argument in arguments)
            self.declarations.add(f"declare {result} @{callee}({types})")
        name = f'@"{callee}"' if isinstance(callee, str) else callee.name
        listed = ", ".join(f"{argument.type} {argument.name}" for argument in arguments)
        text = f"call {result} {name}({listed})"
        if result != "void":
            return self.instruction(text)
        self.statement(text)
        return ""

    def allocate(self, element: str, count: int) -> str:
        """Room on the stack. It is taken in the entry block, the only place from which LLVM moves it to registers."""
        name = f"%v{next(self._numbers)}"
        alignment = ", align 64" if count > 1 else ""
        self._entry.append(f"{name} = alloca {element}, i32 {count}{alignment}")
        return name

    def label(self) -> str:
        return f"b{next(self._numbers)}"
