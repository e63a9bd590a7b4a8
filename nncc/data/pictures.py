"""Picture files. What is read is upright, and has values from 0 to 255."""

import contextlib
import io
import struct
import warnings
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageStat, UnidentifiedImageError

from nncc.errors import InputError
from nncc.files import write_whole
from nncc.ir.types import Array

_FORMATS = {
    **dict.fromkeys([".jpeg", ".jpg", ".jpe", ".jfif"], "JPEG"),
    **dict.fromkeys([".pbm", ".pgm", ".pnm", ".ppm"], "PPM"),
    **dict.fromkeys([".tif", ".tiff"], "TIFF"),
    ".avif": "AVIF",
    ".bmp": "BMP",
    ".gif": "GIF",
    ".jp2": "JPEG2000",
    ".png": "PNG",
    ".webp": "WEBP",
}
SUFFIXES = tuple(_FORMATS)
_UNREADABLE = ".heic .heif .hif .jxl .exr .hdr .psd .svg .tga .ico .dcm .dng .raw .cr2 .cr3 .nef .arw .orf .raf .rw2"
_DAMAGE = (
    OSError,
    ValueError,
    TypeError,
    SyntaxError,
    EOFError,
    RuntimeError,
    struct.error,
    Image.DecompressionBombError,
)
_QUALITY = 95  # the highest that Pillow advises for JPEG

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_USUAL_WHITES = (255, 1023, 4095, 65535)
_FLOAT_OVERSHOOT = 0.1
"""Filters leave floats a little beyond 0 and 1."""


def can_be_written(path: Path) -> bool:
    return path.suffix.lower() in _FORMATS


def is_picture(path: Path) -> bool:
    """Also of a kind that cannot be read, which must then be named."""
    return can_be_written(path) or path.suffix.lower() in _UNREADABLE.split()


def decode(data: bytes) -> Image.Image:
    """Its mode is L, RGB or RGBA, or F for grey of more than 8 bits."""
    formats = sorted(set(_FORMATS.values()))
    try:
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(io.BytesIO(data), formats=formats)
            image.load()
            turn = _turn_of(image)
            plain = _in_plain_mode(image)
    except UnidentifiedImageError:
        raise InputError("it is not a picture in a known format, or is damaged; save it as PNG or JPEG") from None
    except _DAMAGE as error:
        raise InputError(f"the picture cannot be decoded: {error}") from None
    return plain if turn is None else plain.transpose(turn)


def _turn_of(image: Image.Image) -> Image.Transpose | None:
    """Pillow's `exif_transpose` also writes all tags out again, and fails on a mistyped one."""
    with contextlib.suppress(*_DAMAGE):
        return _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return None


def _in_plain_mode(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow would clip these
        values = np.asarray(image)
        is_unsigned = image.format == "TIFF" and image.getexif().get(ExifTags.Base.SampleFormat, 1) == 1
        return Image.fromarray(_in_steps(values.view(np.uint32) if image.mode == "I" and is_unsigned else values))
    if image.has_transparency_data:
        return image.convert("RGBA")
    return image.convert("L" if image.mode in ("1", "L") else "RGB")


def _in_steps(values: Array) -> Array:
    """No file says what white is, so it is the first usual one that holds the values, or else their largest."""
    finite = values[np.isfinite(values)].astype(np.float64)
    black, highest = finite.min(initial=0), finite.max(initial=0)
    if values.dtype.kind == "f" and max(-black, highest - 1) <= _FLOAT_OVERSHOOT:
        black, white = 0, 1
    else:
        white = highest if black < 0 else next((white for white in _USUAL_WHITES if highest <= white), highest)
    return np.asarray(np.nan_to_num((values - np.float64(black)) * 255 / (white - black)).clip(0, 255), np.float32)


def in_mode(image: Image.Image, mode: str) -> Image.Image:
    """In 8 bits. Without alpha, what is dark stands on white, and what is light on black."""
    if image.mode == "F":
        image = Image.fromarray(np.rint(np.asarray(image)).astype(np.uint8))
    if image.mode == "RGBA" != mode:
        drawn = ImageStat.Stat(image.convert("L"), image.getchannel("A"))
        is_light = drawn.sum[0] > 127.5 * drawn.count[0]
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black" if is_light else "white"), image)
    return image.convert(mode)


def encoded(image: Image.Image, suffix: str) -> bytes:
    format = _FORMATS[suffix.lower()]
    if image.mode == "RGBA" and format in ("JPEG", "PPM"):  # these have no transparency
        image = image.convert("RGB")
    image.save(file := io.BytesIO(), format, quality=_QUALITY)
    return file.getvalue()


def write_picture(image: Image.Image, path: Path) -> None:
    with write_whole(path) as file:
        file.write(encoded(image, path.suffix))
