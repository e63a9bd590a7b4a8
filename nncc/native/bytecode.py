"""The words of a table as they are written, and the instructions that work out those that vary."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from nncc.execution import table as layout
from nncc.native.numbers import Atom, Derived, Number, Variable, Varying, atoms_in, step_of, value_of

_OPERATIONS = {"quotient": layout.QUOTIENT, **layout.COMPARING}

Instruction: TypeAlias = tuple[int, int, int, int, int]


class Words:
    """A place is the index of a word."""

    def __init__(self, known: Mapping[Atom, int]) -> None:
        """A number that depends only on the `known` variables needs no instruction."""
        self._known = dict(known)
        self.words: list[int] = []
        self.varying: list[tuple[int, Varying]] = []
        self.variables: dict[Variable, int] = {}

    def __len__(self) -> int:
        return len(self.words)

    def add(self, numbers: Iterable[Number]) -> slice:
        start = len(self.words)
        for number in map(self._settled, numbers):
            if isinstance(number, int):
                self.words.append(number)
            else:
                self.varying.append((len(self.words), number))
                self.words.append(0)
        return slice(start, len(self.words))

    def add_one(self, number: Number) -> int:
        self.add([number])
        return len(self.words) - 1

    def set(self, place: int, number: Number) -> None:
        number = self._settled(number)
        if isinstance(number, int):
            self.words[place] = number
        else:
            self.varying.append((place, number))

    def declare(self, variable: Variable) -> int:
        self.variables[variable] = self.add_one(0)
        return self.variables[variable]

    def _settled(self, number: Number) -> Number:
        if not self._known or any(isinstance(atom, Variable) for atom in atoms_in([number], self._known)):
            return number
        return value_of(number, self._known)


class Bytecode:
    """The instructions of each step. A number is worked out once, by the earliest step that can."""

    def __init__(self, words: Words, frames: Mapping[int, slice]) -> None:
        """`frames` has the block of each step that works in a frame. Its item's number lies behind that."""
        self.instructions: defaultdict[int, list[Instruction]] = defaultdict(list)
        self._words = words
        self._frames = frames
        self._frame_words: dict[int, int] = {step: block.stop - block.start + 1 for step, block in frames.items()}
        self._places: dict[Number | Atom, int] = {}
        for variable, place in words.variables.items():
            self._places[variable] = self._seen_from(variable.step, place)

    def load(self, variable: Variable, base: int, offset: Number) -> None:
        self._add(variable.step, layout.LOAD, self._places[variable], self._place(base), self._place(offset))

    def store(self, place: int, number: Varying) -> None:
        step = step_of(number)
        self._copy(step, self._seen_from(step, place), self._place(number))

    def assign(self, step: int, assignments: Mapping[Variable, Number]) -> None:
        """By way of spare words, since one variable may be another's new value."""
        spares = {variable: self._spare(step) for variable in assignments}
        for variable, number in assignments.items():
            self._copy(step, spares[variable], self._place(number))
        for variable, spare in spares.items():
            self._copy(step, self._places[variable], spare)

    def _place(self, number: Number) -> int:
        if number not in self._places:
            # Oldest first, so that no long chain is followed by recursion.
            for atom in atoms_in([number], self._places):
                assert isinstance(atom, Derived)
                self._places[atom] = self._derive(atom)
            self._places[number] = self._constant(number) if isinstance(number, int) else self._sum(number)
        return self._places[number]

    def _constant(self, number: int) -> int:
        """One that no word holds becomes an overflow."""
        if -(1 << 63) <= number < 1 << 63:
            return self._words.add_one(number)
        return self._add(0, layout.MULTIPLY_ADD, self._spare(0), self._place(1 << 62), self._place(4))

    def _derive(self, atom: Derived) -> int:
        a, b = map(self._place, atom.operands)
        if atom.operation == "sum":
            return a
        return self._add(atom.step, _OPERATIONS[atom.operation], self._spare(atom.step), a, b)

    def _sum(self, number: Varying) -> int:
        match list(number.terms.items()):
            case [((atom,), 1)]:
                return self._places[atom]
        step = step_of(number)
        total = self._place(number.terms.get((), 0))
        result = self._spare(step)
        for monomial, coefficient in number.terms.items():
            if monomial:
                *others, last = monomial
                factor = self._place(Varying({tuple(others): coefficient}) if others else coefficient)
                total = self._add(step, layout.MULTIPLY_ADD, result, factor, self._places[last], total)
        return result

    def _copy(self, step: int, result: int, source: int) -> None:
        self._add(step, layout.MAX, result, source, source)

    def _add(self, step: int, operation: int, result: int, a: int, b: int, c: int = 0) -> int:
        self.instructions[step].append((operation, result, a, b, c))
        return result

    def _spare(self, step: int) -> int:
        if step not in self._frames:
            return self._words.add_one(0)
        self._frame_words[step] += 1
        assert 8 * self._frame_words[step] <= layout.FRAME_BYTES
        return -self._frame_words[step]

    def _seen_from(self, step: int, place: int) -> int:
        return ~(place - int(self._frames[step].start)) if step in self._frames else place
