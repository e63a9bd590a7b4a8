"""From a photo to a model's input, and from the model's pixels back."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from PIL import Image

from nncc.data.layout import MODES, Layout, fixed_or
from nncc.data.pictures import in_mode
from nncc.errors import InputError, quoted
from nncc.hints import Hint
from nncc.ir.dims import UNKNOWN, Dim
from nncc.ir.graph import Value
from nncc.ir.scales import Scale
from nncc.ir.types import FLOAT32, UINT8, Array, DType, kind_of
from nncc.watching import warn

Channels: TypeAlias = float | Sequence[float]
"""One number for all channels, or one each for red, green and blue."""

FITS = ("stretch", "crop", "letterbox")
_BAR_GREY = 114
"""As YOLO's models are trained with."""

# Each normalisation's mean and spread, in 8-bit steps.
_NORMALIZATIONS: dict[str, tuple[Channels, Channels]] = {
    "unit": (0, 255),
    "signed": (127.5, 127.5),
    "none": (0, 1),
    "imagenet": ([0.485 * 255, 0.456 * 255, 0.406 * 255], [0.229 * 255, 0.224 * 255, 0.225 * 255]),
    "caffe": ([123.68, 116.779, 103.939], 1),
}


class Region(NamedTuple):
    """What an input shows of a photo, in the photo's pixels. A letterbox reaches beyond it."""

    left: float
    top: float
    width: float
    height: float


@dataclass(frozen=True)
class Preparation:
    normalize: str | None = None
    mean: Channels | None = None
    std: Channels | None = None
    bgr: bool = False
    fit: str = "stretch"

    def __post_init__(self) -> None:
        for name, given, known in ("normalize", self.normalize, _NORMALIZATIONS), ("fit", self.fit, FITS):
            if given is not None and given not in known:
                raise InputError(f"{name} must be one of {', '.join(known)}, not {quoted(str(given))}")
        for name, numbers in ("mean", self.mean), ("std", self.std):
            if numbers is not None and not _are_finite(numbers):
                raise InputError(f"{name} must be a number, or one for each channel, not {numbers!r}")
        if self.std is not None and np.min(self.std) <= 0:
            raise InputError(f"std must be above 0, not {self.std!r}")

    @property
    def has_statistics(self) -> bool:
        return not (self.normalize is None and self.mean is None and self.std is None)

    def for_input(self, input: Value, metadata: Mapping[str, str]) -> "Preparation":
        """With the model's own statistics, where the user gives none. For uint8, they are built into its scale."""
        match Hint.NORMALIZATION.read(metadata).get(input.name):
            case [mean, std] if not self.has_statistics and input.dtype != UINT8:
                return replace(self, mean=mean, std=std)
        return self

    def normalized(self, pixels: Array, dtype: DType, scale: Scale | None) -> Array:
        """A quantised input mostly has its normalisation built in, so unless one is given it takes the 8-bit steps."""
        mean, spread = self._statistics(pixels.shape[2])
        real = self._reordered((pixels - mean) / spread)
        if kind_of(dtype) == "f":
            return np.asarray(real, dtype)
        if self.has_statistics and scale:
            return scale.integers(real, dtype)
        return (np.rint(self._reordered(pixels)).astype(np.int64) - _offset(dtype)).astype(dtype)

    def restored(self, values: Array) -> Array:
        """The inverse, in bytes."""
        mean, spread = self._statistics(values.shape[2])
        values = self._reordered(values)
        if kind_of(values.dtype) == "i":
            steps = values.astype(np.int64) + _offset(values.dtype)
        else:
            steps = np.rint(np.nan_to_num(values * spread + mean))
        return np.ascontiguousarray(steps.clip(0, 255), UINT8)

    def _statistics(self, channels: int) -> list[Array]:
        usual = _NORMALIZATIONS[self.normalize or ("none" if self.has_statistics else "unit")]
        found = []
        for flag, given, preset in zip(("--mean", "--std"), (self.mean, self.std), usual, strict=True):
            found.append(numbers := np.array(preset if given is None else given, FLOAT32).ravel())
            if len(numbers) not in (1, channels):
                name = f"--normalize {self.normalize}" if given is None else flag
                advice = "use unit, signed or none" if given is None else "give one number"
                raise InputError(f"{name} is for {len(numbers)} channels, but the model has {channels}; {advice}")
        return found

    def _reordered(self, pixels: Array) -> Array:
        """Between a picture's order of channels and the model's, in either direction. Alpha stays last."""
        is_swapped = (self.bgr or self.normalize == "caffe") and pixels.shape[2] > 1
        return pixels[..., [2, 1, 0, 3][: pixels.shape[2]]] if is_swapped else pixels


class Prepared(NamedTuple):
    """A photo as a model's input."""

    photo: Image.Image
    tensor: Array
    layout: Layout
    region: Region
    preparation: Preparation

    @property
    def size(self) -> tuple[int, int]:
        """The tensor's width and height."""
        return self.tensor.shape[self.layout.width], self.tensor.shape[self.layout.height]


def check_input(input: Value, preparation: Preparation, scale: Scale | None) -> None:
    """Raises what no picture could put right."""
    prepare(Image.new("RGB", (1, 1)), input, preparation, scale)
    changes_pixels = preparation.has_statistics and preparation != replace(
        preparation, normalize="none", mean=None, std=None
    )
    if changes_pixels and kind_of(input.dtype) != "f" and scale is None:
        flag = "--normalize" if preparation.normalize else "the normalisation"
        warn(f"{flag} is not applied: input {quoted(input.name)} holds {input.dtype} without a scale")


def prepare(photo: Image.Image, input: Value, preparation: Preparation, scale: Scale | None) -> Prepared:
    """Fitted to the input where that is fixed, and repeated to fill a fixed batch."""
    shape = input.shape or (1, 3, UNKNOWN, UNKNOWN)
    layout = Layout.of(shape, f"input {quoted(input.name)}")
    channels = layout.channels(shape)
    is_deep = photo.mode == "F" and channels < 4
    source = photo if is_deep else in_mode(photo, MODES[channels])
    fitted, region = _fitted(source, shape[layout.width], shape[layout.height], preparation.fit)
    pixels = np.broadcast_to(np.atleast_3d(np.asarray(fitted)), (fitted.height, fitted.width, channels))
    sample = layout.sample_of(preparation.normalized(pixels, input.dtype, scale))
    batch = [fixed_or(size, 1) for size in shape[:-3]]
    tensor = np.ascontiguousarray(np.broadcast_to(sample, (*batch, *sample.shape)))
    return Prepared(photo, tensor, layout, region, preparation)


def _fitted(photo: Image.Image, width: Dim, height: Dim, fit: str) -> tuple[Image.Image, Region]:
    """Unless the photo is stretched, a free size keeps its proportions."""
    resampling = Image.Resampling.BILINEAR
    whole = Region(0, 0, *photo.size)
    if fit == "stretch":
        return photo.resize((fixed_or(width, photo.width), fixed_or(height, photo.height)), resampling), whole
    factors = [size / own for size, own in zip((width, height), photo.size, strict=True) if isinstance(size, int)]
    factor = (max if fit == "crop" else min)(factors or [1])
    scaled = max(round(photo.width * factor), 1), max(round(photo.height * factor), 1)
    size = fixed_or(width, scaled[0]), fixed_or(height, scaled[1])
    if fit == "crop":
        across, down = min(size[0] / factor, photo.width), min(size[1] / factor, photo.height)
        left, top = (photo.width - across) / 2, (photo.height - down) / 2
        return photo.resize(size, resampling, (left, top, left + across, top + down)), Region(left, top, across, down)
    canvas = Image.new("L", size, _BAR_GREY).convert(photo.mode)
    left, top = (size[0] - scaled[0]) // 2, (size[1] - scaled[1]) // 2
    canvas.paste(photo.resize(scaled, resampling), (left, top))
    across, down = photo.width / scaled[0], photo.height / scaled[1]
    return canvas, Region(-left * across, -top * down, size[0] * across, size[1] * down)


def _are_finite(numbers: Any) -> bool:
    try:
        return np.size(numbers) > 0 and all(map(math.isfinite, np.ravel(numbers)))
    except (TypeError, ValueError):
        return False


def _offset(dtype: DType) -> int:
    """How far below a pixel's 0 to 255 the type holds it."""
    return 128 if dtype == np.int8 else 0
