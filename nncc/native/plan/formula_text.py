"""A kernel's formula as text."""

from collections import Counter
from collections.abc import Sequence

from nncc.native.kernels.formula import (
    Conversion,
    Entry,
    Formula,
    Immediate,
    Load,
    Lookup,
    Operation,
    Position,
    Power,
    Result,
    Term,
)

_DEEPEST_TERM = 8
"""A term that lies deeper gets a name, so that a long chain stays readable."""


def formula_text(formula: Formula, operands: Sequence[str]) -> str:
    """A term that is used twice is named, and defined after a `where`."""
    uses = Counter(number for term in formula.terms for number in _earlier(term))
    texts: list[str] = []
    depths: list[int] = []
    definitions: list[str] = []
    for number, term in enumerate(formula.terms):
        text = _term(term, texts, operands)
        depth = max((depths[earlier] + 1 for earlier in _earlier(term)), default=0)
        is_shared = uses[number] > 1 and not isinstance(term, Result | Immediate)
        if is_shared or (uses[number] and depth >= _DEEPEST_TERM):
            definitions.append(f"t{len(definitions) + 1}={text}")
            text, depth = f"t{len(definitions)}", 0
        texts.append(text)
        depths.append(depth)
    return f"{texts[-1]} where {', '.join(definitions)}" if definitions else texts[-1]


def _earlier(term: Term) -> Sequence[int]:
    if isinstance(term, Power):
        return [term.base]
    if isinstance(term, Conversion | Entry):
        return [term.term]
    return term.terms if isinstance(term, Operation) else ()


def _term(term: Term, texts: Sequence[str], operands: Sequence[str]) -> str:
    match term:
        case Result():
            return "result"
        case Immediate(number):
            return f"{number:g}"
        case Conversion(earlier, dtype):
            return f"{dtype}({texts[earlier]})"
        case Load(operand) | Position(operand):
            return operands[operand]
        case Lookup(operand, tables):
            return f"lookup({','.join(operands[number] for number in (operand, *tables))})"
        case Entry(operand, earlier):
            return f"entry({operands[operand]},{texts[earlier]})"
        case Power(base, exponent):
            return f"pow({texts[base]},{exponent:g})"
        case Operation(name, terms):
            return f"{name}({','.join(texts[number] for number in terms)})"
