"""The size of an axis: a number, a formula over the inputs' free sizes, or unknown.

All three take the same arithmetic, so a type rule is written once, as if for numbers.
"""

from nncc.ir.dims.bounds import LONGEST_AXIS, bounds, least, most, simplified
from nncc.ir.dims.conditions import Condition, all_of, any_of, at_least, at_most, divides, equal
from nncc.ir.dims.formulas import (
    UNKNOWN,
    Dim,
    Symbol,
    ceil_div,
    exactly,
    is_exact,
    named,
    product,
    spelt,
    usually,
    value_at,
)
from nncc.ir.dims.shapes import (
    Shape,
    chosen,
    describe,
    differ,
    either_size,
    has_fixed_sizes,
    is_positive,
    is_static,
    shapes_differ,
    sharper,
)

__all__ = [
    "LONGEST_AXIS",
    "UNKNOWN",
    "Condition",
    "Dim",
    "Shape",
    "Symbol",
    "all_of",
    "any_of",
    "at_least",
    "at_most",
    "bounds",
    "ceil_div",
    "chosen",
    "describe",
    "differ",
    "divides",
    "either_size",
    "equal",
    "exactly",
    "has_fixed_sizes",
    "is_exact",
    "is_positive",
    "is_static",
    "least",
    "most",
    "named",
    "product",
    "shapes_differ",
    "sharper",
    "simplified",
    "spelt",
    "usually",
    "value_at",
]
