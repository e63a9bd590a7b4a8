"""The ops that only the back end has. The types of their results say the rest, so none has an operand for a size."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from nncc.ir.dims import Dim
from nncc.ir.graph import Node, Value
from nncc.ir.guards import Guard
from nncc.ir.op import Op
from nncc.ir.ops import Attention, Binary, Cast, Compare, PadMode, Select, Unary
from nncc.ir.padding import FreePads, Window
from nncc.native.codegen.kernel import Kernel
from nncc.native.kernels.narrow import Coding
from nncc.native.kernels.schemes import Schemes
from nncc.native.kernels.window import WindowOperation


class Primitive(Op, family=True):
    def __init_subclass__(cls) -> None:
        """It has no text form, and so is not listed among the IR's ops."""


@dataclass(frozen=True)
class Numbers(Primitive):
    """A small tensor of sizes."""

    entries: tuple[Dim, ...]


@dataclass(frozen=True)
class Counting(Primitive):
    """0, 1, 2 and so on."""


@dataclass(frozen=True)
class Reshaped(Primitive):
    pass


@dataclass(frozen=True)
class Stretched(Primitive):
    """A broadcast."""


@dataclass(frozen=True)
class Strided(Primitive):
    starts: tuple[Dim, ...]
    steps: tuple[int, ...]


@dataclass(frozen=True)
class Padded(Primitive):
    """No amount is negative. A second operand is the value for the borders."""

    mode: PadMode
    amounts: FreePads


@dataclass(frozen=True)
class Slide(Primitive):
    """A window over each channel: its sum, its maximum, or a convolution with constant weights and narrow groups."""

    operation: WindowOperation
    window: Window
    stack: int = 1
    """So many neighbouring taps of integers make one word. Their window has no pads."""

    @property
    def stacked_axis(self) -> int:
        return next((axis for axis, taps in enumerate(self.window.kernel) if taps > 1), 0)


class Rounded(Primitive, enum.Enum):
    """Elementwise steps on the way to integers, as `OPERATIONS` has them."""

    EXACT = "exact"  # of a float that is a whole number, and fits
    HELD = "held"
    NEAREST = "nearest"
    FIXED_PRODUCT = "fixed_product"
    UNSIGNED_PRODUCT = "unsigned_product"


@dataclass(frozen=True)
class Tabled(Primitive):
    """For each byte of its first operand, that entry of its second."""


class Halves(Primitive, enum.Enum):
    """Between float32 and 16-bit floats, as `OPERATIONS` has them."""

    FROM_F16 = "from_f16"
    FROM_BF16 = "from_bf16"
    TO_F16 = "to_f16"
    TO_BF16 = "to_bf16"
    TO_BF16_ROUGHLY = "to_bf16_roughly"


class Bits(Primitive, enum.Enum):
    """The same 32 bits as the other type, as `OPERATIONS` has them."""

    AS_F32 = "as_f32"
    AS_I32 = "as_i32"


TERMS = (Unary, Binary, Compare, Select, Cast, Rounded, Tabled, Halves, Bits)
"""What a kernel's formula can hold."""


@dataclass(frozen=True, eq=False)
class NarrowMatrix:
    """Constant weights as they are stored."""

    coding: Coding
    stored: Value
    depth_axis: int
    block: int
    """Along the depth. It is whole words, and so may reach beyond the end."""
    parameters: tuple[Value, ...] = ()
    """The scale and the zero point of integers: each a scalar, a list of the columns, or a matrix of the blocks."""

    @property
    def depth(self) -> int:
        return self.stored.tensor.sizes[self.depth_axis]


@dataclass(frozen=True)
class NarrowMatMul(Primitive):
    matrix: NarrowMatrix


@dataclass(frozen=True)
class RoundedToBytes(Primitive):
    """As `RoundBlocks`, but it gives the bytes, and after each block its step and its sum."""

    block: int


@dataclass(frozen=True)
class Normalized(Primitive):
    """A `LayerNorm` of the last axis, without its gain and its shift."""

    epsilon: float
    rms: bool


@dataclass(frozen=True)
class Attended(Primitive):
    """It has all the operands of an `Attention`. Keys and values may hold 16-bit floats."""

    op: Attention


@dataclass(frozen=True)
class Appended(Primitive):
    """An `Append` without its length, and perhaps without its starts."""

    axis: int


@dataclass(frozen=True)
class Winograd(Primitive):
    window: Window
    schemes: Schemes
    groups: int


@dataclass(frozen=True)
class Resample(Primitive):
    """Each listed axis has an operand of cells. If `mixes`, that is (taps, outputs), and their weights follow it."""

    axes: tuple[int, ...]
    mixes: bool


@dataclass(frozen=True)
class Picked(Primitive):
    """Indices along the last axis of its first operand."""

    kernel: Kernel


class Barrier(Primitive):
    """A step of its own, with which nothing is fused."""

    @property
    def has_effects(self) -> bool:
        """Whether it is needed even if its results are not."""
        return True


@dataclass(frozen=True)
class OnHost(Barrier):
    """What has no kernel. A name that is new in a result's shape is learnt from the result."""

    op: Op
    reveals: bool

    @property
    def has_effects(self) -> bool:
        return self.reveals


@dataclass(frozen=True)
class Reveal(Barrier):
    """Names some elements of an int64 list, by their index."""

    names: dict[int, str]
    guesser: str | None
    """The result of the node that takes them for sizes, and so guesses that none is negative or huge."""
    highest: Dim | None = None
    """If they are counts: the most that they can be."""


@dataclass(frozen=True, eq=False)
class Block:
    """Nodes that run together or not at all. They may read any value of the blocks around."""

    nodes: list[Node]
    results: list[Value]
    guards: dict[Guard, set[str]]
    """Each with the results of the nodes that left it."""

    def outer_values(self) -> Iterator[Value]:
        own = {value for node in self.nodes for value in node.outputs}
        read = (*(value for node in self.nodes for value in node.inputs), *self.results)
        return (value for value in read if value not in own and value.data is None)


@dataclass(frozen=True, eq=False)
class Branch(Barrier):
    """A name that is new in a result's shape is learnt from the block that ran. One that cannot run is None."""

    flag: Dim
    then: Block | None
    otherwise: Block | None


class Carried(NamedTuple):
    """A number that changes from trip to trip."""

    name: str
    first: Dim
    following: Dim
    last_name: str
    """It has this one after the loop."""


@dataclass(frozen=True, eq=False)
class Repeat(Barrier):
    """Runs the body while `going` is 1 and `trip` is below the limit.

    Its first operands are the states before the first trip. The body gives the next ones, and then what is stacked.
    """

    body: Block
    states: tuple[Value, ...]
    limit: Dim
    trip: Carried
    going: Carried
    sizes: tuple[Carried, ...]
