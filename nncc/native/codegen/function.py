"""Writes one LLVM function. `for i in f.range(n)` runs its Python body once, and so generates a loop."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from nncc.native.codegen.emitter import Emitter
from nncc.native.codegen.values import WORD, CodeValue, Element, Index, Pointer, literal
from nncc.native.target import Target


class Variable:
    """A value that loops may change. LLVM keeps it in a register."""

    def __init__(self, initial: CodeValue) -> None:
        code = initial.code
        self._slot = Pointer(code, initial.type, code.allocate(initial.type, 1))
        self._is_unsigned = initial.is_unsigned
        self.value = initial

    @property
    def value(self) -> CodeValue:
        return self._slot[0].with_sign(is_unsigned=self._is_unsigned)

    @value.setter
    def value(self, value: CodeValue) -> None:
        self._slot[0] = value


class Function(Emitter):
    def __init__(self, name: str, parameters: Mapping[str, str], target: Target, result: str = "void") -> None:
        super().__init__(target)
        self.name = name
        self.vector = self.vector_of("float")
        self._parameters = parameters
        self._result = result

    def definition(self, linkage: str = "", more_attributes: str = "") -> str:
        parameters = ", ".join(f"{type} %{name}" for name, type in self._parameters.items())
        # Without these widths, LLVM splits 512-bit vectors in two on many processors that have them.
        bits = self.target.vector_bits
        attributes = f'nounwind noinline "prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}"'
        head = f'define {linkage} {self._result} @"{self.name}"({parameters}) {attributes} {more_attributes} {{'
        ending = "ret void" if self._result == "void" else "unreachable"
        return "\n".join([head, *self.lines(), ending, "}"])

    def vector_of(self, element: str) -> str:
        return f"<{self.lanes} x {element}>"

    def parameter(self, name: str) -> CodeValue:
        return CodeValue(self, self._parameters[name], f"%{name}")

    def pointer(self, name: str, element: str = WORD) -> Pointer:
        return Pointer(self, element, f"%{name}")

    def value(self, type: str, instruction: str) -> CodeValue:
        return CodeValue(self, type, self.instruction(instruction))

    def word(self, number: Index) -> CodeValue:
        return number if isinstance(number, CodeValue) else literal(self, WORD, number)

    def floats(self, number: float) -> CodeValue:
        return literal(self, self.vector, number)

    def filled(self, element: Element, number: float) -> CodeValue:
        return literal(self, self.vector_of(element.name), number).with_sign(is_unsigned=element.is_unsigned)

    def lane_numbers(self, element: str) -> CodeValue:
        listed = ", ".join(f"{element} {lane}" for lane in range(self.lanes))
        return CodeValue(self, self.vector_of(element), f"<{listed}>")

    def splat(self, scalar: CodeValue) -> CodeValue:
        type = self.vector_of(scalar.type)
        first_lane = self.value(type, f"insertelement {type} poison, {scalar}, i32 0")
        return self.shuffle(first_lane, [0] * self.lanes)

    def shuffle(self, vector: CodeValue, lanes: Sequence[int]) -> CodeValue:
        """Lanes beyond the vector's own are zeros."""
        return vector.mixed(CodeValue(self, vector.type, "zeroinitializer"), lanes)

    def stack(self, element: str, count: int) -> Pointer:
        return Pointer(self, element, self.allocate(element, count))

    def spill(self, values: Sequence[CodeValue]) -> Pointer:
        """An array on the stack that holds the values."""
        array = self.stack(values[0].type, len(values))
        for index, value in enumerate(values):
            array[index] = value
        return array

    def range(self, start: Index, stop: Index | None = None, step: Index = 1) -> Iterator[CodeValue]:
        if stop is None:
            start, stop = 0, start
        counter = Variable(self.word(start))
        # Tested before the loop and then at its end, so that a round has one branch.
        with self.when(counter.value < stop):
            for again in self.repeat():
                index = counter.value
                yield index
                following = index + step
                counter.value = following
                again.value = following < stop

    def block_range(self, block: CodeValue, length: CodeValue, total: CodeValue) -> Iterator[CodeValue]:
        """The indices below `total` that lie in one of its blocks."""
        start = block * length
        stop = ((block + 1) * length).at_most(total)
        return self.range(start, stop)

    def repeat(self) -> Iterator[Variable]:
        """Runs its body, and again for as long as the body leaves the variable true."""
        again = Variable(CodeValue(self, "i1", "true"))
        top, end = self._labels()
        self._jump(top)
        self._begin(top)
        yield again
        self._branch(again.value, top, end)
        self._begin(end)

    @contextmanager
    def when(self, condition: CodeValue) -> Iterator[None]:
        body, end = self._labels()
        self._branch(condition, body, end)
        self._begin(body)
        yield
        self._jump(end)
        self._begin(end)

    def cases(self, condition: CodeValue) -> Iterator[bool]:
        """Generates its body twice: for where the condition holds, and for where it does not."""
        first, second = self._labels()
        end = self.label()
        self._branch(condition, first, second)
        for label, holds in ((first, True), (second, False)):
            self._begin(label)
            yield holds
            self._jump(end)
        self._begin(end)

    def leave(self, result: CodeValue) -> None:
        self.statement(f"ret {result}")
        self._begin(self.label())

    def _labels(self) -> tuple[str, str]:
        return self.label(), self.label()

    def _begin(self, label: str) -> None:
        self.statement(f"{label}:")

    def _jump(self, label: str) -> None:
        self.statement(f"br label %{label}")

    def _branch(self, condition: CodeValue, holds: str, fails: str) -> None:
        self.statement(f"br {condition}, label %{holds}, label %{fails}")


def module_text(
    exported: Sequence[Function], internal: Sequence[Function] = (), convention: str = "", attributes: str = ""
) -> str:
    """The calling convention and the further attributes are those of the exported functions."""
    definitions = [
        *(f.definition(convention, attributes) for f in exported),
        *(f.definition("internal") for f in internal),
    ]
    declarations = {line for f in (*exported, *internal) for line in f.declarations}
    return "\n".join([*definitions, *sorted(declarations)])
