"""A plan's numbers mean the same in Python and in the generated evaluator."""

import operator
import random

import numpy as np
import pytest

from nncc.execution.job import StoppedError
from nncc.execution.memory import Workspaces
from nncc.execution.program import Program
from nncc.execution.table import FIRST_ARGUMENT_BASE
from nncc.ir.graph import Value
from nncc.ir.types import INT64, TensorType
from nncc.native import numbers
from nncc.native.assemble import assemble
from nncc.native.numbers import Variable, value_of
from nncc.native.plan import Plan, Run, Sizes
from nncc.native.target import host

OPERATIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (lambda a, b: a // numbers.most(b, 1), lambda a, b: a // max(b, 1)),
    (numbers.least, min),
    (numbers.most, max),
    (numbers.less, operator.lt),
    (numbers.equal, operator.eq),
]


def natively(formulas, variables, values):
    """Each formula is the operation count of a step, which a profile reports."""
    steps = [Sizes(variables), *(Run("", "", 1, [], 0, formula) for formula in formulas)]
    elements = {variable: (0, place) for place, variable in enumerate(variables)}
    inputs = (Value("values", TensorType(INT64, (len(values),))),)
    plan = Plan(inputs, (), {}, elements, steps, FIRST_ARGUMENT_BASE + 1, 1, host().lanes)
    times = []
    Program(assemble(plan, host())).run([np.array(values)], Workspaces(), times)
    return [time.flops for time in times]


@pytest.mark.parametrize("seed", range(20))
def test_random_formulas(seed):
    draw = random.Random(seed)
    variables = [Variable(name, 1, 0, is_natural=name != "c") for name in "abc"]
    values = [draw.randint(0, 9), draw.randint(0, 2), draw.randint(-9, 3)]
    made = [*zip((variable.number for variable in variables), values, strict=True), *((n, n) for n in (-3, 0, 1, 4))]
    while len(made) < 150:
        symbolic, plain = draw.choice(OPERATIONS)
        (a, first), (b, second) = draw.choice(made), draw.choice(made)
        if abs(plain(first, second)) < 1000:
            made.append((symbolic(a, b), plain(first, second)))
    formulas, expected = map(list, zip(*made, strict=True))
    assert [value_of(formula, dict(zip(variables, values, strict=True))) for formula in formulas] == expected
    assert natively(formulas, variables, values) == expected


def test_equal_products_are_equal_in_any_order():
    h, w = (Variable(name, 1, 0).number for name in "hw")
    assert (h + 2) * (w // 2 + 1) * 8 == 8 * (w // 2) * (h + 2) + 8 * h + 16
    assert numbers.most(numbers.most(h - w, 1), 0) == numbers.most(h - w, 1)
    assert numbers.least(h * w, -1) == -1


@pytest.mark.parametrize("formula", [lambda n: n * n * n, lambda n: n + (2**63 - 5), lambda n: n * 2**70])
def test_an_overflow_stops_the_call(formula):
    size = Variable("n", 1, 0)
    with pytest.raises(StoppedError):
        natively([formula(size.number)], [size], [2**31])
