"""The sliding window of convolutions and pools, and the one place where its pads and output sizes are worked out."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias, cast, overload

from nncc.errors import ShapeError
from nncc.ir.dims import UNKNOWN, Dim, Shape, at_least, ceil_div, chosen, describe, is_static, most, simplified
from nncc.ir.guards import is_negative, require

Pads: TypeAlias = tuple[tuple[int, int], ...]
FreePads: TypeAlias = tuple[tuple[Dim, Dim], ...]
"""Same pads are formulas where a size is free."""


class Padding(enum.Enum):
    """What the source model said. The pads follow from it and from the input's size."""

    VALID = "valid"
    SAME = "same"  # ceil(size / stride) outputs; an odd cell of padding goes last
    SAME_LOWER = "same_lower"  # the odd cell goes first
    CUSTOM = "custom"

    @property
    def is_same(self) -> bool:
        return self in (Padding.SAME, Padding.SAME_LOWER)

    @overload
    def split(self, total: int) -> tuple[int, int]: ...
    @overload
    def split(self, total: Dim) -> tuple[Dim, Dim]: ...
    def split(self, total: Dim) -> tuple[Dim, Dim]:
        half = simplified(total // 2)
        return (half, total - half) if self is Padding.SAME else (total - half, half)


class Rounding(enum.Enum):
    """What becomes of a last window that hangs over the end of the padded input."""

    FLOOR = "floor"  # it is dropped
    CEIL = "ceil"  # it is kept, unless it starts beyond the input
    CEIL_ALWAYS = "ceil_always"  # it is kept even then


@dataclass(frozen=True)
class Window:
    """One entry per spatial axis. Custom padding states its `pads`; shape inference fills them for the others."""

    kernel: tuple[int, ...]
    strides: tuple[int, ...] = ()
    dilations: tuple[int, ...] = ()
    rounding: Rounding = Rounding.FLOOR
    padding: Padding = Padding.VALID
    pads: FreePads | None = None

    def __post_init__(self) -> None:
        if not self.kernel:
            raise ShapeError("a window needs at least one spatial axis")
        for name in ("kernel", "strides", "dilations"):
            values = getattr(self, name) or (1,) * self.rank
            if len(values) != self.rank or min(values) < 1:
                raise ShapeError(f"{name} {list(values)} must be {self.rank} numbers, each at least 1")
            object.__setattr__(self, name, tuple(values))
        if self.padding is Padding.CUSTOM:
            pads = self.fixed_pads
            if pads is None or len(pads) != self.rank:
                raise ShapeError(f"custom padding needs {self.rank} pairs of pads, but has {self.pads}")
            if min(map(min, pads)) < 0:
                raise ShapeError(f"pads {list(pads)} must not be negative; crop with a Pad or a Slice instead")

    @property
    def rank(self) -> int:
        return len(self.kernel)

    @property
    def taps(self) -> int:
        return math.prod(self.kernel)

    @property
    def spans(self) -> tuple[int, ...]:
        """How many cells the dilated kernel covers."""
        pairs = zip(self.kernel, self.dilations, strict=True)
        return tuple((size - 1) * dilation + 1 for size, dilation in pairs)

    @property
    def fixed_pads(self) -> Pads | None:
        """The pads, unless they depend on a free size."""
        if self.pads and all(map(is_static, self.pads)):
            return cast(Pads, self.pads)
        return None

    @property
    def is_unpadded(self) -> bool:
        return self.fixed_pads == ((0, 0),) * self.rank

    @property
    def is_pointwise(self) -> bool:
        """Whether each output reads only the cell in its own place."""
        return self.taps == max(self.strides) == 1 and self.is_unpadded

    @property
    def filled_pads(self) -> Pads:
        """The pads, for back ends, which run after all sizes are known."""
        pads = self.fixed_pads
        assert pads is not None
        return pads

    def filled(self, sizes: Shape) -> Window:
        """This window with the pads that an input of these spatial sizes gets."""
        if not self.padding.is_same:
            return self._with_stated_pads()
        return self._with_same_pads(list(map(_same_total, sizes, self.spans, self.strides)))

    def output_sizes(self, sizes: Shape, *, clip: bool = False) -> Shape:
        """With `clip`, as in pools, a window may be a little larger than the whole padded input."""
        if self.padding.is_same:
            return tuple(map(ceil_div, sizes, self.strides))
        pads = self._with_stated_pads().filled_pads

        def too_small() -> str:
            return (
                f"the kernel covers {describe(self.spans)} cells, more than the input's {describe(sizes)}"
                f" with pads {list(pads)}; use a larger input"
            )

        counts = []
        geometry = zip(sizes, self.spans, self.strides, pads, strict=True)
        for size, span, stride, (before, after) in geometry:
            slack = size + before + after - span
            require(at_least(slack, -stride if clip else 0), too_small)
            counts.append(self._count_windows(slack, stride, span - after, clip=clip))
        return tuple(counts)

    def _count_windows(self, slack: Dim, stride: int, inside: int, *, clip: bool) -> Dim:
        """`inside` is how many cells of a window that ends with the padding come before the input's end."""
        if self.rounding is Rounding.CEIL:
            # The last window starts beyond the input just where it overhangs by `inside` cells or more.
            overhang = min(max(inside - 1, -1), stride - 1)
            return (slack + overhang) // stride + 1
        rounded_up = ceil_div(slack, stride) + 1
        if self.rounding is Rounding.CEIL_ALWAYS:
            return rounded_up
        rounded_down = slack // stride + 1
        # With a stride of 1 both are the same, and the sign need not be asked.
        return chosen(is_negative(slack), rounded_up, rounded_down) if clip and stride > 1 else rounded_down

    def reach(self, outputs: Sequence[int]) -> tuple[int, ...]:
        """How many cells of the padded input, overhang included, this many windows cover."""
        geometry = zip(outputs, self.strides, self.spans, strict=True)
        return tuple((count - 1) * stride + span for count, stride, span in geometry)

    def _with_stated_pads(self) -> Window:
        if self.padding is Padding.CUSTOM:
            return self
        return replace(self, pads=((0, 0),) * self.rank)

    def _with_same_pads(self, totals: Sequence[Dim]) -> Window:
        # A stride longer than the window can leave the last cells unread, which must not become a crop.
        pads = [self.padding.split(most(total, 0)) for total in totals]
        return self._with_pads(pads)

    def _with_pads(self, pads: Sequence[tuple[Dim, Dim]]) -> Window:
        is_unknown = any(UNKNOWN in pair for pair in pads)
        return replace(self, pads=None if is_unknown else tuple(pads))

    def transposed(self, sizes: Shape, extra: Sequence[int], wanted: Sequence[int] | None) -> tuple[Window, Shape]:
        """The filled window and the output sizes of a transposed convolution, whose pads crop the output.

        `extra` lengthens the end. Same padding crops to `wanted`, or else to size * stride.
        """
        surpluses, full = [], []
        for size, span, stride, more in zip(sizes, self.spans, self.strides, extra, strict=True):
            surplus = span + more - stride
            surpluses.append(surplus)
            full.append(size * stride + surplus)
        if wanted is not None:
            return self._cropping(full, wanted), tuple(wanted)
        window = self._with_same_pads(surpluses) if self.padding.is_same else self._with_stated_pads()
        pads = window.filled_pads
        cropped = tuple(size - sum(pair) for size, pair in zip(full, pads, strict=True))
        for size in cropped:
            require(at_least(size, 1), lambda: f"pads {list(pads)} crop all of the {describe(full)} output")
        return window, cropped

    def _cropping(self, full: Sequence[Dim], wanted: Sequence[int]) -> Window:
        def too_large() -> str:
            return f"output_shape {list(wanted)} is a stride or more above the full {describe(full)}"

        pads = []
        for size, target, stride in zip(full, wanted, self.strides, strict=True):
            total = size - target
            require(at_least(total, 1 - stride), too_large)
            # What is missing is added at the end.
            before, _ = self.padding.split(most(total, 0))
            pads.append((before, total - before))
        return self._with_pads(pads)


def _same_total(size: Dim, span: int, stride: int) -> Dim:
    """How far the last of ceil(size / stride) windows reaches beyond the input."""
    # With a stride of 1 that holds even for a size of which nothing is known.
    if stride == 1:
        return span - 1
    return (ceil_div(size, stride) - 1) * stride + span - size
