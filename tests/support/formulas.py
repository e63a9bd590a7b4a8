"""Random formulas, each with a plain Python function that gives its value."""

import operator
import random

from nncc.ir.dims import least, most, named

_OPERATIONS = [(operator.add,) * 2, (operator.sub,) * 2, (operator.mul,) * 2, (least, min), (most, max)]


def drawn_formula(seed, names=("a", "b"), depth=3):
    return _drawn(random.Random(seed), names, depth)


def _drawn(source, names, depth):
    if depth == 0:
        name, number = source.choice(names), source.randint(-6, 9)
        return (named(name), lambda sizes: sizes[name]) if source.random() < 0.6 else (number, lambda sizes: number)
    first, first_value = _drawn(source, names, depth - 1)
    if source.random() < 0.35:
        divisor = source.choice([2, 2, 3, 4, 6])
        return first // divisor, lambda sizes: first_value(sizes) // divisor
    second, second_value = _drawn(source, names, source.randrange(depth))
    on_formulas, on_numbers = source.choice(_OPERATIONS)
    return on_formulas(first, second), lambda sizes: on_numbers(first_value(sizes), second_value(sizes))
