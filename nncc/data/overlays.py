"""Draws boxes and masks on a photo."""

import colorsys
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from nncc.data.boxes import Box
from nncc.data.pictures import in_mode
from nncc.ir.types import Array

Naming = Callable[[int], str]

_GOLDEN_TURN = 0.618034
"""Of the circle of hues, so that no two classes of near numbers look alike."""
_OPACITY = 0.55
_LETTERS_DOWN = 28
_LEAST_LETTER = 13


def colour_of(number: int) -> tuple[int, int, int]:
    red, green, blue = colorsys.hsv_to_rgb(number * _GOLDEN_TURN % 1, 0.75, 1)
    return round(255 * red), round(255 * green), round(255 * blue)


def with_boxes(photo: Image.Image, boxes: Sequence[Box], name: Naming) -> Image.Image:
    canvas = _Canvas(in_mode(photo, "RGB"))
    for number, score, (left, top, right, bottom) in reversed(boxes):
        (left, right), (top, bottom) = sorted([left, right]), sorted([top, bottom])
        canvas.pen.rectangle((left, top, right, bottom), outline=colour_of(number), width=max(canvas.letter // 6, 2))
        canvas.tag(f"{name(number)} {score:.2f}", left, top - canvas.line, number)
    return canvas.image


def with_mask(photo: Image.Image, classes: Array, listed: Sequence[int], name: Naming) -> Image.Image:
    """Only the listed classes are coloured. Their legend takes up to half of the height."""
    pixels = np.array(in_mode(photo, "RGB"))
    for number in listed:
        own = classes == number
        pixels[own] = pixels[own] * (1 - _OPACITY) + np.multiply(colour_of(number), _OPACITY)
    canvas = _Canvas(Image.fromarray(pixels))
    for row, number in enumerate(listed[: photo.height // 2 // canvas.line]):
        canvas.tag(name(number), 0, row * canvas.line, number)
    return canvas.image


class _Canvas:
    def __init__(self, image: Image.Image) -> None:
        self.image = image
        self.pen = ImageDraw.Draw(image)
        self.letter = max(min(image.size) // _LETTERS_DOWN, _LEAST_LETTER)
        self.line = self.letter * 4 // 3
        self._font = ImageFont.load_default(self.letter)

    def tag(self, text: str, left: float, top: float, number: int) -> None:
        """It moves to stay inside the picture."""
        width = self.pen.textlength(text, self._font) + self.letter // 2
        left, top = max(min(left, self.image.width - width), 0), max(top, 0)
        self.pen.rectangle((left, top, left + width, top + self.line), colour_of(number))
        self.pen.text((left + width / 2, top + self.line / 2), text, "black", self._font, anchor="mm")
