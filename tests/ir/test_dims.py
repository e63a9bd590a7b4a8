import itertools
import pickle

import pytest

from nncc.ir.dims import (
    UNKNOWN,
    Symbol,
    all_of,
    any_of,
    at_least,
    bounds,
    differ,
    equal,
    least,
    most,
    named,
    usually,
    value_at,
)
from tests.support.formulas import drawn_formula

a, b = named("a"), named("b")
GRID = [{"a": first, "b": second} for first, second in itertools.product((0, 1, 2, 5, 12, 1000), repeat=2)]


def holds(condition, sizes):
    return condition if isinstance(condition, bool) else condition.holds(sizes)


def test_random_formulas_their_text_their_bounds_and_their_conditions_agree_with_numbers():
    for seed in range(150):
        formula, value = drawn_formula(seed)
        other, other_value = drawn_formula(-seed - 1, depth=2)
        low, high = bounds(formula)
        text, is_equal, is_not_less = compile(str(formula), "", "eval"), equal(formula, other), at_least(formula, other)
        for sizes in GRID:
            assert low <= value(sizes) == value_at(formula, sizes) == eval(text, dict(sizes)) <= high, formula
            assert holds(is_equal, sizes) == (value(sizes) == other_value(sizes)), (formula, other)
            assert holds(is_not_less, sizes) == (value(sizes) >= other_value(sizes)), (formula, other)


@pytest.mark.parametrize(
    ("formula", "text"),
    [
        (((a + 1) // 2 + 1) // 2, "(a+3)//4"),
        ((4 * a + 7) // 2, "2*a+3"),
        ((a + b) * (a - b), "a*a-b*b"),
        ((a - 2) * (b - 2) * 6 // ((a - 2) * 4), "b+b//2-3"),
        (a * b // (a + 1), "(a*b)//(a+1)"),
        (least(a // 2, 1), "min(a//2,1)"),
        (least(a, a + b), "a"),
        (most(2 * ((a + 1) // 2), a), "2*((a+1)//2)"),
        (most(a - 5, 0) - most(5 - a, 0), "a-5"),
        (most(most(a - 1, 0) - 1, 0), "max(a,2)-2"),
        (most(most(a, b), a), "max(a,b)"),
        (-(a // 2), "0-a//2"),
    ],
)
def test_normal_forms(formula, text):
    assert str(formula) == text
    assert pickle.loads(pickle.dumps(formula)) == formula


def test_what_cancels_is_a_number_unless_it_only_usually_held():
    assert (a + 3 - a, a * b * 4 // (b * a)) == (3, 4)
    cancelled = usually(a) + 3 - a
    assert (isinstance(cancelled, Symbol), str(cancelled)) == (True, "3")
    assert (equal(cancelled, 4), at_least(usually(a), 0), differ(usually(a) + 1, a)) == (UNKNOWN, UNKNOWN, False)


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        (equal(a + 1, a), False),
        (equal(2 * a, 2 * b + 1), False),
        (equal(a, -1), False),
        (equal(a // 2 + (a + 1) // 2, a), True),
        (at_least(a, a // 3), True),
        (at_least(least(a, 512), 513), False),
        (any_of(equal(a, b), True, UNKNOWN), True),
        (all_of(equal(a, b), False, UNKNOWN), False),
        (any_of(equal(a, b), UNKNOWN), UNKNOWN),
    ],
)
def test_what_is_proved(condition, expected):
    assert condition is expected


def test_a_formula_has_no_truth_and_no_order():
    for ask in (lambda: bool(a), lambda: a < 3):
        with pytest.raises(TypeError):
            ask()


def test_formulas_cannot_grow_without_bound():
    for start in (a, a + b + 1, usually(3)):
        size = start
        for _ in range(40):
            size = size * size
        assert size is UNKNOWN
