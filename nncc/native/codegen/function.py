"""Writes one LLVM function. `for i in f.range(n)` runs its Python body once, and so generates a loop."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from nncc.native.codegen.values import WORD, CodeValue, Pointer
from nncc.native.target import Target


class Variable:
    """A value that loops may change. LLVM keeps it in a register."""

    def __init__(self, initial: CodeValue) -> None:
        self._slot = initial.f.stack(initial.type, 1)
        self.value = initial

    @property
    def value(self) -> CodeValue:
        return self._slot[0]

    @value.setter
    def value(self, value: CodeValue) -> None:
        self._slot[0] = value


class Function:
    def __init__(self, name: str, parameters: Mapping[str, str], target: Target, result: str = "void") -> None:
        self.name, self.target, self.lanes = name, target, target.lanes
        self.vector = f"<{target.lanes} x float>"
        self.declarations: set[str] = set()
        self._parameters, self._result = parameters, result
        self._entry: list[str] = []
        self._body: list[str] = []
        self._numbers = itertools.count()

    def definition(self, linkage: str = "") -> str:
        parameters = ", ".join(f"{type} %{name}" for name, type in self._parameters.items())
        bits = self.lanes * 32
        attributes = f'nounwind noinline "prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}"'
        ending = "ret void" if self._result == "void" else "unreachable"
        head = f'define {linkage} {self._result} @"{self.name}"({parameters}) {attributes} {{'
        return "\n".join([head, *self._entry, *self._body, ending, "}"])

    def parameter(self, name: str) -> CodeValue:
        return CodeValue(self, self._parameters[name], f"%{name}")

    def pointer(self, name: str, element: str = WORD) -> Pointer:
        return Pointer(self, element, f"%{name}")

    def statement(self, text: str) -> None:
        self._body.append(text)

    def instruction(self, type: str, text: str) -> CodeValue:
        name = f"%v{next(self._numbers)}"
        self._body.append(f"{name} = {text}")
        return CodeValue(self, type, name)

    def call(self, result: str, callee: str | CodeValue, *arguments: CodeValue | Pointer) -> CodeValue:
        if isinstance(callee, str) and callee.startswith("llvm."):
            types = (argument.type if isinstance(argument, CodeValue) else "ptr" for argument in arguments)
            self.declarations.add(f"declare {result} @{callee}({', '.join(types)})")
        name = f'@"{callee}"' if isinstance(callee, str) else callee.name
        text = f"call {result} {name}({', '.join(map(str, arguments))})"
        if result != "void":
            return self.instruction(result, text)
        self.statement(text)
        return CodeValue(self, result, "")

    def word(self, number: CodeValue | int) -> CodeValue:
        return number if isinstance(number, CodeValue) else CodeValue(self, WORD, str(number))

    def floats(self, number: float) -> CodeValue:
        return CodeValue(self, self.vector, "").like(number)

    def splat(self, scalar: CodeValue) -> CodeValue:
        type = f"<{self.lanes} x {scalar.type}>"
        return self.shuffle(self.instruction(type, f"insertelement {type} poison, {scalar}, i32 0"), [0] * self.lanes)

    def shuffle(self, vector: CodeValue, lanes: Sequence[int], other: CodeValue | None = None) -> CodeValue:
        """Lanes beyond the first vector's are the other's, or zeros."""
        listed = ", ".join(f"i32 {lane}" for lane in lanes)
        second = f"{vector.type} zeroinitializer" if other is None else other
        return self.instruction(
            f"<{len(lanes)} x {vector.element}>", f"shufflevector {vector}, {second}, <{len(lanes)} x i32> <{listed}>"
        )

    def stack(self, element: str, count: int) -> Pointer:
        name = f"%v{next(self._numbers)}"
        self._entry.append(f"{name} = alloca {element}, i32 {count}" + (", align 64" if count > 1 else ""))
        return Pointer(self, element, name)

    def spill(self, values: Sequence[CodeValue]) -> Pointer:
        """An array on the stack that holds the values."""
        array = self.stack(values[0].type, len(values))
        for index, value in enumerate(values):
            array[index] = value
        return array

    def range(
        self, start: CodeValue | int, stop: CodeValue | int | None = None, step: CodeValue | int = 1
    ) -> Iterator[CodeValue]:
        start, stop = (0, start) if stop is None else (start, stop)
        counter = Variable(self.word(start))
        with self.when(counter.value < stop):
            for again in self.repeat():
                index = counter.value
                yield index
                counter.value = following = index + step
                again.value = following < stop

    def block_range(self, block: CodeValue, length: CodeValue, total: CodeValue) -> Iterator[CodeValue]:
        """The indices below `total` that lie in one of its blocks."""
        start = block * length
        stop = ((block + 1) * length).at_most(total)
        return self.range(start, stop)

    def repeat(self) -> Iterator[Variable]:
        """Runs its body, and again for as long as the body leaves the variable true."""
        again, (top, end) = Variable(CodeValue(self, "i1", "true")), self._labels()
        self._body += [f"br label %{top}", f"{top}:"]
        yield again
        self._body += [f"br {again.value}, label %{top}, label %{end}", f"{end}:"]

    @contextmanager
    def when(self, condition: CodeValue) -> Iterator[None]:
        body, end = self._labels()
        self._body += [f"br {condition}, label %{body}, label %{end}", f"{body}:"]
        yield
        self._body += [f"br label %{end}", f"{end}:"]

    def cases(self, condition: CodeValue) -> Iterator[bool]:
        """Generates its body twice: for where the condition holds, and for where it does not."""
        (first, second), (end, _) = self._labels(), self._labels()
        self.statement(f"br {condition}, label %{first}, label %{second}")
        for label, holds in ((first, True), (second, False)):
            self.statement(f"{label}:")
            yield holds
            self.statement(f"br label %{end}")
        self.statement(f"{end}:")

    def leave(self, result: CodeValue | None = None) -> None:
        self._body += ["ret void" if result is None else f"ret {result}", f"{self._labels()[0]}:"]

    def _labels(self) -> tuple[str, str]:
        return f"b{next(self._numbers)}", f"b{next(self._numbers)}"


def module_text(functions: Sequence[Function], *, exported: Sequence[Function] | None = None) -> str:
    definitions = [f.definition("" if exported is None or f in exported else "internal") for f in functions]
    return "\n".join([*definitions, *sorted(set().union(*(f.declarations for f in functions)))])
