"""How large a model may be. Each limit is far above real models, and an environment variable raises it."""

import os
from dataclasses import dataclass

from nncc.errors import LimitError, NnccError, quoted


@dataclass(frozen=True)
class Limit:
    variable: str
    default: int
    unit: str

    @property
    def value(self) -> int:
        text = os.environ.get(self.variable)
        if not text:
            return self.default
        try:
            return int(float(text))
        except (ValueError, OverflowError):
            raise NnccError(f"{self.variable} must be a number of {self.unit}, not {quoted(text)}") from None

    def allows(self, amount: float) -> bool:
        # Small amounts are the common case, and skip the slow look at the environment.
        return amount <= min(self.default, 1 << 16) or amount <= self.value

    def check(self, amount: int, what: str) -> None:
        """Call it before allocating. `what` is the subject of the sentence: 'the tensor "w"'."""
        if not self.allows(amount):
            raise LimitError(
                f"{what} needs {amount:,} {self.unit}, but the limit is {self.value:,};"
                f" set the environment variable {self.variable} to raise it"
            )


NESTING = Limit("NNCC_MAX_NESTING", 32, "levels of nesting")
"""Subgraphs in subgraphs, functions that call functions, and brackets in text files."""

RANK = Limit("NNCC_MAX_RANK", 32, "axes")

NODES = Limit("NNCC_MAX_NODES", 1_000_000, "nodes")
"""The nodes of one graph, once functions are expanded."""

TENSOR_BYTES = Limit("NNCC_MAX_TENSOR_BYTES", 4 << 30, "bytes")
"""One weight, input or intermediate result."""

UNPACKED_BYTES = Limit("NNCC_MAX_UNPACKED_BYTES", 16 << 30, "bytes")
"""All that one compressed or sparse file unpacks to."""

FOLDED_BYTES = Limit("NNCC_MAX_FOLDED_BYTES", 16 << 20, "bytes")
"""How much larger than its operands a folded constant may be. All of them together may have four times this,
beside what is made of the weights. The rest is left to run time."""

CACHE_BYTES = Limit("NNCC_CACHE_BYTES", 4 << 30, "bytes")
"""All the files of the cache. What was used longest ago makes room, and 0 turns the cache off."""
