"""Pictures to tensors and back."""

import io
import struct
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from nncc.errors import InputError, quoted
from nncc.files import write_whole
from nncc.ir.dims import UNKNOWN, Dim, Shape, describe
from nncc.ir.graph import Value
from nncc.ir.scales import Scale
from nncc.ir.types import FLOAT32, Array, DType, kind_of
from nncc.watching import warn

_FORMATS = {
    ".bmp": "BMP",
    ".gif": "GIF",
    ".jpeg": "JPEG",
    ".jpg": "JPEG",
    ".jfif": "JPEG",
    ".pbm": "PPM",
    ".pgm": "PPM",
    ".png": "PNG",
    ".ppm": "PPM",
    ".tif": "TIFF",
    ".tiff": "TIFF",
    ".webp": "WEBP",
}
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_QUALITY = 95  # the highest that Pillow advises for JPEG

_READ_AS_CHANNELS_LAST = ((1, 3), (3, 1), (4, 1), (4, 3))
"""Sizes of the outer and the inner axis, where either could count channels, at which the inner one is taken to."""

# Each normalisation's mean and spread per channel, in 8-bit steps. Caffe's channels are blue, green, red.
_NORMALIZATIONS = {
    "unit": ([0.0], [255.0]),
    "signed": ([127.5], [127.5]),
    "none": ([0.0], [1.0]),
    "imagenet": (
        [0.485 * 255, 0.456 * 255, 0.406 * 255],
        [0.229 * 255, 0.224 * 255, 0.225 * 255],
    ),
    "caffe": ([103.939, 116.779, 123.68], [1.0]),
}


@dataclass(frozen=True)
class Layout:
    """Which axes of a tensor are a picture's. The others are a batch."""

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
        return _fixed_or(count, 3)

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
    if inner not in _MODES:
        return False
    return outer not in _MODES or (outer, inner) in _READ_AS_CHANNELS_LAST


def _may_count_channels(size: Dim) -> bool:
    return not isinstance(size, int) or size in _MODES


def is_picture(path: Path) -> bool:
    return path.suffix.lower() in _FORMATS


def decode(data: bytes) -> Image.Image:
    """Upright, and in 8 bits."""
    formats = sorted(set(_FORMATS.values()))
    try:
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(io.BytesIO(data), formats=formats)
            return _in_8_bits(ImageOps.exif_transpose(image))
    except UnidentifiedImageError:
        raise InputError("it is not a picture in a known format, or is damaged") from None
    except (OSError, ValueError, SyntaxError, EOFError, struct.error, Image.DecompressionBombError) as error:
        raise InputError(f"the picture cannot be decoded: {error}") from None


def _in_8_bits(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # Pillow would clip 16 bits, not scale them
        steps = np.rint(np.asarray(image) / (65535 / 255))
        return Image.fromarray(_as_bytes(steps))
    if image.has_transparency_data:
        return image.convert("RGBA")
    return image.convert("L" if image.mode in ("1", "L") else "RGB")


def check_input(input: Value, normalize: str | None, scale: Scale | None) -> None:
    """Raises what no picture could put right."""
    to_tensor(Image.new("RGB", (1, 1)), input, normalize, scale)
    if normalize not in (None, "none") and kind_of(input.dtype) != "f" and scale is None:
        warn(f"--normalize is not applied: input {quoted(input.name)} holds {input.dtype} without a scale")


def to_tensor(image: Image.Image, input: Value, normalize: str | None, scale: Scale | None = None) -> Array:
    """Resized to the input where that is fixed, and repeated to fill a fixed batch."""
    shape = input.shape or (1, 3, UNKNOWN, UNKNOWN)
    layout = Layout.of(shape, f"input {quoted(input.name)}")
    width = _fixed_or(shape[layout.width], image.width)
    height = _fixed_or(shape[layout.height], image.height)
    converted = image.convert(_MODES[layout.channels(shape)])
    resized = converted.resize((width, height), Image.Resampling.BILINEAR)
    pixels = np.asarray(resized).reshape(height, width, -1)
    sample = layout.sample_of(_normalized(pixels, input.dtype, normalize, scale))
    batch = [_fixed_or(size, 1) for size in shape[:-3]]
    return np.ascontiguousarray(np.broadcast_to(sample, (*batch, *sample.shape)))


def _fixed_or(size: Dim, otherwise: int) -> int:
    return size if isinstance(size, int) else otherwise


def from_tensor(
    name: str, array: Array, normalize: str | None, source: Image.Image | None, source_channels: int
) -> Image.Image:
    """The first sample. If the model made luma from luma, the source's colour is put back."""
    layout = Layout.of(array.shape, f"output {quoted(name)}")
    if not array.size:
        raise InputError(f"output {quoted(name)} is empty, so it makes no picture; use a .npy file")
    pixels = layout.pixels_of(array[0] if array.ndim == 4 else array)
    channels = pixels.shape[2]
    # An output with other channels than the input is a mask or a map, to which the input's statistics do not apply.
    is_alike = channels == source_channels or source is None
    pixels = _denormalized(pixels, normalize if is_alike else "unit")
    if channels > 1:
        return Image.fromarray(pixels)
    luma = Image.fromarray(pixels[..., 0])
    if is_alike and source is not None and source.mode != "L":
        return _coloured(luma, source)
    return luma


def _coloured(luma: Image.Image, source: Image.Image) -> Image.Image:
    _, *chroma = source.convert("RGB").convert("YCbCr").split()
    resized = [plane.resize(luma.size, Image.Resampling.BICUBIC) for plane in chroma]
    return Image.merge("YCbCr", [luma, *resized]).convert("RGB")


def write_picture(image: Image.Image, path: Path) -> None:
    format = _FORMATS[path.suffix.lower()]
    if image.mode == "RGBA" and format in ("JPEG", "PPM"):  # these have no transparency
        image = image.convert("RGB")
    with write_whole(path) as file:
        image.save(file, format, quality=_QUALITY)


def _statistics(normalize: str | None, channels: int) -> tuple[Array, Array]:
    normalize = "unit" if normalize is None else normalize
    if normalize not in _NORMALIZATIONS:
        raise InputError(f"normalize must be one of {', '.join(_NORMALIZATIONS)}, not {quoted(normalize)}")
    mean, spread = (np.array(numbers, FLOAT32) for numbers in _NORMALIZATIONS[normalize])
    if len(mean) not in (1, channels):
        problem = f"--normalize {normalize} is for 3 channels, but the model has {channels}"
        raise InputError(f"{problem}; use unit, signed or none")
    return mean, spread


def _normalized(pixels: Array, dtype: DType, normalize: str | None, scale: Scale | None) -> Array:
    """A quantised input mostly has its normalisation built in, so unless one is given it takes the 8-bit steps."""
    mean, spread = _statistics(normalize, pixels.shape[2])
    real = (_reordered(pixels, normalize) - mean) / spread
    if kind_of(dtype) == "f":
        return np.asarray(real, dtype)
    if normalize and scale:
        return scale.integers(real, dtype)
    return (pixels.astype(np.int64) - _offset(dtype)).astype(dtype)


def _denormalized(values: Array, normalize: str | None) -> Array:
    mean, spread = _statistics(normalize, values.shape[2])
    if kind_of(values.dtype) == "i":
        return _as_bytes(values.astype(np.int64) + _offset(values.dtype))
    steps = np.rint(np.nan_to_num(values * spread + mean))
    return np.ascontiguousarray(_reordered(_as_bytes(steps), normalize))


def _offset(dtype: DType) -> int:
    """How far below a pixel's 0 to 255 the type holds it."""
    return 128 if dtype == np.int8 else 0


def _reordered(pixels: Array, normalize: str | None) -> Array:
    """Between a picture's order of channels and the model's, in either direction."""
    return pixels[..., ::-1] if normalize == "caffe" else pixels


def _as_bytes(steps: Array) -> Array:
    return steps.clip(0, 255).astype(np.uint8)
