"""Which axes of a tensor are a picture's."""

from dataclasses import dataclass

from nncc.errors import InputError
from nncc.ir.dims import Dim, Shape, describe
from nncc.ir.types import Array

MODES = {1: "L", 3: "RGB", 4: "RGBA"}

_READ_AS_CHANNELS_LAST = ((1, 3), (3, 1), (4, 1), (4, 3))
"""Sizes of the outer and the inner axis, where either could count channels, at which the inner one is taken to."""


@dataclass(frozen=True)
class Layout:
    """The other axes are a batch."""

    height: int
    width: int
    channel: int | None

    @staticmethod
    def of(shape: Shape | None, role: str) -> "Layout":
        if shape is not None:
            rank = len(shape)
            if rank in (3, 4) and _has_channels_last(shape):
                return Layout(height=rank - 3, width=rank - 2, channel=rank - 1)
            if rank in (3, 4) and _may_count_channels(shape[-3]):
                return Layout(channel=rank - 3, height=rank - 2, width=rank - 1)
            if rank == 2 and shape[0] != 1:  # a single row is more likely a batch of one vector
                return Layout(height=0, width=1, channel=None)
        problem = f"{role} has shape {describe(shape)}, which is no picture of 1, 3 or 4 channels"
        raise InputError(f"{problem}; use a .npy file")

    def channels(self, shape: Shape) -> int:
        count = 1 if self.channel is None else shape[self.channel]
        return fixed_or(count, 3)

    def sample_of(self, pixels: Array) -> Array:
        """From height, width and channels to this layout, without its batch."""
        if self.channel is None:
            return pixels[..., 0]
        return pixels if self.channel > self.width else pixels.transpose(2, 0, 1)

    def pixels_of(self, sample: Array) -> Array:
        """The inverse of `sample_of`."""
        if self.channel is None:
            return sample[..., None]
        return sample if self.channel > self.width else sample.transpose(1, 2, 0)


def _has_channels_last(shape: Shape) -> bool:
    outer, inner = shape[-3], shape[-1]
    if inner not in MODES:
        return False
    return outer not in MODES or (outer, inner) in _READ_AS_CHANNELS_LAST


def _may_count_channels(size: Dim) -> bool:
    return not isinstance(size, int) or size in MODES


def fixed_or(size: Dim, otherwise: int) -> int:
    return size if isinstance(size, int) else otherwise
