"""The sliding window of convolutions and pools, and the one place where its pads and output sizes are worked out."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from nncc.errors import ShapeError
from nncc.ir.dims import Dim, Shape, ceil_div, describe

Pads: TypeAlias = tuple[tuple[int, int], ...]


class Padding(enum.Enum):
    """What the source model said. The pads follow from it and from the input's size."""

    VALID = "valid"
    SAME = "same"  # ceil(size / stride) outputs; an odd cell of padding goes last
    SAME_LOWER = "same_lower"  # the odd cell goes first
    CUSTOM = "custom"

    @property
    def is_same(self) -> bool:
        return self in (Padding.SAME, Padding.SAME_LOWER)

    def split(self, total: int) -> tuple[int, int]:
        half = total // 2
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
    pads: Pads | None = None

    def __post_init__(self) -> None:
        if not self.kernel:
            raise ShapeError("a window needs at least one spatial axis")
        for name in ("kernel", "strides", "dilations"):
            values = getattr(self, name) or (1,) * self.rank
            if len(values) != self.rank or min(values) < 1:
                raise ShapeError(f"{name} {list(values)} must be {self.rank} numbers, each at least 1")
            object.__setattr__(self, name, tuple(values))
        if self.padding is Padding.CUSTOM:
            if self.pads is None or len(self.pads) != self.rank:
                raise ShapeError(f"custom padding needs {self.rank} pairs of pads, but has {self.pads}")
            if min(map(min, self.pads)) < 0:
                raise ShapeError(f"pads {list(self.pads)} must not be negative; crop with a Pad or a Slice instead")

    @property
    def rank(self) -> int:
        return len(self.kernel)

    @property
    def taps(self) -> int:
        return math.prod(self.kernel)

    @property
    def spans(self) -> tuple[int, ...]:
        """How many cells the dilated kernel covers."""
        return tuple((size - 1) * dilation + 1 for size, dilation in zip(self.kernel, self.dilations, strict=True))

    @property
    def fixed_pads(self) -> Pads | None:
        """The pads, unless they depend on a free size."""
        return self.pads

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
        totals: list[Dim] = []
        for size, span, stride in zip(sizes, self.spans, self.strides, strict=True):
            totals.append(span - 1 if stride == 1 else (ceil_div(size, stride) - 1) * stride + span - size)
        return self._with_same_pads(totals)

    def output_sizes(self, sizes: Shape, *, clip: bool = False) -> Shape:
        """With `clip`, as in pools, a window may be a little larger than the whole padded input."""
        if self.padding.is_same:
            return tuple(map(ceil_div, sizes, self.strides))
        pads = self._with_stated_pads().filled_pads
        counts = []
        for size, span, stride, (before, after) in zip(sizes, self.spans, self.strides, pads, strict=True):
            slack = size + before + after - span
            if isinstance(slack, int) and slack < (-stride if clip else 0):
                raise ShapeError(
                    f"the kernel covers {describe(self.spans)} cells, more than the input's {describe(sizes)}"
                    f" with pads {list(pads)}; use a larger input"
                )
            counts.append(self._count_windows(size + before, slack, stride))
        return tuple(counts)

    def _count_windows(self, input_end: Dim, slack: Dim, stride: int) -> Dim:
        if self.rounding is Rounding.FLOOR and not (isinstance(slack, int) and slack < 0):
            return slack // stride + 1
        overhanging = ceil_div(slack, stride) + 1
        if self.rounding is not Rounding.CEIL:
            return overhanging
        if isinstance(overhanging, int) and isinstance(input_end, int):
            return overhanging - 1 if (overhanging - 1) * stride >= input_end else overhanging
        # The same rule without comparing sizes: their difference is a number even when they are symbols.
        beyond = slack + stride - input_end
        return ceil_div(input_end, stride) if isinstance(beyond, int) and 0 < beyond <= stride else overhanging

    def reach(self, outputs: Sequence[int]) -> tuple[int, ...]:
        """How many cells of the padded input, overhang included, this many windows cover."""
        geometry = zip(outputs, self.strides, self.spans, strict=True)
        return tuple((count - 1) * stride + span for count, stride, span in geometry)

    def _with_stated_pads(self) -> Window:
        return self if self.padding is Padding.CUSTOM else replace(self, pads=((0, 0),) * self.rank)

    def _with_same_pads(self, totals: Sequence[Dim]) -> Window:
        # A stride longer than the window can leave the last cells unread, which must not become a crop.
        pads = tuple(self.padding.split(max(0, total)) for total in totals if isinstance(total, int))
        return replace(self, pads=pads if len(pads) == self.rank else None)

    def transposed(self, sizes: Shape, extra: Sequence[int], wanted: Sequence[int] | None) -> tuple[Window, Shape]:
        """The filled window and the output sizes of a transposed convolution, whose pads crop the output.

        `extra` lengthens the end. Same padding crops to `wanted`, or else to size * stride.
        """
        geometry = list(zip(sizes, self.strides, self.spans, extra, strict=True))
        full = [(size - 1) * stride + span + more for size, stride, span, more in geometry]
        if not self.padding.is_same:
            window = self._with_stated_pads()
        elif wanted is None:
            window = self._with_same_pads([span + more - stride for _, stride, span, more in geometry])
        else:
            return self._cropping(full, wanted), tuple(wanted)
        cropped = tuple(size - before - after for size, (before, after) in zip(full, window.filled_pads, strict=True))
        if any(isinstance(size, int) and size < 1 for size in cropped):
            raise ShapeError(f"pads {list(window.filled_pads)} crop all of the {describe(full)} output")
        return window, cropped

    def _cropping(self, full: Sequence[Dim], wanted: Sequence[int]) -> Window:
        pads = []
        for size, target, stride in zip(full, wanted, self.strides, strict=True):
            total = size - target
            if not isinstance(total, int):
                return replace(self, pads=None)
            if total <= -stride:
                raise ShapeError(f"output_shape {list(wanted)} is a stride or more above the full {describe(full)}")
            pads.append(self.padding.split(total) if total >= 0 else (0, total))
        return replace(self, pads=tuple(pads))
