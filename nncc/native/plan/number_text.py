"""A plan's numbers as text."""

from collections import defaultdict

from nncc.ir.spelling import spelt_word
from nncc.native.numbers import Atom, Derived, Monomial, Number, Variable, atoms_in

_LONGEST_INLINE = 32
"""Characters. A longer factor gets a name."""

_FORMS = {"quotient": "({}//{})", "less": "({}<{})", "equal": "({}=={})", "sum": "({})"}


class Speller:
    def __init__(self) -> None:
        self.definitions = defaultdict[int, list[str]](list)
        """By the index of the step that works them out."""
        self._texts: dict[Atom, str] = {}
        self._count = 0

    def __call__(self, number: Number) -> str:
        if isinstance(number, int):
            return str(number)
        for atom in atoms_in([number], self._texts):
            self._texts[atom] = self._atom(atom)
        terms = sorted(number.terms.items(), key=lambda term: (term[1] < 0, not term[0]))
        return "".join(self._term(monomial, coefficient) for monomial, coefficient in terms).removeprefix("+")

    def _term(self, monomial: Monomial, coefficient: int) -> str:
        factors = [str(abs(coefficient))] if abs(coefficient) != 1 or not monomial else []
        return ("-" if coefficient < 0 else "+") + "*".join([*factors, *map(self._texts.__getitem__, monomial)])

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Variable):
            return spelt_word(atom.name)
        assert isinstance(atom, Derived)
        operands = list(map(self, atom.operands))
        if atom.operation == "quotient":
            operands = [text if text.isalnum() else f"({text})" for text in operands]
        text = _FORMS.get(atom.operation, atom.operation + "({},{})").format(*operands)
        if len(text) <= _LONGEST_INLINE:
            return text
        self._count += 1
        self.definitions[atom.step].append(f"n{self._count} = {text}")
        return f"n{self._count}"
